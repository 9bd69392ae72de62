"""A block of samples: running it in slices that hold up nobody, and what is stored of it."""

import contextlib
import time
from collections.abc import Callable

import numpy as np

from rls_service.arrays import Array
from rls_service.estimators.block import Block
from rls_service.protocol.requests import Run
from rls_service.server.engine import actions, spreading
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.journal import ITEM_OVERHEAD, BlockState, Item
from rls_service.server.engine.lines import Steps
from rls_service.server.engine.registry import Entry
from rls_service.server.engine.workers import LOOP_SECONDS, UNKNOWN_SECONDS, Workers

_LOOP_SLICE_SECONDS = 50e-6
_WORKER_SLICE_SECONDS = 0.05
# A block that may take longer can be interrupted. That takes a copy of the state.
_LONG_SECONDS = 0.2
# Any row of a window may refit it, so its slices are cut for that, but stay worth handing to a thread.
_REFITTING_SLICE_SECONDS = 1.0
_LEAST_SLICE_SECONDS = 0.0005
_SECONDS_A_SIGNAL = 20e-6


def take(entry: Entry, request: Run, size: int, gap: bool, workers: Workers, feed: Feed) -> Steps[Array]:
    """Check a whole block, then take all of it or none. Returns its innovations."""
    seconds = _seconds_to_check(request, size)
    if request.signals and entry.takes_signals:
        seconds += 1e-9 * (yield from workers.do(seconds, spreading.check_block, entry, request, size))
    block = yield from workers.do(seconds, actions.block_of, entry, request)
    if not len(block):
        raise ValueError("a block needs at least one sample")
    seconds = _seconds_to_run(entry, block)
    undo = None
    worst = max(seconds, entry.costs.sample * len(block))
    if worst > _LONG_SECONDS and len(block) > 1:
        entry.standing = [(yield from workers.do(entry.costs.estimate, feed.current, entry))]
    try:
        if entry.standing:
            undo = yield from workers.do(UNKNOWN_SECONDS, entry.estimator.undoing)
        if gap and entry.has_lags:
            yield from workers.do(entry.costs.sample, entry.estimator.mark_gap)
        return (yield from _in_slices(entry, block, max(seconds, entry.costs.sample), workers, undo))
    finally:
        entry.standing = None


def shortest_item(entry: Entry, request: Run, frame: bytes, workers: Workers) -> Steps[Item]:
    """The block that was just taken or the state after it, whichever is shorter."""
    if 2 * entry.state_bytes < len(frame):
        with contextlib.suppress(MemoryError):  # It has been taken, so it must be stored in some way.
            snapshot = yield from workers.do(entry.costs.description, actions.snapshot_of, entry)
            if len(snapshot) + ITEM_OVERHEAD < len(frame):
                return BlockState(entry.name, snapshot, entry.t, request.producer, request.seq)
    return frame


def _seconds_to_check(request: Run, size: int) -> float:
    """Lists are converted number by number and noise is factorised, but bin is at most copied."""
    signals = list((request.signals or {}).values())
    arrays = (request.phi, request.u, request.x, request.y, *signals)
    quick = request.noise is None and list not in map(type, arrays)
    return size * (1e-9 if quick else 10e-9) + _SECONDS_A_SIGNAL * len(signals)


def _seconds_to_run(entry: Entry, block: Block) -> float:
    spec = entry.declared
    # A measurement of many channels is as many rows.
    rows = max(block.y.size / spec.output_count, block.given.size / (spec.parameters + 1))
    return entry.costs.row * rows / (spec.count or 1)


def _in_slices(
    entry: Entry, block: Block, seconds: float, workers: Workers, undo: Callable[[], None] | None
) -> Steps[Array]:
    aside = seconds > LOOP_SECONDS
    parts: list[Array] = []
    done, most = 0, _most_rows(entry) if entry.declared.window else len(block)
    while done < len(block):
        if undo is not None and entry.interruption is not None:
            refusal = entry.interruption
            yield from workers.do(UNKNOWN_SECONDS, undo)
            raise refusal()
        if done and not aside:
            yield None
        rows = max(1, int(entry.rows_a_second * (_WORKER_SLICE_SECONDS if aside else _LOOP_SLICE_SECONDS)))
        parts.append((yield from workers.do(seconds, _run, entry, block[done : done + min(rows, most)])))
        done += len(parts[-1])
    return (yield from workers.do(block.y.nbytes * 1e-9, np.concatenate, parts))


def _most_rows(entry: Entry) -> int:
    costs = entry.costs
    return max(1, int(_REFITTING_SLICE_SECONDS / costs.sample), int(_LEAST_SLICE_SECONDS / costs.row))


def _run(entry: Entry, rows: Block) -> Array:
    started = time.perf_counter()
    innovations = entry.estimator.run_block(rows).innovations
    pace = len(rows) / (time.perf_counter() - started)
    # Rows that update nothing, as while lags fill, are far quicker than those that follow.
    entry.rows_a_second = min(max(pace, entry.rows_a_second / 2), 4 / entry.costs.row)
    return innovations
