"""A record of a formula's signals, and the value of its terms in each row, as the online estimator has them.

This is kernels/formula/rows.py for whole columns: the same lags, bridges, filter and rows left out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rls_service.arrays import Array
from rls_service.language.equation import Equation
from rls_service.language.expression import Node, evaluate, in_order, signals_in
from rls_service.language.lowpass import Lowpass
from rls_service.offline.timing import GAP


class FormulaRecord:
    """`signals` has a row for each of the equation's. `times` show where samples were lost."""

    def __init__(
        self,
        equation: Equation,
        signals: Array,
        weights: Array,
        times: Array | None,
        sample_time: float | None,
    ) -> None:
        self._equation, self._lowpass = equation, equation.lowpass
        self._weights = np.where(np.isfinite(weights), weights, 0.0)
        if self._lowpass is not None:  # It would pass a sample of no weight on to others.
            signals = np.where(self._weights > 0, signals, np.nan)
        self._checked = [equation.residual, *equation.slopes]
        self._leaves = signals_in([equation.measured, *self._checked])
        longest = equation.lowpass.longest_bridge if equation.lowpass else 0
        skipped, breaks = _jumps(times, sample_time, longest, signals.shape[1])
        self.jumps = int(np.count_nonzero(skipped) + breaks.sum())
        # Places count the skipped samples too, and start after enough blanks for the first row's lags.
        self._places = equation.reach + np.cumsum(1 + skipped) - 1
        self._values = np.full((len(signals), self._places[-1] + 1), np.nan)
        self._values[:, self._places] = np.where(np.isfinite(signals), signals, np.nan)
        self._complete: Any = ~np.isnan(self._values).any(axis=0)
        self._passes = self._complete | _bridge(self._values, self._complete, longest)
        self._passes[: equation.reach] = False
        for place in self._places[breaks]:
            self._passes[place : place + equation.reach] = False

    def stretches(self, theta: Array) -> list[slice]:
        """Runs of places in which the formula has a value. The filter starts afresh in each."""
        passes, reach = self._passes.copy(), self._equation.reach
        smooths = any(each.kind == "smooth" for each in in_order(self._checked))
        roots = self._leaves if smooths else self._checked
        passes[reach:] &= np.isfinite(self._raw(roots, theta, slice(reach, len(passes)))).all(axis=0)
        runs = _runs(passes, self._equation.settling)
        return [part for run in runs for part in self._in_domain(run, theta)] if smooths else runs

    def terms(self, roots: Sequence[Node], theta: Array, stretches: list[slice]) -> Array:
        """A row for each root, and a column for each sample given, which is NaN if it doesn't count."""
        terms = np.full((len(roots), len(self._passes)), np.nan)
        if self._lowpass is not None:
            for run in stretches:
                raw = self._raw(roots, theta, run)
                # Dividing by the filtered 1 keeps a constant term constant from the start.
                terms[:, run] = _filtered(self._lowpass, raw) / _filtered(
                    self._lowpass, np.ones(raw.shape[1])
                )
                terms[:, run.start : run.start + self._equation.settling - 1] = np.nan
        elif stretches:  # They may be as many as the rows, and are independent, so all go in one pass.
            span, inside = slice(stretches[0].start, stretches[-1].stop), np.zeros(len(self._passes), bool)
            for run in stretches:
                inside[run] = True
            terms[:, span] = np.where(inside[span], self._raw(roots, theta, span), np.nan)
        return np.where(self._complete, terms, np.nan)[:, self._places]

    def weights(self, stretches: list[slice]) -> Array:
        """Each sample's, as a row. Filtered neighbours say the same, so one stands for a stride of them."""
        if self._lowpass is None or not stretches:
            return self._weights
        stride, settling, groups = self._lowpass.stride, self._equation.settling, []
        for run in stretches:
            counted = np.arange(*np.searchsorted(self._places, [run.start + settling - 1, run.stop]))
            counted = counted[self._complete[self._places[counted]]]
            groups.append(counted[: len(counted) - len(counted) % stride].reshape(-1, stride))
        strides, weights = np.concatenate(groups), np.zeros(len(self._weights))
        variances = (1 / self._weights[strides]).mean(axis=1)
        earlier = np.concatenate([variances[:1], variances[:-1]])
        weights[strides[:, -1]] = 2 / self._lowpass.noise_share(0) / (variances + earlier)
        return weights

    def _raw(self, roots: Sequence[Node], theta: Array, run: slice) -> Array:
        known: dict[Node, Any] = dict(zip(self._equation.parameters, theta, strict=True))
        for leaf in self._leaves:
            name, lag = leaf.value
            known[leaf] = self._values[self._equation.signals.index(name), run.start - lag : run.stop - lag]
        values = evaluate(roots, known, self._smooth)
        return np.array([np.broadcast_to(value, run.stop - run.start) for value in values])

    def _smooth(self, values: Array) -> Array:
        """A derivative that has been 0 all around a moment is 0. The filter would ring, and so its sign."""
        assert self._lowpass is not None
        index = np.arange(len(values))
        still = index - np.maximum.accumulate(np.where(values == 0, -1, index))
        return np.where(still > 2 * self._lowpass.delay, 0.0, _filtered(self._lowpass, values))

    def _in_domain(self, run: slice, theta: Array) -> list[slice]:
        """A domain error clears the smoothers, so whether the next row has one can be known only then."""
        settling, parts = self._equation.settling, []
        start, length = run.start, run.stop - run.start
        while run.stop - start >= settling:
            stop = min(start + length, run.stop)
            finite = np.isfinite(self._raw(self._checked, theta, slice(start, stop))).all(axis=0)
            if finite.all() and stop < run.stop:
                length *= 4
                continue
            end = stop if finite.all() else start + int(finite.argmin())
            if end - start >= settling:
                parts.append(slice(start, end))
            start, length = end + 1, settling
        return parts


def _filtered(lowpass: Lowpass, values: Array) -> Array:
    from scipy.signal import sosfilt

    return sosfilt(lowpass.sections, values)


def _jumps(times: Array | None, sample_time: float | None, longest: int, rows: int) -> tuple[Any, Any]:
    """Before each row: the samples skipped, if they are few enough to bridge; or else whether time broke."""
    if times is None or sample_time is None:
        return np.zeros(rows, int), np.zeros(rows, bool)
    index = np.arange(rows)
    timed = np.maximum.accumulate(np.where(np.isfinite(times), index, 0))  # A row with no time follows on.
    with np.errstate(invalid="ignore"):
        steps = np.diff(times[timed] + (index - timed) * sample_time, prepend=np.nan) / sample_time
    short = (steps > GAP) & (steps < longest + GAP)
    return np.where(short, steps - 0.5, 0).astype(int), ~short & ((steps > GAP) | (steps < 0))


def _runs(flags: Any, shortest: int) -> list[slice]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return [slice(start, stop) for start, stop in edges.tolist() if stop - start >= shortest]


def _bridge(values: Array, complete: Any, longest: int) -> Any:
    """Fill each short gap with straight lines. Returns which places are in one."""
    bridged = np.zeros(len(complete), bool)
    for gap in _runs(~complete, 1):
        bridged[gap] = gap.stop - gap.start <= longest
    for signal in values:
        known, wanted = np.flatnonzero(~np.isnan(signal)), np.flatnonzero(bridged & np.isnan(signal))
        if len(known):
            signal[wanted] = np.interp(wanted, known, signal[known], left=np.nan, right=np.nan)
    return bridged
