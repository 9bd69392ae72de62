"""Large arrays in plain values, and packing those as MessagePack without holding the interpreter's lock.

`tolist`, `tobytes` and an encoder each stop every other thread for as long as they take. numpy's copies
don't, so a large array stays `Bulk` until numpy writes it into the message.
"""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

# Up to these sizes, Python's own ways are the quicker.
_MOST_LISTED = 1024
_MOST_COPIED_BYTES = 128 * 1024

_ARRAY_32, _BIN_32, _FLOAT_64, _UINT_32, _INT_64 = 0xDD, 0xC6, 0xCB, 0xCE, 0xD3
_SMALL_MAP, _MAP_16 = 0x80, 0xDE
# It keeps a bulk's place in the encoder's output. No client can know it, so no other value holds it.
_PLACE = secrets.token_bytes(16)


class Bulk:
    """A large list or `bin` that only `pack` can encode."""

    __slots__ = ("array",)

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def least_bytes(self) -> int:
        return self.array.size * (9 if self.array.dtype.kind == "f" else 5)

    def parts(self) -> list[Any]:
        array = self.array
        if array.dtype.kind == "f":
            marker, form = _FLOAT_64, ">f8"
        else:
            marker, form = (_UINT_32, ">u4") if 0 <= array.min() <= array.max() < 2**32 else (_INT_64, ">i8")
        item = np.dtype([("marker", "u1"), ("value", form)])
        for length in reversed(array.shape[1:]):
            item = np.dtype([("marker", "u1"), ("length", ">u4"), ("value", item, (length,))])
        packed = level = np.empty(len(array), item)
        for length in array.shape[1:]:
            level["marker"], level["length"] = _ARRAY_32, length
            level = level["value"]
        level["marker"], level["value"] = marker, array
        return [_header(_ARRAY_32, len(array)), packed.view(np.uint8)]


class _Binary(Bulk):
    __slots__ = ()

    def least_bytes(self) -> int:
        return self.array.nbytes

    def parts(self) -> list[Any]:
        return [_header(_BIN_32, self.array.nbytes), flat(self.array)]


class _Labels(Bulk):
    __slots__ = ("labels",)

    def __init__(self, labels: Sequence[Any], indices: NDArray[np.intp]) -> None:
        self.labels, self.array = labels, indices

    def least_bytes(self) -> int:
        return len(self.array)

    def parts(self) -> list[Any]:
        packed = [msgspec.msgpack.encode(label) for label in self.labels]
        table = np.array(packed).view(np.uint8).reshape(len(packed), -1)  # padded to the longest
        used = np.arange(table.shape[1]) < np.array(list(map(len, packed)))[:, None]
        return [_header(_ARRAY_32, len(self.array)), table.take(self.array, 0)[used.take(self.array, 0)]]


def plain(array: NDArray[Any], binary: bool = False, bulk: bool = False) -> Any:
    """Nested lists or, if `binary`, bytes. With `bulk` a large array is not copied, and must not change."""
    if binary:
        return _Binary(array) if bulk and array.nbytes > _MOST_COPIED_BYTES else array.tobytes()
    return Bulk(array) if bulk and array.size > _MOST_LISTED else array.tolist()


def labelled(labels: Sequence[Any], indices: NDArray[np.intp], bulk: bool = False) -> Any:
    """The list of `labels[index]`, for many values of a few kinds."""
    if bulk and len(indices) > _MOST_LISTED:
        return _Labels(labels, indices)
    return [labels[index] for index in indices.tolist()]


def as_bin(data: bytes | memoryview) -> Any:
    """Bytes, as a value for `pack`."""
    return _Binary(np.frombuffer(data, np.uint8)) if len(data) > _MOST_COPIED_BYTES else data


class Packed:
    """A value that is encoded but for its bulks, so that its size is roughly known at little cost."""

    def __init__(self, value: Any) -> None:
        self._bulks: list[Bulk] = []
        self._outline = msgspec.msgpack.encode(value, enc_hook=self._set_aside)

    def _set_aside(self, bulk: Any) -> msgspec.Raw:
        if not isinstance(bulk, Bulk):
            raise NotImplementedError(f"a {type(bulk).__name__} cannot be packed")
        self._bulks.append(bulk)
        return msgspec.Raw(_PLACE)

    def least_bytes(self) -> int:
        return len(self._outline) + sum(bulk.least_bytes() - len(_PLACE) for bulk in self._bulks)

    def parts(self) -> list[Any]:
        """The message as runs of bytes. A large `bin` is not copied."""
        first, *others = self._outline.split(_PLACE)
        parts: list[Any] = [first]
        for bulk, following in zip(self._bulks, others, strict=True):
            parts += [*bulk.parts(), following]
        return parts

    def whole(self) -> Any:
        """Bytes, or a memoryview of them."""
        return concatenated(*self.parts()) if self._bulks else self._outline


def pack(value: Any) -> Any:
    """MessagePack, as bytes or a memoryview of them."""
    return Packed(value).whole()


def map_header(count: int) -> bytes:
    """What stands before a map's keys and values."""
    return bytes([_SMALL_MAP + count]) if count < 16 else bytes([_MAP_16]) + count.to_bytes(2, "big")


def concatenated(*parts: Any) -> Any:
    """Runs of bytes as one: bytes, or a memoryview of them."""
    if sum(map(len, parts)) <= _MOST_COPIED_BYTES:
        return b"".join(parts)
    return np.concatenate([np.frombuffer(part, np.uint8) for part in parts]).data


def flat(array: NDArray[Any]) -> memoryview:
    """An array's bytes in row order, not copied unless they have to be."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _header(marker: int, length: int) -> bytes:
    return bytes([marker]) + length.to_bytes(4, "big")
