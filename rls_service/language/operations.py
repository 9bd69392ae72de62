"""Every operation of the language, as numpy computes it. kernels/formula/tape.py has them compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _times_log(factor: Any, value: Any) -> Any:
    return np.where(factor == 0, 0.0, factor * np.log(value))


def _over(value: Any, divisor: Any) -> Any:
    return np.where(divisor == 0, 0.0, np.divide(value, divisor))


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negate": np.negative,
    "power": np.power,
    "times_log": _times_log,  # for a power's derivative, which is 0 at a base of 0
    "over": _over,  # for a root's, which is taken to be 0 there: it is mostly that of a constant 0
}
# What users may call.
FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "min": np.minimum,
    "max": np.maximum,
}
SYNONYMS = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
OPERATIONS: dict[str, Callable[..., Any]] = {**ARITHMETIC, **FUNCTIONS}
