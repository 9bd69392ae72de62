"""A large request is read where it lies, and stored in parts that count only together."""

import os
import shutil

import msgpack
import numpy as np
import pytest

from rigs.disks import overwrite
from rigs.samples import local
from rigs.servers import PATIENCE, wait_until
from rls_service import Client, ServiceError
from rls_service.cluster import upkeep
from rls_service.protocol.requests import decode_request, is_same
from rls_service.server import Limits
from rls_service.server.engine.journal import Joined
from rls_service.server.storage import manifest
from rls_service.server.storage.log import Log
from rls_service.server.storage.recording import rerun
from rls_service.server.storage.records import HEADER_BYTES, Reader
from rls_service.server.storage.redo import ChangeReader

BANK = {"n": 4, "forgetting": 0.99, "count": 20_000}


def sample(seed):
    phi = np.random.default_rng(seed).normal(size=(BANK["count"], 4))
    return phi, phi.sum(axis=1)


def stored(server):
    return server.registry.entries["bank"].estimator.snapshot()


def test_a_crash_after_any_part_leaves_the_sample_untaken_and_its_seq_free(
    start_server, connect, tmp_path, monkeypatch
):
    server, twin, crashes, commit = start_server(), local(BANK), [], Log.commit
    wire = connect(server.endpoint)
    wire.ask("create", name="bank", spec=BANK)
    wait_until(lambda: server._store._job is None)

    def commit_and_copy(log):
        commit(log)
        crashes.append(shutil.copytree(tmp_path / "state", tmp_path / f"crash{len(crashes)}"))

    phi, y = sample(0)
    request = {"name": "bank", "phi": phi.tobytes(), "y": y.tobytes(), "producer": "p", "seq": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Log, "commit", commit_and_copy)
        wire.ask("update", **request)
    twin.update(phi, y)
    assert len(crashes) > 5
    for folder in (crashes[0], *crashes[-2:]):
        again = start_server(folder)
        reply = connect(again.endpoint).ask("update", **request)
        assert reply.get("duplicate", False) == (folder is crashes[-1])
        assert stored(again) == twin.snapshot()


def test_checkpoints_and_a_recording_hold_each_large_sample_once(start_server, tmp_path):
    server = start_server(limits=Limits(log_bytes=65536), record=str(tmp_path / "recorded"))
    twin, count = local(BANK), 0
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.create("bank", BANK)
        while server.counters.checkpoints < 3:
            client.update("bank", *sample(count))
            twin.update(*sample(count))
            count += 1
    wait_until(lambda: server._store._job is None)
    assert server.engine.journal.held == 0
    assert stored(start_server(shutil.copytree(tmp_path / "state", tmp_path / "crashed"))) == twin.snapshot()
    *_, last = rerun(next((tmp_path / "recorded").iterdir()))
    assert last.estimator.snapshot() == twin.snapshot()


@pytest.mark.parametrize(("first", "last", "kept"), [(3, 10, [2]), (3, 9, [2]), (10, 10, [0, 2])])
def test_salvage_never_joins_the_parts_of_two_requests(start_server, tmp_path, first, last, kept):
    """Each sample has eight records, and the hole takes those from `first` to `last`, counted from 0."""
    start_server(estimators={"bank": BANK}).shut_down()
    server, twin = start_server(), local(BANK)
    with Client(server.endpoint, timeout=PATIENCE) as client:
        for seed in range(3):
            client.update("bank", *sample(seed))
    wait_until(lambda: manifest.read(tmp_path / "state").synced == server._store.log.number)
    damaged = shutil.copytree(tmp_path / "state", tmp_path / "damaged")
    with Reader(log := max(damaged.glob("log-*"))) as reader:
        starts = [HEADER_BYTES, *(record.end for record in reader)]
    assert len(starts) == 1 + 3 * 8
    overwrite(log, starts[first], bytes(starts[last + 1] - starts[first]))
    found = upkeep.salvage(damaged)
    for seed in kept:
        twin.update(*sample(seed))
    assert stored(start_server(damaged)) == twin.snapshot()
    assert any("large request to bank" in finding for finding in found.findings)


def test_a_recording_that_ends_among_the_parts_says_so(start_server, tmp_path, caplog):
    with Client(start_server(record=tmp_path / "tapes").endpoint, timeout=PATIENCE) as client:
        client.create("bank", BANK)
        client.update("bank", *sample(0))
    (path,) = (tmp_path / "tapes").iterdir()
    with Reader(path) as reader:
        ends = [record.end for record in reader]
    os.truncate(path, ends[-2])
    assert not list(rerun(path))
    assert "ends part-way through a change" in caplog.text


def test_a_request_whose_first_parts_are_missing_is_not_put_together():
    frame = msgpack.packb({"op": "freeze", "name": "m"})
    first, second = ["part", "m", 0, frame[:5]], ["part", "m", 5, frame[5:]]
    end = ["joined", "m", len(frame), "p", 1]
    assert ChangeReader().changes_in(msgpack.packb([first, first, second, end])) == [decode_request(frame)]
    assert ChangeReader().changes_in(msgpack.packb([second, end])) == [Joined("m", len(frame), "p", 1)]


def test_a_large_array_is_not_copied_out_of_its_frame():
    values = np.arange(400_000.0)
    fields = {"op": "run", "name": "m", "phi": values.tobytes(), "y": [1.0]}
    frame = msgpack.packb(fields)
    request = decode_request(frame)
    assert np.shares_memory(request.phi, np.frombuffer(frame, np.uint8))
    assert np.array_equal(request.phi, values)
    assert is_same(request, decode_request(frame))
    assert not is_same(request, decode_request(msgpack.packb(fields | {"phi": bytes(8)})))
    assert decode_request(msgpack.packb(fields | {"shapes": {"phi": [100_000, 4]}})).phi.shape == (100_000, 4)
    with pytest.raises(ServiceError, match="unknown field `phy`"):
        decode_request(msgpack.packb(fields | {"phy": 1}))
