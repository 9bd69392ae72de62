"""Backing up, restoring and salvaging a whole state folder, whether one server's or a sharded service's."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rls_service import atomic
from rls_service.cluster import fence, layout, reshard
from rls_service.server import Limits
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import backup, manifest, recovery, replacing
from rls_service.server.storage.folder import lock_folder
from rls_service.server.storage.records import Damaged
from rls_service.server.storage.salvage import Salvage
from rls_service.server.storage.store import write_new


class Salvaged(NamedTuple):
    damage: str  # Why a server refuses the folder.
    findings: list[str]
    kept: dict[str, int]  # Each estimator's k.
    aside: Path | None = None  # Where the damaged files now are.


def back_up(state: Path, target: Path) -> None:
    """Make `target` a state folder with all that was acknowledged by now. A server may be running."""
    _check_holds_state(state)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ValueError(f"{target} exists: give a new or empty folder")
    with _locked(target), replacing.draft_in(target) as draft:
        try:
            _copy(state, draft)
            replacing.install(draft)
        finally:
            (target / manifest.LOCK).unlink()


def restore(source: Path, state: Path) -> Path | None:
    """Make a backup the state. Returns where the former state now is, if there was one."""
    _check_holds_state(source)
    with _locked(state), replacing.draft_in(state) as draft:
        _copy(source, draft)
        return replacing.install(draft)


def salvage(state: Path, dry_run: bool = False) -> Salvaged | None:
    """Make what is left of a damaged folder its state. None if a server would start on it as it is."""
    _check_holds_state(state)
    with _locked(state):
        if (damage := _damage_in(state)) is None:
            return None
        found = Salvaged(damage, [], {})
        shards = _shards_left(state, found.findings)
        registries = _salvaged(shards or {"": state}, found)
        if dry_run:
            for _ in registries:
                pass
            return found
        with replacing.draft_in(state) as draft:
            if shards:
                reshard.build(registries, len(shards), layout.generation(draft, 1))
            else:
                write_new(draft, next(registries))
            atomic.sync(draft)
            return found._replace(aside=replacing.install(draft))


def _check_holds_state(folder: Path) -> None:
    if not (manifest.stored_files(folder) or layout.generations(folder)):
        raise ValueError(f"{folder} holds no state of rls-service")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = lock_folder(folder)
    try:
        yield
    finally:
        os.close(lock)


def _copy(source: Path, target: Path) -> None:
    if (generation := layout.current(source)) is None:
        backup.copy(source, target)
        return
    count, copied = layout.shard_count(generation), layout.generation(target, 1)
    for index in range(count):
        state = fence.first_state(copied / str(index))
        state.mkdir(mode=0o700, parents=True)
        backup.copy(fence.held_state(generation / str(index)), state)
        for folder in state.parents[:2]:
            atomic.sync(folder)
    layout.write_count(copied, count)
    atomic.sync(target)


def _damage_in(state: Path) -> str | None:
    try:
        if (generation := layout.current(state)) is None:
            recovery.recover(state, Registry(Limits()))
        else:
            for index in range(layout.shard_count(generation)):
                recovery.recover(fence.held_state(generation / str(index)), Registry(Limits()))
    except Damaged as damaged:
        return damaged.cause
    return None


def _shards_left(state: Path, findings: list[str]) -> dict[str, Path | None]:
    """Each shard's newest state, by the words that name it. Empty for a single server's folder."""
    if not (generations := layout.generations(state)):
        return {}
    *older, newest = generations
    left_out = [*older, *manifest.stored_files(state)]
    try:
        count = layout.read_count(newest)
    except Damaged:
        count = 1
        findings.append("The number of shards is not known, so the loss of the last ones would not show.")
    count = max([count, *(number + 1 for number in fence.numbers_in(newest))])
    shards: dict[str, Path | None] = {}
    for index in range(count):
        states = fence.states_in(newest / str(index))
        left_out += states[:-1]
        shards[f"Shard {index}: "] = states[-1] if states else None
    findings += [f"{path.relative_to(state)} is left out, since there is a newer state." for path in left_out]
    return shards


def _salvaged(states: dict[str, Path | None], found: Salvaged) -> Iterator[Registry]:
    """One at a time, since together they may not fit in one machine."""
    for prefix, state in states.items():
        if state is None:
            found.findings.append(f"{prefix}All its state is lost.")
            continue
        left = Salvage(state)
        found.findings.extend(prefix + finding for finding in left.findings)
        found.kept.update(
            {name: entry.estimator.brief(True)[0] for name, entry in left.registry.entries.items()}
        )
        yield left.registry
