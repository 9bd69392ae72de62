"""The order of a log's fit: a structure is chosen on the first rows, then fitted to all in one pass."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from rls_service.arrays import Array
from rls_service.model.structure import Structure
from rls_service.offline.arrays import complete
from rls_service.offline.dynamic import ChunkedARX
from rls_service.offline.linear import ChunkedLstsq, Fit, lstsq
from rls_service.offline.logs.checks import check_model, check_rank
from rls_service.offline.logs.formula import FormulaBatch
from rls_service.offline.logs.result import LogFit
from rls_service.offline.logs.structure import choose_structure
from rls_service.offline.logs.wanted import WantedModel
from rls_service.offline.prediction_error import identify
from rls_service.offline.timing import GapMarker, sample_time_of
from rls_service.rows import Rows, join

if TYPE_CHECKING:
    from rls_service.tables.logs import OpenLog

# Orders are chosen, and the model is validated, on this many rows. The rest only stream through.
HELD_ROWS = 200_000


class BatchFit:
    """Building it reads the first rows and chooses the structure. `finish` reads the rest."""

    def __init__(self, wanted: WantedModel, log: "OpenLog") -> None:
        self.log = log
        self.intercept = bool(wanted.intercept)  # As asked. One that was chosen is in `structure`.
        self.structure: Structure | None = None
        self.sample_time = wanted.sample_time
        self.reasons: list[str] = []
        self.warnings: list[str] = []
        held, self._rest = _first_rows(iter(log), wanted.iterated or wanted.remove_means)
        if wanted.remove_means:
            held = _without_means(held)
        dynamic = not log.columns.static
        if dynamic and held.t is not None:
            self.sample_time, self.warnings = sample_time_of(held.t, log.time_name, wanted.sample_time)
        self._gaps = GapMarker(self.sample_time)
        self.held = self._gaps.mark(held)
        if dynamic:
            log.doing("choosing the structure")
            self.structure, self.reasons, warnings = choose_structure(wanted, self._u(self.held), self.held.y)
            self.warnings += warnings

    @property
    def names(self) -> tuple[str, ...]:
        if self.structure:
            return self.structure.names
        return (*self.log.x_names, *["intercept"] * self.intercept)

    def samples(self, rows: Rows) -> tuple[Any, ...]:
        """The first arguments of an estimator's `run`."""
        return rows.x if self.structure else rows.regressors(self.intercept), rows.outputs()

    def finish(self, also: Callable[[Rows], None] = lambda _: None) -> LogFit:
        """Fit and check the model. `also` is given every row, with the gaps marked, in the same pass."""
        fit: Any = self._fit_held(also) if self._rest is None else self._fit_in_chunks(self._rest, also)
        log, reasons, warnings, validation = self.log, list(self.reasons), list(self.warnings), None
        warnings += check_rank(fit)
        if self._gaps.count:
            warnings.append(f"Time jumps in {self._gaps.count:,} place(s); the lags refill after each.")
        if self.structure:
            log.doing("validating")
            validation, doubts = check_model(fit.model, self.structure, self._u(self.held), self.held.y)
            warnings += doubts
            if self._rest is not None:
                reasons.append(
                    f"The fit uses every row; any search and the checks use the first {len(self.held):,}."
                )
        return LogFit(
            fit=fit,
            structure=self.structure,
            sample_time=self.sample_time,
            validation=validation,
            reasons=reasons,
            warnings=warnings,
            notes=log.notes(),
            origin=log.origin,
            x_names=log.x_names,
            y_names=log.y_names,
            gaps=self._gaps.count,
            held=self.held,
            all_held=self._rest is None,
        )

    def _u(self, rows: Rows) -> Array | None:
        return rows.x if self.log.x_names else None

    def _fit_held(self, also: Callable[[Rows], None]) -> Fit:
        held = self.held
        also(held)
        self.log.doing("fitting")
        if self.structure:
            return identify(self.structure, self._u(held), held.y, sample_time=self.sample_time)
        return lstsq(held.x, held.outputs(), held.weight, intercept=self.intercept, names=self.log.x_names)

    def _fit_in_chunks(self, rest: Iterator[Rows], also: Callable[[Rows], None]) -> Fit:
        fitter: ChunkedARX | ChunkedLstsq
        if self.structure:
            fitter = ChunkedARX(self.structure, self.sample_time)
        else:
            fitter = ChunkedLstsq(intercept=self.intercept, names=self.log.x_names)
        for chunk in chain([self.held], map(self._gaps.mark, rest)):
            if isinstance(fitter, ChunkedARX):
                fitter.add(self._u(chunk), chunk.outputs())
            else:
                fitter.add(chunk.x, chunk.outputs(), chunk.weight)
            also(chunk)
        self.log.doing("fitting")
        return fitter.fit()


Batch = BatchFit | FormulaBatch


def begin_fit(wanted: WantedModel, log: "OpenLog") -> Batch:
    return BatchFit(wanted, log) if wanted.formula is None else FormulaBatch(wanted.formula, log)


def _first_rows(chunks: Iterator[Rows], needs_all: bool) -> tuple[Rows, Iterator[Rows] | None]:
    """The rows that stay in memory, and the chunks after them if there are any."""
    first, count = [], 0
    for chunk in chunks:
        first.append(chunk)
        count += len(chunk)
        if count > HELD_ROWS and not needs_all:
            held = join(first)
            return held[:HELD_ROWS], chain([held[HELD_ROWS:]], chunks)
    return join(first), None


def _without_means(rows: Rows) -> Rows:
    present = rows[complete(rows.x, rows.y)]
    if not len(present):
        return rows
    return replace(rows, x=rows.x - present.x.mean(axis=0), y=rows.y - present.y.mean(axis=0))
