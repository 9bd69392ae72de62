"""Correlating the residuals with past inputs. A wrong delay leaves them white, but fails this test."""

from ..core.fields import TINY
from ..dynamic.ring import lagged
from ..native.buffers import fetch
from ..native.fields import Section, constant, scratch, settings
from ..native.jit import inline
from ..native.simd import largest, least, magnitude, most, square_root
from ..native.state import State, address_of, call
from .monitor import CHANCE_OF_MANY, COLOUR_CAP, COLOUR_RATE, PASSING_CAP, REVIEW

YOUNG = 1024  # rows
SUSPICIOUS = 0.13  # about three times what chance gives one lag

# For each input, `tested_lags` lags up to its `oldest_tested_lag`.
settings("tested_lags", "tested_span", "tested_pairs", "review_size", "test_inputs", "tested_channel")
constant("oldest_tested_lag", "inputs", integer=True)

INPUT_TEST = Section("input test", 1)
FIELDS = (
    INPUT_TEST.state("recent_residuals", "outputs", "review_size"),
    INPUT_TEST.state("input_correlations", "tested_pairs", "tested_lags"),
    scratch("recent_inputs", "tested_span"),
)


@inline
def note_residual(s: State) -> None:
    """Keep the residual of the newest row, and test every REVIEW of them, or a quarter while all is well."""
    rows = int(s.lag_rows)
    slot = rows & (REVIEW - 1)
    for output in range(s.outputs):
        residual = s.innovation[output] * s.damping
        s.recent_residuals[output, slot] = residual if residual == residual else 0.0
    if slot == REVIEW - 1 and (rows & 3 * REVIEW == 0 or rows < YOUNG or s.input_colour > SUSPICIOUS):
        call(s.test_inputs, s)


@inline
def _gather_input(s: State, index: int) -> None:
    """Oldest first, less its level. A missing value counts as the one before it."""
    oldest = s.oldest_tested_lag[index] + REVIEW - 1
    level = value = 0.0
    for k in range(s.tested_span):
        past = lagged(s, s.tested_channel + index, oldest - k)
        value = past if past == past else value
        s.recent_inputs[k] = value
        level += value
    level /= s.tested_span
    for k in range(s.tested_span):
        s.recent_inputs[k] -= level


def test_inputs(s: State) -> int:
    v = s.tiled
    worst = v.zero
    for output in range(s.outputs if s.colour_is_expected else 0):  # slow signals correlate by chance
        earlier = s.recent_residuals[output, 0]
        for k in range(REVIEW):
            residual = s.recent_residuals[output, k]
            s.recent_residuals[output, k] = residual - max(s.colour[output], 0.0) * earlier
            earlier = residual
    for index in range(s.inputs):
        _gather_input(s, index)
        for output in range(s.outputs):
            cap = PASSING_CAP + CHANCE_OF_MANY if s.loud_reviews[output] * s.changing else COLOUR_CAP
            squares = REVIEW * s.rounding_variance[output]
            for k in range(REVIEW):
                squares += s.recent_residuals[output, k] * s.recent_residuals[output, k]
            for t in range(s.tested_lags // s.tile):
                products = energy = v.zero
                for k in range(REVIEW):
                    u = fetch(v, address_of(s.recent_inputs), k + t * s.tile, 0, s.tile)
                    products += u * s.recent_residuals[output, k]
                    energy += u * u
                pair = index * s.outputs + output
                average = v.input_correlations[pair, t]
                average += COLOUR_RATE * (products / square_root(energy * squares + TINY) - average) + TINY
                v.input_correlations[pair, t] = least(most(average, -cap), cap)
                worst = most(worst, magnitude(average))
    s.input_colour = largest(worst)
    return 0
