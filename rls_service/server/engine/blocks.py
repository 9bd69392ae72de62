"""A block of samples: running it in slices short enough to hold up nobody, and what is stored of it."""

import time
from collections.abc import Generator

import numpy as np

from rls_service.arrays import Array
from rls_service.protocol.requests import Run
from rls_service.server.engine import actions
from rls_service.server.engine.journal import ITEM_OVERHEAD, BlockState, Item
from rls_service.server.engine.registry import Entry

_SLICE_SECONDS = 50e-6


def run_in_slices(entry: Entry, request: Run, after_gap: bool) -> Generator[None, None, Array]:
    """Check a whole block, then take it, pausing between slices. Returns its innovations."""
    block, estimator = actions.block_of(entry, request), entry.estimator
    if not len(block):
        raise ValueError("a block needs at least one sample")
    if after_gap and entry.dynamic:
        estimator.mark_gap()
    parts, done = [], 0
    while done < len(block):
        if done:
            yield None
        started = time.perf_counter()
        parts.append(estimator.run_block(block[done : done + entry.slice_length]).innovations)
        pace = _SLICE_SECONDS * len(parts[-1]) / (time.perf_counter() - started)
        done += len(parts[-1])
        entry.slice_length = max(1, entry.slice_length // 2, int(pace))
    return np.concatenate(parts)


def shortest_item(entry: Entry, request: Run, frame: bytes) -> Item:
    """The block that was just taken or the state after it, whichever is shorter."""
    if 2 * entry.state_bytes < len(frame):
        snapshot = entry.estimator.snapshot().to_bytes()
        if len(snapshot) + ITEM_OVERHEAD < len(frame):
            return BlockState(entry.name, snapshot, entry.t, request.producer, request.seq)
    return frame
