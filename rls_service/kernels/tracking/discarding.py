"""Throwing information away, other than by λ: for resets, jumps, gaps, a poor start and the guard."""

from ..native.fields import scratch
from ..native.jit import inline
from ..native.simd import Value, least, most, where
from ..native.state import State

OPEN = 1e150  # no limit, but the textbook recursion stays finite
HEADROOM = 2.4  # the guard lets a pivot's variance grow to this many times its usual value
NOISE_SAMPLES = 30.0  # the least that the noise variance keeps

FIELDS = (scratch("widening", "n"),)


@inline
def discard(s: State, factor: Value) -> None:
    """Multiply each pivot's variance by its `widening`, and count the samples as `factor` times fewer."""
    v = s.tiled
    for t in range(s.tiles):
        widened = v.widening[t] > 1.0
        d = v.d[t] = where(widened, least(v.d[t] * v.widening[t], OPEN), v.d[t])
        v.aged[t] = most(v.aged[t], d)  # a screen discards after this sample's forgetting
        v.ceiling[t] = where(widened, most(v.ceiling[t], least(HEADROOM * d, OPEN)), v.ceiling[t])
    lighter = factor > 1.0
    s.worth = most(s.worth / factor, least(s.worth, 1.0))
    s.weight_sum, s.weight_squares = where(lighter, 0.0, s.weight_sum), where(lighter, 0.0, s.weight_squares)
    keep = where(lighter, least(most(s.worth, NOISE_SAMPLES) / s.freedom, 1.0), 1.0)
    s.freedom *= keep
    for output in range(s.outputs):
        s.residual_squares[output] *= keep
