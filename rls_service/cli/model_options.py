"""The options with which `fit` and `replay` describe a model, and reading their values."""

import re
from typing import Annotated, Any

from .options import option, read_settings

Nc = Annotated[str | None, option("N", "The noise model's numerator order, as in ARMAX.")]
Nd = Annotated[str | None, option("N", "The noise model's denominator order.")]
Nf = Annotated[str | None, option("N", "The plant's own denominator order, as in output error.")]
Definitions = Annotated[
    list[str] | None, option("NAME=EXPRESSION", "A quantity derived from the parameters. May be repeated.")
]


def derived_in(definitions: list[str] | None) -> dict[str, Any]:
    """As an option of a spec, if there are any."""
    pairs = [[part.strip() for part in text.split("=", 1)] for text in definitions or ()]
    for pair in pairs:
        if len(pair) < 2:
            raise ValueError(f"--derived must be NAME=EXPRESSION, as in tau=M/Fv, not {pair[0]!r}")
    return {"derived": pairs} if pairs else {}


def orders_in(given: dict[str, Any]) -> dict[str, Any]:
    """The orders that the user gave: each a number, or a list with one for each input."""
    from rls_service.rows import PER_INPUT_ORDERS

    orders: dict[str, Any] = {}
    for name in ("na", "nb", "nk", "nc", "nd", "nf"):
        if (text := given[name]) is None:
            continue
        if name == "nk" and text.lower() == "auto":
            orders[name] = "auto"
            continue
        per_input = name in PER_INPUT_ORDERS
        if not re.fullmatch(r"[0-9]+(, ?[0-9]+)*" if per_input else "[0-9]+", text):
            each = ", or one for each input, as in 2,3" * per_input
            raise ValueError(f"--{name} must be a whole number from 0{each}, not {text!r}")
        values = [int(part) for part in text.split(",")]
        orders[name] = values if len(values) > 1 else values[0]
    return orders


def settings_in(given: dict[str, Any]) -> dict[str, Any]:
    shorthand = [] if given["forgetting"] is None else [f"forgetting={given['forgetting']}"]
    return read_settings(shorthand + (given["options"] or []))
