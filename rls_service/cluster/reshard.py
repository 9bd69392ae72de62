"""Readying a state folder for a number of shards, whatever number it had.

The new shards are built beside the old, and one rename makes them the state. A crash before it leaves the
old ones whole. Only one shard's estimators are in memory at a time.
"""

import logging
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from rls_service import atomic
from rls_service.cluster import layout
from rls_service.cluster.fence import Claim, first_state, states_in
from rls_service.cluster.layout import ServiceRun
from rls_service.protocol.shards import MAX_SHARDS, shard_of
from rls_service.server import Config, Limits
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import checkpoint, manifest, records, recovery, space
from rls_service.server.storage.store import write_new

log = logging.getLogger(__name__)


def check_count(count: int) -> None:
    if not 1 <= count <= MAX_SHARDS:
        raise ValueError(f"--shards must be from 1 to {MAX_SHARDS}, not {count}")


def begin_run(config: Config, count: int) -> ServiceRun:
    """Call it with the state folder locked."""
    state, run = Path(config.state).absolute(), secrets.token_hex(6)
    old = layout.current(state)
    old_count = layout.shard_count(old) if old else 0
    if old:
        for index in range(old_count):  # On a full disk, the few small files of a start need that room.
            for held in states_in(old / str(index)):
                space.make_way(held, space.MARGIN_BYTES)
        layout.write(old / "run.json", run)
    if old_count != count:
        _rebuild(state, old, old_count, count)
    *outdated, current = layout.generations(state)
    layout.write(current / "run.json", run)
    for folder in outdated:
        shutil.rmtree(folder, ignore_errors=True)
    for file in (*manifest.stored_files(state), state / space.SPARE):
        file.unlink(missing_ok=True)
    if not layout.outdated(state):
        atomic.sync(state)
        (current / layout.REPLACING).unlink(missing_ok=True)
    return ServiceRun(run, str(current), count, config)


def build(sources: Iterable[Registry], count: int, target: Path) -> None:
    """Make `target` a folder of shards that hold these estimators."""
    scratch = target / "scratch"
    scratch.mkdir(parents=True)
    header, seed = records.new_header()
    for index in range(count):
        (scratch / str(index)).write_bytes(header)
    for source in sources:
        _deal(source, count, scratch, seed)
        del source  # Before the next is loaded.
    for index in range(count):
        _gather(scratch / str(index), first_state(target / str(index)))
    shutil.rmtree(scratch)
    layout.write_count(target, count)


def _rebuild(state: Path, old: Path | None, old_count: int, count: int) -> None:
    draft = state / "shards.draft"
    shutil.rmtree(draft, ignore_errors=True)
    sources = [Claim(old / str(index)).state for index in range(old_count)] if old else [state]
    if any(map(manifest.stored_files, sources)):
        log.info("moving the estimators of %s to %d shard(s)", state, count)
    try:
        build(map(_recovered, sources), count, draft)
        (draft / layout.REPLACING).touch()
        atomic.sync(draft)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    atomic.publish(draft, layout.generation(state, manifest.generation_of(old.name) + 1 if old else 1))


def _recovered(state: Path) -> Registry:
    recovery.recover(state, registry := Registry(Limits()))
    return registry


def _deal(whole: Registry, count: int, scratch: Path, seed: int) -> None:
    """Add to each new shard's file a checkpoint of what it gets from one old shard."""
    shares: dict[int, Registry] = defaultdict(lambda: Registry(Limits()))
    for name, entry in whole.entries.items():
        shares[shard_of(name, count)].add(entry)
    # The last seqs move too, so that a sample resent across the change counts once.
    for stream, seq in (whole.producers.older | whole.producers.recent).items():
        shares[shard_of(stream[1], count)].producers.advance(stream, seq)
    for index, share in shares.items():
        bodies = checkpoint.bodies_of(share)
        with (scratch / str(index)).open("ab") as file:
            file.writelines(records.pack(seed, number, 0, body) for number, body in enumerate(bodies))


def _gather(dealt: Path, target: Path) -> None:
    registry = Registry(Limits())
    with records.Reader(dealt) as reader:
        while reader.offset < reader.size:
            checkpoint.load(reader, registry)
    write_new(target, registry)
    for folder in target.parents[:2]:
        atomic.sync(folder)
