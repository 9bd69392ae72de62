"""Reading a file's rows as samples: the chosen columns in their parts, with time in seconds."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from rls_service.rows import SECONDS_IN, ColumnRoles, Rows

from .names import NoSuchColumn
from .options import ReadOptions, TableError
from .table import Table, open_table

# 1954 to 2119, as a spreadsheet counts days.
_SPREADSHEET_DAYS = (20_000, 80_000)
# 2001 to 2096, in seconds since 1970.
_EPOCH_SECONDS = (1e9, 4e9)


@contextmanager
def open_log(
    path: str, columns: ColumnRoles, options: ReadOptions | None = None, *, live: bool = False
) -> Iterator["OpenLog"]:
    """Like `open_table`, for chunks of `Rows`."""
    wanted = [column for group in _groups(columns).values() for column in group]
    with ExitStack() as stack:
        try:
            table = stack.enter_context(open_table(path, wanted, options, live=live))
        except TableError as error:
            cause = error.__cause__
            if not isinstance(cause, NoSuchColumn) or cause.column not in (columns.signals or ()):
                raise
            hint = f"give its column as --signal {cause.column}=COL, or add it to --parameters"
            raise TableError(f"{error}. It is a signal of the formula: {hint}") from error
        yield OpenLog(table, columns)


def _groups(columns: ColumnRoles) -> dict[str, list[str]]:
    """The columns by their part. The dashes keep time and weight apart from any field's name."""
    x = columns.x or columns.u or list((columns.signals or {}).values())
    return {"x": x, "y": columns.y} | _singles(columns) | columns.fields


def _singles(columns: ColumnRoles) -> dict[str, list[str]]:
    singles = {"--time": columns.time, "--weight": columns.weight}
    return {part: [column] for part, column in singles.items() if column}


class OpenLog:
    """Iterate once, for its chunks. The names are the file's own, however the columns were chosen."""

    def __init__(self, table: Table, columns: ColumnRoles) -> None:
        self.columns, self.origin = columns, table.origin
        self._remarks: list[str] = []
        # Told what is being done, and the share of the file that is read if that is known.
        self.on_progress: Callable[[str, float | None], None] = lambda work, share: None
        self._table = table
        names = iter(table.names)
        self._groups = {part: [next(names) for _ in group] for part, group in _groups(columns).items()}
        self.x_names, self.y_names = self._groups["x"], self._groups["y"]
        self.time_name = self._groups["--time"][0] if columns.time else None
        self._seconds = SECONDS_IN[columns.time_unit] if columns.time_unit else None
        if columns.signals:
            self._check_signals(columns.signals)

    def _check_signals(self, signals: dict[str, str]) -> None:
        """A column is found in any case of letters, so an absent temperature T could find the time t."""
        for (signal, wanted), found in zip(signals.items(), self.x_names, strict=True):
            others = ["another signal"] * (self.x_names.count(found) > 1) + [
                part
                for part, (column,) in _singles(self.columns).items()
                if self._groups[part] == [found] and column != signal
            ]
            if signal == wanted != found and others:
                raise TableError(
                    f"{self.origin}: there is no column {signal!r}, and {found!r} is {others[0]}'s: "
                    f"give --signal {signal}=COL"
                )

    def notes(self) -> list[str]:
        """What was skipped or assumed so far, in words for the user."""
        return self._remarks + self._table.notes()

    def is_pipe(self) -> bool:
        return self._table.fraction_read() is None

    def doing(self, work: str) -> None:
        self.on_progress(work, None)

    def __iter__(self) -> Iterator[Rows]:
        table, (first, last) = self._table, self.columns.row_range()
        edges = np.cumsum([len(group) for group in self._groups.values()])[:-1]
        for chunk in table:
            row = np.arange(table.rows - len(chunk), table.rows) + 1
            kept = (first <= row) & (row <= last)
            if kept.any():
                parts = dict(zip(self._groups, np.hsplit(chunk[kept], edges), strict=True))
                t, weight = (parts.pop(key)[:, 0] if key in parts else None for key in ("--time", "--weight"))
                t = None if t is None else t * self._time_unit(t)
                yield Rows(row[kept], parts.pop("x"), parts.pop("y"), t, weight, parts)
            self.on_progress(f"{table.rows:,} rows", table.fraction_read())
            if table.rows >= last:
                return
        if table.rows < first:
            raise ValueError(f"--rows starts at {first:,}, but {table.origin} has {table.rows:,} rows")

    def _time_unit(self, times: np.ndarray) -> float:
        if self._seconds is None:
            name = (self.time_name or "").lower()
            if "date" in name and _SPREADSHEET_DAYS[0] < times[0] < _SPREADSHEET_DAYS[1]:
                raise ValueError(
                    f"column {self.time_name!r} holds numbers such as {times[0]:g}, which may be a "
                    "spreadsheet's count of days: give --time-unit d, or another unit"
                )
            unit = re.split(r"[\s_/(\[]+", name.rstrip(")] "))[-1]
            self._seconds = SECONDS_IN[unit if unit in SECONDS_IN else self._unit_by_size(times)]
        return self._seconds

    def _unit_by_size(self, times: np.ndarray) -> str:
        latest = np.fmax.reduce(times)
        for unit in ("ms", "us", "ns"):
            if _EPOCH_SECONDS[0] < latest * SECONDS_IN[unit] < _EPOCH_SECONDS[1]:
                self._remarks.append(
                    f"column {self.time_name!r} is taken as {unit} since 1970; if it is not, give --time-unit"
                )
                return unit
        return "s"
