"""Finding a wrong delay: the residual follows an input at a lag that the model lacks.

Both are taken as steps from sample to sample, so that slow signals don't correlate by chance. The test rests
while θ is confirmed and the whole error is small.
"""

import math

from ..core.fields import TINY
from ..dynamic.lags import present_delay
from ..dynamic.ring import lagged
from ..native.fields import Section, constant, settings, switches
from ..native.jit import inline
from ..native.state import State
from .confirmation import SHOWN, SUSPECT

LEAK = 0.6  # the steps of a white input put half of a wrong gain's evidence on the lags beside it
KEEP = 1 - 1 / 32  # of the sums, at a review
TESTED_BEYOND = 8  # lags of an input, on either side of those in the model

switches("test_delay", "listen_for_delay")
# For each input, `tested_lags` lags from its `_first_lag`.
settings("tested_lags", "tested_pairs", "tested_channel")
constant("input_orders", "inputs", integer=True)

DELAY = Section("delay", 1)
FIELDS = (
    DELAY.state("listens", start=1.0, only_if="test_delay"),
    DELAY.state("last_innovation", "outputs"),
    DELAY.state("lag_products", "tested_pairs", "tested_lags"),  # Σ Δe·Δu
    DELAY.state("lag_squares", "tested_pairs", "tested_lags"),  # Σ (Δe·Δu)², which is its variance
    DELAY.state("input_steps", "inputs"),  # ΣΔu²
    DELAY.state("innovation_steps", "outputs"),
)


@inline
def _first_lag(s: State, i: int) -> int:
    """Lag 0 is left out: a controller makes u(k) from y(k)."""
    return max(present_delay(s, i) - TESTED_BEYOND, 1)


@inline
def clear_delay_test(s: State) -> None:
    """For a single output whose delay has moved."""
    s.innovation_steps[0] = 0.0
    for i in range(s.inputs):
        s.input_steps[i] = 0.0
        for lag in range(s.tested_lags):
            s.lag_products[i, lag] = s.lag_squares[i, lag] = 0.0


def listen_for_delay(s: State) -> int:
    """Call before the next sample enters the ring."""
    for output in range(s.outputs):
        step = s.innovation[output] * s.damping - s.last_innovation[output]
        if not math.isfinite(step) or math.isnan(lagged(s, output, 0)):
            continue
        s.last_innovation[output] += step
        s.innovation_steps[output] += step * step
        for i in range(s.inputs):
            pair, first = i * s.outputs + output, _first_lag(s, i)
            newer = lagged(s, s.tested_channel + i, first)
            for lag in range(s.tested_lags):
                older = lagged(s, s.tested_channel + i, first + lag + 1)
                move = newer - older if newer - older == newer - older else 0.0
                s.lag_products[pair, lag] += step * move
                s.lag_squares[pair, lag] += min((step * move) ** 2, 1e300)
                s.input_steps[i] += move * move / (s.tested_lags * s.outputs)
                newer = older
    return 0


def test_delay(s: State, confirmed: float) -> int:
    """Returns whether lags that the model lacks explain a good share of the residual's steps, beyond doubt.

    To overturn a θ that is `confirmed`, that share of the whole error must also exceed the tolerance.
    """
    found, share = False, max(s.tolerance, confirmed / (s.whole * s.whole + TINY))
    s.listens = share < 0.5
    keep, evident = KEEP * s.listens, 0.5 * SHOWN if s.trusted_samples else SUSPECT
    for i in range(s.inputs):
        for output in range(s.outputs):
            pair, lacking, modelled = i * s.outputs + output, 0.0, 0.0
            for lag in range(s.tested_lags):
                square = s.lag_products[pair, lag] ** 2
                square *= square > evident * s.lag_squares[pair, lag]
                if 0 <= _first_lag(s, i) + lag - present_delay(s, i) < s.input_orders[i]:
                    modelled += square
                else:
                    lacking += square
                s.lag_products[pair, lag] = keep * s.lag_products[pair, lag] + TINY
                s.lag_squares[pair, lag] = keep * s.lag_squares[pair, lag] + TINY
            # Where θ is confirmed, no wrong gain leaks. Rather, the model's lags stand in for those it lacks.
            explained = lacking + modelled if confirmed and lacking else lacking * (lacking > LEAK * modelled)
            found |= explained > share * s.input_steps[i] * s.innovation_steps[output]
        s.input_steps[i] = keep * s.input_steps[i] + TINY
    for output in range(s.outputs):
        s.innovation_steps[output] = keep * s.innovation_steps[output] + TINY
    return found
