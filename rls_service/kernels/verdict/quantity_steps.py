"""The ratios of uncertainty.py, measured along each derived quantity.

Slow noise can move a sum of parameters far more than σ²P expects, and yet hardly show in any one of them, as
with the gain of an FIR model. So while the noise is coloured, a review also follows each quantity's steps.
"""

from ...status import OK
from ..core.fields import TINY
from ..native.jit import inline
from ..native.state import State, call
from .derived import QUANTITY_STEPS, count_slopes, evaluate, unit_variance
from .noise import noise_variance
from .uncertainty import FEWEST_LOOKS, follow_step, is_coloured, over_the_memory, usual_scale

FIELDS = (
    QUANTITY_STEPS.state("quantity_wander", "outputs", "quantity_count"),
    QUANTITY_STEPS.state("quantity_fast", "outputs", "quantity_count", start=1.0),
    QUANTITY_STEPS.state("quantity_slow", "outputs", "quantity_count", start=1.0),
)


@inline
def _renewed(s: State) -> float:
    """The usual samples' worth that is new since the last review, as a mean over the parameters."""
    renewed = 0.0
    for j in range(s.n):
        renewed += s.worth * s.fresh_reach[j] / (s.variance[j] + TINY)
    return renewed / s.n


@inline
def _follow_quantity(s: State, output: int, quantity: int, renewed: float) -> float:
    """Returns its variance over what white noise would give."""
    step = 0.0
    for slope in range(s.first_slopes[quantity], s.first_slopes[quantity + 1]):
        j = s.slope_positions[slope]
        step += s.registers[s.slope_registers[slope]] * (s.theta[output, j] - s.last_theta[output, j])
    usual = (noise_variance(s, output) + s.floor[output]) * unit_variance(s, quantity, False) / s.worth + TINY
    wander = s.quantity_wander[output, quantity]
    fast, slow = s.quantity_fast[output, quantity], s.quantity_slow[output, quantity]
    if abs(step) + usual + renewed < 1e150:  # not where the quantity doesn't exist
        wander, fast, slow = follow_step(s, step, usual, renewed, wander, fast, slow)
        s.quantity_wander[output, quantity] = wander
        s.quantity_fast[output, quantity], s.quantity_slow[output, quantity] = fast, slow
    return max(fast, over_the_memory(fast, slow))


def measure_quantities(s: State) -> int:
    """Call after `measure_steps`, and before `trust` overwrites the last θ."""
    for output in range(s.outputs):
        coloured, renewed = is_coloured(s, output), 0.0
        if coloured:
            if s.find_mixing:
                call(s.find_mixing, s)
            evaluate(s, output, False)
            renewed = _renewed(s)
        for quantity in range(s.quantity_count):
            combines = coloured and count_slopes(s, quantity) > 1  # one parameter has ratios of its own
            ratio = _follow_quantity(s, output, quantity, renewed) if combines else 0.0
            s.quantity_ratio[output, quantity] = ratio = ratio if s.looks > FEWEST_LOOKS else 0.0
            if s.verdict == OK:
                s.trusted_quantity_scale[output, quantity] = ratio * usual_scale(s, output) if ratio else 0.0
    return 0
