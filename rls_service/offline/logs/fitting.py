"""`fit_log`: the command `rls-service fit`, for Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rls_service.checks import positive
from rls_service.offline.logs.batch import begin_fit
from rls_service.offline.logs.formula import formula_outline
from rls_service.offline.logs.online import finish_fit
from rls_service.offline.logs.result import LogFit
from rls_service.offline.logs.wanted import WantedModel
from rls_service.rows import ColumnRoles, signal_columns

if TYPE_CHECKING:
    from rls_service.tables import ReadOptions

Column = str | int  # A name, or a number from 1.


def fit_log(
    path: str | os.PathLike[str],
    *,
    y: Column | Iterable[Column] | None = None,
    x: Column | Iterable[Column] | None = None,
    u: Column | Iterable[Column] | None = None,
    na: int | None = None,
    nb: int | Sequence[int] | None = None,
    nk: int | Sequence[int] | None = None,
    nc: int | None = None,
    nd: int | None = None,
    nf: int | Sequence[int] | None = None,
    formula: str | None = None,
    parameters: Sequence[str] | None = None,
    signals: Mapping[str, Column] | None = None,
    bandwidth: float | None = None,
    theta0: Any = None,
    lower: Any = None,
    upper: Any = None,
    derived: Mapping[str, str] | None = None,
    intercept: bool | None = None,
    criterion: str = "bic",
    remove_means: bool = False,
    sample_time: float | None = None,
    weight: Column | None = None,
    time: Column | None = None,
    time_unit: str | None = None,
    rows: str | None = None,
    options: "ReadOptions | None" = None,
) -> LogFit:
    """Fit a model to a logged table, choosing what is left out, and say how good it is.

    `x` names the regressors of a static model, or `u` the inputs of a dynamic one. A `formula` finds its
    signals by their names, or in the columns that `signals` gives. `rows` is "FIRST:LAST", counted from 1.
    `options` says how to read the file. Errors and warnings spell a keyword as `rls-service fit` does.
    """
    # These load polars, which the other fits don't need.
    from rls_service.tables import ReadOptions
    from rls_service.tables.logs import open_log

    if not isinstance(options, ReadOptions | None):
        raise TypeError(f"options must be a ReadOptions, not {type(options).__name__}")
    if sample_time is not None:
        positive("sample_time", sample_time)
    orders = {"na": na, "nb": nb, "nk": nk, "nc": nc, "nd": nd, "nf": nf}
    given = {name: order for name, order in orders.items() if order is not None}
    described: dict[str, Any] = {"parameters": parameters, "bandwidth": bandwidth}
    described |= {"theta0": theta0, "lower": lower, "upper": upper}
    by_signal = None
    if formula is not None:
        described |= {"formula": formula, "sample_time": sample_time}
        renamed = {name: str(column) for name, column in (signals or {}).items()}
        by_signal = signal_columns(formula_outline(described).equation.signals, renamed)
    elif spare := [name for name, value in (described | {"signals": signals}).items() if value is not None]:
        raise ValueError(f"{spare[0]} needs a formula")
    wanted = WantedModel(
        given, intercept, criterion, sample_time, remove_means, None if formula is None else described
    )
    columns = ColumnRoles(
        _names(y) or [],
        _names(x),
        _names(u),
        _name(weight),
        _name(time),
        time_unit,
        rows=rows,
        signals=by_signal,
    )
    wanted.check(columns)
    with open_log(os.fspath(path), columns, options) as log:
        return finish_fit(begin_fit(wanted, log), derived)


def _name(column: Column | None) -> str | None:
    return None if column is None else str(column)


def _names(columns: Column | Iterable[Column] | None) -> list[str] | None:
    if columns is None:
        return None
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [str(columns)]
    return [str(column) for column in columns]
