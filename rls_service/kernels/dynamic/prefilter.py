"""A fixed filter L(q) on the regression: Ly = (Lφ)ᵀθ + Le.

Filtering φ entry by entry, rather than y and u, keeps the equation exact from the first sample and
after a gap, also for the offset and for products of lags.
"""

from ..core.fields import PROCEED
from ..native.fields import constant, learned, settings, switches
from ..native.jit import inline
from ..native.simd import Value, magnitude, where
from ..native.state import State

NEGLIGIBLE = 1e-140  # a decaying filter would go on into the slow denormal numbers

switches("prefilter_size")
settings("prefilter", only_if="prefilter_size")
constant("numerator", "prefilter_size")
constant("denominator", "prefilter_size")
constant("prefiltered", "n")  # 0 for lags of residuals, which come from filtered data already

FIELDS = (
    learned("prefilter_row", only_if="prefilter_size"),
    learned("prefilter_y", "prefilter_size", "outputs"),
    learned("prefilter_phi", "prefilter_size", "n"),
)


@inline
def flushed(value: Value) -> Value:
    return where(magnitude(value) < NEGLIGIBLE, 0.0, value)


@inline
def _filtered(s: State, delays: Value, column: int, value: Value) -> Value:
    """Direct form II, transposed. The last delay stays 0."""
    filtered = flushed(s.numerator[0] * value + delays[0, column])
    for j in range(1, s.prefilter_size):
        delays[j - 1, column] = delays[j, column] + s.numerator[j] * value - s.denominator[j] * filtered
    return filtered


def prefilter(s: State) -> int:
    v = s.tiled
    if s.lag_rows != s.prefilter_row + 1.0:
        for j in range(s.prefilter_size):
            for t in range(s.tiles):
                v.prefilter_phi[j, t] = 0.0
            for output in range(s.outputs):
                s.prefilter_y[j, output] = 0.0
    s.prefilter_row = s.lag_rows
    for t in range(s.tiles):
        v.phi[t] = where(v.prefiltered[t] > 0.0, _filtered(s, v.prefilter_phi, t, v.phi[t]), v.phi[t])
    for output in range(s.outputs):
        s.y[output] = _filtered(s, s.prefilter_y, output, s.y[output])
    return PROCEED
