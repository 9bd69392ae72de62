"""Loss is never silent: damage is refused, salvage says what is gone, and backups can be trusted."""

import contextlib
import itertools
import os
import random
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from rigs.disks import contents, flip, overwrite
from rigs.samples import SPEC, local, regression
from rigs.servers import PATIENCE, Wire, wait_until
from rls_service import Client, ServiceError
from rls_service.cli import main
from rls_service.cluster import upkeep
from rls_service.server import Limits
from rls_service.server.engine import actions
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import log, manifest
from rls_service.server.storage.folder import lock_folder
from rls_service.server.storage.records import HEADER_BYTES, Damaged, Reader, StateError
from rls_service.server.storage.recovery import recover
from tests.server.test_migration import STORED
from tests.servers import ThreadServer

LARGE = SPEC | {"count": 400}  # It is stored in pieces.


def stored(folder):
    recover(folder, registry := Registry(Limits()))
    return {name: entry.estimator.snapshot().values for name, entry in registry.entries.items()}


def samples_in(folder):
    recover(folder, registry := Registry(Limits()))
    return {name: int(np.max(entry.estimator.samples)) for name, entry in registry.entries.items()}


def newest(folder, kind):
    return max(folder.glob(f"{kind}-*"))


def ends_of(path):
    with Reader(path) as reader:
        return [HEADER_BYTES, *(record.end for record in reader)]


def feed(server, rows, name="motor"):
    """One sample to a record. It returns once the server has synced them by itself."""
    with Client(server.endpoint, timeout=PATIENCE) as client:
        for row in zip(*regression(rows), strict=True):
            client.update(name, *row)
    store = server._store
    wait_until(lambda: manifest.read(store.folder).synced == store.log.number)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """One folder at four times: stopped, stopped again, and twice as a kill would leave it."""
    root = tmp_path_factory.mktemp("history")
    state, copies = root / "state", []

    def keep():
        copies.append(shutil.copytree(state, root / str(len(copies))))

    for _ in range(2):
        server = ThreadServer(state, estimators={"bank": LARGE, "motor": SPEC, "idle": SPEC})
        feed(server, 10)
        server.shut_down()
        keep()
    server = ThreadServer(state)
    for _ in range(2):
        feed(server, 100)
        keep()
    server.shut_down()
    return copies


@pytest.fixture
def stopped(history, tmp_path):
    return shutil.copytree(history[1], tmp_path / "stopped")


@pytest.fixture
def killed(history, tmp_path):
    """Its checkpoint has 20 of motor's samples, and its log 200 more."""
    return shutil.copytree(history[3], tmp_path / "killed")


@pytest.fixture
def run(capsys):
    def command(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return command


@pytest.mark.parametrize("kind", ["checkpoint", "log", "manifest"])
def test_a_file_removed_after_a_clean_stop_is_refused_by_name(start_server, stopped, kind):
    (path,) = stopped.glob(kind + "*")
    path.unlink()
    with pytest.raises(Damaged, match=f"{path.name} is missing.*salvage"):
        start_server(stopped)


def test_a_folder_of_format_1_without_its_checkpoint_is_refused(start_server, tmp_path):
    state = shutil.copytree(STORED / "stopped", tmp_path / "old")
    newest(state, "checkpoint").unlink()
    with pytest.raises(Damaged, match="checkpoint-0000000002 is missing"):
        start_server(state)


SHORTENED = {
    "cut at a record": lambda path, at: os.truncate(path, at),
    "cut inside a record": lambda path, at: os.truncate(path, at + 30),
    "zeroed": lambda path, at: overwrite(path, at, bytes(path.stat().st_size - at)),
    "overwritten": lambda path, at: overwrite(path, at, b"\xaa" * (path.stat().st_size - at)),
}


@pytest.mark.parametrize("how", SHORTENED)
def test_a_log_without_its_synced_end_is_refused_then_salvaged(start_server, killed, run, how):
    path = newest(killed, "log")
    SHORTENED[how](path, ends_of(path)[150])
    before = contents(killed)
    with pytest.raises(Damaged, match=f"{path.name}.*ends at record 170, and 220 were synced"):
        start_server(killed)
    for options in (["--dry-run"], []):
        assert contents(killed) == before
        said = run("salvage", "--state", killed, *options)
        assert "records 171 to 220 are lost" in said
        assert "motor at k = 170" in said
    (aside,) = killed.glob("replaced-*")
    assert contents(aside).items() <= before.items()
    assert path.name in os.listdir(aside)
    assert "is whole" in run("salvage", "--state", killed)
    with Client(start_server(killed).endpoint) as client:
        assert client.update("motor", [1, 2, 3], 4).k == 171


def test_salvage_goes_on_after_a_hole(killed, run):
    path = newest(killed, "log")
    overwrite(path, 0, bytes(ends_of(path)[3]))
    assert "records 21 to 23 are lost" in run("salvage", "--state", killed)
    assert samples_in(killed) == {"bank": 0, "idle": 0, "motor": 217}


@pytest.mark.parametrize("record", [1, 2, -3])
def test_salvage_names_the_estimator_that_was_damaged_and_keeps_the_others(killed, run, record):
    expected, path = stored(killed), newest(killed, "checkpoint")
    flip(path, ends_of(path)[record] + 50)
    assert "These estimators are lost: bank." in run("salvage", "--state", killed)
    assert stored(killed) == {name: expected[name] for name in ("motor", "idle")}


def test_salvage_without_a_checkpoint_says_so(killed, run):
    newest(killed, "checkpoint").unlink()
    said = run("salvage", "--state", killed)
    assert "The checkpoint is missing" in said
    assert "These estimators are lost: motor." in said


def test_a_later_format_is_not_salvaged(killed, run):
    (killed / "manifest").write_bytes(manifest.Manifest(format=3).to_bytes())
    assert "has format 3" in run("salvage", "--state", killed, status=1)


def damage(folder, older, chance):
    path = chance.choice(manifest.stored_files(folder))
    size = len(path.read_bytes().rstrip(b"\0")) or 1
    at = chance.randrange(size)
    match chance.choice(["remove", "cut", "cut at a record", "zero", "flip", "swap", "add"]):
        case "remove":
            path.unlink()
        case "cut at a record" if path.name != "manifest":
            with contextlib.suppress(StateError):
                os.truncate(path, chance.choice(ends_of(path)))
        case "cut" | "cut at a record":
            os.truncate(path, at)
        case "zero":
            overwrite(path, at - at % chance.choice([1, 512]), bytes(chance.choice([1, 512, 4096, size])))
        case "flip" if path.stat().st_size:
            flip(path, at)
        case "swap":
            shutil.copy(newest(older, path.name[:-11]) if "-" in path.name else older / path.name, path)
        case "add":
            shutil.copy(chance.choice(manifest.stored_files(older)), folder)


def test_a_damaged_folder_is_refused_or_holds_every_synced_sample(history, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    chance, states, outcomes = random.Random(0), [stored(each) for each in history], set()
    for case in range(200):
        age = chance.choice([1, 3, 3])
        folder = shutil.copytree(history[age], tmp_path / "damaged")
        for _ in range(damages := chance.choice([1, 1, 2])):
            damage(folder, chance.choice(history[:age]), chance)
        before = contents(folder)
        try:
            found = stored(folder)
        except Damaged:
            assert contents(folder) == before, case
            salvaged = upkeep.salvage(folder)
            assert stored(folder) == states[age] or salvaged.findings, case
            assert samples_in(folder) == salvaged.kept, case
            outcomes.add("refused")
        else:
            # With an older manifest and a second damage, it can be just what it was then: a restored backup.
            rolled_back = damages > 1 and before[Path("manifest")] == (history[2] / "manifest").read_bytes()
            assert found == states[age] or (rolled_back and samples_in(folder)["motor"] >= 120), case
            outcomes.add("whole")
        shutil.rmtree(folder)
    assert outcomes == {"refused", "whole"}


@contextlib.contextmanager
def images_of(folder, into):
    """The folder as a kill before each change of its files would leave it."""
    images, copying = [], threading.Lock()

    def after_an_image(function):
        def call(*arguments, **keywords):
            with copying:
                images.append(shutil.copytree(folder, into / f"image-{len(images)}"))
                return function(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        for name in ("rename", "replace", "unlink", "pwrite", "truncate"):
            patch.setattr(os, name, after_an_image(getattr(os, name)))
        yield images


@pytest.mark.parametrize("start", ["empty", "killed", "format 1"])
def test_no_crash_is_taken_for_damage(killed, tmp_path, start_server, start):
    state = {"empty": tmp_path / "new", "killed": killed, "format 1": tmp_path / "old"}[start]
    shutil.copytree(STORED / "killed", tmp_path / "old")
    state.mkdir(exist_ok=True)
    expected = samples_in(state) | {"added": 0}
    with images_of(state, tmp_path) as images:
        ThreadServer(state, estimators={"added": SPEC}).shut_down()
    assert len(images) > 10
    for image in images:
        ThreadServer(image, estimators={"added": SPEC}).shut_down()
        assert samples_in(image) == expected


def test_a_crash_in_a_restore_leaves_the_former_state_or_the_backup(history, killed, tmp_path):
    either = [stored(killed), stored(history[0])]
    with images_of(killed, tmp_path) as images:
        upkeep.restore(history[0], killed)
    for image in images:
        os.close(lock_folder(image))
    assert {either.index(stored(image)) for image in images} == {0, 1}


LOSSES = {
    "the folder": shutil.rmtree,
    "the lock": lambda state: (state / "lock").unlink(),
    "the folder replaced": lambda state: shutil.copytree(state.rename(state.with_name("moved")), state),
    "the log": lambda state: newest(state, "log").unlink(),
    "the log's end": lambda state: os.truncate(newest(state, "log"), HEADER_BYTES),
    "the checkpoint": lambda state: newest(state, "checkpoint").unlink(),
}


@pytest.mark.parametrize("lost", LOSSES)
def test_a_server_that_loses_its_files_stops_acknowledging_and_can_still_be_read(
    start_server, run, monkeypatch, lost
):
    # The others must be seen at once, without the full inspection.
    monkeypatch.setattr(log, "_CHECK_HOLDS_SECONDS", 0 if lost == "the checkpoint" else 5)
    server = start_server(estimators={"motor": SPEC})
    state = server._store.folder
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.update("motor", [1, 2, 3], 4)
        LOSSES[lost](state)
        with pytest.raises(ServiceError, match="removed") as refusal:
            client.update("motor", [1, 2, 3], 4)
        assert refusal.value.code == "storage"
        assert client.get("motor").k == 1
    assert "removed" in run("health", "--connect", server.endpoint, status=1)
    if lost == "the lock":
        with pytest.raises(StateError, match="another server"):
            start_server()
    server.shut_down()
    assert not state.exists() or samples_in(state) == {"motor": 1}


def test_a_former_owner_leaves_its_successors_folder_alone(start_server, tmp_path):
    former = start_server(estimators={"motor": SPEC})
    feed(former, 1)
    shutil.rmtree(tmp_path / "state")
    start_server(estimators={"other": SPEC}).shut_down()
    before = contents(tmp_path / "state")
    former.shut_down()
    assert contents(tmp_path / "state") == before


@pytest.mark.parametrize("lost", ["the log", "the folder"])
@pytest.mark.parametrize("reply_seconds", [0, 1], ids=["reply in its batch", "reply in a later one"])
def test_a_sample_that_outlasts_the_files_is_not_acknowledged_and_stops_nothing(
    start_server, monkeypatch, lost, reply_seconds
):
    server = start_server(estimators={"motor": SPEC, "heavy": SPEC})
    state, entry = server._store.folder, server.registry.entries["heavy"]
    feed(server, 5)
    entry.is_heavy, entry.costs = True, entry.costs._replace(sample=1, estimate=reply_seconds)

    def losing(*arguments, take=actions.take_sample):
        LOSSES[lost](state)
        time.sleep(2 * log._CHECK_HOLDS_SECONDS)
        return take(*arguments)

    wire, sample = Wire(server.endpoint), {"name": "heavy", "phi": [1, 2, 3], "y": 4, "producer": "p"}
    with monkeypatch.context() as patch, wire.socket:
        patch.setattr(actions, "take_sample", losing)
        wire.send("update", **sample, seq=1, id=1)
        wire.send("update", **sample, seq=1, id=2)
        reply = wire.ask("update", **sample, seq=2, id=3)
        assert (reply["id"], reply.get("error")) == (3, "storage")
        assert wire.ask("get", name="motor")["k"] == 5
        assert "removed" in wire.ask("info")["storage_problems"][0]
    server.shut_down()
    if lost == "the log":
        wire = Wire(start_server().endpoint)
        with wire.socket:
            assert wire.ask("update", **sample, seq=1)["duplicate"]
            assert [wire.ask("get", name=name)["k"] for name in ("motor", "heavy")] == [5, 1]


def test_backups_of_a_busy_server_hold_all_that_was_acknowledged(start_server, tmp_path):
    server = start_server(estimators={"motor": SPEC}, limits=Limits(log_bytes=65_536))
    (phi, y), acknowledged, backups, done = regression(50), [0], [], threading.Event()

    def load():
        with Client(server.endpoint, timeout=PATIENCE) as client:
            while not done.is_set():
                acknowledged.append(client.run("motor", phi, y).k)

    thread = threading.Thread(target=load)
    thread.start()
    try:
        for number in itertools.count():
            least = acknowledged[-1]
            upkeep.back_up(tmp_path / "state", backup := tmp_path / f"backup-{number}")
            backups.append((samples_in(backup)["motor"], backup))
            assert backups[-1][0] >= least
            if server.counters.checkpoints > 10 and number > 10:
                break
    finally:
        done.set()
        thread.join()
    twin = local()
    for k, backup in backups:
        while twin.samples < k:
            twin.run(phi, y)
        assert stored(backup) == {"motor": twin.snapshot().values}


def test_a_backup_is_restored_and_the_former_state_is_kept(start_server, killed, run, tmp_path):
    server = start_server(killed)
    run("backup", tmp_path / "backup", "--state", killed)
    feed(server, 5)
    assert "exists" in run("backup", tmp_path / "backup", "--state", killed, status=1)
    assert "another server" in run("restore", tmp_path / "backup", "--state", killed, status=1)
    server.shut_down()
    run("restore", tmp_path / "backup", "--state", killed)
    assert samples_in(killed)["motor"] == 220
    assert samples_in(*killed.glob("replaced-*"))["motor"] == 225


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_restores_belongs_to_the_folders_owner(killed, tmp_path):
    (state := tmp_path / "owned").mkdir()
    os.chown(state, 5750, 5750)
    upkeep.restore(killed, state)
    assert {path.stat().st_uid for path in state.iterdir()} == {5750}


def test_a_damaged_or_empty_folder_is_neither_backed_up_nor_restored(killed, stopped, run, tmp_path):
    flip(path := newest(killed, "log"), ends_of(path)[100] + 40)
    before = contents(stopped)
    assert path.name in run("backup", tmp_path / "backup", "--state", killed, status=1)
    assert not os.listdir(tmp_path / "backup")
    assert path.name in run("restore", killed, "--state", stopped, status=1)
    assert "holds no state" in run("restore", tmp_path / "backup", "--state", stopped, status=1)
    assert contents(stopped) == before


def test_a_backup_copied_over_the_folder_is_restored_or_refused_by_name(history, killed, tmp_path):
    shutil.copytree(history[2], killed, dirs_exist_ok=True)  # It has the same files, and replaces them all.
    assert stored(killed) == stored(history[2])
    for number, (backup, name) in enumerate([(history[0], "0000000003"), (STORED / "stopped", "0000000002")]):
        folder = shutil.copytree(history[3], tmp_path / str(number))
        shutil.copytree(backup, folder, dirs_exist_ok=True)
        with pytest.raises(Damaged, match=f"checkpoint-{name}.*backup is copied over"):
            stored(folder)
