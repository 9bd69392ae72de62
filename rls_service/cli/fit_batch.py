"""The batch fit behind `fit`: a structure chosen on the first rows, then fitted to all in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from rls_service import offline
from rls_service.model.structure import Structure
from rls_service.offline.arrays import complete
from rls_service.offline.dynamic import fit_regression, structure_for
from rls_service.offline.regressors import regressor_matrix

from .reading import Log, Samples, join

# Orders are chosen, and the model is validated, on this many rows. The rest only stream through.
HELD_ROWS = 200_000
# A step in time this many sample times long means that samples were lost.
GAP = 1.5
# An offset counts as real at this many standard errors.
SIGNIFICANT = 3.0


@dataclass(frozen=True)
class Request:
    """The model that the user asked for. `orders` holds only those that were given."""

    dynamic: bool
    orders: dict[str, Any]
    intercept: bool | None = None
    criterion: str = "bic"
    sample_time: float | None = None
    remove_means: bool = False

    @property
    def iterated(self) -> bool:
        return any(np.any(self.orders.get(name)) for name in ("nc", "nd", "nf"))


class BatchFit:
    """Build it, exhaust `samples()`, then call `finish()`."""

    held: Samples  # the first rows, which stay in memory
    all_held: bool
    fit: Any
    validation: offline.Validation | None = None
    structure: Structure | None = None

    def __init__(self, request: Request, log: Log, chunks: Iterator[Samples]) -> None:
        self.request, self.log = request, log
        self.reasons: list[str] = []
        self.warnings: list[str] = []
        self.gaps = 0
        self._last_time = np.nan
        self._chunks = self._hold_first_rows(chunks)
        if request.remove_means:
            self._remove_means()
        self.sample_time = self._sample_time() if request.dynamic else None
        self.held = self._with_gaps(self.held)
        if request.dynamic:
            log.doing("choosing the structure")
            self.structure = self._structure()

    @property
    def u(self) -> np.ndarray | None:
        return self.held.x if self.log.x_names else None

    @property
    def names(self) -> tuple[str, ...]:
        if self.structure:
            return self.structure.names
        return (*self.log.x_names, *["intercept"] * bool(self.request.intercept))

    def samples(self) -> Iterator[Samples]:
        """Every row, as it is fitted. Where time jumps, a missing sample with row number 0 is put in."""
        if self.all_held:
            yield self.held
            return
        if self.structure:
            self._dynamic = offline.ChunkedARX(self.structure, self.sample_time)
        else:
            self._static = offline.ChunkedLstsq(
                intercept=bool(self.request.intercept), names=self.log.x_names
            )
        for chunk in chain([self.held], map(self._with_gaps, self._chunks)):
            if self.structure:
                self._dynamic.add(chunk.x if self.log.x_names else None, chunk.outputs())
            else:
                self._static.add(chunk.x, chunk.outputs(), chunk.weight)
            yield chunk

    def finish(self) -> None:
        self.log.doing("fitting")
        if self.all_held:
            self.fit = self._fit_held()
        else:
            self.fit = (self._dynamic if self.structure else self._static).fit()
        if self.fit.dependent:
            self.warnings.append(
                f"The data cannot tell {', '.join(self.fit.dependent)} apart: this is the smallest of many "
                "answers that fit equally well."
            )
        if self.gaps:
            self.warnings.append(f"Time jumps in {self.gaps:,} place(s); the lags refill after each.")
        if self.structure:
            self.log.doing("validating")
            self._validate()

    def unit_covariance(self) -> np.ndarray:
        """The fit's P: the covariance of θ if the noise had variance 1."""
        if self.structure is None:
            return self.fit.P
        n, variance = len(self.names), np.ravel(self.fit.noise_variance)[0]
        if variance > 0:
            return self.fit.covariance.reshape(-1, n, n)[0] / variance
        # An exact fit has no covariance to divide, so P comes from the regressors themselves.
        again = offline.lstsq(regressor_matrix(self.structure, self.held.x, self.held.y), self.held.y)
        return again.P * again.rows / self.fit.rows

    def _hold_first_rows(self, chunks: Iterator[Samples]) -> Iterator[Samples]:
        needs_all = self.request.iterated or self.request.remove_means
        first, count = [], 0
        for chunk in chunks:
            first.append(chunk)
            count += len(chunk)
            if count > HELD_ROWS and not needs_all:
                break
        self.held = join(first)
        self.all_held = needs_all or count <= HELD_ROWS
        if self.all_held:
            return chunks
        self.held, beyond = self.held[:HELD_ROWS], self.held[HELD_ROWS:]
        return chain([beyond], chunks)

    def _remove_means(self) -> None:
        present = self.held[complete(self.held.x, self.held.y)]
        if len(present):
            x, y = self.held.x - present.x.mean(axis=0), self.held.y - present.y.mean(axis=0)
            self.held = replace(self.held, x=x, y=y)

    def _sample_time(self) -> float | None:
        if self.held.t is None:
            return self.request.sample_time
        steps = np.diff(self.held.t)
        steps = steps[np.isfinite(steps)]
        typical = float(np.median(steps)) if len(steps) else 0.0
        if typical <= 0:
            raise ValueError(
                f"column {self.log.time_name!r} doesn't advance from row to row: put the oldest row first, "
                "or give --sample-time in place of --time"
            )
        given = self.request.sample_time
        if given and not 1 / GAP < given / typical < GAP:
            raise ValueError(
                f"--sample-time is {given:g} s, but column {self.log.time_name!r} steps by {typical:g} s: "
                "check it and --time-unit"
            )
        regular = steps[np.abs(steps - typical) < (GAP - 1) * typical]
        if len(regular) < 0.9 * len(steps):
            self.warnings.append("The rows are unevenly spaced in time, which this model does not allow for.")
        # Rounded timestamps make a median off by up to their resolution, which a mean averages out.
        return given or float(f"{regular.mean() if len(regular) else typical:.6g}")

    def _with_gaps(self, chunk: Samples) -> Samples:
        if chunk.t is None or self.sample_time is None:
            return chunk
        times = np.concatenate([[self._last_time], chunk.t])
        self._last_time = times[-1]
        steps = np.diff(times)
        jumps = np.flatnonzero((steps > GAP * self.sample_time) | (steps < 0))
        self.gaps += len(jumps)
        chunk = chunk[np.insert(np.arange(len(chunk)), jumps, jumps)]
        added = jumps + np.arange(len(jumps))
        assert chunk.t is not None
        chunk.row[added], chunk.x[added], chunk.y[added], chunk.t[added] = 0, np.nan, np.nan, times[jumps]
        return chunk

    def _structure(self) -> Structure:
        request, orders = self.request, dict(self.request.orders)
        if request.iterated and "nf" in orders:
            orders.setdefault("na", 0)
        if self.u is None:
            orders = {"nb": 0, "nk": 1} | orders
        unknown = [name for name in ("na", "nb", "nk") if name not in orders]
        if request.iterated and set(unknown) - {"nk"}:
            raise ValueError(f"--nc, --nd and --nf also need --{unknown[0]}: only ARX orders are chosen")
        offset = bool(request.intercept)
        undecided = request.intercept is None and not request.remove_means
        choose_offset = undecided and not request.orders
        if unknown:
            selection = self._select(orders, offset or undecided)
            if choose_offset:
                offset = self._needs_offset(selection.structure)
            if undecided and not offset and not self._needs_offset(selection.structure):
                selection = self._select(orders, False)
            orders = {name: getattr(selection.structure, name) for name in unknown} | orders
            self.reasons.append(selection.reason)
        if choose_offset and offset:
            self.reasons.append(f"An offset is fitted: it is over {SIGNIFICANT:g} standard errors from zero.")
        structure = structure_for(self.u, self.held.y, offset=offset, **orders)
        if undecided and not offset and not choose_offset and self._needs_offset(structure):
            self.warnings.append("The data have an offset, which biases this fit: add --intercept.")
        return structure

    def _select(self, orders: dict[str, Any], offset: bool) -> offline.Selection:
        fixed = {name: orders[name] for name in ("na", "nb", "nk") if name in orders}
        if any(np.ndim(value) for value in fixed.values()):
            raise ValueError("with a list of orders, one for each input, give all of --na, --nb and --nk")
        if self.request.iterated:
            del fixed["na"]  # Only the delay is wanted, and a free A stands in for the noise model and F.
        if self.u is None:
            del fixed["nb"], fixed["nk"]
        criterion = self.request.criterion
        return offline.select_order(self.u, self.held.y, **fixed, criterion=criterion, offset=offset)

    def _needs_offset(self, structure: Structure) -> bool:
        na = max(structure.na, *structure.nf, 0)
        with_offset = replace(structure, na=na, nc=0, nd=0, nf=(0,) * structure.inputs, offset=True)
        try:
            fit = fit_regression(with_offset, self.u, self.held.y)
        except ValueError:  # The record has no row to spare for it.
            return False
        rounding = 1e-9 * np.nanmax(np.abs(self.held.y))
        return bool((np.abs(fit.theta[..., -1]) > SIGNIFICANT * fit.stderr[..., -1] + rounding).any())

    def _fit_held(self) -> offline.Fit:
        held, structure = self.held, self.structure
        if structure is None:
            intercept = bool(self.request.intercept)
            return offline.lstsq(
                held.x, held.outputs(), held.weight, intercept=intercept, names=self.log.x_names
            )
        return offline.identify(structure, self.u, held.y, sample_time=self.sample_time)

    def _validate(self) -> None:
        model = self.fit.model
        if not model.stable:
            self.warnings.append("The model is unstable: it has a pole on or outside the unit circle.")
        try:
            self.validation = offline.validate(model, self.u, self.held.y)
        except ValueError as error:
            self.warnings.append(f"Not validated: {error}.")
            return
        if not self.validation.independent:
            self.warnings.append(
                "Past inputs still show in the residuals: the delay or an order may be wrong, or the plant "
                "may be nonlinear or changing."
            )
        elif not self.validation.white and not self._is_output_error:
            self.warnings.append(
                "The residuals are not white, so the parameters may be biased and their standard errors too "
                "small: try higher orders, or a noise model with --nc."
            )

    @property
    def _is_output_error(self) -> bool:
        """An output-error model has no noise model, and is unbiased without one."""
        s = self.structure
        return s is not None and any(s.nf) and not (s.na or s.nc or s.nd)
