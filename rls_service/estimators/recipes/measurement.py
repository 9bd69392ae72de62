"""Checking vector measurements, and packing them as the records that kernels/fusion.py reads."""

import math
from typing import Any

import numpy as np

from ...arrays import PACKED, Array, numbers, shaped
from ...checks import whole_number
from ...kernels.methods.fusion import HEADER, record_size
from ...spec.fusion import MAX_CHANNELS

_DEPENDENT = 1e-6  # a pivot of the correlation's Cholesky factor that leaves too few digits
_MAX_CELLS = 2**27  # 1 GiB of records in one call


def channel_values(y: Any, lead: tuple[int, ...], usual: int | None) -> Array:
    """y as (*lead, m). `lead` may start with -1, for a block, whose flat bytes hold `usual` channels."""
    values = numbers(y, "y")
    if lead[:1] != (-1,):
        count = values.size // max(math.prod(lead), 1)
    elif not isinstance(y, PACKED):
        count = values.shape[-1] if values.ndim > len(lead) else 1
    elif usual is None:
        raise TypeError("y needs its shape: flat bytes don't show where one measurement ends")
    else:
        count = usual
    whole_number("the channels of y", count, 1, MAX_CHANNELS)
    return shaped(y if isinstance(y, PACKED) else values, "y", (*lead, count))


def records(phi: Any, y: Array, noise: Any, n: int) -> Array:
    """One record for each measurement, shaped (*lead, size)."""
    lead, channels = y.shape[:-1], y.shape[-1]
    phi = shaped(phi, "phi", (*y.shape, n))
    covariance, full = _covariance(noise, lead, channels)
    size = record_size(n, channels, full)
    if math.prod(lead) * size > _MAX_CELLS:
        raise ValueError(f"y holds too many measurements: give at most {_MAX_CELLS // size} in one call")
    packed = np.zeros((*lead, size))
    packed[..., :HEADER] = size, channels, full
    start = HEADER + channels * (n + 1)
    rows = packed[..., HEADER:start].reshape(*y.shape, n + 1)  # a view
    rows[..., :n], rows[..., n] = phi, y
    if full:
        _check_matrices(covariance, np.isfinite(rows).all(axis=-1))
        covariance = covariance.reshape(*covariance.shape[:-2], channels**2)
    elif (covariance <= 0).any():
        raise ValueError(f"noise must hold positive variances, not {np.nanmin(covariance)}")
    packed[..., start : start + covariance.shape[-1]] = covariance
    return packed


def channel_innovations(packed: Array, n: int) -> Array:
    """What the kernels wrote into the records, shaped (*lead, m)."""
    if not packed.size:
        return np.empty((*packed.shape[:-1], 0))
    channels, full = int(packed.flat[1]), packed.flat[2]
    start = HEADER + channels * (n + 1 + (channels if full else 1))
    return packed[..., start : start + channels]


def _covariance(noise: Any, lead: tuple[int, ...], channels: int) -> tuple[Array, bool]:
    """Variances or matrices, for all the measurements or for each, and whether they are matrices."""
    values = numbers(noise, "noise")
    if values.size == 1:
        return np.full(channels, values.item()), False
    source = noise if isinstance(noise, PACKED) else values
    vector, matrix = (channels,), (channels, channels)
    if channels > 1 and math.prod(lead) == channels and values.size == channels**2:
        full = _is_one_matrix(values.reshape(matrix), values.ndim > len(lead) + 1)
        return shaped(source, "noise", matrix if full else lead + vector), full
    for shape, full in ((vector, False), (lead + vector, False), (matrix, True), (lead + matrix, True)):
        if values.size == math.prod(shape):
            return shaped(source, "noise", shape), full
    each = f", or {lead + vector} or {lead + matrix} for each measurement" if lead else ""
    raise ValueError(
        f"noise must be one variance or, as y has {channels} channels, have shape {vector} or {matrix}{each};"
        f" not {values.shape}"
    )


def _is_one_matrix(square: Array, has_extra_axis: bool) -> bool:
    """With as many measurements as channels, a square is one covariance or a row of variances for each."""
    if has_extra_axis or (square <= 0).any():
        return True
    if np.allclose(square, square.T, rtol=1e-8, atol=0) and _is_definite(square):
        raise ValueError(
            "noise could be one covariance matrix or a row of variances for each measurement:"
            " give a matrix for each measurement"
        )
    return False


def _check_matrices(covariance: Array, present: Any) -> None:
    """Only the channels that are present count, so a missing one may have NaN in its row and column."""
    variances = covariance.diagonal(axis1=-2, axis2=-1)
    if (variances <= 0).any():
        raise ValueError(f"noise must hold positive variances, not {np.nanmin(variances)}")
    if not np.isfinite(covariance).all():
        present = present & np.isfinite(variances)
        covariance = np.where(
            present[..., :, None] & present[..., None, :], covariance, np.eye(present.shape[-1])
        )
    if not _is_definite(covariance):
        raise ValueError("noise must be a symmetric, positive definite matrix")


def _is_definite(covariance: Array) -> bool:
    with np.errstate(all="ignore"):
        scale = np.sqrt(covariance.diagonal(axis1=-2, axis2=-1))
        correlation = covariance / scale[..., :, None] / scale[..., None, :]
        if not (np.abs(correlation - correlation.swapaxes(-1, -2)) < 1e-8).all():
            return False
    try:
        return bool((np.linalg.cholesky(correlation).diagonal(axis1=-2, axis2=-1) > _DEPENDENT).all())
    except np.linalg.LinAlgError:
        return False
