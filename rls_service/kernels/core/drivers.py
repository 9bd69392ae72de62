"""The loops that feed the step: one call, a block, and a bank."""

import math
from typing import Any, NamedTuple

from ..native.buffers import NONE, fetch, given_if, identity, is_given, read_numbers
from ..native.jit import inline
from ..native.simd import square_root
from ..native.state import State, address_of, call, estimator, member, reading
from .fields import TIME_REQUIRED
from .step import step, step_together

DEFERRED_ABOVE = 2  # tiles, past which it pays for two samples to share a pass over U

UNREAD = math.inf  # `update` needs Python to convert or refuse its arguments
SEVERAL = -math.inf  # `update` left the innovations in the state


class Feed(NamedTuple):
    """Arrays whose first axes are (time, member), or None."""

    given: Any  # φ or u
    y: Any
    weights: Any
    times: Any
    members: Any  # which of a bank's estimators the second axis stands for
    innovations: Any
    history: Any


@inline
def _read(s: State, feed: Feed, row: int) -> None:
    v = s.tiled
    if s.given_is_phi:
        last = s.tiles - 1
        for t in range(last):
            v.phi[t] = fetch(v, feed.given, row * s.n + t * s.tile, s.n, s.tile)
        v.phi[last] = fetch(v, feed.given, row * s.n + last * s.tile, s.n, s.n - last * s.tile)
    for output in range(s.outputs):
        s.y[output] = fetch(s, feed.y, row * s.outputs + output, s.outputs, 1)
    if is_given(feed.weights):
        s.weight = fetch(s, feed.weights, row, 1, 1)
        s.root_weight = square_root(s.weight)
    else:
        s.weight = 1.0
        s.root_weight = 1.0


@inline
def _write(s: State, feed: Feed, row: int) -> None:
    for output in range(s.outputs):
        at = row * s.outputs + output
        feed.innovations[at] = s.innovation[output]
        if is_given(feed.history):
            for j in range(s.n):
                feed.history[at * s.n + j] = s.theta[output, j]


def advance(bank: State, feed: Feed, width: int, start: int, stop: int, first: int, last: int) -> int:
    """Run times start..stop of the feed's columns first..last, out of `width`, one estimator at a time."""
    size = int(feed.given[0]) if bank.given_states_size and width * stop else bank.given_size
    defers = bank.tiles > DEFERRED_ABOVE and not (bank.after_count or is_given(feed.history))
    for column in range(first, last):
        owed = False
        s = estimator(bank, int(feed.members[column]) if is_given(feed.members) else column)
        for k in range(start, stop):
            row = k * width + column
            _read(s, feed, row)
            if s.needs_time:
                s.time = feed.times[row] if is_given(feed.times) else math.nan
            owed = step(reading(s, feed.given, row * size), owed, defers and k + 1 < stop)
            _write(s, feed, row)
    return 0


def advance_lanes(bank: State, feed: Feed, width: int, start: int, stop: int, first: int, last: int) -> int:
    """The same with one estimator to a SIMD lane. `first` is a multiple of the lanes."""
    rest = first if is_given(feed.members) else last - last % bank.lanes
    for column in range(first, rest, bank.lanes):
        s = estimator(bank, column)
        for k in range(start, stop):
            row = k * width + column
            _read(s, feed, row)
            if step_together(s):
                for lane in range(s.lanes):
                    _write(member(s, lane), feed, row + lane)
            else:
                call(s.advance, bank, feed, width, k, k + 1, column, column + s.lanes)
    return call(bank.advance, bank, feed, width, start, stop, rest, last)


def update(s: State, given: Any, y: Any, weight: Any, t: Any) -> float:
    """One sample straight from Python's objects. Returns the innovation, UNREAD or SEVERAL."""
    timed = identity(t) != s.known_objects[NONE]
    feed = Feed(
        address_of(s.inbox_given),
        address_of(s.inbox_y),
        address_of(s.inbox_weight),
        given_if(timed, address_of(s.inbox_time)),
        given_if(False, s.given),
        address_of(s.inbox_innovation),
        given_if(False, s.given),
    )
    read = (
        read_numbers(s, identity(given), feed.given, s.given_size)
        and read_numbers(s, identity(y), feed.y, s.outputs)
        and read_numbers(s, identity(weight), feed.weights, 1)
        and (read_numbers(s, identity(t), feed.times, 1) if timed else s.needs_time < TIME_REQUIRED)
    )
    if not read or feed.weights[0] < 0:
        return UNREAD
    call(s.advance, s, feed, 1, 0, 1, 0, 1)
    return feed.innovations[0] if s.outputs == 1 else SEVERAL


def dispatch(bank: State, command: int, index: int) -> int:
    return call(command, estimator(bank, index))
