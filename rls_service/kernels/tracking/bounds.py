"""Bounds on θ, kept by projection in P's metric.

The recursion runs on the unconstrained estimate, and users see its projection. That is the
constrained least-squares solution itself, and meeting a bound leaves no bias behind.
"""

import math

from ..core.fields import PROCEED
from ..core.update import innovate
from ..native.fields import Section, constant, learned, scratch
from ..native.jit import inline
from ..native.state import State

DEPENDENT = 1e-13  # a Cholesky pivot this small beside its diagonal is zero
STRAINED, RELIEVED = 36.0, 16.0  # squared standard errors from the free estimate: a misfit, and its end

constant("lower", "outputs", "n")
constant("upper", "outputs", "n")

FIELDS = (
    Section("bounds", 1).state(
        "strained", only_if="bounded"
    ),  # 1 while a bound keeps θ from where the data put it
    learned("free_theta", "outputs", "n", only_if="bounded"),
    learned("binding", "outputs", "n"),  # +1 at the lower bound, −1 at the upper, else 0
    scratch("swapped"),
    scratch("bound_index", "n"),
    scratch("multiplier", "n"),
    scratch("bound_work", "n"),
    scratch("cholesky", "n", "n"),
)


@inline
def _swap(s: State) -> None:
    v = s.tiled
    for output in range(s.outputs):
        for t in range(s.tiles):
            v.theta[output, t], v.free_theta[output, t] = v.free_theta[output, t], v.theta[output, t]
    s.swapped = 1.0 - s.swapped


def adopt_fallback(s: State) -> int:
    for output in range(s.outputs):
        for j in range(s.n):
            s.free_theta[output, j] = s.fallback[output, j]
    return 0


def release_bounds(s: State) -> int:
    _swap(s)
    return PROCEED


@inline
def _solve_multipliers(s: State, output: int) -> int:
    """Solve P_AA·μ = bound − θ over the binding set A, by Cholesky. Returns the size of A."""
    size = 0
    for i in range(s.n):
        if not s.binding[output, i]:
            continue
        s.bound_index[size] = i
        bound = s.lower[output, i] if s.binding[output, i] > 0 else s.upper[output, i]
        gap = bound - s.free_theta[output, i]
        for column in range(size + 1):
            other = int(s.bound_index[column])
            covariance = 0.0
            for j in range(i, s.n):
                covariance += s.U[i, j] * s.d[j] * s.U[other, j]
            rest = covariance
            for earlier in range(column):
                rest -= s.cholesky[size, earlier] * s.cholesky[column, earlier]
            if column < size:
                s.cholesky[size, column] = rest / s.cholesky[column, column]
                gap -= s.cholesky[size, column] * s.multiplier[column]
            else:
                s.cholesky[size, size] = math.sqrt(rest) if rest > DEPENDENT * covariance else math.inf
        s.multiplier[size] = gap / s.cholesky[size, size]
        size += 1
    for row in range(size - 1, -1, -1):
        for later in range(row + 1, size):
            s.multiplier[row] -= s.cholesky[later, row] * s.multiplier[later]
        s.multiplier[row] /= s.cholesky[row, row]
    return size


@inline
def _move(s: State, output: int, size: int) -> None:
    """θ = free θ + P[:, A]·μ."""
    for j in range(s.n):
        s.theta[output, j] = s.free_theta[output, j]
    for j in range(s.n if size else 0):
        along = 0.0
        for row in range(size):
            if s.bound_index[row] <= j:
                along += s.U[int(s.bound_index[row]), j] * s.multiplier[row]
        for i in range(j + 1):
            s.theta[output, i] += s.U[i, j] * s.d[j] * along


@inline
def _mend_binding_set(s: State, output: int) -> bool:
    """Free the first bound that pulls the wrong way, or bind the first parameter that is outside its own.

    Taking the first (Murty's rule) guarantees an end. Returns False if there is none.
    """
    row = 0
    for i in range(s.n):
        if s.binding[output, i]:
            if s.binding[output, i] * s.multiplier[row] < 0 or s.cholesky[row, row] == math.inf:
                s.binding[output, i] = 0.0
                return True
            row += 1
        elif not s.diffuse[i] and not s.lower[output, i] <= s.theta[output, i] <= s.upper[output, i]:
            s.binding[output, i] = 1.0 if s.theta[output, i] < s.lower[output, i] else -1.0
            return True
    return False


def enforce_bounds(s: State) -> int:
    if not s.swapped:
        return 0
    _swap(s)
    if math.isfinite(s.innovation[0]):
        innovate(s)  # users' innovation comes from the θ that they saw
    if not s.updated:
        return 0
    strain = 0.0  # the squared distance from the free estimate, in standard errors
    for output in range(s.outputs):
        for _ in range(8 * s.n):
            size = _solve_multipliers(s, output)
            _move(s, output, size)
            if not _mend_binding_set(s, output):
                break
        for row in range(size):
            i = int(s.bound_index[row])
            strain += (
                s.multiplier[row]
                * (s.theta[output, i] - s.free_theta[output, i])
                * s.alarm_scale[output] ** 2
            )
        for i in range(s.n):
            lower, upper = s.lower[output, i], s.upper[output, i]
            inside = min(max(s.theta[output, i], lower), upper)
            s.theta[output, i] = (
                lower if s.binding[output, i] > 0 else upper if s.binding[output, i] < 0 else inside
            )
    s.strained = strain > (RELIEVED if s.strained else STRAINED)
    return 0
