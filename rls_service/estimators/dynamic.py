"""ARX, FIR and AR, and what all estimators of dynamic models share."""

import math
from typing import Any

import numpy as np

from ..kernels.dynamic import lags
from .block import Result
from .estimator import Estimator


class DynamicEstimator(Estimator):
    """An estimator of a dynamic model, which takes u(k) and y(k) in place of φ and y."""

    def _start(self, method: Any) -> None:
        super()._start(method)
        settings = method.layout.settings
        self._deferred = None if method.has_direct_term else (lags.DEFERRED,) * settings["inputs"]
        self._ring = (self._offsets["ring"], self._offsets["lag_rows"], settings["ring_size"] - 1)
        self._channels = (settings["channels"], settings["outputs"], settings["inputs"])
        self._forget_lags = method.program.bound_command(lags.forget_lags, self._handle, 0)

    def update(self, u: Any, y: Any, weight: Any = 1.0, t: Any = None) -> Any:
        """Take u(k) and y(k), and return the innovation: NaN until the lags are real samples.

        With nk ≥ 1, u may be None and follow by `set_input`.
        """
        innovation = self._update(self._handle, self._deferred if u is None else u, y, weight, t)
        return self._finish_update(innovation, u, y, weight, t) if math.isinf(innovation) else innovation

    def run(  # type: ignore[override]
        self, u: Any, y: Any, weight: Any = None, t: Any = None, history: bool = False, **fields: Any
    ) -> Result:
        return super().run(u, y, weight, t, history, **fields)

    def set_input(self, u: Any, members: Any = None) -> None:
        """Give u(k) after `update(None, y)`, as a controller that computes it from the estimate must."""
        channels, channel, inputs = self._channels
        values = u if type(u) is list else u.tolist() if type(u) is np.ndarray and u.ndim == 1 else (u,)
        if members is not None or not self._deferred or len(values) != inputs:
            return super().set_input(u, members)
        for value in values:
            if not (isinstance(value, float) and -lags.LARGEST < value < lags.LARGEST):
                return super().set_input(u)
        ring, rows, mask = self._ring
        cell = int(self._cells[rows]) * channels + channel
        for value in values:
            self._cells[ring + (cell & mask)] = value
            cell += 1
        return None

    def has_input(self, members: Any = None) -> bool:
        if members is not None or not self._deferred:
            return super().has_input(members)
        (channels, first, inputs), (ring, rows, mask), cells = self._channels, self._ring, self._cells
        start = int(cells[rows]) * channels + first
        held = False
        for cell in range(start, start + inputs):
            held |= not math.isnan(cells[ring + (cell & mask)])
        return held

    def mark_gap(self, members: Any = None) -> None:
        """Say that samples were lost, so that lags refill rather than span the gap."""
        if members is None:
            self._forget_lags()
        else:
            super().mark_gap(members)


class ARX(DynamicEstimator, model="arx"):
    """Estimates A(q)y(k) = B(q)u(k − nk) + offset + e(k). θ = [a, b, offset].

    `nb` and `nk` are lists for several inputs. `degree` above 1 adds products of the lags (NARX).
    `nk="auto"` finds each input's delay, from 1 to `max_delay`, and follows it.
    """

    def __init__(self, na: int, nb: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nk=nk, **options)


class FIR(DynamicEstimator, model="fir"):
    """Estimates y(k) = B(q)u(k − nk) + offset + e(k). θ = [b, offset]."""

    def __init__(self, nb: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(nb=nb, nk=nk, **options)


class AR(DynamicEstimator, model="ar"):
    """Estimates A(q)y(k) = offset + e(k). θ = [a, offset].

    `update(y)` and `run(y)` take y alone. Code that serves any model may still pass None for u first.
    """

    def __init__(self, na: int, **options: Any) -> None:
        super().__init__(na=na, **options)

    def update(self, u: Any = None, y: Any = None, weight: Any = 1.0, t: Any = None) -> Any:
        return super().update(None, u, weight, t) if y is None else super().update(u, y, weight, t)

    def run(self, u: Any = None, y: Any = None, *arguments: Any, **options: Any) -> Result:  # type: ignore[override]
        return super().run(*((None, u) if y is None else (u, y)), *arguments, **options)
