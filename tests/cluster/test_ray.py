"""Shards on a real Ray cluster: pytest -m cluster."""

import json
import os
import sys

import pytest

from rigs import isolated
from rls_service.cli import main


@pytest.mark.cluster
@pytest.mark.timeout(660)
@pytest.mark.parametrize("trial", ["faults", "lost_head", "neighbours"])
def test_estimates_equal_an_uninterrupted_runs(trial, capsys):
    if reason := isolated.obstacle():
        (pytest.fail if os.environ.get("RLS_REQUIRE_CLUSTER") else pytest.skip)(reason)
    seconds = json.loads(isolated.run("rigs.ray_trial", trial, timeout=600).splitlines()[-1])
    assert seconds
    with capsys.disabled():
        print(f"\n{trial}, in seconds: {seconds}")


def test_without_ray_the_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert main(["cluster", "status"]) == 1
    assert "rls-service[cluster]" in capsys.readouterr().err
