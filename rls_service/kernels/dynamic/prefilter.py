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


def prefilter(s: State) -> int:
    """Direct form II, transposed. The last delay stays 0."""
    v = s.tiled
    if s.lag_rows != s.prefilter_row + 1.0:
        for j in range(s.prefilter_size):
            for t in range(s.tiles):
                v.prefilter_phi[j, t] = 0.0
            for output in range(s.outputs):
                s.prefilter_y[j, output] = 0.0
    s.prefilter_row = s.lag_rows
    for t in range(s.tiles):
        phi = v.phi[t]
        filtered_phi = flushed(s.numerator[0] * phi + v.prefilter_phi[0, t])
        for j in range(1, s.prefilter_size):
            v.prefilter_phi[j - 1, t] = (
                v.prefilter_phi[j, t] + s.numerator[j] * phi - s.denominator[j] * filtered_phi
            )
        v.phi[t] = where(v.prefiltered[t] > 0.0, filtered_phi, phi)
    for output in range(s.outputs):
        y = s.y[output]
        filtered_y = flushed(s.numerator[0] * y + s.prefilter_y[0, output])
        for j in range(1, s.prefilter_size):
            s.prefilter_y[j - 1, output] = (
                s.prefilter_y[j, output] + s.numerator[j] * y - s.denominator[j] * filtered_y
            )
        s.y[output] = filtered_y
    return PROCEED
