"""Checkpoints of large estimators: in pieces, within the memory, and beside other clients."""

import shutil
import threading
import tracemalloc

import numpy as np
import pytest

from rigs.samples import SPEC, regression
from rigs.servers import PATIENCE, wait_until
from rls_service import Client, estimators
from rls_service.estimators import pieces
from rls_service.server import Limits
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.storage import store
from rls_service.server.storage.recovery import recover
from rls_service.snapshot import Snapshot
from rls_service.spec import parse_spec

SPECS = {
    "a bank": SPEC | {"count": 1003},
    "a window": {"n": 3, "window": 9000},
    "a bank of windows": {"n": 3, "window": 6000, "count": 3},
}


def trained(spec):
    estimator, random = estimators.build(parse_spec(spec)), np.random.default_rng(0)
    phi = random.normal(size=(40, *([spec["count"]] if "count" in spec else []), 3))
    estimator.run(phi, phi.sum(axis=-1) + random.normal(size=phi.shape[:-1]))
    return estimator


@pytest.mark.parametrize("kind", SPECS)
def test_pieces_are_the_snapshot_however_they_are_cut(kind):
    estimator = trained(SPECS[kind])
    whole = estimator.snapshot()
    for outline, number, values in (pieces.of_estimator(estimator), pieces.of_snapshot(whole)):
        values = list(values)
        assert len(values) == number > 1
        assert outline._replace(values=b"".join(values)) == whole
        assert pieces.restore(outline, values).snapshot() == whole
        with pytest.raises(ValueError, match="fewer values"):
            pieces.restore(outline, values[:-1])
        with pytest.raises(ValueError, match="more values"):
            pieces.restore(outline, [*values, bytes(8)])


def test_a_monitor_of_another_version_starts_afresh_in_pieces_too():
    whole = trained(SPECS["a bank"]).snapshot()
    sections = tuple(each if each.name == "core" else each._replace(version=0) for each in whole.sections)
    older = Snapshot(whole.spec, sections, whole.values)
    outline, _, values = pieces.of_snapshot(older)
    assert pieces.restore(outline, values).snapshot() == estimators.restore(older).snapshot() != whole


def test_a_large_estimator_with_an_impossible_value_keeps_its_bytes(tmp_path):
    spoilt, registry = trained(SPECS["a bank"]), Registry(Limits())
    spoilt._memory.write("theta", np.nan, np.array([1002]))
    registry.add(Entry("bank", spoilt.spec, spoilt))
    for folder in (tmp_path / "first", tmp_path / "second"):
        store.write_new(folder, registry)
        recover(folder, registry := Registry(Limits()))
        assert "'theta'" in registry.entries["bank"].estimator.problem
        assert registry.entries["bank"].estimator.snapshot() == spoilt.snapshot()


@pytest.mark.parametrize("size", [{"count": 20_000}, {"n": 2000}])
def test_writing_and_restoring_take_under_a_third_more_than_the_state(tmp_path, size):
    registry, large = Registry(Limits()), estimators.build(parse_spec(SPEC | size))
    registry.add(Entry("large", large.spec, large))
    state = estimators.memory_needed(large.spec)
    tracemalloc.start()
    try:
        store.write_new(tmp_path / "state", registry)
        assert tracemalloc.get_traced_memory()[1] < 0.3 * state
        recover(tmp_path / "state", Registry(Limits()))
        assert 0.9 * state < tracemalloc.get_traced_memory()[1] < 1.3 * state
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("then", ["goes on", "stops"])
def test_only_its_own_clients_wait_while_a_large_estimator_is_written(
    start_server, connect, tmp_path, monkeypatch, then
):
    server = start_server(
        estimators={"bank": SPECS["a bank"], "motor": SPEC}, limits=Limits(log_bytes=65_536)
    )
    reading, may_go_on, of_estimator = threading.Event(), threading.Event(), pieces.of_estimator

    def slowly(estimator):
        if estimator.spec.count:
            reading.set()
            assert may_go_on.wait(PATIENCE)
        return of_estimator(estimator)

    monkeypatch.setattr(pieces, "of_estimator", slowly)
    waiting = connect(server.endpoint)
    with Client(server.endpoint, timeout=PATIENCE) as client:
        while not reading.is_set():
            client.run("motor", *regression(30))
        waiting.send("update", name="bank", phi=[[1, 2, 3]], y=[4], members=[7])
        wait_until(lambda: len(server.engine.lines.waiting) == 2)
        k = client.update("motor", [1, 2, 3], 4).k
    assert not waiting.socket.poll(0)
    if then == "stops":
        server.stop()
    may_go_on.set()
    if then == "stops":
        server.shut_down()
    else:
        assert waiting.receive()["k"] == 1
        wait_until(lambda: server._store.checkpoints == 2 and server._store.threshold)
    recover(shutil.copytree(tmp_path / "state", tmp_path / "copy"), found := Registry(Limits()))
    assert found.entries["motor"].estimator.samples == k
    assert found.entries["bank"].estimator.snapshot() == server.registry.entries["bank"].estimator.snapshot()
