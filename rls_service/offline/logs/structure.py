"""Choosing what the user left open in a dynamic model: its orders, its delay and its offset."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rls_service.arrays import Array
from rls_service.model.structure import Structure
from rls_service.offline.dynamic import fit_regression, structure_for
from rls_service.offline.logs.wanted import WantedModel
from rls_service.offline.selection import Selection, select_order

# An offset counts as real at this many standard errors.
SIGNIFICANT = 3.0


class Choice(NamedTuple):
    structure: Structure
    reasons: list[str]
    warnings: list[str]


def choose_structure(wanted: WantedModel, u: Array | None, y: Array) -> Choice:
    orders, reasons, warnings = dict(wanted.orders), [], []
    if wanted.iterated and "nf" in orders:
        orders.setdefault("na", 0)
    if u is None:
        orders = {"nb": 0, "nk": 1} | orders
    unknown = [name for name in ("na", "nb", "nk") if name not in orders]
    if wanted.iterated and set(unknown) - {"nk"}:
        raise ValueError(f"--nc, --nd and --nf also need --{unknown[0]}: only ARX orders are chosen")
    offset = bool(wanted.intercept)
    undecided = wanted.intercept is None and not wanted.remove_means
    choose_offset = undecided and not wanted.orders
    if unknown:
        selection = _select(wanted, orders, offset or undecided, u, y)
        if choose_offset:
            offset = _needs_offset(selection.structure, u, y)
        if undecided and not offset and not _needs_offset(selection.structure, u, y):
            selection = _select(wanted, orders, False, u, y)
        orders = {name: getattr(selection.structure, name) for name in unknown} | orders
        reasons.append(selection.reason)
    if choose_offset and offset:
        reasons.append(f"An offset is fitted: it is over {SIGNIFICANT:g} standard errors from zero.")
    structure = structure_for(u, y, offset=offset, **orders)
    if undecided and not offset and not choose_offset and _needs_offset(structure, u, y):
        warnings.append("The data have an offset, which biases this fit: add --intercept.")
    return Choice(structure, reasons, warnings)


def _select(
    wanted: WantedModel, orders: dict[str, Any], offset: bool, u: Array | None, y: Array
) -> Selection:
    fixed = {name: orders[name] for name in ("na", "nb", "nk") if name in orders}
    if any(np.ndim(value) for value in fixed.values()):
        raise ValueError("with a list of orders, one for each input, give all of --na, --nb and --nk")
    if wanted.iterated:
        del fixed["na"]  # Only the delay is wanted, and a free A stands in for the noise model and F.
    if u is None:
        del fixed["nb"], fixed["nk"]
    return select_order(u, y, **fixed, criterion=wanted.criterion, offset=offset)


def _needs_offset(structure: Structure, u: Array | None, y: Array) -> bool:
    na = max(structure.na, *structure.nf, 0)
    with_offset = replace(structure, na=na, nc=0, nd=0, nf=(0,) * structure.inputs, offset=True)
    try:
        fit = fit_regression(with_offset, u, y)
    except ValueError:  # The record has no row to spare for it.
        return False
    rounding = 1e-9 * np.nanmax(np.abs(y))
    return bool((np.abs(fit.theta[..., -1]) > SIGNIFICANT * fit.stderr[..., -1] + rounding).any())


def orders_of(structure: Structure) -> dict[str, Any]:
    """The orders that the model uses, as a spec spells them."""
    orders: dict[str, Any] = {}
    for name in ("na", "nb", "nc", "nd", "nf", "nk"):
        value = getattr(structure, name)
        if np.any(value) or (name == "nk" and structure.inputs):
            orders[name] = value if isinstance(value, int) else value[0] if len(value) == 1 else list(value)
    return orders | ({"offset": True} if structure.offset else {})
