"""A formula and a log: its sample time from the times, its fit to all the rows, and the doubts about that."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from rls_service.arrays import Array
from rls_service.offline.formula import FormulaFit, fit_formula_spec
from rls_service.offline.logs.checks import check_rank
from rls_service.offline.logs.result import LogFit
from rls_service.offline.logs.structure import SIGNIFICANT
from rls_service.offline.timing import sample_time_of
from rls_service.rows import Rows, join
from rls_service.spec.formula import FormulaSpec
from rls_service.spec.usual import formula_spec

if TYPE_CHECKING:
    from rls_service.tables.logs import OpenLog

# A parameter that is off by less than this share of itself deserves no warning.
_TOLERANCE = 0.01


def timed_spec(
    options: Mapping[str, Any], times: Array | None, column: str | None
) -> tuple[FormulaSpec, list[str]]:
    """The spec of these options, with the sample time that a log's `times` show, and any warning about it."""
    given = options.get("sample_time")
    outline = formula_outline(options)
    is_filtered = outline.equation.order or options.get("bandwidth") is not None
    if times is None and is_filtered and given is None:
        raise ValueError(
            "d() and --bandwidth need the sample time: give --sample-time, or --time with a file"
        )
    if times is None or not (is_filtered or outline.has_lags):
        return formula_spec(options), []
    sample_time, warnings = sample_time_of(times, column, given)
    found = sample_time_of(times, column, None)[0]
    if abs(found / sample_time - 1) * outline.equation.order > _TOLERANCE:
        warnings.append(
            f"The sample time is {sample_time:g} s, but column {column!r} steps by {found:g} s: "
            "one is wrong, and the sample time scales every derivative."
        )
    return formula_spec({**options, "sample_time": sample_time}), warnings


def formula_outline(options: Mapping[str, Any]) -> FormulaSpec:
    """It has the formula's signals and lags, which are needed before a log can tell its sample time."""
    return formula_spec({key: options[key] for key in ("formula", "parameters")} | {"sample_time": 1.0})


class FormulaBatch:
    """What `BatchFit` is for the other models. Building it reads the whole log."""

    def __init__(self, options: Mapping[str, Any], log: "OpenLog") -> None:
        self.log, self.held = log, join(list(log))
        self.spec, self._warnings = timed_spec(options, self.held.t, log.time_name)
        self.names = self.spec.unknowns
        self.reasons: list[str] = []

    def samples(self, rows: Rows) -> tuple[Any, ...]:
        """The first arguments of an estimator's `run`."""
        return (self.log.columns.signals_in(rows),)

    def finish(self, also: Callable[[Rows], None] = lambda _: None) -> LogFit:
        log = self.log
        also(self.held)
        log.doing("fitting")
        fit = self._fit(self.spec)
        warnings = self._warnings + check_rank(fit)
        if fit.gaps:
            warnings.append(f"Time jumps in {fit.gaps:,} place(s), where samples are taken to be missing.")
        if fit.at_bounds:
            warnings.append(f"The fit is held by the bounds of {', '.join(fit.at_bounds)}.")
        if self.spec.equation.order:
            log.doing("validating")
            warnings += self._check_bandwidth(fit)
        return LogFit(
            fit=fit,
            structure=None,
            sample_time=self.spec.sample_time,
            validation=None,
            reasons=self.reasons,
            warnings=warnings,
            notes=log.notes(),
            origin=log.origin,
            x_names=log.x_names,
            y_names=[],
            gaps=0,  # The formula's fit marks them itself, and skips no row for one.
            held=self.held,
            all_held=True,
        )

    def _fit(self, spec: FormulaSpec) -> FormulaFit:
        return fit_formula_spec(spec, self.log.columns.signals_in(self.held), self.held.weight, self.held.t)

    def _check_bandwidth(self, fit: FormulaFit) -> list[str]:
        """Noise in a derivative biases θ, which no standard error shows. A narrower filter passes less."""
        half = fit.bandwidth / 2
        try:
            other = self._fit(formula_spec(self.spec.to_dict() | {"bandwidth": half, "theta0": fit.theta}))
        except ValueError:
            return [f"Not checked at half the bandwidth, {half:g} Hz, where this log gives no fit."]
        moved = np.abs(other.theta - fit.theta) > SIGNIFICANT * other.stderr + _TOLERANCE * np.abs(fit.theta)
        values = [f"{name} = {value:.4g}" for name, value in compress(other.parameters.items(), moved)]
        if not values:
            return []
        return [
            f"At half the bandwidth, {half:g} Hz, the fit has {', '.join(values)}. Too wide a filter lets "
            "a derivative's noise bias the fit, and too narrow a one distorts the motion: look for a "
            "--bandwidth at which the parameters are steady."
        ]
