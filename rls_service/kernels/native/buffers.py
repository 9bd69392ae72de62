"""Reading callers' numbers without numba's array unboxing, which costs more than an update."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from .assumptions import AXES, BODY, BYTES, DATA, DTYPE, LENGTH, LIST_ITEMS, SHAPE, STRIDES, TUPLE_ITEMS, TYPE
from .jit import inline
from .simd import INT32, LANES, TILE, Value, builtin, packed, widen
from .state import INT64, POINTER, Numbers, State

# Compiled code tells objects apart by these addresses, which differ from process to process.
KNOWN_OBJECTS = (None, float, np.float64, int, list, tuple, bytes, np.ndarray, np.dtype(np.float64))
NONE, _FLOAT, _FLOAT64, _INT, _LIST, _TUPLE, _BYTES_TYPE, _NDARRAY, _DTYPE64 = range(len(KNOWN_OBJECTS))


class _Object(types.Opaque):
    """Any Python object, borrowed."""


class _Buffer(types.CPointer):
    """A contiguous float64 array that the caller has checked, or None, as a pointer."""

    def __init__(self) -> None:
        super().__init__(types.float64)
        self.name = "buffer"


Object, Buffer = _Object("borrowed"), _Buffer()
register_model(_Object)(models.OpaqueModel)
register_model(_Buffer)(models.PointerModel)


@unbox(_Object)
def _unbox_object(kind: Any, value: Any, unboxer: Any) -> Any:
    return NativeValue(value)


@builtin
def identity(value: Any) -> Any:
    """Python's `id`."""
    return types.int64, lambda _, builder, pointer: builder.ptrtoint(pointer, INT64)


@unbox(_Buffer)
def _unbox_buffer(kind: Any, value: Any, unboxer: Any) -> Any:
    builder = unboxer.builder
    data = cgutils.alloca_once_value(builder, POINTER(None))
    with builder.if_then(builder.icmp_unsigned("!=", value, unboxer.pyapi.borrow_none())):
        words = builder.bitcast(value, POINTER.as_pointer())
        builder.store(builder.load(builder.gep(words, [INT64(DATA)])), data)
    return NativeValue(builder.load(data))


@builtin
def is_given(numbers: Any) -> Any:
    return types.boolean, lambda _, builder, pointer: cgutils.is_not_null(builder, pointer)


@builtin
def given_if(condition: Any, numbers: Any) -> Any:
    return Numbers, lambda _, builder, test, pointer: builder.select(test, pointer, POINTER(None))


@builtin
def fetch(state: State, numbers: Any, start: Any, step: Any, left: Any) -> Any:
    """What `state`'s view holds at one index, read from numbers[start:].

    A tile is zero beyond the `left` numbers that remain. The members of a vector are `step` apart.
    """
    kind = state.form.element

    def emit(context: Any, builder: Any, _: Any, x: Any, at: Any, by: Any, room: Any) -> Any:
        if not state.form.alone:
            rows = (builder.gep(x, [builder.mul(INT64(lane), by)]) for lane in range(LANES))
            return packed(builder, [builder.load(builder.gep(row, [at])) for row in rows])
        if kind == types.float64:
            return builder.load(builder.gep(x, [at]))
        limit = widen(context, builder, room, types.int64, kind)
        mask = builder.fcmp_ordered("<", kind.llvm(list(map(float, range(TILE)))), limit)
        operands = [builder.gep(x, [at]), INT32(8), mask, kind.llvm(None)]
        signature = ir.FunctionType(kind.llvm, [operand.type for operand in operands])
        load = cgutils.get_or_insert_function(builder.module, signature, f"llvm.masked.load.v{TILE}f64.p0")
        return builder.call(load, operands)

    return kind, emit


@builtin
def _words(address: Any) -> Any:
    return types.CPointer(types.int64), lambda _, builder, at: builder.inttoptr(at, INT64.as_pointer())


@builtin
def _floats(address: Any) -> Any:
    return Numbers, lambda _, builder, at: builder.inttoptr(at, POINTER)


@builtin
def _integer(address: Any) -> Any:
    """A Python integer as a float, or NaN if it has more than 64 bits."""

    def emit(context: Any, builder: Any, at: Any) -> Any:
        overflow = cgutils.alloca_once(builder, INT32)
        signature = ir.FunctionType(INT64, [INT64, INT32.as_pointer()])
        convert = cgutils.get_or_insert_function(builder.module, signature, "PyLong_AsLongLongAndOverflow")
        value = builder.sitofp(builder.call(convert, [at, overflow]), ir.DoubleType())
        return builder.select(cgutils.is_null(builder, builder.load(overflow)), value, value.type(np.nan))

    return types.float64, emit


@inline
def _read_number(s: State, source: int, target: Value, at: int) -> bool:
    kind = _words(source)[TYPE]
    if kind == s.known_objects[_FLOAT] or kind == s.known_objects[_FLOAT64]:
        target[at] = _floats(source)[BODY]
        return True
    if kind == s.known_objects[_INT]:
        target[at] = _integer(source)
        return target[at] == target[at]
    return False


@inline
def read_numbers(s: State, source: int, target: Value, count: int) -> bool:
    """Copy exactly `count` numbers from an object of the usual kinds. False leaves it to Python."""
    words = _words(source)
    kind = words[TYPE]
    if kind == s.known_objects[_NDARRAY]:
        if words[DTYPE] != s.known_objects[_DTYPE64] or words[AXES] & 0xFFFFFFFF != 1:
            return False
        length, data, step = _words(words[SHAPE])[0], words[DATA], _words(words[STRIDES])[0]
    elif kind == s.known_objects[_BYTES_TYPE] and words[LENGTH] % 8 == 0:
        length, data, step = words[LENGTH] // 8, source + 8 * BYTES, 8
    elif kind == s.known_objects[_LIST] or kind == s.known_objects[_TUPLE]:
        if words[LENGTH] != count:
            return False
        items = _words(words[LIST_ITEMS] if kind == s.known_objects[_LIST] else source + 8 * TUPLE_ITEMS)
        for index in range(count):  # noqa: SIM110 (numba has no generators)
            if not _read_number(s, items[index], target, index):
                return False
        return True
    else:
        return count == 1 and _read_number(s, source, target, 0)
    if length != count:
        return False
    for index in range(count):
        target[index] = _floats(data + index * step)[0]
    return True
