"""The batch fit of a formula: the same text, signals and options as the online `Formula`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from rls_service.arrays import Array, shaped
from rls_service.language.lowpass import USUAL
from rls_service.language.tables import signals_of
from rls_service.offline.arrays import columns, row_weights
from rls_service.offline.correlated import widened_covariance
from rls_service.offline.derived import derived_of
from rls_service.offline.formula_record import FormulaRecord
from rls_service.offline.linear import Fit, LinearFit, lstsq
from rls_service.offline.nonlinear import MAX_STEPS, ConvergenceError, NonlinearFit, nonlinear_lstsq
from rls_service.offline.triangle import standard_errors
from rls_service.quantities import Derived
from rls_service.spec.formula import FormulaSpec
from rls_service.spec.usual import formula_spec

_MOST_REFITS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaFit(Fit):
    """`residuals` are left side less right, and `measured` their terms with no parameter, both filtered."""

    spec: FormulaSpec = field(repr=False)
    at_bounds: tuple[str, ...]  # parameters that ended on `lower` or `upper`
    r_squared: float  # of `measured` about its mean; NaN if that is constant
    gaps: int  # jumps in `t`
    P: np.ndarray = field(repr=False)  # the online estimator's, after the same rows
    measured: np.ndarray = field(repr=False)

    @property
    def bandwidth(self) -> float:
        """The filter's, in Hz. Infinite without one."""
        spec = self.spec
        if spec.equation.lowpass is None or spec.sample_time is None:
            return np.inf
        return spec.bandwidth or USUAL / spec.sample_time

    @property
    def derived(self) -> Derived:
        """Each quantity's value and standard error, by name."""
        return derived_of(self, self.spec)

    @property
    def parameters(self) -> dict[str, float]:
        """θ by name."""
        return dict(zip(self.names, self.theta.tolist(), strict=True))


def fit_formula(
    formula: str,
    parameters: Sequence[str],
    table: Any,
    weights: Any = None,
    *,
    sample_time: float | None = None,
    bandwidth: float | None = None,
    theta0: Any = None,
    lower: Any = None,
    upper: Any = None,
    derived: Mapping[str, str] | None = None,
    t: Any = None,
    max_steps: int = MAX_STEPS,
) -> FormulaFit:
    """The `parameters` that minimise Σ w (left side − right side)² over a dict of arrays or a data frame.

    The options are `Formula`'s. One that is not linear in its parameters gets the minimum near `theta0`.
    `t`, in seconds, shows where samples were lost. A row that is missing or has a domain error is skipped.
    """
    options = {"sample_time": sample_time, "bandwidth": bandwidth, "theta0": theta0, "derived": derived}
    spec = formula_spec(
        {"formula": formula, "parameters": parameters, "lower": lower, "upper": upper} | options
    )
    return fit_formula_spec(spec, table, weights, t, max_steps)


def fit_formula_spec(
    spec: FormulaSpec, table: Any, weights: Any, t: Any, max_steps: int = MAX_STEPS
) -> FormulaFit:
    signals = _signals(table, spec.equation.signals)
    rows = signals.shape[1]
    times = None if t is None else shaped(t, "t", (rows,))
    sample_time = spec.sample_time if spec.has_lags else None
    record = FormulaRecord(spec.equation, signals, row_weights(weights, rows), times, sample_time)
    return _Problem(spec, record, max_steps).fit()


def _signals(table: Any, names: Sequence[str]) -> Array:
    found: list[Array] = []
    for name, data in zip(names, signals_of(table, names, only=False), strict=True):
        values = columns(label := f"the signal {name!r}", data).values
        if values.shape[1] != 1 or not len(values):
            raise ValueError(f"{label} must have one number for each row, not shape {values.shape}")
        if found and len(values) != len(found[0]):
            raise ValueError(f"{label} has {len(values):,} rows, and {names[0]!r} has {len(found[0]):,}")
        found.append(values[:, 0])
    return np.array(found)


def _r_squared(measured: Array, residuals: Array, weights: Array) -> float:
    total = float(weights @ np.square(measured - np.average(measured, weights=weights)))
    return (
        1 - float(weights @ np.square(residuals)) / total
        if total > 1e-28 * weights @ np.square(measured)
        else np.nan
    )


class _Problem:
    """The solvers see only the free parameters: one whose bounds are equal is a number to them."""

    def __init__(self, spec: FormulaSpec, record: FormulaRecord, max_steps: int) -> None:
        self._spec, self._equation, self._record = spec, spec.equation, record
        self._max_steps = max_steps
        self._lower, self._upper = spec.bounds()
        self._free = self._lower < self._upper
        if not self._free.any():
            raise ValueError("lower and upper fix every parameter, so there is nothing to fit")
        self._names = tuple(compress(spec.unknowns, self._free))
        self._slopes = list(compress(self._equation.slopes, self._free))
        start = spec.per_parameter("theta0", spec.usual_start if spec.theta0 is None else spec.theta0)
        self._start = np.clip(start, self._lower, self._upper)

    def fit(self) -> FormulaFit:
        theta, stretches = self._start, self._record.stretches(self._start)
        if self._equation.is_linear:
            exact = self._solve(stretches)
            theta = np.clip(self._whole(exact.theta), self._lower, self._upper)
            if (theta[self._free] == exact.theta).all():
                return self._result(exact, stretches)
        # Which rows are in the formula's domain can depend on θ, and the start's must not decide the answer.
        for _ in range(_MOST_REFITS):
            found = self._search(theta, stretches)
            theta, earlier = self._whole(found.theta), stretches
            if (stretches := self._record.stretches(theta)) == earlier:
                return self._result(found, stretches)
        raise ConvergenceError("each fit moves other rows into the formula's domain: start closer", theta)

    def _whole(self, free: Array) -> Array:
        theta = self._start.copy()
        theta[self._free] = free
        return theta

    def _weights(self, values: Array, stretches: list[slice]) -> Array:
        """Those of the rows that have `values`, if they are enough to fit."""
        weights = np.where(np.isfinite(values), self._record.weights(stretches), 0.0)
        equation = self._equation
        if np.count_nonzero(weights) < (1 if equation.is_linear else len(self._names)):
            causes = "missing or outside its domain" + " at the start values" * (not equation.is_linear)
            if waits := equation.settling + equation.reach:
                causes += f", or among the {waits:,} that it waits for after each gap"
            if jumps := self._record.jumps:
                causes += f". t jumps in {jumps:,} place(s): it must be in seconds, and step by sample_time"
            raise ValueError(
                f"the formula has a value in only {np.count_nonzero(weights):,} of {len(values):,} rows, "
                f"which is too few to fit. Any others have no weight, or are {causes}"
            )
        return weights

    def _solve(self, stretches: list[slice]) -> LinearFit:
        at_zero = self._whole(np.zeros(len(self._names)))
        y, *phi = self._record.terms([self._equation.residual, *self._slopes], at_zero, stretches)
        return lstsq(np.transpose(phi), y, self._weights(y, stretches), names=self._names)

    def _search(self, start: Array, stretches: list[slice]) -> NonlinearFit:
        record, residual = self._record, [self._equation.residual]
        (measured,) = record.terms([self._equation.measured], start, stretches)

        def fitted(rows: Array, free: Array) -> Array:
            return (measured - record.terms(residual, self._whole(free), stretches)[0])[rows.astype(int)]

        def slopes(rows: Array, free: Array) -> Array:
            return record.terms(self._slopes, self._whole(free), stretches).T[rows.astype(int)]

        try:
            return nonlinear_lstsq(
                fitted,
                np.arange(len(measured)),
                measured,
                start[self._free],
                self._weights(measured, stretches),
                jacobian=slopes,
                names=self._names,
                lower=self._lower[self._free],
                upper=self._upper[self._free],
                max_steps=self._max_steps,
            )
        except ConvergenceError as error:
            error.theta = None if error.theta is None else self._whole(error.theta)
            raise

    def _result(self, fit: LinearFit | NonlinearFit, stretches: list[slice]) -> FormulaFit:
        equation, names, theta = self._equation, self._spec.unknowns, self._whole(fit.theta)
        roots = [equation.measured, equation.residual, *self._slopes]
        measured, residuals, *slopes = self._record.terms(roots, theta, stretches)
        P, covariance = np.zeros((2, len(names), len(names)))
        free = np.ix_(self._free, self._free)
        P[free], covariance[free] = fit.P, fit.covariance
        weights = self._weights(residuals, stretches)
        used, rows = weights > 0, fit.rows
        if equation.lowpass is not None:
            pulls = (np.array(slopes) * weights * residuals).T[used] @ fit.P
            covariance[free] = widened_covariance(fit.covariance, pulls, fit.rank)
            rows = int(np.isfinite(residuals).sum())  # Those between two that were used are in them.
        return FormulaFit(
            theta=theta,
            stderr=standard_errors(covariance, np.isin(names, fit.dependent)),
            covariance=covariance,
            names=names,
            noise_variance=fit.noise_variance,
            rank=fit.rank,
            dependent=fit.dependent,
            rows=rows,
            skipped=len(residuals) - rows,
            residuals=residuals,
            measured=measured,
            spec=self._spec,
            at_bounds=tuple(compress(names, self._free & ((theta == self._lower) | (theta == self._upper)))),
            r_squared=_r_squared(measured[used], residuals[used], weights[used]),
            gaps=self._record.jumps,
            P=P,
        )
