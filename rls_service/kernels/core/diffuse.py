"""The exact diffuse start: a pivot knows nothing until a sample reaches its direction."""

from ..native.simd import largest, magnitude, most, total
from ..native.state import State
from .update import leverage

# f = Uᵀφ is a sum of terms. If they cancel to this share of their size, what is left is rounding error, and
# the sample has not reached a new direction. The threshold grows with √leverage, as U's own rounding does,
ROUNDING = 2e-14
CERTAIN = 1e-3  # but a remainder of this share is always real.
SMALLEST = 1e-120  # of wf², so that its inverse can't overflow
# The stand-in for an infinite variance: a prior this much weaker than the sample leaves no trace in float64.
VAGUE = 1e40


def begin(s: State) -> int:
    """Give the sample to the first diffuse pivot that it reaches. Returns 1 if there is one.

    The pivot's variance is set relative to the sample, so units don't matter.
    """
    if s.weight <= 0:
        return 0
    v = s.tiled
    for column in range(s.tiles):
        if largest(v.diffuse[column]):
            terms = s.squares.zero
            for row in range(column + 1):
                terms += magnitude(s.squares.U[column * (column + 1) // 2 + row] * v.phi[row])
            size = total(terms)
            v.diffuse_scale[column] = most(s.weight * size * size, v.diffuse_scale[column])
    alpha = 1 + leverage(s)
    rounding = min(ROUNDING**2 * alpha, CERTAIN**2)
    for j in range(s.n):
        power = s.weight * s.f[j] * s.f[j]
        if s.diffuse[j] and power > max(rounding * s.diffuse_scale[j], SMALLEST):
            s.aged[j] = min(VAGUE * alpha / power, 1e290)
            s.diffuse[j] = 0.0
            s.undetermined -= 1
            return 1
    return 0
