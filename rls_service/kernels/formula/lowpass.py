"""The filter of language/lowpass.py, on a row's tiles and on single values."""

from ..native.fields import Section, constant, settings, switches
from ..native.jit import inline
from ..native.simd import Value
from ..native.state import State

DELAYS = 4  # two for each section
HUM = 1e-140  # added to the input, so that a decaying state stays clear of the slow denormal numbers
HUSH = 1e-110  # rounds that away, so that a signal of 0 stays 0

switches("lowpass_delay", "smoother_cells")
settings("lowpass_cells", "lowpass_size", only_if="lowpass_delay")
constant("lowpass", "lowpass_size", only_if="lowpass_delay")  # b₀, a₁ and a₂ of each section

FILTERING = Section("lowpass", 1)
FIELDS = (
    FILTERING.state("lowpass_delays", "lowpass_cells", only_if="lowpass_delay"),
    # For each smoother its delays, and then for how many samples its input has been 0.
    FILTERING.state("smoother_delays", "smoother_cells", only_if="smoother_cells"),
)


@inline
def _filtered(s: State, delays: Value, first: int, value: Value) -> Value:
    """Direct form II, transposed. Each numerator is b₀·(1, 2, 1)."""
    value = value + HUM
    for section in range(2):
        at, scaled = first + 2 * section, s.lowpass[3 * section] * value
        value = scaled + delays[at]
        delays[at] = (2.0 * scaled + delays[at + 1]) - s.lowpass[3 * section + 1] * value
        delays[at + 1] = scaled - s.lowpass[3 * section + 2] * value
    return (value + HUSH) - HUSH


@inline
def filtered_tile(s: State, t: int, values: Value) -> Value:
    return _filtered(s, s.tiled.lowpass_delays, DELAYS * t, values)


@inline
def smooth(s: State, number: int, value: float) -> float:
    """A derivative that has been 0 all around this moment is 0. The filter would ring, and so its sign."""
    first = (DELAYS + 1) * number
    still = s.smoother_delays[first + DELAYS] = 0.0 if value else s.smoother_delays[first + DELAYS] + 1.0
    smoothed = _filtered(s, s.smoother_delays, first, value)
    return 0.0 if still > 2 * s.lowpass_delay else smoothed


@inline
def clear_lowpass(s: State) -> None:
    for index in range(s.lowpass_cells):
        s.lowpass_delays[index] = 0.0
    for index in range(s.smoother_cells):
        s.smoother_delays[index] = 0.0
