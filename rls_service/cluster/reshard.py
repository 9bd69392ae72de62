"""Readying a state folder for a number of shards, whatever number it had.

The new shards are built beside the old, and one rename makes them the state. A crash before it leaves the
old ones whole. Only one shard's estimators are in memory at a time.
"""

import contextlib
import logging
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rls_service import atomic
from rls_service.cluster import layout
from rls_service.cluster.fence import Claim, copy_state, first_state, stored_files
from rls_service.cluster.layout import Manifest, ServiceRun
from rls_service.protocol.shards import MAX_SHARDS, shard_of
from rls_service.server import Config, Limits
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import checkpoint, records
from rls_service.server.storage.store import Store

log = logging.getLogger(__name__)


def check_count(count: int) -> None:
    if not 1 <= count <= MAX_SHARDS:
        raise ValueError(f"--shards must be from 1 to {MAX_SHARDS}, not {count}")


def begin_run(config: Config, count: int) -> ServiceRun:
    """Call it with the state folder locked."""
    state, run = Path(config.state).absolute(), secrets.token_hex(6)
    old = next(reversed(layout.generations(state)), None)
    old_count = layout.shard_count(old) if old else 0
    if old:
        layout.write(old / "run.json", run)
    if old_count != count:
        _rebuild(state, old, old_count, count)
    *outdated, current = layout.generations(state)
    layout.write(current / "run.json", run)
    for folder in outdated:
        shutil.rmtree(folder, ignore_errors=True)
    return ServiceRun(run, str(current), count, config)


def _rebuild(state: Path, old: Path | None, old_count: int, count: int) -> None:
    draft = state / "shards.draft"
    shutil.rmtree(draft, ignore_errors=True)
    scratch = draft / "scratch"
    scratch.mkdir(parents=True)
    try:
        if old:
            sources = [Claim(old / str(index)).state for index in range(old_count)]
        else:  # A single server's, or nothing.
            sources = [scratch / "single"]
            copy_state(state, sources[0])
        if any(map(stored_files, sources)):
            log.info("moving the estimators of %s to %d shard(s)", state, count)
        header, seed = records.new_header()
        for source in sources:
            _deal(source, count, scratch, seed)
        for index in range(count):
            _gather(scratch / str(index), header, first_state(draft / str(index)))
        shutil.rmtree(scratch)
        layout.write(draft / "layout.json", Manifest(layout.FORMAT, count))
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    atomic.publish(draft, state / f"shards-{int(old.name[-10:]) + 1 if old else 1:010d}")
    if old is None:
        for file in stored_files(state):
            file.unlink()


def _deal(source: Path, count: int, scratch: Path, seed: int) -> None:
    """Add to each new shard's file a checkpoint of what it gets from one old shard."""
    whole = Registry(Limits())
    with _store(source, whole) as store:
        store.recover()
    shares: dict[int, Registry] = defaultdict(lambda: Registry(Limits()))
    for name, entry in whole.entries.items():
        shares[shard_of(name, count)].add(entry)
    # The last seqs move too, so that a sample resent across the change counts once.
    for stream, seq in (whole.producers.older | whole.producers.recent).items():
        shares[shard_of(stream[1], count)].producers.advance(stream, seq)
    for index, share in shares.items():
        bodies = filter(None, checkpoint.in_records(checkpoint.parts_of(share, 0, lambda: 0)))
        with (scratch / str(index)).open("ab") as file:
            file.writelines(records.pack(seed, number, 0, body) for number, body in enumerate(bodies))


def _gather(dealt: Path, header: bytes, target: Path) -> None:
    registry = Registry(Limits())
    reader = records.Reader(dealt, header + dealt.read_bytes() if dealt.exists() else header)
    while reader.offset < len(reader.data):
        checkpoint.load(reader, registry)
    with _store(target, registry) as store:
        store.open(sync_always=False, edited=True)
    for folder in target.parents[:2]:
        atomic.sync(folder)


@contextlib.contextmanager
def _store(folder: Path, registry: Registry) -> Iterator[Store]:
    with contextlib.closing(Store(folder, registry, lambda: None)) as store:
        yield store
