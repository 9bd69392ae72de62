"""Bias compensation: least squares, less the bias that white sensor noise gives it.

Noise of variance σ² adds Nσ² to the diagonal of ΦᵀΦ for the lags of y, which D selects, so

    θ = θ_LS + Nσ²·P·D·θ        σ² = (mean squared residual of θ_LS) / (1 + θ_LSᵀ·D·θ)

Each sample takes one step of this, which is inverse iteration for an eigenvector and so converges from
any start. The recursion runs on θ_LS, and users see θ.
"""

from ..core.fields import PROCEED, TINY
from ..core.update import innovate, piece_of
from ..dynamic.lags import LARGEST
from ..native.fields import constant, learned, scratch
from ..native.simd import magnitude, total, where
from ..native.state import State

constant("noisy", "n")  # D's diagonal

FIELDS = (
    learned("plain_theta", "n"),
    scratch("compensating"),
    scratch("compensated", "n"),
    scratch("bias", "n"),
)


def use_plain_theta(s: State) -> int:
    v = s.tiled
    for t in range(s.tiles):
        v.compensated[t], v.theta[0, t] = v.theta[0, t], v.plain_theta[t]
        v.bias[t] = 0.0
    s.compensating = 1.0
    return PROCEED


def adopt_fallback(s: State) -> int:
    for j in range(s.n):
        s.plain_theta[j] += s.fallback[0, j] - s.theta[0, j]
    return 0


def compensate(s: State) -> int:
    if not s.compensating:
        return 0
    s.compensating = 0.0
    v = s.tiled
    overlap = v.zero
    for t in range(s.tiles):
        v.plain_theta[t], v.theta[0, t] = v.theta[0, t], v.compensated[t]
        overlap += v.noisy[t] * v.plain_theta[t] * v.theta[0, t]
    if s.innovation[0] == s.innovation[0]:
        innovate(s)
    if not s.updated:
        s.theta[0, s.n - 1] += s.offset_move[0] if s.resting else 0.0
        return 0

    variance = s.residual_squares[0] / (s.freedom + TINY)
    noise = s.worth * variance / (1.0 + total(overlap))
    held = 0.0
    for j in range(s.n):
        held += s.quiet_for[j] > 2.0 and s.usual_power[j] > 0.0
        along = 0.0
        for i in range(min(j + 1, s.na)):
            along += s.U[i, j] * s.theta[0, i]
        along *= noise * s.d[j]
        column = j // s.tile
        for t in range(column + 1):
            v.bias[t] += v.U[piece_of(s, t, j)] * along
    if held:  # without input, the lags of y hold only noise and can't tell σ² from A
        return 0
    for t in range(s.tiles):
        v.theta[0, t] = v.plain_theta[t] + where(magnitude(v.bias[t]) < LARGEST, v.bias[t], 0.0)
    return 0
