"""`fit_log`: the command `rls-service fit`, for Python."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rls_service.checks import positive
from rls_service.offline.logs.batch import BatchFit
from rls_service.offline.logs.result import LogFit
from rls_service.offline.logs.wanted import WantedModel
from rls_service.rows import ColumnRoles

if TYPE_CHECKING:
    from rls_service.tables import ReadOptions

Column = str | int  # A name, or a number from 1.


def fit_log(
    path: str | os.PathLike[str],
    *,
    y: Column | Iterable[Column],
    x: Column | Iterable[Column] | None = None,
    u: Column | Iterable[Column] | None = None,
    na: int | None = None,
    nb: int | Sequence[int] | None = None,
    nk: int | Sequence[int] | None = None,
    nc: int | None = None,
    nd: int | None = None,
    nf: int | Sequence[int] | None = None,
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

    `x` names the regressors of a static model, or `u` the inputs of a dynamic one. `rows` is "FIRST:LAST",
    counted from 1. Each keyword but `options`, which says how to read the file, is the option of
    `rls-service fit` with that name, and errors and warnings spell it as the option.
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
    wanted = WantedModel(given, intercept, criterion, sample_time, remove_means)
    columns = ColumnRoles(
        _names(y) or [], _names(x), _names(u), _name(weight), _name(time), time_unit, rows=rows
    )
    wanted.check(columns)
    with open_log(os.fspath(path), columns, options) as log:
        return BatchFit(wanted, log).finish()


def _name(column: Column | None) -> str | None:
    return None if column is None else str(column)


def _names(columns: Column | Iterable[Column] | None) -> list[str] | None:
    if columns is None:
        return None
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [str(columns)]
    return [str(column) for column in columns]
