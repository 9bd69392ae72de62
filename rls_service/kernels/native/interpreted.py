"""What the kernels run on with NUMBA_DISABLE_JIT=1: each compiled primitive again, in plain Python.

Every index is checked, and a field that the recipe lacks is an error. The functions here have the names of
those in simd.py, state.py and buffers.py, and are the shortest statement of what each of them does.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .fields import FIELDS, Field, Region

if TYPE_CHECKING:
    from .layout import Layout
    from .state import Form

_ARRAY: Any = np.ndarray


class _Immutable(np.ndarray):
    """Compiled vectors are values, so `a += b` must not change what else holds `a`."""

    __iadd__, __isub__, __imul__ = _ARRAY.__add__, _ARRAY.__sub__, _ARRAY.__mul__
    __itruediv__, __iand__, __ior__ = _ARRAY.__truediv__, _ARRAY.__and__, _ARRAY.__or__


class Tile(_Immutable):
    """Neighbouring parameters. With two axes it is a square of U, indexed [column, row]."""


class Lanes(_Immutable):
    """One number from each of several estimators."""


def _like(result: Any, *operands: Any) -> Any:
    for operand in operands:
        if isinstance(operand, _Immutable):
            return result.view(type(operand))
    return np.float64(result)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return _like(np.where(condition, chosen, otherwise).astype(float), condition, chosen, otherwise)


def least(first: Any, second: Any) -> Any:
    return where(first < second, first, second)


def most(first: Any, second: Any) -> Any:
    return where(first > second, first, second)


magnitude, square_root, inverted = np.abs, np.sqrt, np.logical_not


def anywhere(mask: Any) -> bool:
    return bool(np.asarray(mask).any())


def everywhere(mask: Any) -> bool:
    return bool(np.asarray(mask).all())


def in_lane(value: Any, lane: int) -> Any:
    return value[lane] if isinstance(value, Lanes) else value


def total(value: Any) -> Any:
    if not isinstance(value, Tile):
        return value
    return np.asarray(value).sum() if value.ndim == 1 else value.sum(axis=1)


def largest(tile: Any) -> Any:
    return np.asarray(tile).max() if isinstance(tile, Tile) else tile


def add_to_column(square: Any, index: int, tile: Any) -> Any:
    if not isinstance(square, Tile):
        return square + tile
    square = square.copy()
    square[index] = square[index] + tile
    return square


def running_total(tile: Any, start: Any) -> Any:
    return start + (tile.cumsum() if isinstance(tile, Tile) else tile)


def preceding(tile: Any, earlier: Any) -> Any:
    return np.concatenate([earlier[-1:], tile[:-1]]).view(Tile) if isinstance(tile, Tile) else earlier


def element(tile: Any, index: int) -> Any:
    return tile[index] if isinstance(tile, Tile) else tile


def tile_of(*elements: Any) -> Tile:
    return np.array(elements, float).view(Tile)


@dataclass(frozen=True)
class Pointer:
    numbers: Any  # a flat array
    start: int = 0

    def _checked(self, index: int) -> int:
        if not 0 <= self.start + index < len(self.numbers):
            raise IndexError(f"index {self.start + index} is outside the {len(self.numbers)} numbers given")
        return self.start + index

    def __getitem__(self, index: int) -> Any:
        return self.numbers[self._checked(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.numbers[self._checked(index)] = value


@dataclass(frozen=True)
class Handle:
    """What compiled code gets as four pointers."""

    layout: "Layout"
    entries: dict[str, int]  # each setting's value, and each other field's offset
    plan: Any
    data: Any
    scratch: Any
    given: Pointer | None = None


class InterpretedState:
    """In a debugger, `s.theta` prints the field and `s.theta.values` is an array of it."""

    def __init__(self, form: "Form", handle: Handle) -> None:
        self.__dict__.update(form=form, handle=handle, given=handle.given, tile=form.tile, lanes=form.lanes)

    def __getattr__(self, name: str) -> Any:
        form, entries = self.form, self.handle.entries
        if name in ("tiled", "squares"):
            found: Any = InterpretedState(replace(form, view=name), self.handle)
        elif name == "zero":
            found = _value(form, np.full(form.span * form.lanes, -0.0))
        elif name not in FIELDS:
            raise AttributeError(f"no kernel declares a field {name!r}")
        elif name not in entries:
            if FIELDS[name].only_if != name:
                raise LookupError(f"the recipe leaves out the field {name!r}")
            found = 0
        elif FIELDS[name].region is Region.SETTING:
            found = dict(form.pins).get(name, entries[name])
        elif FIELDS[name].shape:
            found = InterpretedCells(self, FIELDS[name])
        else:
            return self._scalar(name)[()]
        self.__dict__[name] = found
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.handle.entries:
            raise LookupError(f"the recipe leaves out the field {name!r}")
        self._scalar(name)[()] = value

    def _scalar(self, name: str) -> "InterpretedCells":
        key = "cells of " + name
        if key not in self.__dict__:
            self.__dict__[key] = InterpretedCells(self, FIELDS[name])
        return self.__dict__[key]


def _value(form: "Form", cells: Any) -> Any:
    if len(cells) == 1:
        return cells[0]
    if not form.alone:
        return cells.copy().view(Lanes)
    return cells.reshape(-1, form.tile).squeeze().copy().view(Tile)


class InterpretedCells:
    """A field of one state."""

    def __init__(self, owner: InterpretedState, field: Field) -> None:
        form, handle = owner.form, owner.handle
        self.field, self.layout = field, handle.layout
        self.form = form if field.shape and not field.integer else replace(form, view="plain")
        self.shape = handle.layout.stored_shape(field)
        start, size = handle.entries[field.name], int(np.prod(self.shape))
        if field.region is Region.CONSTANT:
            cells = handle.plan[start : start + size]
            self.values = (cells if field.integer else cells.view(float))[:, None]
        else:
            cells = getattr(handle, field.region.value)[start * form.stride :]
            self.values = np.lib.stride_tricks.as_strided(cells, (size, form.lanes), (8 * form.stride, 8))

    def __repr__(self) -> str:
        return f"{self.field.name}: {self.values.reshape(*self.shape, -1).squeeze()}"

    def _cells(self, index: Any) -> Any:
        indices, span, shape = index if isinstance(index, tuple) else (index,), self.form.span, self.shape
        if self.field.shape == ("triangle",) and len(indices) == 2:
            padded, tile = self.layout.settings["padded"], self.form.tile
            inside = min(indices) >= 0 and indices[1] < padded and indices[0] // tile <= indices[1] // tile
            first = self.layout.u_index(*indices)
        else:
            ends = (*shape[:-1], shape[-1] // span) if shape else ()
            inside = all(0 <= i < end for i, end in zip(indices, ends, strict=True))
            first = (indices[0] * shape[-1] if len(indices) == 2 else 0) + (
                indices[-1] * span if shape else 0
            )
        if not inside:
            raise IndexError(f"{self.field.name}{list(indices)} is outside its shape {shape}")
        return self.values[first : first + span].reshape(-1)

    def __getitem__(self, index: Any) -> Any:
        cells = self._cells(index)
        return int(cells[0]) if self.field.integer else _value(self.form, cells)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._cells(index)[:] = np.ravel(value)


def estimator(s: InterpretedState, index: int) -> InterpretedState:
    lane = index % s.form.stride
    start = (index - lane) * s.state_size + lane
    if not 0 <= start < len(s.handle.data):
        raise IndexError(f"the bank has no member {index}")
    return InterpretedState(s.form, replace(s.handle, data=s.handle.data[start:]))


def member(s: InterpretedState, lane: int) -> InterpretedState:
    handle = replace(s.handle, data=s.handle.data[lane:], scratch=s.handle.scratch[lane:])
    return InterpretedState(replace(s.form, alone=True), handle)


def start_afresh(s: InterpretedState) -> None:
    s.handle.data[:: s.form.stride][: s.state_size] = s.handle.layout.fresh


def reading(s: InterpretedState, numbers: Pointer, offset: int) -> InterpretedState:
    given = Pointer(numbers.numbers, numbers.start + offset)
    s.__dict__.update(given=given, handle=replace(s.handle, given=given))
    return s


def address_of(cells: InterpretedCells) -> Pointer:
    return Pointer(cells.values[:, 0])


def is_given(numbers: Pointer | None) -> bool:
    return numbers is not None


def fetch(s: InterpretedState, numbers: Pointer, start: int, step: int, left: int) -> Any:
    if not s.form.alone:
        return np.array([numbers[start + lane * step] for lane in range(s.lanes)]).view(Lanes)
    return _value(s.form, np.array([numbers[start + i] if i < left else 0.0 for i in range(s.form.span)]))


# A function's "address" is its position here.
_functions: list[Callable[..., Any]] = [lambda *_: 1 // 0]


def call(address: int, *arguments: Any) -> int:
    return _functions[address](*arguments)


def load(function: Callable[..., Any], kinds: tuple[Any, ...]) -> tuple[int, Callable[..., Any]]:
    """An address for `function`, and a way to call it with what Python passes to compiled code."""

    def entry(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(_converted, arguments, kinds))

    _functions.append(entry)
    return len(_functions) - 1, entry


def _converted(value: Any, kind: Any) -> Any:
    if isinstance(value, Handle):
        return InterpretedState(kind.form, value)
    if isinstance(value, InterpretedState) and value.form.alone != kind.form.alone:
        return InterpretedState(kind.form, value.handle)
    if type(value) is np.ndarray:
        return Pointer(value.reshape(-1))
    if type(value) is tuple:
        return kind.instance_class(*(None if each is None else Pointer(each.reshape(-1)) for each in value))
    return value
