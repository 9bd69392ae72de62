"""What survives a crash, and what is refused after damage."""

import os
import random
import resource
import shutil
import signal
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rigs.disks import contents, flip, overwrite
from rigs.samples import SPEC, local, regression
from rigs.servers import PATIENCE, wait_until
from rls_service import Client, ServiceError
from rls_service.server import Limits
from rls_service.server.storage import log
from rls_service.server.storage.manifest import data_files
from rls_service.server.storage.records import HEADER_BYTES, Reader, StateError


def crash_copy(state, name="crashed"):
    """The folder as a kill at this moment would leave it."""
    return shutil.copytree(state, state.parent / name)


def snapshots(endpoint):
    with Client(endpoint, timeout=PATIENCE) as client:
        return {entry["name"]: client.snapshot(entry["name"]).to_bytes() for entry in client.list()}


@pytest.fixture
def crashed(start_server, tmp_path, monkeypatch):
    """A crashed folder whose log holds a creation and 20 samples, one to a record and none synced."""
    monkeypatch.setattr(log, "_SYNC_SECONDS", 1000)
    with Client(start_server().endpoint) as client:
        client.create("motor", SPEC)
        for row in zip(*regression(20), strict=True):
            client.update("motor", *row)
    return crash_copy(tmp_path / "state")


def log_of(folder):
    path = max(folder.glob("log-*"))
    with Reader(path) as reader:
        return path, [HEADER_BYTES] + [record.end for record in reader]


def k_after_start(start_server, state):
    with Client(start_server(state).endpoint) as client:
        return client.get("motor").k


def test_every_kind_of_change_survives_a_crash_and_a_stop(start_server, tmp_path):
    server = start_server()
    phi, y = regression(5000)
    learned = local()
    learned.run(phi, y)
    with Client(server.endpoint) as client:
        for name in ("a", "b", "gone"):
            client.create(name, SPEC)
        client.create("learned", learned, publish_rate=5)
        client.create("bank", SPEC | {"count": 10})
        client.run("a", phi, y)
        client.run("a", phi[:5], y[:5], t=np.arange(5))
        client.set_forgetting("a", 0.9)
        client.reset_covariance("a")
        client.update("a", phi[0], np.nan)
        client.set_theta("b", [1, 2, 3])
        client.freeze("b")
        client.update("bank", phi[:2], y[:2], members=[3, 5])
        client.delete("gone")
    expected, crashed = snapshots(server.endpoint), crash_copy(tmp_path / "state")
    server.shut_down()
    for state in (crashed, tmp_path / "state"):
        restarted = start_server(state)
        assert snapshots(restarted.endpoint) == expected
        assert restarted.registry.entries["learned"].publish_rate == 5


def test_a_repeat_is_known_after_a_crash_and_a_stop(start_server, connect, tmp_path):
    server = start_server()
    wire, sample = (
        connect(server.endpoint),
        {"name": "motor", "phi": [1, 2, 3], "y": 4, "producer": "p", "seq": 1},
    )
    wire.ask("create", name="motor", spec=SPEC)
    first = wire.ask("update", **sample)
    crashed = crash_copy(tmp_path / "state")
    server.shut_down()
    assert connect(start_server(crashed).endpoint).ask("update", **sample) == first | {"duplicate": True}
    assert connect(start_server().endpoint).ask("update", **sample)["duplicate"]


def test_checkpoints_under_load_bound_the_folder_and_lose_nothing(start_server, tmp_path):
    server = start_server(limits=Limits(log_bytes=65_536))
    choose, (phi, y) = random.Random(0), regression(2000)
    names = [f"e{i}" for i in range(40)]
    with Client(server.endpoint) as client:
        for name in names:
            client.create(name, SPEC)
        while server.counters.checkpoints < 8:
            for row in range(50):
                client.send(choose.choice(names), phi[row], y[row])
            client.run(choose.choice(names), phi, y)
            client.delete(name := choose.choice(names))
            client.create(name, SPEC)
    state = tmp_path / "state"
    wait_until(lambda: server._store.threshold and len(data_files(state)) == 2)
    assert sum(path.stat().st_size for path in state.iterdir()) < 500_000
    assert snapshots(start_server(crash_copy(state)).endpoint) == snapshots(server.endpoint)


@pytest.mark.parametrize("kept", [1, 10, 40, -1])
@pytest.mark.parametrize("reserved", [True, False])
def test_a_torn_last_record_is_dropped_and_the_log_goes_on(start_server, crashed, kept, reserved):
    path, ends = log_of(crashed)
    os.truncate(path, ends[-2] + kept if kept > 0 else ends[-1] + kept)
    if reserved:
        os.truncate(path, ends[-1] + 1000)
    server = start_server(crashed)
    with Client(server.endpoint) as client:
        assert client.update("motor", [1, 2, 3], 4).k == 20
    server.shut_down()
    assert k_after_start(start_server, crashed) == 20


def test_a_hole_that_a_power_cut_can_leave_ends_the_log(start_server, crashed):
    path, ends = log_of(crashed)
    overwrite(path, 1024, bytes(512))
    assert k_after_start(start_server, crashed) == sum(end <= 1024 for end in ends) - 2


def test_a_hole_in_what_was_synced_is_damage(start_server, tmp_path):
    with Client(start_server(durability="power").endpoint) as client:
        client.create("motor", SPEC)
        for row in zip(*regression(20), strict=True):
            client.update("motor", *row)
    crashed = crash_copy(tmp_path / "state")
    overwrite(log_of(crashed)[0], 1024, bytes(512))
    with pytest.raises(StateError, match="damaged"):
        start_server(crashed)


def mark_as_format_3(path):
    overwrite(path, 8, struct.pack("<I", 3))
    overwrite(path, 16, struct.pack("<I", zlib.crc32(path.read_bytes()[:16])))


DAMAGE = {
    "a record in the middle": (lambda f: flip(log_of(f)[0], log_of(f)[1][5] + 40), "damaged"),
    "a record's length": (lambda f: flip(log_of(f)[0], log_of(f)[1][5] + 6), "damaged"),
    "the last record": (lambda f: flip(log_of(f)[0], log_of(f)[1][-2] + 40), "damaged"),
    "the log's header": (lambda f: flip(log_of(f)[0], 13), "damaged"),
    "the checkpoint": (lambda f: flip(max(f.glob("checkpoint-*")), 55), "damaged"),
    "a short checkpoint": (lambda f: os.truncate(max(f.glob("checkpoint-*")), HEADER_BYTES), "damaged"),
    "no checkpoint": (lambda f: max(f.glob("checkpoint-*")).unlink(), "no checkpoint"),
    "no log": (lambda f: log_of(f)[0].unlink(), "missing"),
    "a newer format": (lambda f: mark_as_format_3(max(f.glob("checkpoint-*"))), "has format 3.*upgrade"),
}


@pytest.mark.parametrize("what", DAMAGE)
def test_other_damage_is_refused_and_nothing_is_overwritten(start_server, crashed, what):
    damage, word = DAMAGE[what]
    damage(crashed)
    before = contents(crashed)
    with pytest.raises(StateError, match=word):
        start_server(crashed)
    assert contents(crashed) == before


def test_a_second_server_on_the_folder_is_refused(start_server):
    start_server()
    with pytest.raises(StateError, match="another server"):
        start_server()


def test_without_durability_nothing_is_written(start_server, tmp_path):
    with Client(start_server(durability="none").endpoint) as client:
        client.create("motor", SPEC)
    assert not (tmp_path / "state").exists()


def test_a_full_disk_refuses_changes_and_loses_none(start_process):
    server = start_process()
    _, hard = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, hard))
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.create("bank", SPEC | {"count": 200})  # No checkpoint fits either, to clear the log.
        client.create("motor", SPEC)
        taken = []
        with pytest.raises(ServiceError, match="cannot store") as refusal:
            taken.extend(client.update("motor", *row) for row in zip(*regression(5000), strict=True))
        assert refusal.value.code == "storage"
        assert client.info()["storage_full"]
        assert client.get("motor").k == taken[-1].k
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
        assert client.update("motor", [1, 2, 3], 4).k == taken[-1].k + 1
        server.kill()
        server.start()
        assert client.get("motor").k == taken[-1].k + 1


def test_kills_under_load_leave_the_result_of_an_uninterrupted_run(start_process, tmp_path):
    (tmp_path / "small.toml").write_text("[limits]\nlog_bytes = 65536\n")
    server = start_process("--config", tmp_path / "small.toml")
    twin, rounds, wanted = local(), [], [True]

    def feed():
        with Client(server.endpoint, timeout=PATIENCE) as client:
            # These make a checkpoint long, so that kills land in one and samples arrive during it.
            for name in [*(f"idle.{index}" for index in range(500)), "motor"]:
                client.create(name, SPEC)
            while wanted:
                phi, y = regression(1300, seed=len(rounds))
                for row in zip(phi[:300], y[:300], strict=True):
                    client.send("motor", *row)
                client.run("motor", phi[300:], y[300:])
                twin.run(phi, y)
                rounds.append(None)
            return client.get("motor", covariance=True)

    with ThreadPoolExecutor(1) as pool:
        fed = pool.submit(feed)
        try:
            for _ in range(3):
                wait_until(lambda before=len(rounds): len(rounds) > before + 10 or fed.done())  # noqa: B008
                server.kill()
                server.start()
        finally:
            wanted.clear()
    assert fed.result().k == twin.samples
    np.testing.assert_array_equal(fed.result().theta, twin.theta)
    np.testing.assert_array_equal(fed.result().P, twin.P)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_with_everything_in_a_checkpoint(start_process, number):
    server = start_process()
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.create("motor", SPEC)
    assert server.stop(number) == 0
    assert "Traceback" not in "".join(server.log)
    assert log_of(server.state)[1] == [HEADER_BYTES]


@pytest.mark.parametrize("stored_in", ["log", "checkpoint"])
def test_an_impossible_state_is_kept_aside_and_the_others_are_served(start_server, tmp_path, stored_in):
    server = start_server()
    with Client(server.endpoint) as client:
        for name in ("good", "spoilt"):
            client.create(name, SPEC)
            client.run(name, *regression(50))
        estimator = server.registry.entries["spoilt"].estimator
        estimator._memory.write("theta", np.nan)  # As samples can leave a forged state.
        if stored_in == "log":
            client.run("spoilt", *regression(5000))  # A long block is stored as the state after it.
            client.freeze("spoilt")
            estimator.resume()
    before = snapshots(server.endpoint)
    crashed = crash_copy(tmp_path / "state")
    server.shut_down()
    for _ in range(2):
        server = start_server(crashed if stored_in == "log" else tmp_path / "state")
        assert snapshots(server.endpoint)["spoilt"] == before["spoilt"]
        with Client(server.endpoint) as client:
            assert client.update("good", [1.0, 2.0, 3.0], 4.0).k > 50
            assert client.list("spoilt")[0]["status"] == "misfit"
            assert [*client.latest()] == ["good"]
            with pytest.raises(ServiceError, match=r"spoilt could not be restored.*'theta'") as refusal:
                client.update("spoilt", [1.0, 2.0, 3.0], 4.0)
            assert refusal.value.code == "unusable"
        server.shut_down()
    with Client(start_server(server.config.state).endpoint) as client:
        client.delete("spoilt")
        client.create("spoilt", SPEC)
        assert client.update("spoilt", [1.0, 2.0, 3.0], 4.0).k == 1


def test_refused_changes_take_no_room_in_the_log(server, wire):
    wire.ask("create", name="motor", spec=SPEC)
    wrong = {"name": "motor", "phi": bytes(8 * 1001), "y": bytes(8)}
    for op in ("update", "run") * 50:
        assert wire.ask(op, **wrong)["error"] == "bad_request"
    assert server.engine.journal.held == 0
    assert max(path.stat().st_size for path in server._store.folder.glob("log-*")) < 100_000
