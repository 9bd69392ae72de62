"""Nonlinear least squares: Gauss-Newton steps inside a trust region, with standard errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rls_service.arrays import numbers, shaped
from rls_service.checks import whole_number
from rls_service.offline.arrays import columns, complete, row_weights
from rls_service.offline.linear import Fit
from rls_service.offline.triangle import Inverse, Triangle, column_scales, invert, standard_errors

Function = Callable[[np.ndarray], np.ndarray]
MAX_STEPS = 5000
DERIVATIVE_PRECISION = 1e-9  # of central differences: columns closer than this cannot be told apart


class ConvergenceError(ValueError):
    """An iteration did not settle. `theta` is where it stopped."""

    def __init__(self, message: str, theta: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.theta = theta


@dataclass(frozen=True, eq=False, kw_only=True)
class NonlinearFit(Fit):
    iterations: int
    P: np.ndarray = field(repr=False)  # the covariance for unit noise
    function: Callable[[Any, np.ndarray], Any] = field(repr=False)

    def predict(self, x: Any) -> np.ndarray:
        return np.asarray(self.function(numbers(x, "x", flags=True), self.theta), dtype=float)


def nonlinear_lstsq(
    function: Callable[[Any, np.ndarray], Any],
    x: Any,
    y: Any,
    theta0: Any,
    weights: Any = None,
    *,
    jacobian: Callable[[Any, np.ndarray], Any] | None = None,
    names: Sequence[str] | None = None,
    lower: Any = None,
    upper: Any = None,
    max_steps: int = MAX_STEPS,
) -> NonlinearFit:
    """The θ near `theta0` that minimises Σ w (y − function(x, θ))².

    `function` gets x as a float64 array, without the rows that are missing. `jacobian(x, θ)` gives its
    derivatives with θ on the last axis; without it they are taken numerically. `lower` and `upper` bound θ.
    """
    from scipy.optimize import least_squares

    outputs = columns("y", y)
    given = columns("x", x, len(outputs.values))
    w = row_weights(weights, len(outputs.values))
    used = complete(given.values, outputs.values, w[:, None]) & (w > 0)
    start = np.atleast_1d(numbers(theta0, "theta0").copy())
    if start.ndim != 1 or not len(start) or not np.isfinite(start).all():
        raise ValueError(f"theta0 must be a vector of finite numbers, not {theta0!r}")
    labels = tuple(f"theta{index + 1}" for index in range(len(start))) if names is None else tuple(names)
    if len(labels) != len(start):
        raise ValueError(f"names has {len(labels)} entries and theta0 has {len(start)}")
    lower, upper = _bounds(start, lower, upper)
    points, measured = (each.values[used, 0 if each.was_vector else slice(None)] for each in (given, outputs))
    if measured.size < len(start):
        raise ValueError(f"{len(start)} parameters need as many measurements, and there are {measured.size}")
    root_w = np.repeat(np.sqrt(w[used]), len(outputs.names))
    target = root_w * measured.ravel()
    size = np.abs(target).max() or 1.0  # the solver's tolerances suit values near 1

    def curve(theta: np.ndarray) -> np.ndarray:
        values = np.asarray(function(points, theta), dtype=float)
        if values.shape != measured.shape:
            raise ValueError(f"function returned shape {values.shape}, and y has shape {measured.shape}")
        return root_w * values.ravel()

    def slopes(theta: np.ndarray) -> np.ndarray:
        if jacobian is None:
            matrix = np.column_stack([_derivative(curve, theta, index) for index in range(len(theta))])
        else:
            matrix = np.asarray(jacobian(points, theta), dtype=float)
            if matrix.shape != (wanted := (*measured.shape, len(theta))):
                raise ValueError(f"jacobian returned shape {matrix.shape}, not {wanted}")
            matrix = root_w[:, None] * matrix.reshape(-1, len(theta))
        if not np.isfinite(matrix).all():
            raise ConvergenceError(f"function has no finite derivative at theta = {theta}", theta)
        return matrix

    with np.errstate(all="ignore"):
        if not np.isfinite(curve(start)).all():
            raise ValueError("function is not finite at theta0: start elsewhere")
        # A parameter's start sets its unit. One that starts at zero takes it from its effect on y.
        effects = np.abs(slopes(start)).max(axis=0)
        units = np.where(start != 0, np.abs(start), np.where(effects > 0, size / effects, 1.0))
        result = least_squares(
            lambda scaled: (curve(scaled * units) - target) / size,
            start / units,
            lambda scaled: slopes(scaled * units) * units / size,
            bounds=(lower / units, upper / units),
            ftol=1e-15,
            xtol=1e-15,
            gtol=None,
            max_nfev=whole_number("max_steps", max_steps, 1, 10**9),
        )
        theta, errors, inverse, step = _polish(
            np.clip(result.x * units, lower, upper), lambda at: target - curve(at), slopes, lower, upper
        )
        # Where y is all 0, as in an implicit equation, the parameters' effects set the size of rounding.
        rounding = 1e-9 * (np.linalg.norm(target) or np.linalg.norm(slopes(theta) * theta))
    # At a minimum, one more Gauss-Newton step would be nothing beside the standard errors.
    if result.status < 1 or step > 0.01 * np.linalg.norm(errors) / len(errors) ** 0.5 + rounding:
        if not effects.any():
            hint = "start closer, or look for an input that is far from zero, such as a date"
            raise ConvergenceError(f"no parameter has an effect at the start, theta = {start}: {hint}", theta)
        raise ConvergenceError(
            f"no minimum after {result.nfev} steps, at theta = {theta}: start closer", theta
        )

    variance = errors @ errors / (len(errors) - inverse.rank or np.nan)
    covariance = variance * inverse.matrix @ inverse.matrix.T
    residuals = np.full((len(w), *measured.shape[1:]), np.nan)
    residuals[used] = (errors / root_w).reshape(measured.shape)
    return NonlinearFit(
        theta=theta,
        stderr=standard_errors(covariance, inverse.dependent),
        covariance=covariance,
        names=labels,
        noise_variance=variance,
        rank=inverse.rank,
        dependent=inverse.dependent_among(labels),
        rows=len(measured),
        skipped=len(w) - len(measured),
        residuals=residuals,
        iterations=result.njev,
        P=inverse.matrix @ inverse.matrix.T,
        function=function,
    )


def _bounds(start: np.ndarray, lower: Any, upper: Any) -> tuple[np.ndarray, np.ndarray]:
    lower = np.full(len(start), -np.inf) if lower is None else shaped(lower, "lower", start.shape)
    upper = np.full(len(start), np.inf) if upper is None else shaped(upper, "upper", start.shape)
    if not ((lower < upper) & (lower <= start) & (start <= upper)).all():
        raise ValueError("lower must be below upper, and theta0 between them")
    return lower, upper


def invert_jacobian(matrix: np.ndarray) -> Inverse:
    triangle = Triangle(matrix.shape[1])
    triangle.add(matrix)
    return invert(triangle.R, triangle.rows, DERIVATIVE_PRECISION)


def _polish(
    theta: np.ndarray, errors_at: Function, slopes: Function, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Inverse, float]:
    """Plain Gauss-Newton steps while they shrink: the cost is flat to rounding before θ has all its digits.

    Gives θ, its errors, the Jacobian's inverse, and how far one more step would move the curve.
    """
    visited: list[tuple[np.ndarray, np.ndarray, Inverse, float]] = []
    errors = errors_at(theta)
    ceiling = np.linalg.norm(errors) * (1 + 1e-9)
    while len(visited) < 10 and np.linalg.norm(errors) <= ceiling:
        matrix = slopes(theta)
        inverse = invert_jacobian(matrix)
        step = inverse.matrix.T @ (matrix.T @ errors)
        following = theta + inverse.matrix @ step
        if ((following < lower) | (following > upper)).any():
            following = _step_within(theta, matrix, errors, lower, upper)
            step = matrix @ (following - theta)
        if visited and np.linalg.norm(step) >= visited[-1][-1]:
            break
        visited.append((theta, errors, inverse, float(np.linalg.norm(step))))
        theta = following
        errors = errors_at(theta)
    return visited[-1]


def _step_within(
    theta: np.ndarray, matrix: np.ndarray, errors: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """θ after a Gauss-Newton step that keeps to the bounds, exactly on those that stop it."""
    from scipy.optimize import lsq_linear

    size, scales = np.abs(errors).max() or 1.0, column_scales(matrix)
    units = size / scales  # the solver's tolerances suit values near 1
    limits = (lower - theta) / units, (upper - theta) / units
    found = lsq_linear(matrix / scales, errors / size, limits, "bvls")
    inside = np.clip(theta + found.x * units, lower, upper)
    return np.where(found.active_mask < 0, lower, np.where(found.active_mask > 0, upper, inside))


def _derivative(curve: Function, theta: np.ndarray, index: int) -> np.ndarray:
    """A central difference. Its step is adapted, since a parameter's size says little about its scale."""
    centre = curve(theta)
    rounding = 1e-16 * np.abs(centre).max()
    step, direction = 1e-5 * (abs(theta[index]) or 1.0), 0
    slope = np.full(len(centre), np.nan)
    for _ in range(20):
        up, down = theta.copy(), theta.copy()
        up[index] += step
        down[index] -= step
        if up[index] == down[index]:
            break
        above, below = curve(up), curve(down)
        rise, bend = np.abs(above - below).max(), np.abs(above - 2 * centre + below).max()
        curved = not np.isfinite(bend) or bend > 1e-4 * rise + 100 * rounding
        if curved and direction > 0:
            break
        slope = (above - below) / (up[index] - down[index])
        if curved:
            step, direction = step / 10, -1
        elif rise < 1e9 * rounding and direction >= 0:
            step, direction = step * 10, 1
        else:
            break
    return slope
