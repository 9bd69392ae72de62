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
from ..verdict.colour import count_step, follow_richness, note_step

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


def compensate(s: State) -> int:
    if not s.compensating:
        return 0
    s.compensating = 0.0
    v = s.tiled
    plain_step = s.innovation[0] * s.damping
    overlap = v.zero
    for t in range(s.tiles):
        v.plain_theta[t], v.theta[0, t] = v.theta[0, t], v.compensated[t]
        overlap += v.noisy[t] * v.plain_theta[t] * v.theta[0, t]
    if s.innovation[0] == s.innovation[0]:
        innovate(s)
    if not s.updated:
        return 0
    follow_richness(s)

    variance = (s.residual_squares[0] + s.pending_squares[0]) / (s.freedom + s.pending + TINY)
    noise = s.worth * variance / (1.0 + total(overlap))
    held = 0.0
    for j in range(s.n):
        held += s.gate[j]
        along = 0.0
        for i in range(min(j + 1, s.na)):
            along += s.U[i, j] * s.theta[0, i]
        along *= noise * s.d[j]
        column = j // s.tile
        for t in range(column + 1):
            v.bias[t] += v.U[piece_of(s, t, j)] * along
    if held:  # without input, the lags of y hold only noise and can't tell σ² from A
        return 0
    rate = count_step(s)
    for t in range(s.tiles):
        earlier = v.theta[0, t]
        v.theta[0, t] = v.plain_theta[t] + where(magnitude(v.bias[t]) < LARGEST, v.bias[t], 0.0)
        note_step(s, 0, t, rate, v.theta[0, t] - earlier, v.gain[t] * plain_step)
    return 0
