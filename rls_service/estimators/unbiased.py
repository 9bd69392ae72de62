"""Estimators of A and B that need no model of the noise."""

import math
from typing import Any

from .dynamic import DynamicEstimator


class IV(DynamicEstimator, model="iv"):
    """Instrumental variables for A(q)y(k) = B(q)u(k − nk) + offset + any noise. θ = [a, b, offset].

    `instruments` is "model" (the simulated output), "delayed" (older inputs), or "own": lags of a
    signal that each sample brings as `instrument`, one for each input, such as a loop's setpoint.
    """

    def __init__(self, na: int, nb: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nk=nk, **options)

    def _start(self, method: Any) -> None:
        super()._start(method)
        self._takes_own = "instrument" in method.spec.sample_fields

    def update(self, u: Any, y: Any, weight: Any = 1.0, t: Any = None, instrument: Any = None) -> Any:
        if instrument is None and not self._takes_own:
            innovation = self._update(self._handle, self._deferred if u is None else u, y, weight, t)
        else:
            first = self._deferred[0] if u is None and self._deferred else u
            innovation = self._update(
                self._handle, (first, instrument) if self._takes_own else None, y, weight, t
            )
        return (
            self._update_with(u, y, weight, t, {"instrument": instrument})
            if math.isinf(innovation)
            else innovation
        )


class CORLS(DynamicEstimator, model="corls"):
    """Correlates y with `lags` lags of u, and fits A and B to that correlation. θ = [a, b, offset]."""

    def __init__(self, na: int, nb: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nk=nk, **options)


class BCLS(DynamicEstimator, model="bcls"):
    """Least squares less its bias, for y(k) = B(q)/A(q) u(k − nk) + white noise. θ = [a, b, offset]."""

    def __init__(self, na: int, nb: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nk=nk, **options)
