"""Short vectors of float64 for numba, with the arithmetic of a float.

One source serves two uses. For a single estimator a vector is a *tile* of neighbouring parameters
(or a *square* of U, TILE columns of one tile each) and a scalar is a float. For a bank a vector
holds one number from each of LANES estimators, a tile is one parameter, and so the functions that
work along a tile (`total`, `running_total`, ...) have nothing to do.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from . import interpreted
from .jit import INTERPRETED

TILE = 4
LANES = 8

Value = Any  # a float or a Vector, in annotations of compiled code
DOUBLE, BIT, INT32 = ir.DoubleType(), ir.IntType(1), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, width: int, across_members: bool, mask: bool = False) -> None:
        self.width, self.across_members, self.mask = width, across_members, mask
        super().__init__(f"{'lanes' if across_members else 'tile'}{'mask' if mask else ''}{width}")

    def holding(self, *, mask: bool) -> "Vector":
        return Vector(self.width, self.across_members, mask)

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(BIT if self.mask else DOUBLE, self.width)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def builtin(rule: Callable[..., Any]) -> Any:
    """Make an intrinsic of `rule(*argument_types) -> (result_type, emit(context, builder, *values))`."""
    if INTERPRETED:
        return getattr(interpreted, rule.__name__, None)

    def define(_: Any, *arguments: Any) -> Any:
        (packed,) = arguments if _is_packed(arguments) else (types.StarArgTuple(arguments),)
        result, emit = rule(*packed)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(context, builder, *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value() if result == types.none else value

        return result(packed), generate

    define.__name__ = rule.__name__
    return intrinsic(define)


def _is_packed(arguments: Any) -> bool:
    return len(arguments) == 1 and isinstance(arguments[0], types.StarArgTuple | types.StarArgUniTuple)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(order))


def widen(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Repeat a scalar, or a tile, until it is as wide as `target`."""
    if not isinstance(target, Vector):
        return context.cast(builder, value, source, target)
    if isinstance(source, Vector):
        if source.width == target.width:
            return value
        return _shuffle(builder, value, value, (i % source.width for i in range(target.width)))
    value = context.cast(builder, value, source, types.boolean if target.mask else types.float64)
    single = builder.insert_element(target.llvm(ir.Undefined), value, INT32(0))
    return _shuffle(builder, single, single, [0] * target.width)


@lower_cast(types.Number, Vector)
def _broadcast(context: Any, builder: Any, source: Any, target: Vector, value: Any) -> Any:
    return widen(context, builder, value, source, target)


def _widest(*operands: Any) -> Any:
    vectors = [operand for operand in operands if isinstance(operand, Vector)]
    return max(vectors, key=lambda vector: vector.width) if vectors else types.float64


def _define(function: Any, emit: Callable[..., Any], *, arity: int = 2, compares: bool = False) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, operands: Any, _: Any) -> Any:
            common = _widest(*operands)
            if len(operands) == arity and isinstance(common, Vector):
                return (common.holding(mask=True) if compares else common)(*operands)
            return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common = _widest(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(widen(context, builder, value, kind, common) for value, kind in pairs))

    mixed = [(Vector, kind) for kind in (types.Number, types.Boolean)]
    for kinds in [(Vector,)] if arity == 1 else [(Vector, Vector), *mixed, *(pair[::-1] for pair in mixed)]:
        lower_builtin(function, *kinds)(lower)


for _name, _emit in {
    "add": ir.IRBuilder.fadd,
    "sub": ir.IRBuilder.fsub,
    "mul": ir.IRBuilder.fmul,
    "truediv": ir.IRBuilder.fdiv,
    "and": ir.IRBuilder.and_,
    "or": ir.IRBuilder.or_,
}.items():
    _define(getattr(operator, f"__{_name}__"), _emit)
    _define(getattr(operator, f"__i{_name}__"), _emit)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), lambda b, x, y, op=_symbol: b.fcmp_ordered(op, x, y), compares=True)
_define(operator.neg, ir.IRBuilder.fneg, arity=1)


@builtin
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, element by element and without a branch."""
    result = _widest(condition, chosen, otherwise)
    result = result.holding(mask=False) if isinstance(result, Vector) else result

    def emit(context: Any, builder: Any, test: Any, yes: Any, no: Any) -> Any:
        yes, no = widen(context, builder, yes, chosen, result), widen(context, builder, no, otherwise, result)
        return builder.select(test, yes, no)

    return result, emit


def _extreme(symbol: str, first: Any, second: Any) -> Any:
    result = _widest(first, second)

    def emit(context: Any, builder: Any, x: Any, y: Any) -> Any:
        x, y = widen(context, builder, x, first, result), widen(context, builder, y, second, result)
        return builder.select(builder.fcmp_ordered(symbol, x, y), x, y)

    return result, emit


@builtin
def least(first: Any, second: Any) -> Any:
    return _extreme("<", first, second)


@builtin
def most(first: Any, second: Any) -> Any:
    return _extreme(">", first, second)


def _math(name: str, value: Any) -> Any:
    def emit(_: Any, builder: Any, x: Any) -> Any:
        suffix = f"v{value.width}f64" if isinstance(value, Vector) else "f64"
        kind = ir.FunctionType(x.type, [x.type])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), [x]
        )

    return value, emit


@builtin
def magnitude(value: Any) -> Any:
    return _math("fabs", value)


@builtin
def square_root(value: Any) -> Any:
    return _math("sqrt", value)


@builtin
def inverted(mask: Any) -> Any:
    return mask, lambda _, builder, x: builder.not_(x)


def _bits(builder: Any, mask: Any) -> Any:
    return (
        builder.bitcast(mask, ir.IntType(mask.type.count)) if isinstance(mask.type, ir.VectorType) else mask
    )


@builtin
def anywhere(mask: Any) -> Any:
    def emit(_: Any, builder: Any, x: Any) -> Any:
        bits = _bits(builder, x)
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean, emit


@builtin
def everywhere(mask: Any) -> Any:
    def emit(_: Any, builder: Any, x: Any) -> Any:
        bits = _bits(builder, x)
        return builder.icmp_unsigned("==", bits, bits.type(-1))

    return types.boolean, emit


@builtin
def in_lane(value: Any, lane: Any) -> Any:
    """One member's part of a number or a mask."""
    if not isinstance(value, Vector):
        return value, lambda _, builder, x, i: x
    element = types.boolean if value.mask else types.float64
    return element, lambda _, builder, x, i: builder.extract_element(x, i)


def _along_tile(value: Any) -> bool:
    return isinstance(value, Vector) and not value.across_members


@builtin
def total(value: Any) -> Any:
    """The sum of a tile, or the column sums of a square."""

    def of_tile(_: Any, builder: Any, x: Any) -> Any:
        half = builder.fadd(_shuffle(builder, x, x, (0, 1)), _shuffle(builder, x, x, (2, 3)))
        return builder.fadd(builder.extract_element(half, INT32(0)), builder.extract_element(half, INT32(1)))

    def of_square(_: Any, builder: Any, x: Any) -> Any:
        def folded(p: Any, q: Any, left: Any, right: Any) -> Any:
            return builder.fadd(_shuffle(builder, p, q, left), _shuffle(builder, p, q, right))

        a, b, c, d = _columns(builder, x)
        ab, cd = folded(a, b, (0, 5, 2, 7), (1, 4, 3, 6)), folded(c, d, (0, 5, 2, 7), (1, 4, 3, 6))
        return folded(ab, cd, (0, 1, 6, 7), (2, 3, 4, 5))

    if not _along_tile(value):
        return value, lambda _, builder, x: x
    return (types.float64, of_tile) if value.width == TILE else (Vector(TILE, False), of_square)


@builtin
def add_to_column(square: Any, index: Any, tile: Any) -> Any:
    def emit(_: Any, builder: Any, x: Any, j: Any, addend: Any) -> Any:
        if not _along_tile(square):
            return builder.fadd(x, addend)
        a, b, c, d = (
            builder.select(builder.icmp_signed("==", j, j.type(i)), builder.fadd(column, addend), column)
            for i, column in enumerate(_columns(builder, x))
        )
        left, right = _shuffle(builder, a, b, range(2 * TILE)), _shuffle(builder, c, d, range(2 * TILE))
        return _shuffle(builder, left, right, range(TILE * TILE))

    return square, emit


def _columns(builder: Any, square: Any) -> list[Any]:
    return [_shuffle(builder, square, square, range(i, i + TILE)) for i in range(0, TILE * TILE, TILE)]


@builtin
def largest(tile: Any) -> Any:
    def emit(_: Any, builder: Any, x: Any) -> Any:
        for order in ((2, 3, 0, 1), (1, 0, 3, 2)):
            other = _shuffle(builder, x, x, order)
            x = builder.select(builder.fcmp_ordered(">", x, other), x, other)
        return builder.extract_element(x, INT32(0))

    return (types.float64, emit) if _along_tile(tile) else (tile, lambda _, builder, x: x)


@builtin
def running_total(tile: Any, start: Any) -> Any:
    def emit(_: Any, builder: Any, x: Any, first: Any) -> Any:
        if not _along_tile(tile):
            return builder.fadd(first, x)
        # Only whole halves cross the middle, because any other such shuffle is slow.
        zero = x.type([-0.0] * TILE)
        within = builder.fadd(builder.fadd(first, x), _shuffle(builder, x, zero, (4, 0, 6, 2)))
        pairs = builder.fadd(x, _shuffle(builder, x, x, (1, 0, 3, 2)))
        return builder.fadd(within, _shuffle(builder, zero, pairs, (0, 1, 4, 5)))

    return tile, emit


@builtin
def preceding(tile: Any, earlier: Any) -> Any:
    """Each element's left neighbour, the first one's being the end of the tile `earlier`."""
    if not _along_tile(tile):
        return tile, lambda _, builder, x, before: before
    return tile, lambda _, builder, x, before: _shuffle(builder, before, x, range(TILE - 1, 2 * TILE - 1))


@builtin
def element(tile: Any, index: Any) -> Any:
    if not _along_tile(tile):
        return tile, lambda _, builder, x, i: x
    return types.float64, lambda _, builder, x, i: builder.extract_element(x, i)


@builtin
def tile_of(*elements: Any) -> Any:
    """Scalars stored one by one and loaded as a vector stall the processor; build it in a register."""
    result = Vector(TILE, False)
    return result, lambda _, builder, *values: packed(builder, values)


def packed(builder: Any, values: Any) -> Any:
    vector = ir.VectorType(DOUBLE, len(values))(ir.Undefined)
    for index, value in enumerate(values):
        vector = builder.insert_element(vector, value, INT32(index))
    return vector
