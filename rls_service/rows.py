"""A log as samples: which of its columns play which part, and consecutive rows of them.

They are not in `tables`, which makes them, because importing that loads polars.
"""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

SECONDS_IN = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "min": 60.0,
    "h": 3600.0,
    "d": 86400.0,
}
PER_INPUT_ORDERS = ("nb", "nk", "nf")


@dataclass(frozen=True)
class ColumnRoles:
    """Each column is a name, or a number from 1. A model is static with `x`, and dynamic without.

    A formula has `signals` in place of `y`, `x` and `u`, and they are the `x` of its rows.
    """

    y: list[str]
    x: list[str] | None = None  # It may be empty: an intercept alone is a mean.
    u: list[str] | None = None
    weight: str | None = None
    time: str | None = None
    time_unit: str | None = None
    fields: dict[str, list[str]] = field(default_factory=dict)  # Further arrays of each sample, by name.
    rows: str | None = None  # FIRST:LAST
    signals: dict[str, str] | None = None  # The column of each.

    def __post_init__(self) -> None:
        if self.static and self.u is not None:
            raise ValueError("give --x for a static model or --u for a dynamic one, not both")
        if self.time_unit is not None and not (self.time and self.time_unit in SECONDS_IN):
            raise ValueError(f"--time-unit needs --time, and is one of {', '.join(SECONDS_IN)}")
        self.row_range()
        if self.signals is None and not self.y:
            raise ValueError("give --y, with the measured column, or --formula")
        if self.signals is not None and (self.y or self.static or self.u is not None or self.fields):
            raise ValueError("a formula's signals name its columns: leave out --y, --x, --u and --field")

    @property
    def static(self) -> bool:
        return self.x is not None

    def signals_in(self, rows: "Rows") -> dict[str, np.ndarray]:
        return dict(zip(self.signals or (), rows.x.T, strict=True))

    def row_range(self) -> tuple[int, int]:
        """The first row to use and the last, counted from 1."""
        match = re.fullmatch(r"(\d*)[:-](\d*)", str(self.rows or ":"))
        first, last = (int(match[1] or 1), int(match[2] or sys.maxsize)) if match else (0, 0)
        if not 1 <= first <= last:
            raise ValueError(
                f"--rows must be FIRST:LAST, counted from 1, as in 1:300 or 301:, not {self.rows!r}"
            )
        return first, last

    def check_orders(self, names: Iterable[str]) -> None:
        """Raise unless a model of these columns can have the orders with these names."""
        for name in names:
            if self.signals is not None:
                raise ValueError(
                    f"--{name} is not for a formula, which has its lags written out, as in y[-1]"
                )
            if self.static:
                raise ValueError(f"--{name} belongs to a dynamic model: give --u in place of --x")
            if name in PER_INPUT_ORDERS and self.u is None:
                raise ValueError(f"--{name} needs an input: give --u")


def signal_columns(signals: Sequence[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """Each signal's column, which has its name unless it is `renamed`."""
    for name in renamed:
        if name not in signals:
            raise ValueError(f"--signal: the formula has no signal {name!r}, only {', '.join(signals)}")
    return {name: renamed.get(name, name) for name in signals}


@dataclass(frozen=True)
class Rows:
    """Consecutive rows. `x` holds the regressors or the inputs; it and `y` have a column for each."""

    row: np.ndarray  # counted from 1
    x: np.ndarray
    y: np.ndarray
    t: np.ndarray | None = None
    weight: np.ndarray | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> "Rows":
        t, weight = (None if column is None else column[rows] for column in (self.t, self.weight))
        fields = {name: values[rows] for name, values in self.fields.items()}
        return Rows(self.row[rows], self.x[rows], self.y[rows], t, weight, fields)

    def regressors(self, intercept: bool) -> np.ndarray:
        return np.column_stack([self.x, np.ones(len(self))]) if intercept else self.x

    def outputs(self) -> np.ndarray:
        """A single output as a vector, so that θ is one too."""
        return self.y[:, 0] if self.y.shape[1] == 1 else self.y

    def arguments(self) -> dict[str, Any]:
        """The keywords of an estimator's `run`, besides its first two arguments."""
        given = {"weight": self.weight, "t": self.t, **self.fields}
        return {name: values for name, values in given.items() if values is not None}


def join(chunks: Sequence[Rows]) -> Rows:
    def whole(name: str) -> Any:
        parts = [getattr(chunk, name) for chunk in chunks]
        return None if parts[0] is None else np.concatenate(parts)

    fields = {name: np.concatenate([chunk.fields[name] for chunk in chunks]) for name in chunks[0].fields}
    return Rows(whole("row"), whole("x"), whole("y"), whole("t"), whole("weight"), fields)
