"""Sensor fusion: the Markov estimate from vector measurements with known noise."""

from typing import Any

from .estimator import Estimator


class Fusion(Estimator, model="fusion"):
    """Estimates θ in y = Φθ + v, where each measurement brings its own channels and v's covariance.

    `noise` is the covariance of measurements that bring none. P, `P0` and `drift` are absolute.
    """

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(n=n, **options)

    def update(self, phi: Any, y: Any, weight: Any = 1.0, t: Any = None, **fields: Any) -> Any:
        """Take Φ (m, n) and y (m,), and return the m innovations: NaN for a channel that is missing.

        `noise=` is one variance, m of them, or an (m, m) covariance.
        """
        return self._update_with(phi, y, weight, t, fields)
