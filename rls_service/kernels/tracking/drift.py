"""The Kalman filter's random walk, P ← P + Q, by Agee and Turner's rank-one update of the factors."""

from ..native.fields import constant, switches
from ..native.state import State
from ..verdict.noise import age_noise
from .discarding import add_variance

# Q = Σ variance · direction · directionᵀ. With no directions stored, they are the axes.
switches("drift_rows")
constant("drift_variances", "n")
constant("drift_directions", "drift_rows", "n", only_if="drift_rows")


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
        loss += add_variance(s, variance, last)
    # Drift forgets too: by the mean share of information that the pivots lost.
    keep = 1.0 / (1.0 + loss / s.n)
    s.worth *= keep
    age_noise(s, keep)
    return 0
