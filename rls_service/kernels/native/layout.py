"""Where each field lies in an estimator's flat memory, given the recipe of its stages."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import fields as core_fields
from ..core import overwhelming
from ..tracking import discarding, holding, outliers
from ..verdict import (
    changes,
    confirmation,
    excitation,
    findings,
    hearing,
    noise,
    regression,
    review,
    trusted,
    uncertainty,
)
from .buffers import KNOWN_OBJECTS
from .fields import FIELDS, Field, Region
from .recipe import Recipe
from .simd import LANES, TILE

# The fields of the step itself, which every estimator has.
_MONITORS = (
    *(review, noise, changes, confirmation, excitation, outliers, uncertainty, trusted),
    *(regression, findings, hearing, holding, discarding),
)
_HOT = (*core_fields.COMMON, *core_fields.FACTORS, *(item for each in _MONITORS for item in each.FIELDS))


class Layout:
    def __init__(self, recipe: Recipe, *, interleaved: bool) -> None:
        self.recipe, self.interleaved = recipe, interleaved
        self.stride, self.tile = (LANES, 1) if interleaved else (1, TILE)
        tiles = -(-recipe.settings["n"] // self.tile)
        triangle = self.tile**2 * tiles * (tiles + 1) // 2 if recipe.factored else 0
        self.settings = recipe.settings | {"tiles": tiles, "padded": tiles * self.tile, "triangle": triangle}
        self.settings |= {FIELDS[name].shape[0]: len(stages) for name, stages in recipe.stage_lists.items()}
        self.settings |= {"one": 1, "known_count": len(KNOWN_OBJECTS)} | overwhelming.sizes(
            recipe.settings["n"] * recipe.factored
        )
        self.settings["review_every"] = review.period(recipe.settings["n"])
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
            end += math.prod(self.stored_shape(item))
        return end + -end % (2 * self.tile)

    def _of(self, region: Region) -> Iterable[Field]:
        return (item for item in self.fields if item.region is region)

    def stored_shape(self, item: Field) -> list[int]:
        return [self.settings["padded" if size == "n" else size] for size in item.shape]

    def bytes_for(self, count: int) -> int:
        return 8 * self.stride * (self.scratch_size + self.state_size * -(-count // self.stride))

    def pins(self, *, sized: bool) -> tuple[tuple[str, int], ...]:
        """The offsets to compile in: those that never vary or, if `sized`, all that the step uses."""
        pins = {item.name: self.offsets[item.name] for item in _HOT if sized or not item.shape}
        if sized:
            pins |= {name: self.settings[name] for name in ("outputs", "tiles", "padded", "one", "triangle")}
            pins["review_every"] = self.settings["review_every"]
            pins["simulates"] = int(self.settings.get("simulates", 0))
            pins |= {"n": self.settings["n"]} if self.interleaved else {}
        return tuple(pins.items())

    def ring_pins(self) -> tuple[tuple[str, int], ...]:
        """The bounds of a dynamic model's shortest loops, which most models of a method share."""
        names = ("inputs", "channels", "product_count", "columns", "ways", "filter_order")
        pinned = self.settings.keys() if "inputs" in self.settings else ()  # a formula's vary too much
        return tuple((name, self.settings[name]) for name in names if name in pinned)

    def cells(self, name: str) -> NDArray[np.intp]:
        """A field's cells in its own shape, without padding. For U, those above the diagonal, by rows."""
        item, n = FIELDS[name], self.settings["n"]
        if item.shape == ("triangle",):
            return self.offsets[name] + self.u_index(*np.triu_indices(n if self.recipe.factored else 0, 1))
        shape = self.stored_shape(item)
        cells = self.offsets[name] + np.arange(math.prod(shape)).reshape(shape)
        return np.asarray(cells[tuple(slice(n if size == "n" else None) for size in item.shape)])

    def u_index(self, i: Any, j: Any) -> Any:
        """Where U[i, j] lies within the field U. See `piece_of` in core/update.py."""
        tile = self.tile
        square = (j // tile) * (j // tile + 1) // 2 + i // tile
        return (square * tile + j % tile) * tile + i % tile

    @cached_property
    def saved(self) -> dict[str, NDArray[np.intp]]:
        """The stored fields' cells, section by section."""
        return {item.name: self.cells(item.name) for items in self.sections.values() for item in items}

    @cached_property
    def sections(self) -> dict[Any, list[Field]]:
        sections: dict[Any, list[Field]] = {}
        for item in self._of(Region.STATE):
            sections.setdefault(item.section, []).append(item)
        return sections

    @cached_property
    def fresh(self) -> NDArray[np.float64]:
        """One estimator's state before its first sample."""
        memory = np.zeros(self.state_size)
        starts = self.recipe.starts | {"wait": self.settings["review_every"]}
        for name, cells in self.saved.items():
            memory[cells] = starts.get(name, FIELDS[name].start)
        if self.recipe.factored:
            diagonal = np.arange(self.settings["padded"])
            memory[self.offsets["U"] + self.u_index(diagonal, diagonal)] = 1.0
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
