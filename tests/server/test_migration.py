"""Folders and a recording that 4c635ed wrote in format 1. `held.json` has what it served from them."""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from rigs.samples import regression
from rigs.servers import PATIENCE
from rigs.shards import Sharded
from rls_service import Client
from rls_service.server.storage.recording import rerun

STORED = Path(__file__).with_name("format_1_fleet")
HELD = json.loads((STORED / "held.json").read_text())


def assert_serves(endpoint, held):
    with Client(endpoint, timeout=PATIENCE) as client:
        assert {each["name"] for each in client.list()} == set(held)
        for name, estimate in held.items():
            served = client.get(name)
            assert served.k == estimate["k"]
            assert_allclose(served.theta, estimate["theta"], rtol=1e-9)


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_a_folder_opens_whole_and_again_after_it_was_rewritten(how, start_server, tmp_path):
    state = shutil.copytree(STORED / how, tmp_path / "old")
    server = start_server(state)
    assert_serves(server.endpoint, HELD[how])
    with Client(server.endpoint, timeout=PATIENCE) as client:
        later = client.run("motor", *regression(5, seed=1))
    server.shut_down()
    assert_serves(start_server(state).endpoint, HELD[how] | {"motor": {"k": later.k, "theta": later.theta}})


@pytest.mark.parametrize("shards", [2, 3])
def test_a_sharded_folder_opens_whole(shards, tmp_path):
    server = Sharded(shutil.copytree(STORED / "sharded", tmp_path / "old"), shards)
    try:
        assert_serves(server.endpoint, HELD["sharded"])
    finally:
        server.stop()


def test_a_recording_runs_again():
    last = {step.name: step.estimator for step in rerun(STORED / "recording.rec")}
    assert set(last) == {"motor", "oven", "twin"}
    for name, estimator in last.items():
        assert estimator.samples == HELD["killed"][name]["k"]
        assert_allclose(estimator.theta, HELD["killed"][name]["theta"], rtol=1e-9)
