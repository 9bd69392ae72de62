"""A structure's regressor matrix over a record, and which of its rows are free of gaps."""

from collections.abc import Iterator, Sequence

import numpy as np

from rls_service.model.difference_equation import delayed
from rls_service.model.structure import Structure, Term
from rls_service.offline.arrays import complete
from rls_service.offline.triangle import CHUNK_ROWS


def unbroken(present: np.ndarray, lags: int) -> np.ndarray:
    """The rows that are present along with all `lags` before them."""
    index = np.arange(len(present))
    return index - np.maximum.accumulate(np.where(present, -1, index)) > lags


def usable_rows(structure: Structure, u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The complete rows whose lags are real samples, as online.

    A row with nothing in it may stand for a gap of any length, so no lag reaches across one.
    """
    real = {"u": np.isfinite(u), "y": np.isfinite(y)}
    usable = complete(u, y) & unbroken(real["u"].any(axis=1) | real["y"].any(axis=1), structure.max_lag)
    for signal, channel, lag in {factor for term in structure.terms for factor in term.factors}:
        usable[lag:] &= real[signal][: max(len(y) - lag, 0), channel]
    return usable


def term_columns(terms: Sequence[Term], u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """φ(k)ᵀ in row k, for terms of measured signals. Lags from before the record are NaN."""
    signals = {"u": u, "y": y}
    matrix = np.empty((len(y), len(terms)), order="F")
    with np.errstate(over="ignore", invalid="ignore"):
        for column, term in zip(matrix.T, terms, strict=True):
            column[:] = term.sign
            for signal, channel, lag in term.factors:
                column *= delayed(signals[signal][:, channel], lag)
    return matrix


def regressor_matrix(structure: Structure, u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Φ for (samples, channels) signals. Rows that are not usable are NaN."""
    check_channels(structure, u, y)
    if not structure.is_regression:
        raise ValueError("nc, nd and nf need unmeasured signals: use offline.identify")
    matrix = term_columns(structure.terms, u, y)
    matrix[~usable_rows(structure, u, y)] = np.nan
    return matrix


def regressor_chunks(
    structure: Structure, u: np.ndarray, y: np.ndarray, first: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(Φ, y) from row `first` on, a few thousand rows at a time."""
    for start in range(first, len(y), CHUNK_ROWS):
        lead, stop = max(start - structure.max_lag, 0), start + CHUNK_ROWS
        yield regressor_matrix(structure, u[lead:stop], y[lead:stop])[start - lead :], y[start:stop]


def check_channels(structure: Structure, u: np.ndarray, y: np.ndarray) -> None:
    if u.shape[1] != structure.inputs:
        raise ValueError(f"u has {u.shape[1]} column(s), and nb describes {structure.inputs} input(s)")
    if y.shape[1] != structure.outputs:
        raise ValueError(f"y has {y.shape[1]} column(s), and the structure has {structure.outputs} output(s)")


def require_rows(rows: int, parameters: int, lags: int) -> None:
    if rows < parameters:
        raise ValueError(
            f"the record is too short: {parameters} parameters need as many rows that follow {lags} "
            f"samples with none missing, and there are {rows}"
        )
