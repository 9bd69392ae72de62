"""Choosing ARX orders and delays.

The record is reduced once to the QR factor of every lag that any candidate uses. A candidate is then a
few columns of that small triangle, and one more QR of those scores all values of na at once.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rls_service.checks import whole_number
from rls_service.model.structure import MAX_LAG, Structure
from rls_service.offline.arrays import complete, record
from rls_service.offline.regressors import regressor_chunks, require_rows, usable_rows
from rls_service.offline.triangle import Triangle, column_scales

CRITERIA = {"bic": "BIC", "aic": "AIC", "holdout": "error on the held-out last third"}
MAX_CANDIDATES = 1_000_000
# The highest (order, delay) searched by default: the first pair that the record has the rows for.
_DEFAULT_LIMITS = ((10, 50), (10, 20), (6, 10), (4, 6), (3, 4), (2, 3), (2, 1), (1, 1))
# Relative to a column's size. The ridge stops a dependent column's rounding from explaining anything,
# and errors below the floor count as equal, so that noiseless data get the smallest exact model.
_RIDGE, _FLOOR = 1e-12, 1e-10

_Lags = tuple[tuple[int, ...], tuple[int, ...]]  # nb and nk, per input


class Candidate(NamedTuple):
    score: float  # lower is better
    parameters: int
    na: int
    nb: tuple[int, ...]
    nk: tuple[int, ...]
    loss: float  # the mean squared one-step error; for several outputs, their generalised variance


@dataclass(frozen=True, eq=False)
class Selection:
    structure: Structure
    criterion: str
    rows: int  # every candidate is judged on the same ones
    reason: str
    candidates: tuple[Candidate, ...] = field(repr=False)  # best first


def select_order(
    u: Any,
    y: Any,
    na: int | Iterable[int] | None = None,
    nb: int | Iterable[int] | None = None,
    nk: int | Iterable[int] | None = None,
    *,
    criterion: str = "bic",
    offset: bool = False,
) -> Selection:
    """The best ARX structure by "bic", "aic" or "holdout".

    `na`, `nb` and `nk` each give the values to try; by default, orders to 10 and delays from 1 to 50,
    or fewer on a short record. Several inputs start with equal orders, which are then improved in turn.
    """
    name = str(criterion).lower()
    if name not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}")
    inputs, outputs = (each.values for each in record(u, y))
    count = inputs.shape[1]
    order, delay = _default_limits(inputs, outputs)
    nas = _values("na", na, range(0 if count else 1, order + 1), 0 if count else 1)
    nbs, nks = _values("nb", nb, range(1, order + 1), 1), _values("nk", nk, range(1, delay + 1), 0)
    if len(nas) * len(nbs) * len(nks) > MAX_CANDIDATES:
        raise ValueError(f"na, nb and nk give more than {MAX_CANDIDATES} structures: narrow them")
    first = 0 if nk is None else nks[0]
    widest = Structure(
        nas[-1], [nks[-1] + nbs[-1] - first] * count, first, offset=offset, outputs=outputs.shape[1]
    )
    scorer = _Scorer(widest, inputs, outputs, name, nas, nas[-1] * widest.outputs + nbs[-1] * count + offset)

    pairs = list(product(nbs, nks))
    tried = scorer.score({((b,) * count, (k,) * count) for b, k in pairs})
    best, previous = min(tried), None
    while count > 1 and best != previous:
        previous = best
        for i in range(count):
            varied = {(_put(best.nb, i, b), _put(best.nk, i, k)) for b, k in pairs}
            tried += scorer.score(varied - {(each.nb, each.nk) for each in tried})
            best = min(tried)
    tried.sort()

    reason = (
        f"{_label(best)} has the lowest {CRITERIA[name]} of {len(tried)} structures on {scorer.rows} rows."
    )
    if len(tried) > 1:
        change = tried[1].loss / best.loss - 1
        reason += f" Next is {_label(tried[1])}, whose error variance differs by {change:+.2%}."
    if count and min(scorer.score([((0,) * count, best.nk)])).score <= best.score:
        reason += " A model without u does as well, so this record does not show nb or the delay."
    for label, values, chosen in ("na", nas, [best.na]), ("nb", nbs, best.nb), ("nk", nks, best.nk):
        if len(values) > 1 and values[-1] in chosen:
            reason += f" {label} is at the top of its range, so a higher one may be better."
    if nk is None and count and scorer.gains_from_present_input(best):
        reason += " y also moves with u in the same sample: give nk=0, unless a controller computes u from y."
    structure = replace(widest, na=best.na, nb=best.nb, nk=best.nk)
    return Selection(structure, name, scorer.rows, reason, tuple(tried))


class _Scorer:
    """Scores structures whose lags are among those of `widest`."""

    def __init__(
        self, widest: Structure, u: np.ndarray, y: np.ndarray, criterion: str, nas: list[int], largest: int
    ) -> None:
        self.widest, self.criterion, self.nas = widest, criterion, nas
        self.rows = int(usable_rows(widest, u, y).sum())
        fitted = self.rows - self.rows // 3 if criterion == "holdout" else self.rows
        require_rows(fitted, largest + widest.outputs + 1, widest.max_lag)
        train, test = Triangle(widest.n + widest.outputs), Triangle(widest.n + widest.outputs)
        for matrix, measured in regressor_chunks(widest, u, y):
            table = np.hstack([matrix, measured])[complete(matrix)]
            split = fitted - train.rows
            train.add(table[:split])
            test.add(table[split:])
        scales = column_scales(train.R)
        self.train, self.test = train.R / scales, test.R / scales
        self.judged = test.rows or train.rows
        self.log_scale = 2 * np.log(scales[widest.n :]).sum()
        self.b_start = [widest.positions("b", i)[0] - widest.nk[i] for i in range(widest.inputs)]
        by_lag = sorted(widest.positions("a"), key=lambda index: widest.terms[index].factors[0].lag)
        self.tail = by_lag + list(range(widest.n, widest.n + widest.outputs))
        self.head = widest.positions("offset")

    def score(self, choices: Iterable[_Lags]) -> list[Candidate]:
        by_size: dict[int, list[_Lags]] = {}
        for choice in choices:
            by_size.setdefault(sum(choice[0]), []).append(choice)
        return [
            candidate
            for group in by_size.values()
            for start in range(0, len(group), 64)
            for candidate in self._score_alike(group[start : start + 64])
        ]

    def gains_from_present_input(self, best: Candidate) -> bool:
        from_zero = tuple(nb + nk for nb, nk in zip(best.nb, best.nk, strict=True)), (0,) * len(best.nb)
        from_one = tuple(nb - 1 for nb in from_zero[0]), (1,) * len(best.nb)
        with_it, without = (min(each.loss for each in self.score([lags])) for lags in (from_zero, from_one))
        return with_it < without * (1 - max(0.05, 20 / self.judged))

    def _score_alike(self, group: list[_Lags]) -> list[Candidate]:
        """Choices with equally many b coefficients, as one stack of small QR factorisations."""
        ny = self.widest.outputs
        picks = np.array([self.head + self._b_columns(*lags) + self.tail for lags in group])
        width = picks.shape[1]
        n = width - ny
        ridge = np.diag([_RIDGE] * n + [_FLOOR] * ny)
        stack = [self.train.T[picks].mT, np.broadcast_to(ridge, (len(group), width, width))]
        R = np.asarray(np.linalg.qr(np.concatenate(stack, axis=1), mode="r"))
        sizes = n - ny * (self.widest.na - np.array(self.nas))
        # errors[choice, na] has the same cross-products as that candidate's residuals.
        if self.criterion == "holdout":
            held = self.test.T[picks].mT
            directions = held[..., :n] @ np.linalg.inv(R[:, :n, :n])
            kept = (np.arange(n) < sizes[:, None])[:, :, None]
            errors = held[:, None, :, n:] - directions[:, None] @ (R[:, None, :n, n:] * kept)
        else:
            errors = R[:, None, :, n:] * (np.arange(width) >= sizes[:, None])[:, :, None]
        spreads = np.sqrt(np.square(errors).sum(axis=-2)) if ny == 1 else np.linalg.svdvals(errors)
        log_det = 2 * np.log(np.maximum(spreads, 10 * _FLOOR)).sum(axis=-1)
        log_det += self.log_scale - ny * math.log(self.judged)
        penalty = {"bic": math.log(self.rows), "aic": 2.0, "holdout": 0.0}[self.criterion]
        scores, losses = (
            (self.judged * log_det + penalty * sizes * ny).tolist(),
            np.exp(log_det / ny).tolist(),
        )
        counts = (sizes * ny).tolist()
        return [
            Candidate(score, count, na, nb, nk, loss)
            for (nb, nk), row, row_losses in zip(group, scores, losses, strict=True)
            for score, count, na, loss in zip(row, counts, self.nas, row_losses, strict=True)
        ]

    def _b_columns(self, nbs: Sequence[int], nks: Sequence[int]) -> list[int]:
        return [at + nk + j for at, nb, nk in zip(self.b_start, nbs, nks, strict=True) for j in range(nb)]


def _default_limits(u: np.ndarray, y: np.ndarray) -> tuple[int, int]:
    inputs, outputs, present = u.shape[1], y.shape[1], complete(u, y).sum()
    for order, delay in _DEFAULT_LIMITS:
        widest = Structure(order, [order + delay - 1] * inputs, outputs=outputs)
        if usable_rows(widest, u, y).sum() >= max(
            5 * order * (inputs + outputs), 4 * widest.max_lag, present // 20
        ):
            break
    return order, delay


def _values(name: str, given: Any, default: range, lowest: int) -> list[int]:
    values = default if given is None else given if np.iterable(given) else [given]
    checked = sorted({whole_number(name, value, lowest, MAX_LAG) for value in values})
    if not checked:
        raise ValueError(f"{name} has no values to try")
    return checked


def _put(values: tuple[int, ...], index: int, value: int) -> tuple[int, ...]:
    return (*values[:index], value, *values[index + 1 :])


def _label(candidate: Candidate) -> str:
    if not candidate.nb:
        return f"na={candidate.na}"
    nb, nk = (each[0] if len(each) == 1 else list(each) for each in (candidate.nb, candidate.nk))
    return f"na={candidate.na}, nb={nb}, nk={nk}"
