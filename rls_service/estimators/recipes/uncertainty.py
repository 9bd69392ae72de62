"""P, the noise variance and what the data leave undetermined, computed from the state when asked for.

Every array has the members along its first axis, so a bank needs no loop.
"""

import numpy as np
from numpy.typing import NDArray

from ...arrays import Array
from ...kernels.native.layout import Layout
from ...kernels.native.memory import Memory

_ROUNDING = 1e-9


def unit_triangle(memory: Memory) -> Array:
    above = memory.read("U")
    n = memory.read("d").shape[1]
    index = np.arange(n)
    unit = np.empty((len(above), n, n))
    unit[:] = index[:, None] == index
    unit[:, index[:, None] < index] = above
    return unit


def finite_root(memory: Memory) -> Array:
    """S with P = S·Sᵀ, apart from the directions that are still diffuse."""
    return unit_triangle(memory) * np.sqrt(memory.read("d"))[:, None, :]


def undetermined(memory: Memory) -> NDArray[np.bool_]:
    """The parameters that a diffuse direction involves, whose variance is infinite."""
    diffuse = memory.read("diffuse") > 0
    if not diffuse.any():
        return diffuse
    unit, d = unit_triangle(memory), memory.read("d")
    # The regressors' sizes, from the diagonal of P⁻¹, tell a real part in a direction from rounding.
    information = np.divide(1.0, d, out=np.zeros_like(d), where=d > 0)
    sizes = np.sqrt(np.einsum("kji,kj->ki", np.linalg.inv(unit) ** 2, information))
    parts = np.abs(unit) * sizes[:, :, None] * diffuse[:, None, :]
    return diffuse | (parts > _ROUNDING * parts.max(axis=1, keepdims=True)).any(axis=2)


def share(memory: Memory) -> Array:
    """Σw² / Σw over the forgetting weights: θ's covariance over σ²P."""
    total = memory.read("weight_sum")
    ratio = np.divide(memory.read("weight_squares"), total, out=np.ones_like(total), where=total > 0)
    return np.maximum(ratio, 0.5)  # rows of weight 0 lower it further, but the guard holds P meanwhile


def noise_variance(layout: Layout, memory: Memory) -> Array:
    """One for each output; NaN until a sample is left over to measure it."""
    if layout.settings.get("noise_is_known"):
        return memory.read("usual_variance")
    squares, freedom = memory.read("residual_squares"), memory.read("freedom")[:, None]
    return np.divide(squares, freedom, out=np.full_like(squares, np.nan), where=freedom > 0)


def quantile(level: float, freedom: Array) -> Array:
    """Student's t, for an interval that holds `level` of the probability."""
    from scipy.special import stdtrit

    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}")
    return stdtrit(np.minimum(freedom, 1e15), (1 + level) / 2)


def reaches_diffuse(memory: Memory, phi: Array) -> NDArray[np.bool_]:
    """Whether each φ, shaped (..., members, n), has a part in a direction that no sample has reached."""
    diffuse = memory.read("diffuse") > 0
    if not diffuse.any():
        return np.zeros(phi.shape[:-1], bool)
    terms = phi[..., None] * unit_triangle(memory)
    return ((np.abs(terms.sum(axis=-2)) > _ROUNDING * np.abs(terms).sum(axis=-2)) & diffuse).any(axis=-1)
