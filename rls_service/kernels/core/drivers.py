"""The loops that feed the step: one call, a block, and a bank."""

import math
from typing import Any, NamedTuple

from ..native.buffers import NONE, fetch, given_if, identity, is_given, read_numbers
from ..native.jit import inline
from ..native.simd import square_root
from ..native.state import State, address_of, call, estimator, member, reading
from .fields import OWING, TIME_REQUIRED, UNUSUAL
from .step import step

UNREAD = math.inf  # `update` needs Python to convert or refuse its arguments
SEVERAL = -math.inf  # `update` left the innovations in the state


class Arrays(NamedTuple):
    """Arrays whose first axes are (time, member), or None."""

    given: Any  # φ or u
    y: Any
    weights: Any
    times: Any
    members: Any  # which of a bank's estimators the second axis stands for
    innovations: Any
    history: Any


@inline
def _read(s: State, arrays: Arrays, row: int) -> None:
    v = s.tiled
    if s.given_is_phi:
        last = s.tiles - 1
        for t in range(last):
            v.phi[t] = fetch(v, arrays.given, row * s.n + t * s.tile, s.n, s.tile)
        v.phi[last] = fetch(v, arrays.given, row * s.n + last * s.tile, s.n, s.n - last * s.tile)
    for output in range(s.outputs):
        s.y[output] = fetch(s, arrays.y, row * s.outputs + output, s.outputs, 1)
    if is_given(arrays.weights):
        s.weight = fetch(s, arrays.weights, row, 1, 1)
        s.root_weight = square_root(s.weight)
    else:
        s.weight = 1.0
        s.root_weight = 1.0


@inline
def _write(s: State, arrays: Arrays, row: int) -> None:
    for output in range(s.outputs):
        at = row * s.outputs + output
        arrays.innovations[at] = s.innovation[output]
        if is_given(arrays.history):
            for j in range(s.n):
                arrays.history[at * s.n + j] = s.theta[output, j]


def advance(bank: State, arrays: Arrays, width: int, start: int, stop: int, first: int, last: int) -> int:
    """Run times start..stop of the arrays' columns first..last, out of `width`, one estimator at a time."""
    size = int(arrays.given[0]) if bank.given_states_size and width * stop else bank.given_size
    defers = not (
        bank.after_count or bank.last_count or bank.skips or is_given(arrays.history)
    )  # see `sweep`
    for column in range(first, last):
        owed = False
        s = estimator(bank, int(arrays.members[column]) if is_given(arrays.members) else column)
        for k in range(start, stop):
            row = k * width + column
            _read(s, arrays, row)
            if s.needs_time:
                s.time = arrays.times[row] if is_given(arrays.times) else math.nan
            owed = step(reading(s, arrays.given, row * size), owed, defers and k + 1 < stop) == OWING
            _write(s, arrays, row)
    return 0


def advance_lanes(
    bank: State, arrays: Arrays, width: int, start: int, stop: int, first: int, last: int
) -> int:
    """The same with one estimator to a SIMD lane. `first` is a multiple of the lanes."""
    rest = first if is_given(arrays.members) else last - last % bank.lanes
    for column in range(first, rest, bank.lanes):
        s = estimator(bank, column)
        for k in range(start, stop):
            row = k * width + column
            _read(s, arrays, row)
            if step(s, False, False) != UNUSUAL:
                for lane in range(s.lanes):
                    _write(member(s, lane), arrays, row + lane)
            else:
                call(s.advance, bank, arrays, width, k, k + 1, column, column + s.lanes)
    return call(bank.advance, bank, arrays, width, start, stop, rest, last)


def update(s: State, given: Any, y: Any, weight: Any, t: Any) -> float:
    """One sample straight from Python's objects. Returns the innovation, UNREAD or SEVERAL."""
    timed = identity(t) != s.known_objects[NONE]
    arrays = Arrays(
        address_of(s.inbox_given),
        address_of(s.inbox_y),
        address_of(s.inbox_weight),
        given_if(timed, address_of(s.inbox_time)),
        given_if(False, s.given),
        address_of(s.inbox_innovation),
        given_if(False, s.given),
    )
    read = (
        read_numbers(s, identity(given), arrays.given, s.given_size)
        and read_numbers(s, identity(y), arrays.y, s.outputs)
        and read_numbers(s, identity(weight), arrays.weights, 1)
        and (read_numbers(s, identity(t), arrays.times, 1) if timed else s.needs_time < TIME_REQUIRED)
    )
    if not read or arrays.weights[0] < 0:
        return UNREAD
    call(s.advance, s, arrays, 1, 0, 1, 0, 1)
    return arrays.innovations[0] if s.outputs == 1 else SEVERAL


def dispatch(bank: State, command: int, first: int, last: int, results: Any, size: int) -> int:
    """Run a command on some members. Each may leave `size` numbers of `results` in `s.given`."""
    for index in range(first, last):
        call(command, reading(estimator(bank, index), results, (index - first) * size))
    return 0
