"""The usual estimator for some columns of a log, and the orders asked of them."""

from collections.abc import Mapping
from typing import Any

from . import SPECS, Spec, parse_spec
from .formula import FormulaSpec


def spec_for(
    x_names: list[str],
    outputs: int,
    orders: dict[str, Any] | None,
    intercept: bool,
    settings: dict[str, Any],
    sample_time: float | None = None,
) -> Spec:
    """The usual estimator for these orders (None for a static model), under the user's settings."""
    description: dict[str, Any]
    if orders is None:
        names = x_names + ["intercept"] * intercept
        description = {
            "model": "rls",
            "n": len(names),
            "names": names if len(set(names)) == len(names) else None,
        }
    else:
        orders = {name: value for name, value in orders.items() if value or name == "nk"}
        description = {"model": _model_for(orders), **orders}
        kind = SPECS.get(str((description | settings)["model"]).lower())
        unsaid = dict.fromkeys(("na", "nb", "nc", "nd"), 0) | {
            "offset": intercept,
            "sample_time": sample_time,
        }
        for name, value in unsaid.items():
            if kind and name in kind.__struct_fields__:
                description.setdefault(name, value)
    if outputs > 1:
        description["outputs"] = outputs
    return _single(description | settings)


def formula_spec(options: Mapping[str, Any]) -> FormulaSpec:
    spec = _single(options)
    assert isinstance(spec, FormulaSpec)  # No other model has the option `formula`.
    return spec


def samples_a_row(spec: Spec) -> int:
    """A filtered formula takes one sample in so many as a row of least squares."""
    lowpass = spec.equation.lowpass if isinstance(spec, FormulaSpec) else None
    return 1 if lowpass is None else lowpass.stride


def _single(options: Mapping[str, Any]) -> Spec:
    if "count" in options:
        raise ValueError("a file feeds one estimator, not a bank: leave out count")
    return parse_spec(options)


def _model_for(orders: dict[str, Any]) -> str:
    if "nf" in orders:
        return "bj" if "nc" in orders or "nd" in orders else "oe"
    return "gls" if "nd" in orders else "armax" if "nc" in orders else "arx"
