"""`State`: named access to flat float64 memory from compiled code.

`s.noise` is a number and `s.d[j]`, `s.theta[output, j]` and `s.U[i, j]` are elements. `s.tiled.d[t]` is
the t-th tile of d, and `s.squares.U[k]` the k-th square of U. Offsets and sizes are read from a
table, the *plan*, except for those that the type *pins*, which are compiled in.
"""

import hashlib
import operator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from .fields import FIELDS, Field, Region
from .simd import DOUBLE, LANES, TILE, Vector, builtin, widen

INT64 = ir.IntType(64)
POINTER = DOUBLE.as_pointer()
Numbers = types.CPointer(types.float64)
PARTS = ("data", "scratch", "given", "plan")


@dataclass(frozen=True)
class Form:
    """What the compiler knows about a state."""

    interleaved: bool  # LANES estimators share the memory, field by field
    pins: tuple[tuple[str, int], ...]
    alone: bool = True  # the code sees one estimator, not a vector of LANES
    view: str = "plain"  # or "tiled" or "squares"

    @property
    def stride(self) -> int:
        return LANES if self.interleaved else 1

    @property
    def tile(self) -> int:
        return 1 if self.interleaved else TILE

    @property
    def lanes(self) -> int:
        return 1 if self.alone else LANES

    @property
    def span(self) -> int:
        """How many neighbouring cells one index covers."""
        return {"tiled": self.tile, "squares": self.tile**2}.get(self.view, 1)

    @property
    def element(self) -> Any:
        if not self.alone:
            return Vector(LANES, True)
        return Vector(self.span, False) if self.span > 1 else types.float64


class State(types.Type):
    def __init__(self, form: Form) -> None:
        self.form = form
        super().__init__("State" + hashlib.sha256(repr(form).encode()).hexdigest()[:12])

    def viewed(self, **changes: Any) -> "State":
        return State(replace(self.form, **changes))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class _Cells(types.Type):
    """An array field. Its value is the state it belongs to."""

    def __init__(self, owner: State, field: str) -> None:
        self.owner, self.field = owner, field
        super().__init__(f"{owner.name}.{field}")


@register_model(State)
@register_model(_Cells)
class _StateModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, [(part, Numbers) for part in PARTS])


@unbox(State)
def _unbox_state(kind: State, address: Any, unboxer: Any) -> Any:
    """Python passes the address of the four pointers, which is far cheaper than passing arrays."""
    record = unboxer.context.get_value_type(kind).as_pointer()
    pointer = unboxer.builder.bitcast(unboxer.pyapi.long_as_voidptr(address), record)
    return NativeValue(unboxer.builder.load(pointer))


def _part(builder: Any, value: Any, name: str) -> Any:
    return builder.extract_value(value, PARTS.index(name))


def _planned(builder: Any, form: Form, value: Any, name: str) -> Any:
    """A setting's value, or an array's offset."""
    pins = dict(form.pins)
    if name in pins:
        return INT64(pins[name])
    table = builder.bitcast(_part(builder, value, "plan"), INT64.as_pointer())
    entry = builder.load(builder.gep(table, [INT64(FIELDS[name].slot)]))
    entry.set_metadata("invariant.load", builder.module.add_metadata([]))
    return entry


def _element_type(form: Form, field: Field) -> Any:
    if field.integer:
        return types.int64
    if field.region is Region.CONSTANT and form.interleaved:
        return types.float64
    return form.element if field.shape else replace(form, view="plain").element


def _cell_index(builder: Any, form: Form, value: Any, field: Field, indices: list[Any]) -> Any:
    if not indices:
        return INT64(0)
    if field.shape == ("triangle",) and len(indices) == 2:
        # Squares are stored column of squares by column of squares, each square by columns.
        tile = INT64(form.tile)
        (row, i), (column, j) = ((builder.udiv(x, tile), builder.urem(x, tile)) for x in indices)
        square = builder.add(builder.lshr(builder.mul(column, builder.add(column, INT64(1))), INT64(1)), row)
        return builder.add(builder.mul(builder.add(builder.mul(square, tile), j), tile), i)
    index = builder.mul(indices[-1], INT64(1 if field.integer else form.span), flags=["nsw"])
    if len(indices) == 2:
        width = _planned(builder, form, value, "padded" if field.shape[-1] == "n" else field.shape[-1])
        index = builder.add(builder.mul(indices[0], width), index)
    return index


def _access(context: Any, builder: Any, form: Form, value: Any, field: Field, indices: Any, new: Any) -> Any:
    """Load a cell, or store `new` in it."""
    start = _planned(builder, form, value, field.name)
    stride = INT64(1 if field.region is Region.CONSTANT else form.stride)
    pointer = _part(builder, value, field.region.value)
    for step in (start, _cell_index(builder, form, value, field, indices)):
        pointer = builder.gep(pointer, [builder.mul(step, stride, flags=["nsw"])], inbounds=True)
    pointer = builder.bitcast(pointer, context.get_value_type(_element_type(form, field)).as_pointer())
    access = builder.load(pointer, align=8) if new is None else builder.store(new, pointer, align=8)
    if field.region is Region.CONSTANT:
        access.set_metadata("invariant.load", builder.module.add_metadata([]))
    # Telling LLVM that no two fields overlap lets it keep them in registers.
    node = builder.module.add_metadata
    kind = node([field.name, node(["fields"]), INT64(0)])
    access.set_metadata("tbaa", node([kind, kind, INT64(0)]))
    return access


def _compile_time(form: Form) -> dict[str, int]:
    return {"tile": form.tile, "lanes": form.lanes}


@infer_getattr
class _StateAttributes(AttributeTemplate):
    key = State

    def generic_resolve(self, state: State, name: str) -> Any:  # type: ignore[override]
        if name in ("tiled", "squares"):
            return state.viewed(view=name)
        if name == "given":
            return Numbers
        if name == "zero":
            return state.form.element
        if name in _compile_time(state.form):
            return types.int64
        if name not in FIELDS:
            return None
        return _Cells(state, name) if FIELDS[name].shape else _element_type(state.form, FIELDS[name])


@lower_getattr_generic(State)
def _get_attribute(context: Any, builder: Any, state: State, value: Any, name: str) -> Any:
    form = state.form
    if name == "given":
        return _part(builder, value, name)
    if name == "zero":  # negative, because adding that is no work at all
        return widen(context, builder, DOUBLE(-0.0), types.float64, form.element)
    if name in _compile_time(form):
        return INT64(_compile_time(form)[name])
    if name not in FIELDS or FIELDS[name].shape:
        return value
    if FIELDS[name].region is Region.SETTING:
        return _planned(builder, form, value, name)
    return _access(context, builder, form, value, FIELDS[name], [], None)


@lower_setattr_generic(State)
def _set_attribute(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    state, source = signature.args
    new = widen(context, builder, values[1], source, _element_type(state.form, FIELDS[name]))
    _access(context, builder, state.form, values[0], FIELDS[name], [], new)


def _cells_element(cells: _Cells) -> Any:
    return _element_type(cells.owner.form, FIELDS[cells.field])


@infer_global(operator.getitem)
class _GetCell(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return _cells_element(arguments[0])(*arguments) if isinstance(arguments[0], _Cells) else None


@infer_global(operator.setitem)
class _SetCell(AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return types.none(*arguments) if isinstance(arguments[0], _Cells) else None


@lower_builtin(operator.getitem, _Cells, types.Any)
@lower_builtin(operator.setitem, _Cells, types.Any, types.Any)
def _index_cells(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    cells, index, *source = signature.args
    indices = cgutils.unpack_tuple(builder, values[1]) if isinstance(index, types.BaseTuple) else [values[1]]
    new = widen(context, builder, values[2], source[0], _cells_element(cells)) if source else None
    access = _access(context, builder, cells.owner.form, values[0], FIELDS[cells.field], indices, new)
    return context.get_dummy_value() if source else access


def _moved(builder: Any, value: Any, part: str, cells: Any) -> Any:
    return builder.insert_value(value, builder.gep(_part(builder, value, part), [cells]), PARTS.index(part))


@builtin
def estimator(state: State, index: Any) -> Any:
    """The index-th member of a bank: alone, or with the rest of its LANES if the state is a vector."""

    def emit(_: Any, builder: Any, value: Any, i: Any) -> Any:
        stride, size = INT64(state.form.stride), _planned(builder, state.form, value, "state_size")
        lane = builder.urem(i, stride)
        return _moved(builder, value, "data", builder.add(builder.mul(builder.sub(i, lane), size), lane))

    return state, emit


@builtin
def member(state: State, lane: Any) -> Any:
    """One estimator out of a vector of them."""

    def emit(_: Any, builder: Any, value: Any, i: Any) -> Any:
        return _moved(builder, _moved(builder, value, "data", i), "scratch", i)

    return state.viewed(alone=True), emit


@builtin
def start_afresh(state: State) -> Any:
    """Overwrite one estimator with its layout's fresh state."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        size, address = (_planned(builder, state.form, value, name) for name in ("state_size", "fresh"))
        with cgutils.for_range(builder, size) as loop:
            cell = builder.gep(
                _part(builder, value, "data"), [builder.mul(loop.index, INT64(state.form.stride))]
            )
            builder.store(builder.load(builder.gep(builder.inttoptr(address, POINTER), [loop.index])), cell)

    return types.none, emit


@builtin
def reading(state: State, numbers: Any, offset: Any) -> Any:
    """The state with `s.given` pointing at a sample's own φ or u."""
    at = PARTS.index("given")
    return state, lambda _, builder, value, x, i: builder.insert_value(value, builder.gep(x, [i]), at)


@builtin
def address_of(cells: _Cells) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        first = _access(context, builder, cells.owner.form, value, FIELDS[cells.field], [], None)
        return builder.bitcast(first.operands[0], POINTER)

    return Numbers, emit


@builtin
def call(address: Any, *arguments: Any) -> Any:
    """Call a separately compiled function that returns an integer, so that each is compiled only once."""

    def emit(context: Any, builder: Any, function: Any, *values: Any) -> Any:
        kind = context.call_conv.get_function_type(types.int64, arguments)
        callee = builder.inttoptr(function, kind.as_pointer())
        return context.call_conv.call_function(builder, callee, types.int64, arguments, values)[1]

    return types.int64, emit
