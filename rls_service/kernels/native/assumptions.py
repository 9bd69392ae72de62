"""What this package takes for granted about numba and CPython, checked at import.

Each assumption buys a speed that `python -m perf.native` measures. A wrong one would corrupt memory or serve
stale code, so it is an error here instead.
"""

import ctypes

import numba
import numpy as np
from numba.core import caching, codegen, compiler, dispatcher

TESTED_NUMBA = "0.68."

# Positions, in 8-byte words, within CPython's objects and numpy's arrays.
BODY = object.__basicsize__ // 8
TYPE = BODY - 1
LENGTH, LIST_ITEMS, TUPLE_ITEMS = BODY, BODY + 1, tuple.__basicsize__ // 8
BYTES = (bytes.__basicsize__ - 1) // 8
DATA, AXES, SHAPE, STRIDES, DTYPE = (BODY + word for word in (0, 1, 2, 3, 5))


def _word(address: int, position: int) -> int:
    return ctypes.c_int64.from_address(address + 8 * position).value


def _objects_are_laid_out_as_assumed() -> bool:
    """Each pointer is followed only after the words around it were found where they should be."""
    number, array, text = 1.5, np.ones(6)[::2], b"12345678"
    listed, tupled, bits = [number], (number,), int(np.float64(number).view(np.int64))
    scalar = np.float64(number)
    return (
        all(_word(id(each), TYPE) == id(type(each)) for each in (number, array, text, listed, tupled))
        and _word(id(number), BODY) == _word(id(scalar), BODY) == bits
        and [_word(id(each), LENGTH) for each in (text, listed, tupled)] == [8, 1, 1]
        and _word(id(text), BYTES) == int.from_bytes(text, "little")
        and _word(id(tupled), TUPLE_ITEMS) == _word(_word(id(listed), LIST_ITEMS), 0) == id(number)
        and (_word(id(array), DATA), _word(id(array), DTYPE)) == (array.ctypes.data, id(array.dtype))
        and _word(id(array), AXES) & 0xFFFFFFFF == 1
        and (_word(_word(id(array), SHAPE), 0), _word(_word(id(array), STRIDES), 0)) == (3, 16)
    )


_PRIVATE_MEMBERS = (
    (codegen.JITCodeLibrary, ("_optimize_final_module", "_finalize_final_module", "_ensure_finalized")),
    (caching.FunctionCache, ("_load_overload",)),
    (compiler.CompileResult, ("entry_point",)),
)
# Attributes of instances, which the constructor's code names.
_PRIVATE_ATTRIBUTES = (
    (caching.FunctionCache, ("_cache_file", "_cache_path")),
    (dispatcher.Dispatcher, ("_cache",)),
)


def check() -> None:
    if not numba.__version__.startswith(TESTED_NUMBA):
        raise ImportError(f"rls-service needs numba {TESTED_NUMBA}x, and {numba.__version__} is installed")
    missing = [name for owner, names in _PRIVATE_MEMBERS for name in names if not hasattr(owner, name)]
    for owner, names in _PRIVATE_ATTRIBUTES:
        missing += [name for name in names if name not in owner.__init__.__code__.co_names]
    if missing:
        raise ImportError(f"rls-service needs {missing[0]} from numba, which this build of it lacks")
    if ctypes.sizeof(ctypes.c_void_p) != 8 or not _objects_are_laid_out_as_assumed():
        raise ImportError("rls-service needs a 64-bit, little-endian CPython with the usual object layout")
