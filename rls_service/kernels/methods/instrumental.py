"""The instrumental-variable estimate θ = (ZᵀΦ)⁻¹Zᵀy, on the factors of (ZᵀZ)⁻¹.

The shared update's gain K fits φ and y on z: Π = (ZᵀZ)⁻¹ZᵀΦ and ρ = (ZᵀZ)⁻¹Zᵀy. Then Πθ = ρ, and
with G = Π⁻¹ the step is G·K·e. So forgetting and the guard act on the instruments as they do on any φ.
Matrices are stored by columns.
"""

from ..core.update import LARGEST_VARIANCE
from ..native.fields import learned, scratch, settings
from ..native.jit import inline
from ..native.simd import total, where
from ..native.state import State, call

# G is updated by Sherman and Morrison's formula, which gathers rounding errors. So Π is inverted afresh
SOLVE_EVERY = 256.0  # after this many samples,
STEADY = 0.05  # and whenever one sample changes its determinant by more than this factor.
SINGULAR = 1e-11  # a pivot this small beside the terms that formed it is rounding error

settings("solve_instrumental", "turn", "square_rows")

FIELDS = (
    learned("until_solve"),
    learned("singular"),
    learned("reduced_y", "n"),  # ρ
    learned("reduced_phi", "square_rows", "n"),  # Π
    learned("reduced_inverse", "square_rows", "n"),  # G
    scratch("row_scales", "n"),
    scratch("unexplained", "n"),
    scratch("turned_gain", "n"),
    scratch("eliminated", "square_rows", "n"),
    scratch("term_sizes", "square_rows", "n"),
)


@inline
def _pivot_row(s: State, column: int) -> int:
    """The largest entry that is more than rounding, or −1."""
    chosen, size = -1, 0.0
    for row in range(column, s.n):
        entry = abs(s.eliminated[row, column])
        if entry > SINGULAR * s.term_sizes[row, column] and entry * s.row_scales[row] > size:
            chosen, size = row, entry * s.row_scales[row]
    return chosen


def solve_instrumental(s: State) -> int:
    """Invert Πᵀ by Gauss and Jordan. A parameter whose instrument was never seen keeps its value."""
    for i in range(s.n):
        largest = 0.0
        for j in range(s.n):
            s.eliminated[i, j] = s.reduced_phi[i, j] if not s.diffuse[j] else 1.0 * (i == j)
            s.term_sizes[i, j] = abs(s.eliminated[i, j])
            s.reduced_inverse[i, j] = i == j
            largest = max(largest, s.term_sizes[i, j] / s.d[j] ** 0.5 if s.d[j] else 0.0)
        s.row_scales[i] = 1.0 / largest if largest else 1.0  # rows are compared in their own units
    s.singular, s.until_solve = 1.0, 0.0
    for column in range(s.n):
        row = _pivot_row(s, column)
        if row < 0:
            return 0
        scale = 1.0 / s.eliminated[row, column]
        s.row_scales[row] = s.row_scales[column]
        for j in range(s.n):
            entry, inverse, size = s.eliminated[row, j], s.reduced_inverse[row, j], s.term_sizes[row, j]
            s.eliminated[row, j], s.term_sizes[row, j] = s.eliminated[column, j], s.term_sizes[column, j]
            s.reduced_inverse[row, j] = s.reduced_inverse[column, j]
            s.eliminated[column, j], s.term_sizes[column, j] = entry * scale, size * abs(scale)
            s.reduced_inverse[column, j] = inverse * scale
        for i in range(s.n):
            factor = s.eliminated[i, column] * (i != column)
            for j in range(s.n):
                s.eliminated[i, j] -= factor * s.eliminated[column, j]
                s.term_sizes[i, j] += abs(factor * s.eliminated[column, j])
                s.reduced_inverse[i, j] -= factor * s.reduced_inverse[column, j]
    for i in range(s.n):
        value = 0.0
        for j in range(s.n):
            value += s.reduced_inverse[j, i] * (s.theta[0, j] if s.diffuse[j] else s.reduced_y[j])
        s.turned_gain[i] = value
        if not abs(value) < 1e150:
            return 0
    for i in range(s.n):
        s.theta[0, i] = s.turned_gain[i]
    s.singular, s.until_solve = 0.0, 0.0 if s.undetermined else SOLVE_EVERY
    return 0


def turn(s: State) -> int:
    """Undo the shared update's step K·e, update ρ, Π and G with its gain, and take the step G·K·e."""
    v = s.tiled
    fitted = v.zero
    for t in range(s.tiles):
        v.gain[t] *= s.damping
        v.theta[0, t] = v.prior_theta[t]
        fitted += v.phi[t] * v.reduced_y[t]
    error = s.measured - total(fitted)
    for t in range(s.tiles):
        v.reduced_y[t] += v.gain[t] * error
        turned = v.zero
        for j in range(s.n):
            turned += v.reduced_inverse[j, t] * s.gain[j]
        v.turned_gain[t] = turned
    determinant = 1.0  # the new Π's over the old one's
    for j in range(s.n):
        fitted = v.zero
        for t in range(s.tiles):
            fitted += v.phi[t] * v.reduced_phi[j, t]
        s.unexplained[j] = rest = s.regressor[j] - total(fitted)
        determinant += rest * s.turned_gain[j]
        for t in range(s.tiles):
            v.reduced_phi[j, t] += v.gain[t] * rest

    s.until_solve -= 1.0
    if s.until_solve < 0.0 or not STEADY < abs(determinant) < 1 / STEADY:
        return call(s.solve_instrumental, s)
    shrink = 1.0 / determinant
    for j in range(s.n):
        along = 0.0
        for i in range(s.n):
            along += s.unexplained[i] * s.reduced_inverse[j, i]
        for t in range(s.tiles):
            v.reduced_inverse[j, t] -= v.turned_gain[t] * (along * shrink)
    for t in range(s.tiles):
        v.theta[0, t] += v.turned_gain[t] * (s.innovation[0] * shrink)
    return 0


def turn_step(s: State) -> int:
    if s.updated:
        call(s.turn, s)
    elif s.resting:  # the constant is its own instrument
        s.reduced_y[s.n - 1] += s.offset_move[0]
    return 0


def turn_anchor(s: State, j: int) -> int:
    """The same after the guard's measurement of parameter j, whose instrument is its regressor."""
    for i in range(s.n):
        s.prior_theta[i] = s.theta[0, i] - s.gain[i] * s.move[0]
        s.phi[i] = s.regressor[i] = i == j
    s.measured = s.prior_theta[j] + s.innovation[0]
    return call(s.turn, s)


def adopt_fallback(s: State) -> int:
    """ρ = Πθ."""
    for i in range(s.n):
        s.reduced_y[i] = 0.0
        for j in range(s.n):
            s.reduced_y[i] += s.reduced_phi[j, i] * s.fallback[0, j]
    return 0


def sandwich_variances(s: State) -> int:
    """The diagonal of (ZᵀΦ)⁻¹·ZᵀZ·(ΦᵀZ)⁻¹, which is G·P·Gᵀ."""
    v = s.tiled
    for t in range(s.tiles):
        variance = v.zero
        for j in range(s.n):
            along = v.zero
            for i in range(j + 1):
                along += v.reduced_inverse[i, t] * s.U[i, j]
            variance += along * along * s.d[j]
        v.theta_variance[t] = where(variance < LARGEST_VARIANCE, variance, LARGEST_VARIANCE)
    return 0
