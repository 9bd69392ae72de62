"""Small runs of the trials in perf/faults.py. Each raises if the server fails it."""

import sys

import pytest

from perf.faults import TRIALS

SIZES = {
    "kills": 5,
    "cuts": 2,
    "stalled": 10_000,
    "fleet": 1000,
    "malformed": 2000,
    "fuzz_requests": 1000,
    "fuzz_snapshots": 300,
    "fuzz_state": 200,
    "limits": 80,
    "big_checkpoint": 50_000,
    "checkpoint_delay": 5000,
}


@pytest.mark.skipif(sys.platform != "linux", reason="the trials read /proc")
@pytest.mark.parametrize("name", TRIALS)
def test_the_server_comes_through(name, tmp_path):
    trial, _ = TRIALS[name]
    assert str(SIZES[name]) in trial(tmp_path, SIZES[name], 0).replace(",", "")


def test_a_block_for_no_members_is_a_bad_request(wire):
    wire.ask("create", name="cells", spec={"n": 1, "forgetting": 0.99, "count": 2})
    reply = wire.ask("run", name="cells", phi=[[[1], [2]]], y=[[1, 2]], members=[])
    assert (reply["error"], wire.ask("get", name="cells")["k"]) == ("bad_request", 0)
