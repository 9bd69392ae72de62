"""The format that all stored files share: a header, then numbered and checksummed records."""

import os
import secrets
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rls_service import atomic

FORMAT = 2

_SIGNATURE = b"RLSSTORE"
_FILE_HEADER = struct.Struct("<8sII")  # Signature, format, and the seed of the checksums.
_MARK = b"\xf1rec"
_RECORD_HEADER = struct.Struct("<4sQQQ")  # Mark, length, number, and the last number known to be synced.
_CHECKSUM = struct.Struct("<Ic")
_END = b"\n"  # Never zero, unlike reserved space: it shows that a write got to its end.

HEADER_BYTES = _FILE_HEADER.size + _CHECKSUM.size
FRAMING_BYTES = _RECORD_HEADER.size + _CHECKSUM.size


class StateError(OSError):
    """Stored state that cannot be used. Nothing has been changed."""


class Record(NamedTuple):
    number: int
    synced: int
    body: memoryview
    end: int


def new_header() -> tuple[bytes, int]:
    """A file's header and its seed. The seed is random, so no request's bytes can pass for a record."""
    seed = secrets.randbits(32)
    header = _FILE_HEADER.pack(_SIGNATURE, FORMAT, seed)
    return header + _CHECKSUM.pack(zlib.crc32(header), _END), seed


def pack(seed: int, number: int, synced: int, body: bytes) -> bytes:
    record = _RECORD_HEADER.pack(_MARK, len(body), number, synced) + body
    return record + _CHECKSUM.pack(zlib.crc32(record, seed), _END)


def put(write: Callable[[bytes], int], seed: int, number: int, synced: int, body: bytes) -> None:
    """Copy a record into zeroed memory. One copy can go in any order, so a kill could leave only its ends."""
    header = _RECORD_HEADER.pack(_MARK, len(body), number, synced)
    write(header)
    write(body)
    write(zlib.crc32(header + body, seed).to_bytes(4, "little"))
    write(_END)


class Reader:
    """The records of one file. After iterating, `offset` is where the intact ones end."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data, self.offset = path, data, HEADER_BYTES
        if len(data) < HEADER_BYTES or data[: len(_SIGNATURE)] != _SIGNATURE:
            raise StateError(f"{path} is damaged, or is not a file of rls-service")
        _, version, self._seed = _FILE_HEADER.unpack_from(data)
        if version > FORMAT:
            raise StateError(f"{path} has format {version}, and this release reads {FORMAT}: upgrade it")
        if _CHECKSUM.unpack_from(data, _FILE_HEADER.size) != (zlib.crc32(data[: _FILE_HEADER.size]), _END):
            raise StateError(f"{path} is damaged: its header fails its checksum")

    def __iter__(self) -> Iterator[Record]:
        while record := self._record_at(self.offset):
            yield record
            self.offset = record.end

    def stragglers(self) -> Iterator[tuple[int, Record]]:
        """The intact records from `offset` on, with where each starts, whatever lies between them."""
        position = self.offset
        while (position := self.data.find(_MARK, position)) >= 0:
            if record := self._record_at(position):
                yield position, record
            position = record.end if record else position + 1

    def looks_whole(self) -> bool:
        """Whether the record at `offset` was written to its end, though it fails its checksum."""
        end = self._end_of(self.offset)
        return end is not None and self.data[end - 1 : end] == _END

    def _end_of(self, start: int) -> int | None:
        if start + _RECORD_HEADER.size > len(self.data):
            return None
        length = _RECORD_HEADER.unpack_from(self.data, start)[1]
        end = start + _RECORD_HEADER.size + length + _CHECKSUM.size
        return end if end <= len(self.data) else None

    def _record_at(self, start: int) -> Record | None:
        if (end := self._end_of(start)) is None:
            return None
        mark, _, number, synced = _RECORD_HEADER.unpack_from(self.data, start)
        record = memoryview(self.data)[start : end - _CHECKSUM.size]
        stored = _CHECKSUM.unpack_from(self.data, end - _CHECKSUM.size)
        if mark != _MARK or stored != (zlib.crc32(record, self._seed), _END):
            return None
        return Record(number, synced, record[_RECORD_HEADER.size :], end)


def write_at(file: int, data: bytes, offset: int) -> None:
    written = os.pwrite(file, data, offset)
    while written < len(data):
        written += os.pwrite(file, memoryview(data)[written:], offset + written)


class NewFile:
    """A file that takes its name only when it is safely on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._draft = path.with_name(path.name + ".draft")
        self.file = os.open(self._draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        header, self.seed = new_header()
        self.size = self.records = 0
        try:
            self._write(header)
        except OSError:
            self.abandon()
            raise

    def append(self, body: bytes) -> None:
        self._write(pack(self.seed, self.records, 0, body))
        self.records += 1

    def publish(self) -> None:
        os.fsync(self.file)
        atomic.publish(self._draft, self.path)

    def abandon(self) -> None:
        os.close(self.file)
        self._draft.unlink(missing_ok=True)

    def _write(self, data: bytes) -> None:
        write_at(self.file, data, self.size)
        self.size += len(data)
