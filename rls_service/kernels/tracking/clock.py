"""The time between samples, and forgetting by it: λ = exp(−Δt / memory).

The clock is the latest time seen. A sample from before it is late, and no time has passed for it.
"""

import math

from ..core.fields import MISSING, PROCEED
from ..native.fields import constant, learned, scratch, switches
from ..native.state import State
from .discarding import discard
from .guard import is_quiet

SMALLEST_FACTOR = 1e-50
LARGEST_TIME = 1e140
CLOCK_SET_AFTER = 16.0  # samples in a row that are too late to be stragglers: the clock was set back
LONG_STEP = 1.1  # growth that the guard's ceilings can't be expected to leave room for

switches("keeps_time")
constant("memory_seconds", only_if="keeps_time")  # 0 if nothing is forgotten by the clock
constant("straggling")  # how late a sample may be without a doubt about the clock
constant("usual_interval")  # what stands in for a missing time; 0 if nothing does

FIELDS = (
    learned("clock", start=math.nan),
    learned("late_samples"),
    scratch("interval", only_if="keeps_time"),
)


def read_clock(s: State) -> int:
    if math.isnan(s.time) and s.usual_interval:
        s.time = s.clock + s.usual_interval
    elif not abs(s.time) < LARGEST_TIME:
        return MISSING
    s.interval = s.usual_interval if math.isnan(s.clock) else max(s.time - s.clock, 0.0)
    if s.memory_seconds:
        s.forgetting = max(math.exp(-s.interval / s.memory_seconds), SMALLEST_FACTOR)
        s.growth = 1.0 / s.forgetting
    return PROCEED


def forget_over_gap(s: State) -> int:
    """A gap is no lack of excitation: let active pivots age, though never to less than n samples' worth."""
    if s.growth > LONG_STEP:
        for j in range(s.n):
            s.widening[j] = 1.0 if is_quiet(s, j) else min(s.growth, max(s.worth / s.n, 1.0))
        discard(s, 1.0)
    return 0


def set_clock(s: State) -> int:
    """The time of a missing, frozen or lag-filling sample is left for the next update to forget."""
    if (s.updated or s.weight == 0.0 or (s.frozen and not s.memory_seconds)) and abs(s.time) < LARGEST_TIME:
        s.late_samples = s.late_samples + 1.0 if s.time < s.clock - s.straggling else 0.0
        if not s.time < s.clock or s.late_samples >= CLOCK_SET_AFTER:
            s.clock, s.late_samples = s.time, 0.0
    return 0
