"""The sharded state folder: fencing, and changing the number of shards."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest

from rigs.servers import ANY_PORT, PATIENCE
from rigs.shards import Load, Sharded
from rls_service.client import Client
from rls_service.cluster import fence, upkeep
from rls_service.cluster.fence import Claim
from rls_service.cluster.reshard import begin_run
from rls_service.protocol.shards import shard_of
from rls_service.server import Config, Limits, Server
from rls_service.server.engine.registry import Registry
from rls_service.server.storage.records import Damaged, StateError
from rls_service.server.storage.store import Store
from tests.servers import ThreadServer


def contents(registry):
    snapshots = {name: entry.estimator.snapshot().to_bytes() for name, entry in registry.entries.items()}
    return snapshots, registry.producers.older | registry.producers.recent


def stored(run):
    whole = Registry(Limits())
    for index in range(run.count):
        registry = Registry(Limits())
        with contextlib.closing(Store(Claim(run.shard_folder(index)).state, registry, lambda: None)) as store:
            store.recover()
        for name, entry in registry.entries.items():
            assert shard_of(name, run.count) == index
            whole.add(entry)
        whole.producers.recent |= contents(registry)[1]
    return contents(whole)


@pytest.fixture
def learned(tmp_path):
    """A single server's configuration, and what it holds."""
    server = ThreadServer(tmp_path / "state")
    with Client(server.endpoint, PATIENCE) as client:
        Load(client).send(6)
        client.delete("cell.0")
    server.shut_down()
    return Config(bind=ANY_PORT, state=str(tmp_path / "state")), contents(server.registry)


def test_every_change_of_number_keeps_states_and_seqs(learned):
    config, expected = learned
    for count in (3, 20, 1, 2, 2):
        assert stored(begin_run(config, count)) == expected
    assert len([name for name in os.listdir(config.state) if name != "lock"]) == 1


@pytest.mark.parametrize("before", [None, 2])
def test_a_crash_at_any_step_of_a_change_loses_nothing(learned, tmp_path, monkeypatch, before):
    config, expected = learned
    if before:
        begin_run(config, before)
    images, counter = [], itertools.count()

    def after_an_image(function):
        def call(*arguments, **keywords):
            images.append(shutil.copytree(config.state, tmp_path / str(next(counter))))
            return function(*arguments, **keywords)

        return call

    monkeypatch.setattr(os, "fsync", lambda _: None)
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "link"):
            patch.setattr(os, name, after_an_image(getattr(os, name)))
        begin_run(config, 3)
    assert len(images) > 10
    for number, image in enumerate(images):
        assert stored(begin_run(Config(state=str(image)), 2 + number % 2)) == expected


def test_a_write_after_a_takeover_is_neither_acknowledged_nor_read(learned):
    config, expected = learned
    run = begin_run(config, 1)
    old = Claim(run.shard_folder(0))
    with contextlib.closing(Store(old.state, Registry(Limits()), lambda: None)) as store:
        store.recover()
        store.open(False, False)
        store.log.confirm = old.confirm
        store.log.commit()
        Claim(run.shard_folder(0)).confirm()
        store.log.items.append(b"not even a request")
        with pytest.raises(StateError, match="taken over"):
            store.log.commit()
    assert stored(run) == expected


def test_of_two_takeovers_at_once_the_later_wins(learned, monkeypatch):
    config, expected = learned
    run, copy, later = begin_run(config, 1), fence.copy_state, []

    def overtaken(source, target):
        monkeypatch.setattr(fence, "copy_state", copy)
        copied = copy(source, target)
        later.append(Claim(run.shard_folder(0)))
        return copied

    monkeypatch.setattr(fence, "copy_state", overtaken)
    with pytest.raises(StateError, match="taken over"):
        Claim(run.shard_folder(0))
    later[0].confirm()
    assert stored(run) == expected


def test_what_would_start_empty_is_refused(learned):
    config, _ = learned
    earlier, run = begin_run(config, 2), begin_run(config, 2)
    with pytest.raises(StateError, match="started again"):
        earlier.check_current()
    with pytest.raises(StateError, match="give --shards"):
        Server(config)
    shutil.rmtree(fence.first_state(run.shard_folder(0)))
    with pytest.raises(StateError, match="lost its state"):
        Claim(run.shard_folder(0))
    shutil.rmtree(run.shard_folder(1))
    with pytest.raises(StateError, match="should hold shards 0 to 1"):
        begin_run(config, 3)


def test_a_shard_without_its_checkpoint_is_refused_then_salvaged(learned):
    config, (snapshots, _) = learned
    state, run = Path(config.state), begin_run(config, 2)
    (checkpoint,) = run.shard_folder(1).rglob("checkpoint-*")
    checkpoint.unlink()
    with pytest.raises(AssertionError, match=f"shard 1 did not start.*{checkpoint.name} is missing"):
        Sharded(state, 2)
    with pytest.raises(Damaged, match=f"{checkpoint.name} is missing"):
        begin_run(config, 3)
    assert "Shard 1: The checkpoint is missing" in " ".join(upkeep.salvage(state).findings)
    left = {name: snapshot for name, snapshot in snapshots.items() if shard_of(name, 2) == 0}
    assert stored(begin_run(config, 2))[0] == left != {}


@pytest.mark.parametrize(("lost", "said"), [("layout.json", "number of shards"), ("0", "Shard 0: All its")])
def test_salvage_says_what_a_sharded_folder_lacks(learned, lost, said):
    config, (snapshots, _) = learned
    Path(begin_run(config, 2).folder, lost).rename(Path(config.state).with_name("elsewhere"))
    with pytest.raises(Damaged):
        begin_run(config, 2)
    assert said in " ".join(upkeep.salvage(Path(config.state)).findings)
    assert stored(begin_run(config, 2))[0] == {
        name: snapshot for name, snapshot in snapshots.items() if str(shard_of(name, 2)) != lost
    }


def test_running_shards_are_backed_up_and_restored(tmp_path):
    state, service = tmp_path / "state", Sharded(tmp_path / "state", 2)
    try:
        with Client(service.endpoint, PATIENCE) as client:
            Load(client).send(6)
            expected = {each["name"]: client.snapshot(each["name"]).to_bytes() for each in client.list()}
            upkeep.back_up(state, tmp_path / "backup")
            client.delete("cell.0")
    finally:
        service.stop()
    upkeep.restore(tmp_path / "backup", state)
    assert stored(begin_run(Config(state=str(state)), 2))[0] == expected


@pytest.mark.parametrize("copy", [shutil.copytree, upkeep.back_up])
@pytest.mark.parametrize("shards_then", [None, 2, 3])
def test_an_older_backup_copied_over_shards_is_refused(learned, tmp_path, shards_then, copy):
    config, expected = learned
    state = Path(config.state)
    if shards_then:
        stored(begin_run(config, shards_then))
    copy(state, tmp_path / "backup")
    stored(begin_run(config, 2))
    shutil.copytree(tmp_path / "backup", state, dirs_exist_ok=True)
    with pytest.raises(Damaged, match=r"is older than.*backup is copied over"):
        stored(begin_run(config, 2))
    assert "is left out" in " ".join(upkeep.salvage(state).findings)
    assert stored(begin_run(config, 2)) == expected
