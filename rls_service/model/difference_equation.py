"""Running a polynomial model through time: simulation, residuals and k-step prediction.

Signals are (samples, channels). Polynomials in q⁻¹ are (lags, rows, columns), lag 0 first.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Factor(NamedTuple):
    """One channel of a signal, `lag` samples ago."""

    signal: str
    channel: int
    lag: int


class Product(NamedTuple):
    """A nonlinear term: a product of y and u lags, with its coefficient in each output's equation."""

    factors: tuple[Factor, ...]
    coefficients: tuple[float, ...]


def delayed(signal: np.ndarray, lag: int, fill: float = np.nan) -> np.ndarray:
    """q^(−lag) signal, with `fill` before the record starts."""
    out = np.full(signal.shape, fill)
    out[lag:] = signal[: max(len(signal) - lag, 0)]
    return out


def stretches(present: np.ndarray) -> list[slice]:
    """The unbroken runs of True."""
    edges = np.flatnonzero(np.diff(present, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def multiply(polynomial: np.ndarray, signal: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """polynomial(q) signal. A zero coefficient does not look at its sample, which may be missing."""
    out = np.zeros((len(signal), polynomial.shape[1]))
    for lag, column in zip(*np.nonzero(polynomial.any(axis=1)), strict=True):
        out += delayed(signal[:, column, None], lag, fill) * polynomial[lag, :, column]
    return out


def divide(polynomial: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """polynomial(q)⁻¹ signal from rest, for a monic polynomial. Further axes hold separate signals."""
    from scipy.linalg.lapack import dtbtrs
    from scipy.signal import lfilter

    lags, size, _ = polynomial.shape
    if lags == 1 or signal.size == 0:
        return signal.copy()
    if size == 1:
        return lfilter([1.0], polynomial[:, 0, 0], signal, axis=0)
    # Over a whole record the recursion is one banded, lower triangular system.
    stacked = polynomial.reshape(-1, size)
    band = np.column_stack([np.pad(stacked[column:, column], (0, column)) for column in range(size)])
    right = signal.reshape(len(signal) * size, -1)
    solution, _ = dtbtrs(np.tile(band.T, (len(signal), 1)).T, right, uplo="L", diag="U")
    return solution.reshape(signal.shape)


@dataclass(frozen=True)
class DifferenceEquation:
    """A model with its denominators multiplied out: on_y y = on_u u + on_e e + on_one 1 + products."""

    on_y: np.ndarray
    on_u: np.ndarray
    on_e: np.ndarray
    on_one: np.ndarray
    products: tuple[Product, ...]

    @property
    def reach(self) -> int:
        """The longest lag of a measured signal."""
        lags = [factor.lag for product in self.products for factor in product.factors]
        return max(len(self.on_y) - 1, len(self.on_u) - 1, *lags)

    def residuals(self, u: np.ndarray, y: np.ndarray) -> np.ndarray:
        """e(k), or NaN where a lag is missing. The noise filter restarts from rest after each gap."""
        forced = y - self._expected(u, [y])
        out = np.full(y.shape, np.nan)
        present = np.isfinite(forced).all(axis=1)
        if len(self.on_e) == 1:
            out[present] = forced[present]
        else:
            for stretch in stretches(present):
                out[stretch] = divide(self.on_e, forced[stretch])
        return out

    def predict(self, u: np.ndarray, y: np.ndarray, steps: int) -> np.ndarray:
        """ŷ(k | k − steps)."""
        e = np.nan_to_num(self.residuals(u, y))
        unseen = self.on_e.copy()
        known = [y]
        for horizon in range(1, min(steps, len(y) + 1) + 1):
            unseen[:horizon] = 0.0
            known = [self._expected(u, known) + multiply(unseen, e), *known[: self.reach]]
        return known[0]

    def simulate(self, u: np.ndarray, e: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The response from rest, or the continuation of the measured outputs `start`."""
        given = len(start)
        e = np.concatenate([np.nan_to_num(self.residuals(u[:given], start)), e[given:]])
        forcing = (
            multiply(self.on_u, u) + multiply(self.on_e, e) + multiply(self.on_one, np.ones((len(u), 1)))
        )
        y = np.zeros(forcing.shape)
        recent = max(given - self.reach, 0)
        y[recent:given] = start[recent:]
        if self.products:
            y = self._run_nonlinear(u, y, forcing, given)
        else:
            y[given:] = divide(self.on_y, (forcing - multiply(self.on_y, y))[given:])
        y[:given] = start
        return y

    def _expected(self, u: np.ndarray, known: list[np.ndarray]) -> np.ndarray:
        """y(k) less its noise terms. Lag j of y comes from known[j − 1], or from its last entry."""

        def past(signal: str, lag: int) -> np.ndarray:
            return delayed(u if signal == "u" else known[min(lag, len(known)) - 1], lag)

        out = multiply(self.on_u, u, np.nan) + self.on_one.sum(axis=(0, 2))
        for lag in range(1, len(self.on_y)):
            out -= past("y", lag) @ self.on_y[lag].T
        for factors, coefficients in self.products:
            value = np.prod([past(signal, lag)[:, channel] for signal, channel, lag in factors], axis=0)
            out += np.outer(value, coefficients)
        return out

    def _run_nonlinear(self, u: np.ndarray, y: np.ndarray, forcing: np.ndarray, first: int) -> np.ndarray:
        reach, ny = self.reach, y.shape[1]
        table = np.pad(np.hstack([y, u, np.ones((len(y), 1))]), ((reach, 0), (0, 0)))
        # Shorter products are filled up with the column of ones.
        shape = len(self.products), max(len(product.factors) for product in self.products)
        lags, columns = np.zeros(shape, int), np.full(shape, -1)
        for row, product in enumerate(self.products):
            for place, (signal, channel, lag) in enumerate(product.factors):
                lags[row, place], columns[row, place] = lag, channel + (ny if signal == "u" else 0)
        coefficients = np.array([product.coefficients for product in self.products])
        feedback, order = self.on_y[:0:-1], len(self.on_y) - 1
        for k in range(reach + first, len(table)):
            linear = forcing[k - reach] - np.einsum("lij,lj->i", feedback, table[k - order : k, :ny])
            table[k, :ny] = linear + table[k - lags, columns].prod(axis=1) @ coefficients
        return table[reach:, :ny].copy()
