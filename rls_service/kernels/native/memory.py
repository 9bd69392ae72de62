"""The flat float64 memory that estimators live in, and reading and writing it by name."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .interpreted import Handle
from .jit import INTERPRETED
from .program import Program

_LINE = 8  # cells in a cache line


class Memory:
    """The state of `count` estimators. Compiled code takes `handle` in place of any arrays."""

    __slots__ = ("_program", "cells", "count", "handle")

    def __init__(self, program: Program, count: int, shared: NDArray[np.float64] | None = None) -> None:
        layout = program.layout
        self._program, self.count = program, count
        groups = -(-count // layout.stride) if shared is None else 0
        data = _LINE + layout.scratch_size * layout.stride
        size = data + groups * layout.state_size * layout.stride
        buffer = np.zeros(size + _LINE - 1)
        address = buffer.ctypes.data
        skip = -address // 8 % _LINE
        self.cells = buffer[skip + data : skip + size]
        self._grouped()[:] = layout.fresh[:, None]
        start = address + 8 * skip
        self.handle: Any = start
        # The handle points to the four parts of a State.
        own = start + 8 * data if shared is None else shared.ctypes.data
        buffer[skip : skip + 4].view(np.int64)[:] = own, start + 8 * _LINE, 0, program.plan_address
        if INTERPRETED:
            cells = self.cells if shared is None else shared
            self.handle = Handle(layout, *program.tables, cells, buffer[skip + _LINE : skip + data])

    def _grouped(self) -> NDArray[np.float64]:
        layout = self._program.layout
        return self.cells.reshape(-1, layout.state_size, layout.stride)

    def for_another_thread(self) -> "Memory":
        """A handle to the same estimators, with scratch space of its own."""
        return Memory(self._program, self.count, self.cells)

    def read(self, name: str, members: Any = None) -> NDArray[np.float64]:
        """A copy of a field, with the members (all, by default) along the first axis."""
        cells = self._program.layout.saved[name]
        if members is not None:
            return self.cells[self._located(cells, members)]
        if self.count == self._program.layout.stride == 1:
            return self.cells[cells[None]]
        values = self._grouped()[:, cells.ravel()].transpose(0, 2, 1)
        return values.reshape(len(values) * values.shape[1], *cells.shape)[: self.count]

    def write(self, name: str, values: ArrayLike, members: Any = None) -> None:
        members = np.arange(self.count) if members is None else members
        self.cells[self._located(self._program.layout.saved[name], members)] = values

    def write_at(self, name: str, members: Any, indices: Any, values: ArrayLike) -> None:
        """Write each member's own `indices` of a field."""
        layout = self._program.layout
        self.cells[self._located(layout.offsets[name], members)[:, None] + indices * layout.stride] = values

    def fill(self, single: "Memory") -> None:
        """Make every member a copy of a single estimator of the same spec."""
        layout = self._program.layout
        one = layout.fresh.copy()
        for name, cells in layout.saved.items():
            one[cells] = single.read(name)[0]
        self._grouped()[:] = one[:, None]

    def first_invalid(self) -> str | None:
        """The name of a field that is outside its limits, if any is."""
        layout = self._program.layout
        cells, least, most = layout.limits
        values = self._grouped()[:, cells]
        valid = (values >= least) & (values <= most)
        if valid.all():
            return None
        cell = cells[np.argmin(valid.all(axis=(0, 2)))]
        return next(name for name, field in layout.saved.items() if cell in field)

    def _located(self, cells: NDArray[np.intp] | int, members: Any) -> NDArray[np.intp]:
        layout = self._program.layout
        lanes = members % layout.stride
        return np.add.outer((members - lanes) * layout.state_size + lanes, cells * layout.stride)
