"""An estimator as it is stored: its spec and named arrays, whatever the layout in memory.

The arrays come in sections. The core is what was learned, and changes only with the format. Each other one
is a monitor's working state, and starts afresh in a release that keeps another version of it.
"""

import functools
import itertools
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rls_service import atomic, format_1, packing

FORMAT = 2
CORE = ("core", 1)  # a section's name and version
_MAGIC = b"RLSSNAP\n"
_HEADER = len(_MAGIC) + 8

Fields = tuple[tuple[str, tuple[int, ...]], ...]
_FORMAT_1 = tuple[dict[str, Any], Fields, bytes]
Arrays = dict[str, NDArray[np.float64]]


class ImpossibleState(ValueError):
    """A snapshot is well formed, but holds a value that no estimator can go on from."""


class StoredSection(NamedTuple):
    name: str
    version: int
    fields: Fields  # each array's name and shape


class Snapshot(NamedTuple):
    spec: dict[str, Any]
    sections: tuple[StoredSection, ...]
    values: bytes  # the arrays one after another, as little-endian float64 in row order

    @classmethod
    def from_format_1(cls, spec: dict[str, Any], fields: Fields, values: bytes) -> "Snapshot":
        return cls.of(spec, format_1.migrate(_split(fields, values)))

    @classmethod
    def of(cls, spec: dict[str, Any], sections: Mapping[tuple[str, int], Arrays]) -> "Snapshot":
        """`sections` holds each one's arrays, by its name and version."""
        described = (
            StoredSection(*key, tuple((name, array.shape) for name, array in arrays.items()))
            for key, arrays in sections.items()
        )
        values = b"".join(array.tobytes() for arrays in sections.values() for array in arrays.values())
        return cls(spec, tuple(described), values)

    def arrays(self) -> Arrays:
        return _split(tuple(field for section in self.sections for field in section.fields), self.values)

    def to_bytes(self) -> bytes:
        return bytes(self.packed())

    def packed(self) -> Any:
        """The same, or a memoryview of it, made while other threads run."""
        body = packing.Packed(self._replace(values=packing.as_bin(self.values))).parts()
        checksum = functools.reduce(lambda so_far, part: zlib.crc32(part, so_far), body, 0)
        return packing.concatenated(
            _MAGIC, FORMAT.to_bytes(4, "little"), checksum.to_bytes(4, "little"), *body
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Snapshot":
        if len(data) < _HEADER or not data.startswith(_MAGIC):
            raise ValueError("this is not an rls-service snapshot")
        version, checksum = (int.from_bytes(data[at : at + 4], "little") for at in (_HEADER - 8, _HEADER - 4))
        if not 1 <= version <= FORMAT:
            raise ValueError(f"the snapshot has format {version} and this release reads {FORMAT}: upgrade")
        if zlib.crc32(data[_HEADER:]) != checksum:
            raise ValueError("the snapshot is damaged: its checksum does not match")
        try:
            if version == 1:
                return cls.from_format_1(*msgspec.msgpack.decode(data[_HEADER:], type=_FORMAT_1))
            return msgspec.msgpack.decode(data[_HEADER:], type=cls)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise ValueError(f"the snapshot is malformed: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file whole or not at all, so that a crash never costs the previous one."""
        with atomic.replacing(Path(path).resolve()) as file:
            file.write(self.to_bytes())


def _split(fields: Fields, values: bytes) -> Arrays:
    sizes = [math.prod(shape) for _, shape in fields]
    if 8 * sum(sizes) != len(values):
        raise ValueError(f"the snapshot's values have {len(values)} bytes, not {8 * sum(sizes)}")
    flat, ends = np.frombuffer(values, "<f8"), itertools.accumulate(sizes)
    return {
        name: flat[end - size : end].reshape(shape)
        for (name, shape), size, end in zip(fields, sizes, ends, strict=True)
    }
