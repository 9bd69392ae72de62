"""Turning what users pass for numbers into float64 arrays, or a clear error."""

import math
import numbers as abstract
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Flat(np.ndarray):
    """Packed float64, read where they lie in a message. Like bytes, they have no shape of their own."""


PACKED = (bytes, Flat)

_FLOAT = np.dtype(np.float64)
_ONLY_FLOATS = {float}


def numbers(value: Any, name: str, flags: bool = False) -> Array:
    """An aligned, contiguous float64 array. Bytes are raw float64, and a null among numbers is NaN.

    Text is refused. So are Python's booleans, except with `flags`, for a table that may have such a column.
    """
    if type(value) is np.ndarray and value.dtype is _FLOAT and value.flags.carray:
        return value
    if type(value) is float or (type(value) is list and set(map(type, value)) == _ONLY_FLOATS):
        return np.array(value)
    if isinstance(value, bytes):
        if len(value) % 8:
            raise ValueError(f"{name} has {len(value)} bytes, which is not a whole number of float64")
        value = np.frombuffer(value, "<f8")
    elif isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    elif not hasattr(value, "__array__"):
        value = _from_python(value, name, flags)
    array = np.asarray(value)
    if array.dtype.kind == "O":
        # pandas marks a missing value in a mixed or nullable table with an object of its own.
        is_pandas = hasattr(value, "isna")
        array = _from_python(np.where(value.isna(), np.nan, array) if is_pandas else array, name, flags=True)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return np.require(array, _FLOAT, ["C", "A", "E"])


def _from_python(value: Any, name: str, flags: bool = False) -> Array:
    try:
        cells = np.array(value, dtype=object)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    for kind in set(map(type, cells.reshape(-1))) - ({type(None)} if cells.ndim else set()):
        if kind is np.ndarray and not any(map(np.ndim, cells.flat)):
            return numbers(np.array(value), name, flags)
        if issubclass(kind, list | tuple | np.ndarray):
            raise ValueError(f"{name} has rows of different lengths")
        if not issubclass(kind, abstract.Real | Decimal | np.bool_) or (kind is bool and not flags):
            raise TypeError(f"{name} must hold numbers, not {kind.__name__}")
    try:
        return cells.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds an integer too large for a float64") from None


def shaped(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """`value` as an array of `shape`, whose first size may be -1 for any.

    Axes of length one may be left out or added, as MATLAB does, and bytes are flat.
    """
    array = numbers(value, name)
    if array.shape == shape:
        return array
    wanted = shape
    if shape[:1] == (-1,):
        wanted = (array.size // max(1, math.prod(shape[1:])), *shape[1:])
    if array.size == math.prod(wanted) and (
        isinstance(value, PACKED) or not array.size or _squeezed(array.shape) == _squeezed(wanted)
    ):
        return array.reshape(wanted)
    expected = str(shape).replace("-1", "N") if shape else "() (one number)"
    raise ValueError(f"{name} must have shape {expected}, not {array.shape}")


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def labels_of(table: Any) -> Any:
    """A data frame's column names or a series' labels, if they are text."""
    labels = getattr(table, "columns", None)
    labels = getattr(table, "index", None) if labels is None else labels
    return (
        None if labels is None or callable(labels) or not isinstance(next(iter(labels), 0), str) else labels
    )


def by_name(phi: Any, names: Sequence[str]) -> Any:
    """The columns called `names`, in that order. A table that has none of them is left as it is."""
    if (labels := labels_of(phi)) is None:
        return phi
    present = set(labels)
    missing = [name for name in names if name not in present]
    if 0 < len(missing) < len(names):
        raise ValueError(f"the columns of phi lack {missing[0]!r}; the parameters are {', '.join(names)}")
    return phi if missing else phi[list(names)]
