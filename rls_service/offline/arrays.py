"""Users' lists, arrays and data frames as float64 columns that keep their names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rls_service.arrays import numbers


class Columns(NamedTuple):
    values: np.ndarray  # (rows, columns)
    names: tuple[str, ...]
    was_vector: bool


def columns(label: str, data: Any, rows: int | None = None) -> Columns:
    """`data` with one row per sample, as many as y's `rows` if given. Nulls and masked entries become NaN."""
    given = numbers(data, label, flags=True)
    if given.ndim not in (1, 2):
        raise ValueError(f"{label} must be a vector or have one row per sample, not shape {given.shape}")
    if rows is not None and len(given) != rows:
        raise ValueError(f"{label} has {len(given)} rows and y has {rows}")
    values = given[:, None] if given.ndim == 1 else given
    found = getattr(data, "columns", [getattr(data, "name", None)])
    width = values.shape[1]
    if len(found) != width or not all(isinstance(name, str) and name for name in found):
        found = [f"{label.lower()}{index + 1}" for index in range(width)] if width != 1 else [label.lower()]
    return Columns(values, tuple(found), given.ndim == 1)


def in_order(label: str, data: Any, names: Sequence[str]) -> np.ndarray:
    """The columns of `data`. A frame that holds all of `names` is read by name, anything else by position."""
    if names and len(set(names)) == len(names) and set(names) <= set(getattr(data, "columns", ())):
        data = data[list(names)]
    values = columns(label, data).values
    if values.shape[1] != len(names):
        raise ValueError(f"{label} has {values.shape[1]} columns, not {len(names)} ({', '.join(names)})")
    return values


def record(u: Any, y: Any) -> tuple[Columns, Columns]:
    """A record's inputs and outputs. `u=None` is no input."""
    outputs = columns("y", y)
    rows = len(outputs.values)
    return columns("u", np.zeros((rows, 0)) if u is None else u, rows), outputs


def row_weights(weights: Any, rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(rows)
    values = columns("weights", weights, rows).values
    if values.shape[1] != 1:
        raise ValueError(f"weights must be one number per row, not of shape {values.shape}")
    if (values < 0).any():
        raise ValueError("weights must not be negative")
    return values[:, 0]


def complete(*tables: np.ndarray) -> np.ndarray:
    """Which rows hold neither NaN nor infinity in any of the tables."""
    return np.logical_and.reduce([np.isfinite(table).all(axis=1) for table in tables])
