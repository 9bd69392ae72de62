"""Forgetting by the clock: λ = exp(−Δt / memory) for each sample."""

import math

from ..core.fields import MISSING, PROCEED
from ..native.fields import constant, state
from ..native.state import State
from .guard import OPEN, is_quiet

SMALLEST_FACTOR = 1e-50
CLOCK_SET_AFTER = 16.0
LONG_STEP = 1.1  # growth that the guard's ceilings can't be expected to leave room for

constant("memory_seconds")

FIELDS = (state("clock", start=math.nan), state("late_samples"))


def age_by_clock(s: State) -> int:
    if not math.isfinite(s.time):
        return MISSING
    # An early or repeated time, and the first, forget nothing.
    elapsed = s.time - s.clock if s.time > s.clock else 0.0
    s.forgetting = max(math.exp(-elapsed / s.memory_seconds), SMALLEST_FACTOR)
    s.growth = 1.0 / s.forgetting
    return PROCEED


def forget_over_gap(s: State) -> int:
    """A gap is no lack of excitation: let active pivots age, though never to less than n samples' worth."""
    if s.growth > LONG_STEP:
        growth = min(s.growth, max(s.worth / s.n, 1.0))
        for j in range(s.n):
            if not is_quiet(s, j):
                s.aged[j] = max(s.aged[j], s.d[j] * growth)
                s.ceiling[j] = min(s.ceiling[j] * growth, OPEN)
    return 0


def set_clock(s: State) -> int:
    if s.updated:
        # One sample from before the memory is late, but a run of them is a clock that was set back.
        s.late_samples = s.late_samples + 1.0 if s.time <= s.clock - s.memory_seconds else 0.0
        if not s.time < s.clock or s.late_samples >= CLOCK_SET_AFTER:
            s.clock, s.late_samples = s.time, 0.0
    return 0
