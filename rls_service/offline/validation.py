"""Is the model good? Its fit to a record, and tests of what it leaves unexplained."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from rls_service.checks import whole_number
from rls_service.model import Model
from rls_service.model.difference_equation import divide, stretches
from rls_service.model.structure import Structure
from rls_service.offline.arrays import complete, in_order, record
from rls_service.offline.dynamic import DynamicFit, targets
from rls_service.offline.regressors import regressor_chunks, unbroken
from rls_service.offline.triangle import Triangle, invert

SIGNIFICANCE = 0.01
_INITIAL_STATE_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Validation:
    """Fits and p-values are floats, or one per output. Correlations have the lag as their first axis."""

    one_step_fit: Any  # 100 (1 − ‖y − ŷ‖/‖y − ȳ‖): 100 is perfect, 0 no better than the mean
    simulation_fit: Any
    whiteness_p: Any  # Ljung-Box
    independence_p: Any  # the F-test of past inputs explaining the residual
    rows: int
    bound: float  # 99% of a white residual's correlations lie within ± this
    predicted: np.ndarray = field(repr=False)
    simulated: np.ndarray = field(repr=False)
    residuals: np.ndarray = field(repr=False)
    autocorrelation: np.ndarray = field(repr=False)  # lags 0 … lags
    cross_correlation: np.ndarray = field(repr=False)  # of e(k) and u(k − lag), lags 0 … lags; shaped as B

    @property
    def white(self) -> bool:
        return _passes(self.whiteness_p)

    @property
    def independent(self) -> bool:
        """Whether past inputs leave no trace in the residuals. If they do, an order or the delay is wrong."""
        return _passes(self.independence_p)

    @property
    def ok(self) -> bool:
        return self.white and self.independent


def validate(model: Model | DynamicFit, u: Any, y: Any, *, lags: int = 25) -> Validation:
    """Judge a model, or a fit's, on a record: best on one that it was not fitted to."""
    inputs, outputs = (each.values for each in record(u, y))
    if isinstance(model, DynamicFit):
        inputs = inputs if u is None else in_order("u", u, model.input_names)
        outputs, model = in_order("y", y, model.output_names), model.model
    lags = whole_number("lags", lags, 1, 1000)
    present = complete(inputs, outputs)
    inputs, outputs = (np.where(present[:, None], each, np.nan) for each in (inputs, outputs))
    with np.errstate(over="ignore", invalid="ignore"):
        errors = _residuals(model, inputs, outputs, present)
        simulated = _simulation(model, inputs, outputs, present)
    used = complete(errors)
    rows = int(used.sum())
    lags = min(lags, rows // (2 * model.inputs + 4))
    if not lags:
        raise ValueError(f"the record is too short to validate on: it gives {rows} residuals")

    e, centred_u = _centred(errors, used), _centred(inputs, present)
    # Residuals that are only rounding have a pattern, but it says nothing about the model.
    e[:, np.abs(errors[used]).max(axis=0) <= 1e-11 * np.abs(outputs[used]).max(axis=0)] = 0.0
    auto = np.diagonal(_correlation(e, e, lags), axis1=1, axis2=2)
    cross = _correlation(e, centred_u, lags)
    pairs = np.array([np.count_nonzero(used[lag:] & used[:-lag]) for lag in range(1, lags + 1)])
    ljung_box = rows * (rows + 2) * (np.square(auto[1:]) / np.maximum(pairs, 1)[:, None]).sum(axis=0)
    independence = [_independence(column, centred_u, lags) for column in e.T]
    pick = 0 if model.outputs == 1 else slice(None)
    return Validation(
        one_step_fit=_fit_percent(outputs[used], errors[used])[pick],
        simulation_fit=_fit_percent(outputs[used], (outputs - simulated)[used])[pick],
        whiteness_p=special.chdtrc(np.count_nonzero(pairs) or 1, ljung_box)[pick],
        independence_p=np.array(independence)[pick],
        rows=rows,
        bound=float(special.ndtri(1 - SIGNIFICANCE / 2)) / math.sqrt(rows),
        predicted=targets(outputs - errors),
        simulated=targets(simulated),
        residuals=targets(errors),
        autocorrelation=auto[:, pick],
        cross_correlation=cross[:, 0, 0] if cross.shape[1:] == (1, 1) else cross[:, pick],
    )


def root_radius(polynomial: np.ndarray) -> float:
    """The size of the largest root of a monic polynomial."""
    return float(np.abs(Model(polynomial).poles).max(initial=0.0))


def settling_time(polynomial: np.ndarray, share: float, at_most: int) -> int:
    """The samples until the free response of 1/polynomial has fallen to this share."""
    radius = root_radius(polynomial)
    if radius >= 1:
        return at_most
    return min(math.ceil(math.log(share) / math.log(radius)), at_most) if radius else 0


def _passes(p_values: Any) -> bool:
    return bool(np.min(p_values) > SIGNIFICANCE / np.size(p_values))


def _residuals(model: Model, u: np.ndarray, y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """One-step errors, without the start-up of the noise filter after each gap."""
    errors = model.residuals(u, y).reshape(y.shape)
    errors[~unbroken(present, model.equation.reach)] = np.nan
    noise_filter = model.equation.on_e
    if len(noise_filter) > 1:
        if root_radius(noise_filter) > 1 + 10 / max(len(y), 1):
            raise ValueError("the model's predictor diverges: C or F has a root outside the unit circle")
        runs = stretches(complete(errors))
        longest = max((run.stop - run.start for run in runs), default=0)
        settling = settling_time(noise_filter, 0.05, longest // 4)
        for run in runs:
            errors[run] -= _free_response(noise_filter, errors[run])
            errors[run][:settling] = np.nan
    return errors


def _simulation(model: Model, u: np.ndarray, y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The response to u alone. Each unbroken stretch starts from the state that suits it best."""
    plant = Model(model.A, model.B, F=model.F, offset=model.offset, products=model.products).equation
    simulated = np.full(y.shape, np.nan)
    for run in stretches(present):
        response = plant.simulate(u[run], np.zeros(y[run].shape), y[run][: plant.reach])
        tail = response[plant.reach :]
        if not model.products:
            tail += _free_response(plant.on_y, y[run][plant.reach :] - tail)
        simulated[run] = response
    return simulated


def _free_response(polynomial: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """The part of `signal` that an initial state of the filter 1/polynomial accounts for."""
    head = signal[:_INITIAL_STATE_ROWS]
    states = (len(polynomial) - 1) * signal.shape[1]
    kick = np.zeros(signal.size)
    # On a stretch hardly longer than the state, a free choice of state would flatter any model.
    if states and head.size >= 4 * states:
        modes = divide(polynomial, np.eye(head.size, states).reshape(*head.shape, states)).reshape(-1, states)
        if np.isfinite(modes).all() and np.isfinite(head).all():
            kick[:states] = np.linalg.lstsq(modes, head.ravel())[0]
    return divide(polynomial, kick.reshape(signal.shape))


def _fit_percent(y: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """−∞ for a simulation that diverged, and NaN for a constant y."""
    spread = np.where(np.ptp(y, axis=0) > 0, np.linalg.norm(y - y.mean(axis=0), axis=0), np.nan)
    with np.errstate(over="ignore"):
        return 100 * (1 - np.linalg.norm(np.where(np.isnan(errors), np.inf, errors), axis=0) / spread)


def _centred(signal: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Less its mean, with zeros for what is missing: those add nothing to a correlation."""
    shifted = signal - signal[used][0]
    return np.where(used[:, None], shifted - shifted[used].mean(axis=0), 0.0)


def _correlation(now: np.ndarray, past: np.ndarray, lags: int) -> np.ndarray:
    scale = np.outer(np.linalg.norm(now, axis=0), np.linalg.norm(past, axis=0))
    products = [now[lag:].T @ past[: len(past) - lag] for lag in range(lags + 1)]
    return np.array(products) / np.where(scale > 0, scale, 1.0)


def _independence(e: np.ndarray, u: np.ndarray, lags: int) -> float:
    """Do past inputs predict e beyond what its own past does? That holds its level for coloured e and u."""
    if not (e.any() and u.any()):
        return 1.0
    structure = Structure(na=lags, nb=[lags] * u.shape[1])
    triangle = Triangle(structure.n + 1)
    padded_u, padded_e = (np.pad(signal, ((lags, 0), (0, 0))) for signal in (u, e[:, None]))
    for matrix, measured in regressor_chunks(structure, padded_u, padded_e, lags):
        triangle.add(np.hstack([matrix, measured])[measured[:, 0] != 0])
    (own_rank, own_loss), (rank, loss) = (_explain(triangle, n) for n in (lags, structure.n))
    if rank <= own_rank or rank >= triangle.rows or own_loss <= 1e-20 * (e @ e):
        return 1.0
    return float(
        special.betainc((triangle.rows - rank) / 2, (rank - own_rank) / 2, min(loss / own_loss, 1.0))
    )


def _explain(triangle: Triangle, n: int) -> tuple[int, float]:
    """The rank of the first n columns, and the squared error that they leave in the last."""
    R = triangle.R
    inverse = invert(R[:n, :n], triangle.rows)
    return inverse.rank, float(np.square(R[:, -1] - R[:, :n] @ (inverse.matrix @ R[:n, -1])).sum())
