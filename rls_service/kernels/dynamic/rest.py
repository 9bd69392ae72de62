"""Noticing that a dynamic model's inputs stand still, and that its sensor is too coarse to read that rest.

Such a sensor repeats one rounding error. It never averages out, so a long rest would pull the gain.
"""

from ...status import UNEXCITED
from ..native.fields import Section, switches
from ..native.jit import inline
from ..native.state import State
from .ring import lagged

REPEAT_RATE = 1 / 64
COARSE = 0.35  # the share of readings equal to the one before; noise of 0.75 steps gives this
EXPECTED = 16.0  # the squared residual, over the noise variance, up to which nothing has happened

switches("skips_coarse_rests")

REST = Section("rest", 1)
FIELDS = (
    REST.state("still_samples"),  # since the last change of an input left φ
    REST.state("repeated_share"),
)


@inline
def is_still(s: State) -> bool:
    return s.still_samples > 0.0 and s.inputs > 0


@inline
def note_rest(s: State) -> None:
    s.still_samples += 1.0
    for i in range(s.inputs):  # the newest input may be yet to come
        if abs(lagged(s, s.outputs + i, 1) - lagged(s, s.outputs + i, 2)) > 0.0:
            s.still_samples = min(s.still_samples, -1.0 * s.oldest_tested_lag[i])
    if is_still(s):
        repeated = 1.0 if lagged(s, 0, 0) == lagged(s, 0, 1) else 1e-9  # clear of denormal numbers
        s.repeated_share += REPEAT_RATE * (repeated - s.repeated_share)
    else:
        s.repeated_share = 0.0


@inline
def is_coarse_rest(s: State, residual: float) -> bool:
    """With forgetting, the guard holds θ through such a rest instead."""
    if s.repeated_share < COARSE or not s.skips_coarse_rests or s.forgetting < 1.0:
        return False
    return (
        s.verdict == UNEXCITED
        and s.weight * residual * residual * s.freedom < EXPECTED * s.residual_squares[0]
    )
