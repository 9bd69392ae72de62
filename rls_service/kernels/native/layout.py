"""Where each field lies in an estimator's flat memory, given the recipe of its stages."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import fields as core_fields
from ..core import overwhelming
from ..tracking import evidence, guard
from ..verdict import monitor
from .fields import FIELDS, Field, Region
from .simd import LANES, TILE

Stage = Callable[..., Any]
_HOT = (*core_fields.COMMON, *monitor.FIELDS, *guard.FIELDS, *core_fields.FACTORS, *evidence.FIELDS)


@dataclass
class Recipe:
    """What a model and its options ask of the kernels. See step.py for the kinds of stage."""

    settings: dict[str, int]
    fields: list[Field] = field(default_factory=list)
    constants: dict[str, ArrayLike] = field(default_factory=dict)
    starts: dict[str, ArrayLike] = field(default_factory=dict)  # where a field's own start won't do
    before: list[Stage] = field(default_factory=list)
    screens: list[Stage] = field(default_factory=list)
    after: list[Stage] = field(default_factory=list)
    # Functions that stages `call`, with their arguments after the state, by the setting for the address.
    called: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    commands: list[Stage] = field(default_factory=list)  # called from Python
    factored: bool = True  # False if a stage brings its own gain and there is no U

    @property
    def stages(self) -> list[Stage]:
        return self.before + self.screens + self.after


class Layout:
    def __init__(self, recipe: Recipe, *, interleaved: bool) -> None:
        self.recipe, self.interleaved = recipe, interleaved
        self.stride, self.tile = (LANES, 1) if interleaved else (1, TILE)
        tiles = -(-recipe.settings["n"] // self.tile)
        triangle = self.tile**2 * tiles * (tiles + 1) // 2 if recipe.factored else 0
        self.settings = recipe.settings | {"tiles": tiles, "padded": tiles * self.tile, "triangle": triangle}
        self.settings |= {"one": 1} | overwhelming.sizes(recipe.settings["n"] * recipe.factored)
        self.offsets: dict[str, int] = {}
        self.fields = list(dict.fromkeys((*_HOT, *core_fields.INBOX, *overwhelming.FIELDS, *recipe.fields)))
        self.state_size = self.settings["state_size"] = self._place(Region.STATE)
        self.scratch_size = self._place(Region.SCRATCH)

    def _place(self, region: Region) -> int:
        """The common scalars come first, so that their offsets are the same for every estimator."""
        end = 0
        for item in sorted(self._of(region), key=lambda item: (item not in _HOT, bool(item.shape))):
            if {"n", "triangle"} & set(item.shape):
                end += -end % self.tile
            self.offsets[item.name] = end
            end += math.prod(self._stored_shape(item))
        return end + -end % (2 * self.tile)

    def _of(self, region: Region) -> Iterable[Field]:
        return (item for item in self.fields if item.region is region)

    def _stored_shape(self, item: Field) -> list[int]:
        return [self.settings["padded" if size == "n" else size] for size in item.shape]

    def bytes_for(self, count: int) -> int:
        return 8 * self.stride * (self.scratch_size + self.state_size * -(-count // self.stride))

    def pins(self, *, sized: bool) -> tuple[tuple[str, int], ...]:
        """The offsets to compile in: those that never vary or, if `sized`, all that the step uses."""
        pins = {item.name: self.offsets[item.name] for item in _HOT if sized or not item.shape}
        if sized:
            pins |= {name: self.settings[name] for name in ("outputs", "tiles", "padded", "one")}
            pins |= {"n": self.settings["n"]} if self.interleaved else {}
        return tuple(pins.items())

    def ring_pins(self) -> tuple[tuple[str, int], ...]:
        """The bounds of a dynamic model's shortest loops, which most models of a method share."""
        names = ("inputs", "channels", "product_count", "review_size")
        return tuple((name, self.settings[name]) for name in names if name in self.settings)

    def cells(self, name: str) -> NDArray[np.intp]:
        """A field's cells in its own shape, without padding. For U, those above the diagonal, by rows."""
        item, n = FIELDS[name], self.settings["n"]
        if name == "U":
            return self._u_cells(*np.triu_indices(n if self.recipe.factored else 0, 1))
        shape = self._stored_shape(item)
        cells = self.offsets[name] + np.arange(math.prod(shape)).reshape(shape)
        return np.asarray(cells[tuple(slice(n if size == "n" else None) for size in item.shape)])

    def _u_cells(self, i: NDArray[np.intp], j: NDArray[np.intp]) -> NDArray[np.intp]:
        tile = self.tile
        square = (j // tile) * (j // tile + 1) // 2 + i // tile
        return self.offsets["U"] + (square * tile + j % tile) * tile + i % tile

    @cached_property
    def saved(self) -> dict[str, NDArray[np.intp]]:
        return {item.name: self.cells(item.name) for item in self._of(Region.STATE)}

    @cached_property
    def fresh(self) -> NDArray[np.float64]:
        """One estimator's state before its first sample."""
        memory = np.zeros(self.state_size)
        for name, cells in self.saved.items():
            memory[cells] = self.recipe.starts.get(name, FIELDS[name].start)
        if self.recipe.factored:
            diagonal = np.arange(self.settings["padded"])
            memory[self._u_cells(diagonal, diagonal)] = 1.0
        return memory

    @cached_property
    def limits(self) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
        """The cells whose fields have limits, with the least and the most that each may hold."""
        limited = [
            (cells.ravel(), FIELDS[name].limits) for name, cells in self.saved.items() if FIELDS[name].limits
        ]
        ends = np.concatenate([np.tile(self._resolved(limits), (len(cells), 1)) for cells, limits in limited])
        return np.concatenate([cells for cells, _ in limited]), ends[:, :1], ends[:, 1:]

    def _resolved(self, limits: Any) -> list[float]:
        return [self.settings[end] - 1 if isinstance(end, str) else end for end in limits]
