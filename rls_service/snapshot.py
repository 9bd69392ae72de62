"""An estimator as it is stored: its spec and named arrays, whatever the layout in memory."""

import math
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rls_service import atomic

FORMAT = 1
_MAGIC = b"RLSSNAP\n"
_HEADER = len(_MAGIC) + 8

Fields = tuple[tuple[str, tuple[int, ...]], ...]


class ImpossibleState(ValueError):
    """A snapshot is well formed, but holds a value that no estimator can go on from."""


class Snapshot(NamedTuple):
    spec: dict[str, Any]
    fields: Fields  # each array's name and shape
    values: bytes  # the arrays one after another, as little-endian float64 in row order

    def arrays(self) -> dict[str, NDArray[np.float64]]:
        sizes = [math.prod(shape) for _, shape in self.fields]
        if 8 * sum(sizes) != len(self.values):
            raise ValueError(f"the snapshot's values have {len(self.values)} bytes, not {8 * sum(sizes)}")
        parts = np.split(np.frombuffer(self.values, "<f8"), np.cumsum(sizes)[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.fields, parts, strict=True)}

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return _MAGIC + FORMAT.to_bytes(4, "little") + zlib.crc32(body).to_bytes(4, "little") + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "Snapshot":
        if len(data) < _HEADER or not data.startswith(_MAGIC):
            raise ValueError("this is not an rls-service snapshot")
        version, checksum = (int.from_bytes(data[at : at + 4], "little") for at in (_HEADER - 8, _HEADER - 4))
        if version != FORMAT:
            raise ValueError(f"the snapshot has format {version} and this release reads {FORMAT}: upgrade")
        if zlib.crc32(data[_HEADER:]) != checksum:
            raise ValueError("the snapshot is damaged: its checksum does not match")
        try:
            return msgspec.msgpack.decode(data[_HEADER:], type=cls)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise ValueError(f"the snapshot is malformed: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file whole or not at all, so that a crash never costs the previous one."""
        with atomic.replacing(Path(path).resolve()) as file:
            file.write(self.to_bytes())
