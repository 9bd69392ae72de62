"""Maximum likelihood for coloured noise: ARMAX, ARARX, output-error and Box-Jenkins models.

Gauss-Newton iterations minimise the prediction errors e = D/C (A y − Σ Bᵢ/Fᵢ uᵢ − offset). The cost has
local minima, so they run from two starts and the better end is kept.
"""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from rls_service.model.difference_equation import delayed, divide, stretches
from rls_service.model.structure import Structure
from rls_service.offline.arrays import complete, record
from rls_service.offline.dynamic import (
    DynamicFit,
    Orders,
    dynamic_fit,
    fit_regression,
    structure_for,
    targets,
)
from rls_service.offline.linear import Fit
from rls_service.offline.nonlinear import ConvergenceError, invert_jacobian
from rls_service.offline.regressors import check_channels, require_rows, term_columns, unbroken
from rls_service.offline.triangle import column_scales, standard_errors
from rls_service.offline.validation import root_radius, settling_time

MAX_STEPS = 500
_MEASURED = ("a", "b", "product", "offset")


def identify(structure: Structure, u: Any, y: Any, *, sample_time: float | None = None) -> DynamicFit:
    """The maximum-likelihood fit of any structure. Without nc, nd and nf that is plain least squares."""
    if structure.is_regression:
        return fit_regression(structure, u, y, sample_time)
    inputs, outputs = record(u, y)
    check_channels(structure, inputs.values, outputs.values)
    errors = _PredictionErrors(structure, inputs.values, outputs.values)
    with np.errstate(over="ignore", invalid="ignore"):
        ends = [errors.minimise(start) for start in _starts(structure, inputs.values, outputs.values)]
        _, theta, settled = min(ends, key=lambda end: end[0])
        for _ in range(3):
            if errors.adapt_to(theta):
                _, theta, settled = errors.minimise(theta)
    if not settled:
        raise ConvergenceError(f"the fit did not settle in {MAX_STEPS} steps: try lower orders", theta)
    return dynamic_fit(errors.fit(theta), structure, inputs.names, outputs.names, sample_time)


def armax(
    u: Any,
    y: Any,
    na: int,
    nb: Orders,
    nc: int,
    nk: Orders = 1,
    *,
    offset: bool = False,
    sample_time: float | None = None,
) -> DynamicFit:
    """A y = B u(k − nk) + C e, for one output or several. ARMA has u=None and nb=0."""
    return identify(
        structure_for(u, y, nb, na=na, nc=nc, nk=nk, offset=offset), u, y, sample_time=sample_time
    )


def ararx(
    u: Any,
    y: Any,
    na: int,
    nb: Orders,
    nd: int,
    nk: Orders = 1,
    *,
    offset: bool = False,
    sample_time: float | None = None,
) -> DynamicFit:
    """A y = B u(k − nk) + e/D: the answer that generalised least squares iterates towards."""
    return identify(
        structure_for(u, y, nb, na=na, nd=nd, nk=nk, offset=offset), u, y, sample_time=sample_time
    )


def oe(
    u: Any,
    y: Any,
    nb: Orders,
    nf: Orders,
    nk: Orders = 1,
    *,
    offset: bool = False,
    sample_time: float | None = None,
) -> DynamicFit:
    """y = B/F u(k − nk) + e."""
    return identify(structure_for(u, y, nb, nf=nf, nk=nk, offset=offset), u, y, sample_time=sample_time)


def box_jenkins(
    u: Any,
    y: Any,
    nb: Orders,
    nc: int,
    nd: int,
    nf: Orders,
    nk: Orders = 1,
    *,
    offset: bool = False,
    sample_time: float | None = None,
) -> DynamicFit:
    """y = B/F u(k − nk) + C/D e."""
    structure = structure_for(u, y, nb, nc=nc, nd=nd, nf=nf, nk=nk, offset=offset)
    return identify(structure, u, y, sample_time=sample_time)


class _PredictionErrors:
    """e as a function of θ, which is (outputs, n) here.

    Each unbroken stretch is filtered on its own, and the initial state of 1/F is fitted to it.
    """

    def __init__(self, structure: Structure, u: np.ndarray, y: np.ndarray) -> None:
        self.structure, self.y = structure, y
        self.measured = [i for i, term in enumerate(structure.terms) if term.group in _MEASURED]
        self.phi = term_columns([structure.terms[i] for i in self.measured], u, y)
        self.lags = _measured_part(structure).max_lag if structure.na or any(structure.nb) else 0
        self.runs = stretches(unbroken(complete(u, y), self.lags) & complete(self.phi))
        self._group_runs(settling=0)
        self.bias_slope = np.zeros(structure.n)
        self.bias_origin = np.zeros(structure.n)
        present = complete(self.phi, y)
        if not np.ptp(y[present], axis=0).all():
            raise ValueError("y does not vary, so there are no dynamics to fit")
        level = column_scales(y[present])
        self.whitener = np.diag(1 / level)
        sizes = np.ones(structure.n)
        sizes[self.measured] = column_scales(self.phi[present]) / level[0]
        sizes[structure.positions("c")] = np.repeat(level / level[0], structure.nc)
        self.units = np.outer(level / level[0], 1 / sizes)

    def _group_runs(self, settling: int) -> None:
        """Stretches of equal length are filtered together, as the columns of one array of row numbers."""
        self.settling, states = settling, sum(self.structure.nf)
        spent = self.structure.nd + settling + states
        starts: dict[int, list[int]] = {}
        for run in self.runs:
            if run.stop - run.start > spent:
                starts.setdefault(run.stop - run.start, []).append(run.start)
        self.groups = [np.arange(length)[:, None] + first for length, first in starts.items()]
        self.freedom = sum((length - spent) * len(first) for length, first in starts.items())
        require_rows(self.freedom, self.structure.n + 1, self.lags + spent)
        self.rows = np.concatenate([group[spent - states :].ravel() for group in self.groups])

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        """The errors in `self.rows`, as (rows, outputs)."""
        return self._errors_and_modes(theta)[0]

    def _errors_and_modes(self, theta: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Also each group's orthonormal basis for the errors that its initial states account for."""
        structure = self.structure
        model = structure.model(theta)
        c = model.C.reshape(-1, structure.outputs, structure.outputs)
        direct, branches = theta.copy(), []
        for i in np.flatnonzero(structure.nf).tolist():
            b = structure.positions("b", i)
            f = np.append(1.0, theta[0, structure.positions("f", i)])
            branches.append((f, self.phi[:, b] @ theta[:, b].T))
            direct[:, b] = 0.0
        unexplained = self.y - self.phi @ direct[:, self.measured].T
        common = reduce(np.convolve, (f for f, _ in branches), np.ones(1))[:, None, None]

        def whiten(v: np.ndarray) -> np.ndarray:
            filtered = sum(d * v[structure.nd - lag : len(v) - lag] for lag, d in enumerate(model.D))
            return divide(c, np.asarray(filtered))[self.settling :]

        parts, bases = [], []
        for group in self.groups:
            v = unexplained[group] - sum(divide(f[:, None, None], drive[group]) for f, drive in branches)
            e = whiten(v.mT)
            if branches:
                modes = np.linalg.qr(whiten(divide(common, np.eye(len(group), len(common) - 1)))).Q
                e[:, 0] -= modes @ (modes.T @ e[:, 0])
                bases.append(modes)
            parts.append(e.mT.reshape(-1, structure.outputs))
        return np.concatenate(parts), bases

    def minimise(self, start: np.ndarray) -> tuple[float, np.ndarray, bool]:
        """The cost and θ where the iteration ends, and whether it settled."""
        from scipy.optimize import least_squares

        def cost_terms(scaled: np.ndarray) -> np.ndarray:
            # An infinite cost makes the solver shorten its step, which keeps the filters stable.
            if not (np.isfinite(scaled).all() and self._is_stable(self._theta(scaled))):
                return np.full(len(self.rows) * self.structure.outputs, np.inf)
            return self._whitened(scaled)

        # Measured from one unit below the start, so that the first trust region is about a unit wide.
        origin = (start / self.units).ravel() - 1
        result = least_squares(
            lambda moved: cost_terms(origin + moved),
            np.ones(start.size),
            lambda moved: self._jacobian(origin + moved),
            ftol=1e-5 / len(self.rows),  # a step of a few thousandths of a standard error
            xtol=1e-12,
            gtol=None,
            max_nfev=MAX_STEPS,
        )
        return result.cost, self._theta(origin + result.x), result.status > 0

    def adapt_to(self, theta: np.ndarray) -> bool:
        """Use what a first fit says about the noise. Whether that changed the cost function."""
        structure = self.structure
        # 1/C starts from rest in each stretch. With many of them its start-up would bias the fit.
        many = structure.nc + structure.nd > 0 and len(self.runs) > max(1, self.freedom // 200)
        if many:
            lengths = np.array([run.stop - run.start for run in self.runs])
            settling = settling_time(structure.model(theta).C, 0.03, int(1.5 * lengths.mean()))
            self._group_runs(max(settling, self.settling))
            self._allow_for_initial_states(theta)
        if structure.outputs > 1:
            e = self._whitened((theta / self.units).ravel()).reshape(-1, structure.outputs)
            spread = np.linalg.cholesky(e.T @ e / len(e) + 1e-14 * np.diag(e.var(axis=0) + 1e-14))
            self.whitener = np.linalg.solve(spread, self.whitener)
        return many or structure.outputs > 1

    def _allow_for_initial_states(self, theta: np.ndarray) -> None:
        """Fitted states take up slow noise, which would bias C and D. Tilt the cost to cancel that at θ.

        With M the states' basis, the mean of ∂(eᵀe)/∂dⱼ is −2σ² tr(Mᵀ q⁻ʲ/D M), and likewise for −cⱼ.
        """
        model = self.structure.model(theta)
        self.bias_origin, self.bias_slope = theta[0], np.zeros(self.structure.n)
        for group, modes in zip(self.groups, self._errors_and_modes(theta)[1], strict=False):
            for name, sign, polynomial in ("c", -1, model.C), ("d", 1, model.D):
                filtered = divide(polynomial[:, None, None], modes)
                for lag, index in enumerate(self.structure.positions(name), 1):
                    trace = np.vdot(modes, delayed(filtered, lag, 0.0))
                    self.bias_slope[index] += sign * trace * group.shape[1] / self.freedom

    def fit(self, theta: np.ndarray) -> Fit:
        ny, n = theta.shape
        self.bias_slope = np.zeros(n)
        e = self(theta)
        inverse = invert_jacobian(self._jacobian((theta / self.units).ravel()))
        freedom = self.freedom - inverse.rank / ny
        root = (self.units.reshape(-1, 1) * inverse.matrix).reshape(ny, n, -1)
        covariance = np.square(e @ self.whitener.T).sum() / (freedom * ny) * root @ root.mT
        dependent = inverse.dependent.reshape(ny, n)
        residuals = np.full(self.y.shape, np.nan)
        residuals[self.rows] = e
        pick = 0 if ny == 1 else slice(None)
        return Fit(
            theta=theta[pick],
            stderr=standard_errors(covariance, dependent)[pick],
            covariance=covariance[pick],
            names=self.structure.names,
            noise_variance=(np.square(e).sum(axis=0) / freedom)[pick],
            rank=inverse.rank // ny,
            dependent=tuple(np.array(self.structure.names)[dependent.any(axis=0)].tolist()),
            rows=len(e),
            skipped=len(self.y) - len(e),
            residuals=targets(residuals),
        )

    def _theta(self, scaled: np.ndarray) -> np.ndarray:
        return scaled.reshape(self.units.shape) * self.units

    def _whitened(self, scaled: np.ndarray) -> np.ndarray:
        theta = self._theta(scaled)
        return (self(theta) @ self.whitener.T).ravel() * np.exp(
            self.bias_slope @ (theta[0] - self.bias_origin)
        )

    def _jacobian(self, scaled: np.ndarray, step: float = 1e-6) -> np.ndarray:
        rises = [
            self._whitened(scaled + move) - self._whitened(scaled - move)
            for move in step * np.eye(len(scaled))
        ]
        return np.array(rises).T / (2 * step)

    def _is_stable(self, theta: np.ndarray) -> bool:
        """F may sit on the unit circle, as an integrator's does."""
        model = self.structure.model(theta)
        limit = 1 + 1 / max(map(len, self.groups))
        return root_radius(model.C) < 1 and all(
            root_radius(f) < limit for f in model.F.reshape(len(model.F), -1).T
        )


def _measured_part(structure: Structure) -> Structure:
    return replace(structure, nc=0, nd=0, nf=(0,) * structure.inputs)


def _starts(structure: Structure, u: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Least squares on the measured y, and on the y that a high-order ARX model gives without noise."""
    if not (structure.na or any(structure.nb)):
        return [np.zeros((structure.outputs, structure.n))]
    starts = [_least_squares_start(structure, u, y)]
    if any(structure.nb) and structure.degree == 1:
        order = min(20, len(y) // (10 * (structure.inputs + structure.outputs)))
        long = replace(
            _measured_part(structure), na=order, nb=tuple(nb and nb + order for nb in structure.nb)
        )
        with suppress(ValueError):  # gaps may leave too few rows for it
            model = fit_regression(long, u, y).model
            present = complete(u, y)
            # Led in from the steady state, since the record may start far from zero.
            held = np.where(np.isfinite(u), u, u[present].mean(axis=0))
            if model.stable:
                lead = settling_time(model.A, 1e-6, 10_000)
                clean = model.simulate(np.pad(held, ((lead, 0), (0, 0)), mode="mean"))[lead:]
                starts.append(_least_squares_start(structure, held, clean.reshape(y.shape)))
    return starts


def _least_squares_start(structure: Structure, u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """θ with C = D = 1 from an ARX fit, whose A stands in for each F where the structure has no A."""
    shared = 0 if structure.na else max(structure.nf, default=0)
    regression = replace(_measured_part(structure), na=structure.na or shared)
    fit = fit_regression(regression, u, y)
    found = dict(zip(regression.names, np.atleast_2d(fit.theta).T, strict=True))
    theta = np.array([found.get(name, np.zeros(structure.outputs)) for name in structure.names]).T
    if shared:
        poles = np.roots(np.append(1.0, fit.theta[:shared])).astype(complex)
        poles = poles[np.argsort(-np.abs(poles))] / np.maximum(np.sort(np.abs(poles))[::-1] / 0.9999, 1.0)
        for i in np.flatnonzero(structure.nf).tolist():
            f = np.poly(poles[: structure.nf[i]]).real
            theta[0, structure.positions("f", i)] = f[1:] * min(
                1, 0.9999 / (root_radius(f) or 1)
            ) ** np.arange(1, len(f))
        if structure.offset:  # it is a level of y here, not a term of the difference equation
            present = complete(u, y)
            theta[0, -1] = (
                y[present].mean() - np.dot(structure.model(theta).dc_gain, u[present].mean(axis=0)).item()
            )
    return theta
