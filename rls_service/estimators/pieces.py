"""A snapshot's values in short pieces, so that a large estimator is stored and restored without a copy."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.native.fields import FIELDS
from ..kernels.native.memory import Memory
from ..snapshot import CORE, ImpossibleState, Snapshot
from ..spec import parse_spec
from . import estimator as whole
from .estimator import Estimator
from .recipes import method_for

_CELLS = 16 * 1024


class Pieces(NamedTuple):
    outline: Snapshot  # Without its values.
    number: int
    values: Iterator[bytes]


class Impossible(ImpossibleState):
    """It carries the whole snapshot, since the pieces can't be read again."""

    def __init__(self, cause: ImpossibleState, snapshot: Snapshot) -> None:
        super().__init__(*cause.args)
        self.snapshot = snapshot


def of_estimator(estimator: Estimator) -> Pieces:
    """The estimator must not change until they have all been read, which another thread may do."""
    method, memory = estimator._method, estimator._memory
    spans = [span for cells in method.layout.saved.values() for span in _spans(cells, memory.count)]
    values = (memory.cells.take(_located(memory, *span)).tobytes() for span in spans)
    return Pieces(Snapshot(method.spec_dict, method.sections, b""), len(spans), values)


def of_snapshot(snapshot: Snapshot) -> Pieces:
    starts = range(0, len(snapshot.values), 8 * _CELLS)
    values = (snapshot.values[start : start + 8 * _CELLS] for start in starts)
    return Pieces(snapshot._replace(values=b""), len(starts), values)


def restore(outline: Snapshot, values: Iterable[bytes]) -> Estimator:
    """As `restore` does for a whole snapshot. The values may be cut anywhere."""
    method = method_for(parse_spec(outline.spec), False)
    if not any(section[:2] == CORE and section in outline.sections for section in method.sections):
        return _restore_whole(outline._replace(values=b"".join(values)))  # It has to be refitted.
    estimator, stream = Estimator.from_spec(method.spec, sized=False), _Stream(values)
    possible = True
    for section in outline.sections:
        for name, shape in section.fields:
            if section in method.sections:
                possible &= _read_field(estimator, name, stream)
            else:  # A monitor of another version starts afresh.
                for done in range(0, size := math.prod(shape), _CELLS):
                    stream.read(8 * min(_CELLS, size - done))
    stream.check_ended()
    return estimator if possible else _restore_whole(estimator.snapshot())  # That says what is wrong.


def _read_field(estimator: Estimator, name: str, stream: "_Stream") -> bool:
    """False if a value is outside its limits. `Memory.first_invalid` would take several times the state."""
    layout, memory, limits = estimator._method.layout, estimator._memory, FIELDS[name].limits
    possible = True
    for span in _spans(layout.saved[name], memory.count):
        cells = _located(memory, *span)
        values = np.frombuffer(stream.read(8 * cells.size), "<f8")
        memory.cells.put(cells, values)
        if limits:
            least, most = layout._resolved(limits)
            possible &= bool(least <= values.min() and values.max() <= most)
    return possible


def _restore_whole(snapshot: Snapshot) -> Estimator:
    try:
        return whole.restore(snapshot)
    except ImpossibleState as cause:
        raise Impossible(cause, snapshot) from None


def _spans(cells: NDArray[np.intp], count: int) -> Iterator[tuple[NDArray[np.intp], range]]:
    """A field of all members in a snapshot's order: the whole field of some, or a part of one's."""
    flat = cells.ravel()
    step = max(1, _CELLS // max(1, flat.size))
    for first in range(0, count, step):
        for start in range(0, flat.size, _CELLS):
            yield flat[start : start + _CELLS], range(first, min(first + step, count))


def _located(memory: Memory, cells: NDArray[np.intp], members: range) -> NDArray[np.intp]:
    return memory._located(cells, np.arange(members.start, members.stop))


class _Stream:
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._piece = iter(pieces), io.BytesIO()

    def read(self, size: int) -> bytes:
        data = self._piece.read(size)
        while len(data) < size:
            if (piece := next(self._pieces, None)) is None:
                raise ValueError("the snapshot has fewer values than its arrays need")
            self._piece = io.BytesIO(piece)
            data += self._piece.read(size - len(data))
        return data

    def check_ended(self) -> None:
        if self._piece.read(1) or any(self._pieces):
            raise ValueError("the snapshot has more values than its arrays need")
