"""Whether a narrower filter would give a derivative's parameter another value, as noise of any colour does.

Noise in a regressor shrinks its parameter, and a derivative's noise is mostly quick. So the residuals and
each parameter's own regressor are smoothed further. If the one still follows the other, θ is too small.
"""

from ..core.fields import TINY
from ..native.fields import Section, constant
from ..native.jit import inline
from ..native.simd import where
from ..native.state import State
from ..verdict.confirmation import SHORTEST, SUSPECT

SMOOTHING = 0.5  # twice over, which leaves a seventh of the bandwidth
ROWS_FOR_ONE = 4.0  # independent value, after that

constant("differenced", "n", only_if="lowpass_delay")  # 1 for a parameter of a term with a derivative

SLOW = Section("slow band", 1)
FIELDS = (
    SLOW.state("reviewed_variance", "n", only_if="lowpass_delay"),  # P's diagonal at the last review
    *(SLOW.state(name, "n", only_if="lowpass_delay") for name in ("half_slow_slope", "slow_slope")),
    *(SLOW.state(name, only_if="lowpass_delay") for name in ("half_slow_error", "slow_error")),
    # The number of rows, and the sums of their products.
    *(SLOW.state(name, "n", only_if="lowpass_delay") for name in ("slow_score", "slow_power")),
    *(SLOW.state(name, only_if="lowpass_delay") for name in ("slow_rows", "slow_errors")),
)


def follow_slow_band(s: State) -> int:
    if not s.updated or s.undetermined or not s.reviews or s.damping < 0.5 or not s.weight:
        return 0
    v, keep = s.tiled, 1.0 - 1.0 / max(s.worth, SHORTEST)
    s.half_slow_error += SMOOTHING * (s.root_weight * s.innovation[0] * s.damping - s.half_slow_error) + TINY
    s.slow_error += SMOOTHING * (s.half_slow_error - s.slow_error)
    s.slow_rows, s.slow_errors = keep * s.slow_rows + 1.0, keep * s.slow_errors + s.slow_error * s.slow_error
    for t in range(s.tiles):
        own = where(v.reviewed_variance[t] > 0.0, v.gain[t] / (v.reviewed_variance[t] * s.root_weight), 0.0)
        v.half_slow_slope[t] += SMOOTHING * (own - v.half_slow_slope[t]) + TINY
        v.slow_slope[t] += SMOOTHING * (v.half_slow_slope[t] - v.slow_slope[t])
        v.slow_score[t] = keep * v.slow_score[t] + v.slow_slope[t] * s.slow_error + TINY
        v.slow_power[t] = keep * v.slow_power[t] + v.slow_slope[t] * v.slow_slope[t] + TINY
    return 0


@inline
def is_shrunk(s: State, j: int) -> bool:
    """By more than the tolerance of itself and of the response, and beyond chance."""
    shift = s.slow_score[j] / s.slow_power[j]
    explained = shift * s.slow_score[j]
    matters = explained * s.span > s.tolerance * s.tolerance * s.variation[0] * s.slow_rows
    evident = explained * s.slow_rows > SUSPECT * ROWS_FOR_ONE * (s.slow_errors - explained)
    return s.differenced[j] * shift / s.theta[0, j] > s.tolerance and matters and evident


@inline
def clear_slow_band(s: State) -> None:
    s.slow_rows = s.slow_errors = s.slow_error = s.half_slow_error = 0.0
    for j in range(s.n):
        s.slow_score[j] = s.slow_power[j] = s.slow_slope[j] = s.half_slow_slope[j] = 0.0
