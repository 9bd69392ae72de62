"""Building a dynamic model's φ from the past of its signals.

A value that was missing stays NaN in the ring, so an update waits until all its lags are real.
"""

import math

from ..core.fields import MISSING, PROCEED, TAKEN
from ..native.fields import constant, learned, settings, switches
from ..native.jit import inline
from ..native.simd import Value, tile_of, total, where
from ..native.state import State, call
from .ring import RING_FIELDS, newest, record, rewrite

LARGEST = 1e74  # its square is still a usable sample
DEFERRED = -1.2345e307  # stands for an input that `set_input` gives after the sample
GAP = 1.5  # sample times

settings("product_count", "degree")
switches("observe", "finds_delay")
constant("delays", "inputs", integer=True)
constant("sample_time")
constant("blanks", "channels")  # what each channel holds before its first sample
# For each entry of φ: its cell relative to the newest row, its sign, and its value if the sign is 0.
constant("term_cells", "n", integer=True)
constant("term_signs", "n")
constant("term_constants", "n")
constant("product_positions", "product_count", integer=True)
constant("product_sizes", "product_count", integer=True)
constant("product_cells", "product_count", "degree", integer=True)

FIELDS = (*RING_FIELDS, learned("lag_time", start=math.nan))


@inline
def present_delay(s: State, index: int) -> int:
    """An input's nk. Where that is found online, `delays` holds the shortest that it can be."""
    return int(s.found_delays[index]) if s.finds_delay else s.delays[index]


@inline
def term_tile(s: State, cells: Value, t: int) -> Value:
    """The t-th tile of φ, read from the ring at `cells`. Other cells give the instruments."""
    v, row, mask, j = s.tiled, newest(s), s.ring_size - 1, t * s.tile
    values = tile_of(
        s.ring[(row + cells[j]) & mask],
        s.ring[(row + cells[j + 1]) & mask],
        s.ring[(row + cells[j + 2]) & mask],
        s.ring[(row + cells[j + 3]) & mask],
    )
    return where(v.term_signs[t] == 0.0, v.term_constants[t], v.term_signs[t] * values)


@inline
def _forget(s: State) -> None:
    for lag in range(s.ring_size // s.channels):
        for channel in range(s.channels):
            rewrite(s, channel, lag, s.blanks[channel])


def forget_lags(s: State) -> int:
    _forget(s)
    return 0


def check_timing(s: State) -> int:
    """After a jump past the sample time, or a step back, the lags are not this sample's past."""
    elapsed = s.time - s.lag_time
    if elapsed > GAP * s.sample_time or elapsed < 0:
        _forget(s)
    s.lag_time = s.time if math.isfinite(s.time) else s.lag_time + s.sample_time
    return PROCEED


@inline
def fill_regressor(s: State) -> bool:
    """Build the newest row's φ. Returns whether none of it is NaN."""
    v = s.tiled
    check = v.zero
    for t in range(s.tiles):
        v.phi[t] = term_tile(s, s.term_cells, t)
        check += v.phi[t]
    for product in range(s.product_count):
        value = 1.0
        for factor in range(s.product_sizes[product]):
            value *= s.ring[(newest(s) + s.product_cells[product, factor]) & (s.ring_size - 1)]
        s.phi[s.product_positions[product]] = value
    return not math.isnan(total(check))


@inline
def blank_sample(s: State, known_leverage: float) -> None:
    """Make a glitch a missing value, so that it doesn't come back as a lag. A wild φ blames u too."""
    for output in range(s.outputs):
        record(s, output, math.nan)
    for index in range(s.inputs if known_leverage > 1.0 else 0):
        rewrite(s, s.outputs + index, present_delay(s, index), math.nan)
    if s.prefilter_size:
        s.prefilter_row = 0.0


def drop_sample(s: State, known_leverage: float) -> int:
    blank_sample(s, known_leverage)
    return 0


@inline
def gather(s: State) -> int:
    """Put the sample in the ring and build φ, even if some of it is NaN."""
    if s.observe:
        call(s.observe, s)
    s.lag_rows += 1.0
    complete = True
    for output in range(s.outputs):
        real = abs(s.y[output]) < LARGEST
        record(s, output, s.y[output] if real else math.nan)
        complete &= real
    for index in range(s.inputs):
        u = s.given[index]
        real = abs(u) < LARGEST
        record(s, s.outputs + index, u if real else math.nan)
        complete &= real or u == DEFERRED
    for channel in range(s.outputs + s.inputs, s.channels):
        record(s, channel, s.blanks[channel])
    whole = fill_regressor(s)
    if not complete:
        return MISSING
    if not whole:
        for output in range(s.outputs):
            s.innovation[output] = math.nan
        return TAKEN
    return PROCEED


def build_regressor(s: State) -> int:
    return gather(s)
