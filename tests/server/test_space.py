"""A full disk, and checkpoints that fail."""

import contextlib
import errno
import os
import shutil
import threading

import numpy as np
import pytest

from rigs.disks import can_mount, fill, small_disk
from rigs.samples import SPEC, regression
from rigs.servers import PATIENCE, wait_until
from rigs.shards import Load, Sharded
from rls_service import Client, ServiceError
from rls_service.cli import main
from rls_service.server import Limits
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import log, manifest, space, store
from tests.server.test_migration import HELD, STORED, assert_serves


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(store, "_RETRY_SECONDS", 0.01)


@pytest.fixture
def disk(tmp_path):
    """Ask for it before `start_server`, so that it outlasts the servers."""
    if not can_mount():
        pytest.skip("a small disk needs a mount namespace")
    with small_disk(tmp_path / "disk", 8) as mounted:
        yield mounted


def pour(client, kilobytes):
    """Log about this much, in blocks that are too short to be stored as the state after them."""
    phi, y = regression(30)
    return [client.run("motor", phi, y).k for _ in range(kilobytes)][-1]


def takes_a_sample(client, name="motor"):
    try:
        return client.update(name, [1, 2, 3], 4)
    except ServiceError as error:
        if error.code != "storage":
            raise


def test_the_log_is_cleared_before_it_fills_the_disk(disk, start_server):
    server = start_server(disk / "state", estimators={"motor": SPEC})
    with Client(server.endpoint, timeout=PATIENCE) as client:
        assert pour(client, 10_000) == 300_000


def test_a_disk_that_another_program_fills_is_cleared_of_the_log(disk, start_server):
    server = start_server(disk / "state", estimators={"motor": SPEC})
    with Client(server.endpoint, timeout=PATIENCE) as client:
        pour(client, 2000)
        fill(disk)
        with pytest.raises(ServiceError, match="No space"):
            pour(client, 100)
        k = client.get("motor").k
        assert wait_until(lambda: takes_a_sample(client)).k == k + 1
        assert not client.info()["storage_full"]


def test_a_full_copy_on_write_disk_refuses_changes_and_stops_nothing(disk, start_server, monkeypatch):
    def needing_new_blocks(file, *arguments, write=os.pwrite):
        if not os.fstatvfs(file).f_bavail:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(file, *arguments)

    monkeypatch.setattr(os, "pwrite", needing_new_blocks)
    monkeypatch.setattr(log, "_CHECK_HOLDS_SECONDS", 0)
    server = start_server(disk / "state", estimators={"motor": SPEC})
    with Client(server.endpoint, timeout=PATIENCE) as client:
        assert takes_a_sample(client)
        filler = fill(disk)
        assert not takes_a_sample(client)
        filler.unlink()
        assert takes_a_sample(client).k == 2


def test_a_block_that_does_not_fit_keeps_no_space(disk, start_server):
    with Client(
        start_server(disk / "state", estimators={"motor": SPEC}).endpoint, timeout=PATIENCE
    ) as client:
        with pytest.raises(ServiceError, match="No space"):
            client.run("motor", np.ones((300_000, 3)), np.ones(300_000))
        info = client.info()
        assert info["free_bytes"] > 7 * 2**20
        assert not info["storage_problems"]
        assert takes_a_sample(client)


def test_room_taken_a_part_at_a_time_is_given_back_too(opened):
    opened.log.make_room(2**22)
    with pytest.raises(ServiceError, match="No space"):
        opened.log.make_room(2**23)
    assert opened.free_bytes() > 7 * 2**20


@pytest.fixture
def opened(disk):
    with contextlib.closing(store.Store(disk / "state", Registry(Limits()), lambda: None)) as opened:
        opened.open(sync_always=False, edited=True)
        yield opened


@pytest.mark.parametrize("then", ["commit", "get_ready"])
def test_room_that_was_not_used_is_given_back_unless_a_job_holds_it(opened, then):
    opened.log.make_room(2**22)
    opened.log.room -= 2**20
    opened.log.held += 2**20
    getattr(opened.log, then)()
    assert 2**20 < max(opened.folder.glob("log-*")).stat().st_size < 2**20 + 2**17
    assert not opened.log.fault()


def test_a_log_that_is_followed_by_another_keeps_only_its_records(opened):
    opened.log.make_room(100)
    opened.log.commit()
    (old,), size = opened.folder.glob("log-*"), opened.log.size
    opened._finish(opened._start_generation())
    assert old.stat().st_size == size


def test_giving_room_back_does_not_hide_that_the_log_was_cut(opened):
    opened.log.make_room(2**22)
    os.truncate(max(opened.folder.glob("log-*")), 0)
    opened.log.get_ready()
    assert "cut" in opened.log.fault()


def test_a_refusal_leaves_no_room_that_would_let_the_next_change_skip_its_checks(opened):
    opened.log.make_room(100)
    with pytest.raises(ServiceError, match="No space"):
        opened.log.make_room(2**23)
    assert opened.log.room == 0


def test_a_block_that_is_stored_as_its_state_keeps_no_more_space(disk, start_server):
    server = start_server(disk / "state", estimators={"motor": SPEC})
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.run("motor", *regression(120_000))
        assert client.info()["free_bytes"] > 7 * 2**20


def test_deleting_what_is_too_large_to_checkpoint_clears_a_full_disk(disk, start_server):
    server = start_server(disk / "state", estimators={"motor": SPEC})
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.create("bank", SPEC | {"count": 10_000})
        with pytest.raises(ServiceError, match="No space"):
            pour(client, 10_000)
        while takes_a_sample(client):
            pass
        k = client.get("motor").k
        client.delete("bank")
        wait_until(lambda: not client.info()["storage_problems"])
        assert takes_a_sample(client).k == k + 1


@pytest.mark.parametrize("foreseen", [True, False])
def test_a_checkpoint_that_cannot_fit_leaves_the_log_its_room(disk, start_server, monkeypatch, foreseen):
    server, free = start_server(disk / "state", estimators={"motor": SPEC}), []

    def noting(file, close=store.NewFile.close):
        if file.path.name.startswith("checkpoint"):
            free.append(space.free_bytes(disk))
        close(file)

    monkeypatch.setattr(store.NewFile, "close", noting)
    if not foreseen:
        monkeypatch.setattr(server._store, "_checkpoint_need", lambda: 0)
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.create("bank", SPEC | {"count": 10_000})
        client.run("motor", *regression(1))
        server._store._wanted, server._store.threshold = True, 0
        client.info()
        wait_until(lambda: len(free) > 1)
        wait_until(lambda: not client.info()["storage_full"])
        while len(free) < 5:
            client.update("motor", [1, 2, 3], 4)
        assert "checkpoints fail: No space" in client.info()["storage_problems"][0]
        assert min(free[0 if foreseen else 1 :]) > 1.5 * space.MARGIN_BYTES


def test_a_checkpoint_that_only_just_fits_may_use_the_margin(disk, start_server):
    server = start_server(disk / "state", estimators={"motor": SPEC, "bank": SPEC | {"count": 1000}})
    with Client(server.endpoint, timeout=PATIENCE) as client:
        filler = fill(disk)
        os.truncate(filler, filler.stat().st_size - server._store._checkpoint_need() - 2**19)
        before = server._store.checkpoints
        with contextlib.suppress(ServiceError):
            pour(client, 500)
        wait_until(lambda: server._store.checkpoints > before)


def test_a_log_that_outruns_a_checkpoint_leaves_it_room(disk, start_server, monkeypatch):
    server = start_server(disk / "state", estimators={"motor": SPEC, "bank": SPEC | {"count": 2000}})
    outrun = threading.Event()

    def late(*arguments, append=store._append_all):
        outrun.wait(PATIENCE)
        append(*arguments)

    monkeypatch.setattr(store, "_append_all", late)
    with Client(server.endpoint, timeout=PATIENCE) as client:
        with pytest.raises(ServiceError, match="No space"):
            pour(client, 10_000)
        before = server._store.checkpoints
        outrun.set()
        wait_until(lambda: server._store.checkpoints > before or server._store._failure)
        assert not server._store._failure
        assert takes_a_sample(client)


def test_space_is_given_back_when_a_disk_says_more_is_free_than_it_gives(disk, monkeypatch):
    monkeypatch.setattr(space, "free_bytes", lambda _: 2**40)  # As under a quota.
    monkeypatch.delattr(os, "posix_fallocate")  # As on macOS.
    with (disk / "log").open("wb") as file, pytest.raises(OSError, match="No space"):
        space.extend(file.fileno(), 0, 2**24, space.MARGIN_BYTES)
    assert (disk / "log").stat().st_size == 0


@pytest.mark.parametrize("start", ["as it was", "edited", "recording"])
def test_a_full_disk_stops_neither_a_start_nor_a_read(disk, start_server, tmp_path, capsys, start):
    with Client(start_server(estimators={"motor": SPEC}).endpoint) as client:
        k = pour(client, 10)
    state = shutil.copytree(tmp_path / "state", disk / "state", ignore=lambda *_: [space.SPARE])
    os.truncate(path := max(state.glob("log-*")), len(path.read_bytes().rstrip(b"\0")))
    filler = fill(disk)
    settings = {"edited": {"estimators": {"new": SPEC}}, "recording": {"record": disk / "tapes"}}
    server = start_server(state, **settings.get(start, {}))
    with Client(server.endpoint, timeout=PATIENCE) as client:
        assert client.get("motor").k == k
        assert not takes_a_sample(client)
        assert main(["health", "--connect", server.endpoint]) == 1
        assert "disk is full" in capsys.readouterr().err
        filler.unlink()
        wait_until(lambda: not client.info()["storage_problems"])  # With no change to prompt it.
        assert takes_a_sample(client).k == k + 1
    with Client(start_server(shutil.copytree(state, tmp_path / "killed")).endpoint) as client:
        assert client.get("motor").k == k + 1
        assert len(client.list()) == 1 + (start == "edited")


def test_a_folder_of_format_1_is_served_from_a_full_disk(disk, start_server):
    state = shutil.copytree(STORED / "stopped", disk / "state")
    fill(disk)
    assert_serves(start_server(state).endpoint, HELD["stopped"])


def test_shards_start_on_a_full_disk(disk):
    service = Sharded(disk / "state", 2)
    try:
        with Client(service.endpoint, timeout=PATIENCE) as client:
            (load := Load(client)).send(500)
            client.flush()
        filler = fill(disk)
        for shard in range(2):
            service.kill_shard(shard)
    finally:
        service.stop()
    fill(disk)
    service = Sharded(disk / "state", 2)
    try:
        with Client(service.endpoint, timeout=PATIENCE) as load.client:
            load.check()
            assert "in shard 1" in " ".join(load.client.info()["storage_problems"])
            filler.unlink()
            wait_until(lambda: not load.client.info()["storage_problems"])
            load.send(1)
            load.check()
    finally:
        service.stop()


def test_a_recording_stops_before_it_fills_the_disk(disk, start_server):
    server = start_server(disk / "state", estimators={"motor": SPEC}, record=disk / "tapes")
    with Client(server.endpoint, timeout=PATIENCE) as client:
        pour(client, 5000)
        assert not client.info()["recording"]


def test_health_warns_of_a_disk_with_no_room_for_a_checkpoint(disk, start_server, capsys):
    server = start_server(disk / "state", estimators={"bank": SPEC | {"count": 3500}})
    assert main(["health", "--connect", server.endpoint]) == 1
    assert "nearly full" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "cause"),
    [(OSError(errno.EIO, "Input/output error"), "Input/output"), (MemoryError(), "memory")],
)
def test_health_says_why_checkpoints_fail_until_one_succeeds(start_server, monkeypatch, capsys, error, cause):
    server, tries = start_server(estimators={"motor": SPEC}, limits=Limits(log_bytes=65_536)), []

    def fail(*_):
        tries.append(None)
        raise error

    with Client(server.endpoint, timeout=PATIENCE) as client:
        with monkeypatch.context() as patch:
            patch.setattr(store, "_append_all", fail)
            pour(client, 200)
            wait_until(lambda: len(tries) > 3)
            assert main(["health", "--connect", server.endpoint]) == 1
            assert cause in capsys.readouterr().err
            assert len(manifest.data_files(server._store.folder)) == 3
        wait_until(lambda: not client.info()["storage_problems"])
