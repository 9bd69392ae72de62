"""The update for a sample that carries far more information than P held in its direction.

Say a regressor has been 1e-16 so far, and is now 1. Its parameter and U's row are then about 1e16, and the
usual update would subtract them from themselves and keep only the rounding error. On U⁻¹ the same update is a
weighted mean of the old row and the new (Gentleman's form of a Givens rotation), which cancels nothing.
Inverting costs O(n³), so it serves only such samples, and a small estimator's first n.
"""

from ..native.fields import Section, settings
from ..native.jit import inline
from ..native.state import State
from .update import OVERWHELMING, update_pivots

# If several tiny regressors grow at once, several such samples come in a row, and inverting back in between
# would lose the digits again. So up to this n, U⁻¹ and U⁻¹θ are kept for the next sample. `kept_for` is a
# checksum of the U and θ that they belong to.
KEPT_UP_TO = 16

settings("kept_size", "kept_cells")

START = Section("start", 1)
FIELDS = (
    START.state("kept_for"),
    START.state("kept_rows", "kept_cells"),
    START.state("kept_theta", "outputs", "kept_size"),
)


def sizes(n: int) -> dict[str, int]:
    size = n if n <= KEPT_UP_TO else 0
    return {"kept_size": size, "kept_cells": size * (size - 1) // 2}


@inline
def needs_information_form(s: State, known_leverage: float) -> bool:
    """`known_leverage` is wφᵀPφ over the pivots that were not diffuse before this sample."""
    overwhelming = known_leverage > OVERWHELMING * s.n * s.n
    # The scale that tells rounding from information was set by U's large entries, which this sample removes.
    for j in range(s.n if overwhelming else 0):
        s.diffuse_scale[j] = 0.0
    return overwhelming or (s.spent > 0.0 and s.kept_size > 0)


@inline
def _fingerprint(s: State) -> float:
    total = 0.0
    for i in range(s.kept_size):
        for output in range(s.outputs):
            total += abs(s.theta[output, i])
        for j in range(i, s.kept_size):
            total += abs(s.U[i, j])
    return total


@inline
def _exchange(s: State, keeps: bool) -> None:
    """Copy U⁻¹ and U⁻¹θ to where they are kept, or back."""
    cell = 0
    for i in range(s.kept_size):
        for output in range(s.outputs):
            s.theta[output, i] = s.kept_theta[output, i] = (
                s.theta[output, i] if keeps else s.kept_theta[output, i]
            )
        for j in range(i + 1, s.kept_size):
            s.U[i, j] = s.kept_rows[cell] = s.U[i, j] if keeps else s.kept_rows[cell]
            cell += 1


@inline
def _invert(s: State) -> None:
    """U ← U⁻¹ in place, and θ ← U⁻¹θ."""
    for i in range(s.n - 1, -1, -1):
        for j in range(i + 1, s.n):
            for output in range(s.outputs):
                s.theta[output, i] -= s.U[i, j] * s.theta[output, j]
        for j in range(s.n - 1, i, -1):
            entry = s.U[i, j]
            for between in range(i + 1, j):
                entry += s.U[i, between] * s.U[between, j]
            s.U[i, j] = -entry


def correct_by_information(s: State) -> int:
    update_pivots(s)
    for i in range(s.n):
        s.gain[i] = 0.0
        for j in range(i, s.n):
            s.gain[i] += s.U[i, j] * s.spread[j]
        s.pull[i] = s.phi[i]
    for output in range(s.outputs):
        s.move[output] = s.y[output]

    if s.kept_for and s.kept_for == _fingerprint(s):
        _exchange(s, False)
    else:
        _invert(s)
    alpha = 1.0
    for i in range(s.n):  # `pull` and `move` hold what earlier rows leave of φ and y
        earlier, along = alpha, s.pull[i]
        spread = s.aged[i] * s.weight * along if s.spread[i] else 0.0
        alpha += spread * along
        old, new = earlier / alpha, spread / alpha
        s.d[i] = s.aged[i] * old
        for j in range(i + 1, s.n):
            s.U[i, j], s.pull[j] = old * s.U[i, j] + new * s.pull[j], s.pull[j] - along * s.U[i, j]
        for output in range(s.outputs):
            z, rest = s.theta[output, i], s.move[output]
            s.theta[output, i], s.move[output] = old * z + new * rest, rest - along * z
    _exchange(s, True)
    _invert(s)
    s.kept_for = _fingerprint(s)
    return 0
