"""Iterated instrumental variables: A and B without bias, whatever colours the noise."""

from typing import Any

import numpy as np

from rls_service.model.difference_equation import divide, multiply
from rls_service.model.structure import Structure
from rls_service.offline.arrays import columns, complete, record
from rls_service.offline.dynamic import DynamicFit, Orders, dynamic_fit, fit_regression, structure_for
from rls_service.offline.linear import Fit, lstsq
from rls_service.offline.regressors import regressor_matrix, require_rows, term_columns, unbroken
from rls_service.offline.triangle import Triangle, invert

PASSES = 5


def iv(
    u: Any,
    y: Any,
    na: int,
    nb: Orders,
    nk: Orders = 1,
    *,
    reference: Any = None,
    offset: bool = False,
    sample_time: float | None = None,
) -> DynamicFit:
    """A y = B u(k − nk) + v, for one output and any stationary v.

    The first instruments are delayed inputs. Each later pass takes them from the last model's noise-free
    output, and whitens v with an AR filter. In closed loop u carries the noise too: give the setpoint
    or dither as `reference`, and its lags are the instruments throughout.
    """
    structure = structure_for(u, y, nb, na=na, nk=nk, offset=offset)
    if structure.outputs > 1 or not any(structure.nb):
        raise ValueError("instrumental variables need an input and a single output")
    inputs, outputs = record(u, y)
    table = np.hstack([regressor_matrix(structure, inputs.values, outputs.values), outputs.values])
    table[~complete(table)] = np.nan
    source = inputs.values if reference is None else columns("reference", reference, len(table)).values
    # An instrument need only be free of the noise, so a missing value may be stood in for.
    source = _filled("u" if reference is None else "reference", source)
    delays = Structure(nb=[2 * (structure.max_lag + na) + 1] * source.shape[1], nk=0, offset=offset)
    instruments = np.nan_to_num(term_columns(delays.terms, source, outputs.values))
    fit = _two_stage(table, instruments, structure)

    present = complete(table)
    order = next(lags for lags in (10, 6, 4, 2, 1, 0) if unbroken(present, lags).sum() >= present.sum() / 2)
    order = min(order, int(present.sum()) // 20)
    for _ in range(PASSES):
        if fit.dependent:
            break
        v = table[:, -1] - table[:, :-1] @ fit.theta
        whitener = np.ones(1)
        if order and np.nanmax(np.abs(v)) > 1e-10 * np.abs(table[present, -1]).max():
            whitener = fit_regression(Structure(na=order), None, v).model.A
        if reference is None:
            instruments = term_columns(structure.terms, source, _noise_free(structure, fit.theta, source))
            instruments = _filtered(whitener, instruments)
        fit = _two_stage(_filtered(whitener, table), instruments, structure)
    return dynamic_fit(fit, structure, inputs.names, outputs.names, sample_time)


def _two_stage(table: np.ndarray, instruments: np.ndarray, structure: Structure) -> Fit:
    """Least squares of y on the part of Φ that the instruments explain. `table` is [Φ, y]."""
    used = complete(table, instruments)
    rows, width = int(used.sum()), instruments.shape[1]
    require_rows(rows, max(width, structure.n) + 1, structure.max_lag)
    triangle = Triangle(width + structure.n + 1)
    triangle.add(np.hstack([instruments, table])[used])
    R = triangle.R[:width]
    explained = R[:, :width] @ (invert(R[:, :width], rows).matrix @ R[:, width:])
    fit = lstsq(explained[:, :-1], explained[:, -1], names=structure.names)
    residuals = np.where(used, table[:, -1] - table[:, :-1] @ fit.theta, np.nan)
    variance = np.nansum(residuals**2) / (rows - fit.rank)
    return Fit(
        theta=fit.theta,
        stderr=np.where(np.isinf(fit.stderr), np.inf, np.sqrt(variance * fit.P.diagonal())),
        covariance=variance * fit.P,
        names=fit.names,
        noise_variance=variance,
        rank=fit.rank,
        dependent=fit.dependent,
        rows=rows,
        skipped=len(table) - rows,
        residuals=residuals,
    )


def _noise_free(structure: Structure, theta: np.ndarray, u: np.ndarray) -> np.ndarray:
    """The model's response about its mean, with unstable poles mirrored into the unit circle."""
    model = structure.model(theta)
    poles = np.roots(model.A)
    a = np.atleast_1d(np.poly(poles / np.maximum(np.abs(poles), 1.0) ** 2).real)
    b = model.B.reshape(len(model.B), 1, -1)
    return divide(a[:, None, None], multiply(b, u - u.mean(axis=0)))


def _filtered(polynomial: np.ndarray, table: np.ndarray) -> np.ndarray:
    return multiply(polynomial[:, None, None] * np.eye(table.shape[1]), table, np.nan)


def _filled(label: str, signal: np.ndarray) -> np.ndarray:
    present = complete(signal)
    if not present.any():
        raise ValueError(f"{label} has no complete row")
    return np.where(np.isfinite(signal), signal, signal[present].mean(axis=0))
