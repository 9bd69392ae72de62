"""Batch ARX, whole or chunk by chunk, and the result that all fits of dynamic models share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from rls_service.model import Model
from rls_service.model.structure import Structure
from rls_service.offline.arrays import complete, in_order, record
from rls_service.offline.linear import ChunkedLstsq, Fit, lstsq
from rls_service.offline.regressors import check_channels, regressor_chunks, regressor_matrix, require_rows

Orders = int | Sequence[int]


@dataclass(frozen=True, eq=False, kw_only=True)
class DynamicFit(Fit):
    """`skipped` counts the missing rows and those spent on filling lags."""

    structure: Structure
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    model: Model = field(repr=False)


def dynamic_fit(
    fit: Fit,
    structure: Structure,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    sample_time: float | None,
) -> DynamicFit:
    return DynamicFit(
        **{each.name: getattr(fit, each.name) for each in fields(Fit)},
        structure=structure,
        input_names=inputs,
        output_names=outputs,
        model=structure.model(fit.theta, sample_time, fit.noise_variance),
    )


def structure_for(u: Any, y: Any, nb: Orders, **orders: Any) -> Structure:
    """The structure with these orders on this record's channels. A lone nb serves every input."""
    inputs, outputs = record(u, y)
    if np.ndim(nb) == 0 and inputs.names:
        nb = [nb] * len(inputs.names)  # type: ignore[list-item]
    structure = Structure(nb=nb, outputs=len(outputs.names), **orders)
    check_channels(structure, inputs.values, outputs.values)
    return structure


def targets(y: np.ndarray) -> np.ndarray:
    """A single output as a vector, so that θ is one too."""
    return y[:, 0] if y.shape[1] == 1 else y


def fit_regression(structure: Structure, u: Any, y: Any, sample_time: float | None = None) -> DynamicFit:
    inputs, outputs = record(u, y)
    matrix = regressor_matrix(structure, inputs.values, outputs.values)
    require_rows(int(complete(matrix).sum()), structure.n, structure.max_lag)
    fit = lstsq(matrix, targets(outputs.values), names=structure.names)
    return dynamic_fit(fit, structure, inputs.names, outputs.names, sample_time)


def arx(
    u: Any,
    y: Any,
    na: int = 0,
    nb: Orders = 0,
    nk: Orders = 1,
    *,
    offset: bool = False,
    degree: int = 1,
    sample_time: float | None = None,
) -> DynamicFit:
    """A(q)y = B(q)u(k − nk) + e by least squares. FIR has na=0, AR has u=None, and NARX a degree above 1."""
    return fit_regression(
        structure_for(u, y, nb, na=na, nk=nk, offset=offset, degree=degree), u, y, sample_time
    )


class ChunkedARX:
    """`arx` for a record too long to hold: `add` consecutive chunks of it, then `fit`."""

    def __init__(self, structure: Structure, sample_time: float | None = None) -> None:
        if not structure.is_regression:
            raise ValueError("nc, nd and nf need the whole record: use offline.identify")
        self._structure, self._sample_time = structure, sample_time
        self._problem = ChunkedLstsq(names=structure.names)
        self._names: tuple[tuple[str, ...], tuple[str, ...]] | None = None
        self._rows = 0
        self.mark_gap()

    def mark_gap(self) -> None:
        """The next chunk does not follow on from the last, so the lags refill."""
        self._u, self._y = np.zeros((0, self._structure.inputs)), np.zeros((0, self._structure.outputs))

    def add(self, u: Any, y: Any) -> None:
        inputs, outputs = record(u, y)
        check_channels(self._structure, inputs.values, outputs.values)
        self._names = self._names or (inputs.names, outputs.names)
        all_u = np.concatenate([self._u, inputs.values if u is None else in_order("u", u, self._names[0])])
        all_y = np.concatenate([self._y, in_order("y", y, self._names[1])])
        for matrix, measured in regressor_chunks(self._structure, all_u, all_y, len(self._y)):
            self._problem.add(matrix, targets(measured))
            self._rows += int(complete(matrix).sum())
        kept = max(len(all_y) - self._structure.max_lag, 0)
        self._u, self._y = all_u[kept:].copy(), all_y[kept:].copy()

    def fit(self) -> DynamicFit:
        require_rows(self._rows, self._structure.n, self._structure.max_lag)
        assert self._names is not None
        return dynamic_fit(self._problem.fit(), self._structure, *self._names, self._sample_time)
