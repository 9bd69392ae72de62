"""Checking a single number that a user gave. arrays.py does the same for arrays."""

import math
import operator
from numbers import Integral, Real
from typing import Any


def whole_number(name: str, value: Any, lowest: int, highest: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not lowest <= (number := operator.index(value)) <= highest:
        span = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be {span}, not {number}")
    return number


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}")
    return float(value)
