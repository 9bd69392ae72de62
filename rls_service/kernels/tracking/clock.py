"""The time between samples, and forgetting by it: λ = exp(−Δt / memory).

The clock is the latest time seen. A sample from before it is late, no time has passed for it, and
its weight has already aged.
"""

import math

from ..core.fields import MISSING, PROCEED
from ..native.fields import constant, learned, scratch, switches
from ..native.state import State

SMALLEST_FACTOR = 1e-50
LARGEST_TIME = 1e140
CLOCK_SET_AFTER = 16.0  # samples in a row that are too late to be stragglers: the clock was set back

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
        # A long pause must leave about n samples' worth, or the next few would overwrite θ.
        least = (
            min(s.n / s.worth, 0.5) if s.guarded and not s.exact_regressors and s.worth else SMALLEST_FACTOR
        )
        s.forgetting = max(math.exp(-s.interval / s.memory_seconds), least)
        if s.time < s.clock:
            s.weight *= math.exp((s.time - s.clock) / s.memory_seconds)
            s.root_weight = math.sqrt(s.weight)
        s.growth = 1.0 / s.forgetting
    return PROCEED


def set_clock(s: State) -> int:
    """The time of a missing, frozen or lag-filling sample is left for the next update to forget."""
    counts = s.updated or s.resting or s.weight == 0.0 or (s.frozen and not s.memory_seconds)
    if counts and abs(s.time) < LARGEST_TIME:
        s.late_samples = s.late_samples + 1.0 if s.time < s.clock - s.straggling else 0.0
        if not s.time < s.clock or s.late_samples >= CLOCK_SET_AFTER:
            s.clock, s.late_samples = s.time, 0.0
    return 0
