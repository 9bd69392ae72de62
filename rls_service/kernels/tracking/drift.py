"""The Kalman filter's random walk, P ← P + Q, by Agee and Turner's rank-one update of the factors."""

from ..core.update import piece_of
from ..native.fields import constant, scratch, switches
from ..native.state import State

# Q = Σ variance · direction · directionᵀ. With no directions stored, they are the axes.
switches("drift_rows")
constant("drift_variances", "n")
constant("drift_directions", "drift_rows", "n", only_if="drift_rows")

FIELDS = (scratch("direction", "n"),)


def add_drift(s: State) -> int:
    if not s.updated:
        return 0
    v, loss = s.tiled, 0.0
    for term in range(s.n):
        variance = s.drift_variances[term]
        if variance == 0.0:
            continue
        last = s.n - 1 if s.drift_rows else term
        for t in range(last // s.tile + 1):
            v.direction[t] = v.drift_directions[term, t] if s.drift_rows else v.zero
        if not s.drift_rows:
            s.direction[term] = 1.0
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
    # Drift forgets too: by the mean share of information that the pivots lost.
    keep = 1.0 / (1.0 + loss / s.n)
    s.worth *= keep
    s.pending_keep *= keep
    return 0
