"""From named signals to a row of least squares: φ and y, about the θ in the registers if it is nonlinear.

A row is made of tiles: those of φ, then one of (y, the part of y that was measured, 1, 0), then any features.
"""

import math

from ..core.fields import MISSING, PROCEED, TAKEN
from ..dynamic.lags import LARGEST
from ..dynamic.ring import lagged, newest, record, rewrite
from ..native.fields import COUNT, constant, scratch, settings, switches
from ..native.jit import inline
from ..native.simd import Value, element, tile_of, total
from ..native.state import State, call
from .lowpass import FILTERING, clear_lowpass, filtered_tile
from .tape import prepare_registers, run
from .timing import tell_timing
from .unfiltered import is_glitch

settings("load_count", "first_load", "row_stop", "row_size", "residual_register", "measured_register")
settings("longest_bridge")
settings("lowpass_settling", "formula_reach", "bridge_gap", only_if="lowpass_delay")
switches("feature_count")  # only a nonlinear formula has features
switches("shifts_y")  # its first feature is the part that was measured
settings("first_parameter", only_if="feature_count")
constant("load_cells", "load_count", integer=True)
constant("row_registers", "row_size", integer=True)
constant("row_weight_gain", only_if="lowpass_delay")  # white noise's variance over what the filter leaves
constant("constant_slopes", "n", only_if="lowpass_delay")  # φ where it is a number, and 0 elsewhere
constant("varying_slopes", "n", only_if="lowpass_delay")  # 0 there, and 1 elsewhere

FIELDS = (scratch("filtered_row", "row_size"),)
FILTER_FIELDS = (
    FILTERING.state("lowpass_age", only_if="lowpass_delay"),  # rows since it was cleared
    # Missing samples that may yet be bridged, and the samples since one was taken as a row.
    FILTERING.state("waiting_rows", limits=COUNT, only_if="lowpass_delay"),
    FILTERING.state("since_row", limits=COUNT, only_if="lowpass_delay"),
    # The sums of their 1 / weight, and the mean of those before.
    FILTERING.state("stride_variance", only_if="lowpass_delay"),
    FILTERING.state("earlier_variance", only_if="lowpass_delay"),
)


@inline
def register_tile(s: State, t: int) -> Value:
    j = t * s.tile
    return tile_of(
        s.registers[s.row_registers[j]],
        s.registers[s.row_registers[j + 1]],
        s.registers[s.row_registers[j + 2]],
        s.registers[s.row_registers[j + 3]],
    )


@inline
def linearised_row(s: State, theta: Value) -> Value:
    """Set φ from the registers, which hold the residual about the tiles `theta`. Returns y."""
    v = s.tiled
    fitted = v.zero
    for t in range(s.tiles):
        v.phi[t] = register_tile(s, t)
        fitted += v.phi[t] * theta[0, t]
    return s.registers[s.residual_register] + total(fitted)


@inline
def _form_row(s: State, back: int) -> tuple[Value, bool]:
    """φ for the sample `back` rows ago. Returns the tile that follows it, and whether all is finite."""
    v, row = s.tiled, newest(s) - back * s.channels
    for index in range(s.load_count):
        s.registers[s.first_load + index] = s.ring[(row + s.load_cells[index]) & (s.ring_size - 1)]
    run(s, 0, s.row_stop)
    measured, check = s.registers[s.measured_register], v.zero
    y = measured
    if s.feature_count:
        y = linearised_row(s, v.tried_theta)
    else:
        for t in range(s.tiles):
            v.phi[t] = register_tile(s, t)
            check += v.phi[t] * v.phi[t]
    return tile_of(y, measured, 1.0, 0.0), total(check) + y * y < LARGEST * LARGEST


@inline
def _restart_filter(s: State, age: float) -> None:
    clear_lowpass(s)
    s.lowpass_age, s.waiting_rows = age, 0.0
    s.since_row = s.stride_variance = 0.0


@inline
def _filter_row(s: State, last: Value) -> Value:
    """Dividing by the filtered 1 keeps a constant term constant from the start."""
    v = s.tiled
    last = filtered_tile(s, s.tiles, last)
    scale = 1.0 / element(last, 2)
    for t in range(s.tiles):
        filtered = filtered_tile(s, t, v.phi[t]) * scale
        v.phi[t] = v.constant_slopes[t] + v.varying_slopes[t] * filtered
    for t in range(s.tiles + 1, s.row_size // s.tile):
        v.filtered_row[t] = filtered_tile(s, t, register_tile(s, t)) * scale
    s.lowpass_age += 1.0
    return last * scale


def bridge_gap(s: State) -> int:
    """Fill a short gap with straight lines, so that the differences around it cancel each other's noise."""
    waiting, s.waiting_rows = s.waiting_rows, 0.0
    if waiting > s.longest_bridge:
        s.false_starts += 1.0
        tell_timing(s)
        _restart_filter(s, 0.0)
        return 0
    for channel in range(s.channels):
        known = int(waiting) + 1
        for lag in range(known - 1, -1, -1):
            value = lagged(s, channel, lag)
            if not math.isnan(value):
                slope = (lagged(s, channel, known) - value) / (known - lag)
                for between in range(lag + 1, known):
                    rewrite(s, channel, between, value + slope * (between - lag))
                known = lag
    for back in range(int(waiting), 0, -1):
        last, finite = _form_row(s, back)
        if finite:
            _filter_row(s, last)
        else:
            _restart_filter(s, 0.0)
    return 0


@inline
def _innovation(s: State, y: float) -> float:
    v = s.tiled
    fitted = v.zero
    for t in range(s.tiles):
        fitted += v.phi[t] * v.theta[0, t]
    return y - total(fitted)


@inline
def _thin(s: State) -> int:
    """Filtered neighbours say the same, so only one in a stride is a row. Its weight is that of them all."""
    s.since_row += 1.0
    s.stride_variance += 1.0 / s.weight
    if s.since_row <= s.skips:
        s.innovation[0] = _innovation(s, s.y[0])
        return TAKEN
    variance, s.false_starts = s.stride_variance / s.since_row, 0.0
    s.weight = 2.0 * s.row_weight_gain / (variance + (s.earlier_variance if s.earlier_variance else variance))
    s.root_weight = math.sqrt(s.weight)
    s.since_row, s.stride_variance, s.earlier_variance = 0.0, 0.0, variance
    return PROCEED


@inline
def _lacks_lags(s: State) -> bool:
    lacks = False
    for index in range(s.load_count):
        lacks |= math.isnan(s.registers[s.first_load + index])
    return lacks


@inline
def _without_update(s: State) -> int:
    s.innovation[0] = math.nan
    return TAKEN


@inline
def take_signals(s: State) -> int:
    """Put the sample in the ring, and form its row."""
    prepare_registers(s)
    if s.note_skipped and not (math.isnan(s.time) and math.isnan(s.lag_time)):
        call(s.note_skipped, s)
    s.lag_rows += 1.0
    complete = s.weight < LARGEST
    counts = complete and (s.weight > 0.0 or not s.lowpass_delay)  # the filter would pass it on to others
    for channel in range(s.channels):
        real = abs(s.given[channel]) < LARGEST
        record(s, channel, s.given[channel] if real and (counts or not s.lowpass_delay) else math.nan)
        complete &= real
    if not (complete and counts):
        if s.lowpass_delay:
            s.waiting_rows += 1.0
        return _without_update(s) if complete else MISSING
    if s.lowpass_delay and s.waiting_rows:
        call(s.bridge_gap, s)
    last, finite = _form_row(s, 0)
    if not finite:
        if s.lowpass_delay:
            _restart_filter(s, 0.0)
        return _without_update(s) if _lacks_lags(s) else MISSING
    if s.lowpass_delay:
        if s.lowpass_age >= 0.0 and is_glitch(s, _innovation(s, element(last, 0))):
            s.outliers += 1.0
            _restart_filter(s, -float(s.formula_reach))
        if s.lowpass_age < 0.0:  # the glitch is still among the lags
            _restart_filter(s, s.lowpass_age + 1.0)
            return _without_update(s)
        last = _filter_row(s, last)
        if s.lowpass_age < s.lowpass_settling:
            return _without_update(s)
    s.y[0] = element(last, 0)
    s.y_shift = s.y[0] - element(last, 1) if s.shifts_y else 0.0
    return _thin(s) if s.lowpass_delay else PROCEED


def build_row(s: State) -> int:
    return take_signals(s)


def drop_signals(s: State, known_leverage: float) -> int:
    """Make a glitch a missing sample, so that it doesn't come back as a lag. A wild φ blames those too."""
    for lag in range(s.ring_size // s.channels if known_leverage > 1.0 else 1):
        for channel in range(s.channels):
            rewrite(s, channel, lag, math.nan)
    return 0
