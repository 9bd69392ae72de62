"""From the options of `fit` and `replay` to an open log, with its progress on a terminal."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .file_options import Reading
from .formula_options import assignments_in

if TYPE_CHECKING:
    from rls_service.rows import ColumnRoles
    from rls_service.tables.logs import OpenLog

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def columns_in(
    y: list[str] | None,
    x: list[str] | None,
    u: list[str] | None,
    reading: Reading,
    formula: dict[str, Any] | None = None,
) -> "ColumnRoles":
    """`formula` holds the options of a formula's spec."""
    from rls_service.rows import ColumnRoles

    fields = {}
    for assignment in reading.field or ():
        name, _, columns = assignment.partition("=")
        if not name.isidentifier() or name in ("x", "y", "t", "weight") or not _listed([columns]):
            raise ValueError(f"--field must be NAME=COLUMNS, as in instrument=r, not {assignment!r}")
        fields[name] = _listed([columns])
    x, u = (_listed(words) if words else None for words in (x, u))
    signals = _signals_in(reading.signal or [], formula)
    return ColumnRoles(
        _listed(y), x, u, reading.weight, reading.time, reading.time_unit, fields, reading.rows, signals
    )


def _signals_in(assignments: list[str], formula: dict[str, Any] | None) -> dict[str, str] | None:
    if formula is None:
        if assignments:
            raise ValueError("--signal is for a formula: give --formula in place of --y")
        return None
    from rls_service.offline.logs.formula import formula_outline
    from rls_service.rows import signal_columns

    renamed = {}
    for name, column in assignments_in("signal", assignments).items():
        if not column:
            raise ValueError(f"--signal must be NAME=COL, as in q=position, and {name!r} has no column")
        renamed[name] = column
    return signal_columns(formula_outline(formula).equation.signals, renamed)


def _listed(words: Sequence[str] | None) -> list[str]:
    """`a,b` is two columns, unless the comma is inside brackets."""
    return [name for word in words or () for name in re.split(r",(?![^(\[]*[)\]])", word) if name.strip()]


@contextmanager
def opened(file: str, columns: "ColumnRoles", reading: Reading, *, live: bool = False) -> Iterator["OpenLog"]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from rls_service.tables import ReadOptions
    from rls_service.tables.logs import open_log

    options = ReadOptions(
        missing=tuple(reading.missing or ()),
        separator=_SEPARATOR_NAMES.get(reading.separator or "", reading.separator),
        decimal=reading.decimal,
        date_format=reading.date_format,
        skip=reading.skip,
        encoding=reading.encoding,
        skip_bad_rows=reading.skip_bad_rows,
    )
    console = Console(stderr=True)
    layout = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    progress = Progress(
        *layout, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )
    task = progress.add_task("reading", total=None)

    def show(work: str, share: float | None) -> None:
        if share is not None:
            progress.update(task, total=1.0, completed=min(share, 0.999))
        progress.update(task, description=work)

    with open_log(file, columns, options, live=live) as log, progress:
        log.on_progress = show
        yield log
