"""Throwing information away, other than by λ: for resets, jumps, a poor start and outdated knowledge.

It is the same for every direction. What the data don't bring back, holding.py does.
"""

from ..core.update import LARGEST_VARIANCE, piece_of
from ..native.fields import scratch
from ..native.jit import inline
from ..native.simd import least, most, where
from ..native.state import State

RESET_SAMPLES = 10.0  # for each parameter: what P is worth after a reset with no P0
NOISE_SAMPLES = 30.0  # the least that the noise variance keeps

FIELDS = (scratch("direction", "n"),)


@inline
def add_variance(s: State, variance: float, last: int) -> float:
    """P ← P + variance·aaᵀ, by Agee and Turner, where a is `s.direction` and is 0 after `last`.

    Returns the shares of their information that the pivots lost, summed.
    """
    v, loss = s.tiled, 0.0
    for j in range(last, -1, -1):
        along, pull = s.direction[j], 0.0
        if not s.diffuse[j]:
            d = s.d[j] + variance * along * along
            pull, kept = variance * along / d, s.d[j] / d
            s.d[j], variance, loss = d, variance * kept, loss + 1.0 - kept
        for t in range(j // s.tile + 1):  # whole tiles are safe: the direction is 0 from row j down
            piece = piece_of(s, t, j)
            v.direction[t] -= along * v.U[piece]
            v.U[piece] += pull * v.direction[t]
    return loss


def loosen(s: State, j: int, variance: float) -> int:
    """Add to one parameter's variance. A constant term makes up for its regressor's level."""
    v = s.tiled
    for t in range(s.tiles):
        v.direction[t] = where(v.nuisance[t] > 0.0, -s.level[j] / v.level[t], 0.0)
    s.direction[j], s.reach[j] = 1.0, 0.0
    for output in range(s.outputs):
        s.score[output, j] = 0.0
    add_variance(s, min(variance, LARGEST_VARIANCE), s.n - 1)
    return 0


def free_constant(s: State) -> int:
    """Leave the constant term one sample's worth, so that a load step moves it and not the slopes."""
    for j in range(s.n):
        if s.nuisance[j] and s.level[j]:
            for t in range(s.tiles):
                s.tiled.direction[t] = s.tiled.nuisance[t]
            add_variance(s, 1.0 / (s.weight * s.level[j] * s.level[j]), j)
    return 0


@inline
def discard(s: State, factor: float) -> None:
    """Keep 1 / factor of the information. θ stays as it is."""
    if not factor > 1.0:
        return
    v = s.tiled
    for t in range(s.tiles):
        v.d[t] = least(v.d[t] * factor, LARGEST_VARIANCE)
        v.aged[t] = most(v.aged[t], v.d[t])  # a screen discards after this sample's forgetting
        v.reach[t] = v.zero  # gains from before don't compare with those to come
        for output in range(s.outputs):
            v.score[output, t] = v.wander[output, t] = v.zero
    s.worth = max(s.worth / factor, min(s.worth, 1.0))
    s.weight_sum = s.weight_squares = s.leverages = 0.0
    keep = min(max(s.worth, NOISE_SAMPLES) / s.freedom, 1.0) if s.freedom else 1.0
    s.freedom *= keep
    for output in range(s.outputs):
        s.residual_squares[output] *= keep
        s.levered_errors[output] = 0.0
