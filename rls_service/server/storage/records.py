"""The format that checkpoints, logs and recordings share: a header, then numbered and checksummed records."""

import os
import secrets
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from rls_service import atomic

FORMAT = 2

_SIGNATURE = b"RLSSTORE"
_FILE_HEADER = struct.Struct("<8sII")  # Signature, format, and the seed of the checksums.
_MARK = b"\xf1rec"
_RECORD_HEADER = struct.Struct("<4sQQQ")  # Mark, length, number, and the last number known to be synced.
_CHECKSUM = struct.Struct("<Ic")
_END = b"\n"  # Never zero, unlike reserved space: it shows that a write got to its end.
_CHUNK_BYTES = 256 * 1024
# Syncing a large file all at once would hold up the log, which shares the file system's journal.
_UNSYNCED_BYTES = 8 * 1024 * 1024

HEADER_BYTES = _FILE_HEADER.size + _CHECKSUM.size


class StateError(OSError):
    """Stored state that cannot be used. Nothing has been changed."""


class Damaged(StateError):
    """A state folder that lacks something, or holds something that it should not."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}. Bring back a backup with `rls-service restore`, "
            "or keep what is left with `rls-service salvage`"
        )
        self.cause = cause


class NewerFormat(StateError):
    """Not damage, so there is nothing to salvage: a later release can read it."""

    def __init__(self, path: Path, version: int, known: int = FORMAT) -> None:
        super().__init__(f"{path} has format {version}, and this release reads {known}: upgrade it")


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


def pack(seed: int, number: int, synced: int, body: bytes | memoryview) -> bytes:
    record = _RECORD_HEADER.pack(_MARK, len(body), number, synced) + body
    return record + _CHECKSUM.pack(zlib.crc32(record, seed), _END)


def parts_of(seed: int, number: int, synced: int, body: list[Any]) -> list[Any]:
    """As `pack`, for a body in several buffers, which are not copied."""
    parts = [_RECORD_HEADER.pack(_MARK, sum(map(len, body)), number, synced), *body]
    for part in parts:
        seed = zlib.crc32(part, seed)
    return [*parts, _CHECKSUM.pack(seed, _END)]


class Reader:
    """The records of one file, of which it holds one at a time. `offset` is where those read so far end.

    A `seed` known from elsewhere lets it read a file whose header is damaged.
    """

    def __init__(self, path: Path, seed: int | None = None) -> None:
        self.path, self.offset = path, HEADER_BYTES
        self._file = path.open("rb", _CHUNK_BYTES)
        self.size = os.fstat(self._file.fileno()).st_size
        try:
            self.format, self.seed = self._read_header()
        except StateError as error:
            if seed is None or isinstance(error, NewerFormat):
                self.close()
                raise
            self.format, self.seed = FORMAT, seed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Record]:
        while record := self._record_at(self.offset):
            yield record
            self.offset = record.end

    def damage(self) -> StateError:
        return StateError(f"{self.path} is damaged at byte {self.offset}")

    def read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)

    def stragglers(self) -> Iterator[tuple[int, Record]]:
        """The intact records from `offset` on, with where each starts, whatever lies between them."""
        position = self.offset
        while position < self.size:
            if record := self._record_at(position):
                yield position, record
                position = record.end
            else:
                found = self.read(position + 1, _CHUNK_BYTES + len(_MARK)).find(_MARK)
                position += 1 + (_CHUNK_BYTES if found < 0 else found)

    def written_end(self) -> int:
        """Where the zeros at the file's end begin, or `offset` if nothing else follows it."""
        for end in range(self.size, self.offset, -_CHUNK_BYTES):
            start = max(self.offset, end - _CHUNK_BYTES)
            if written := len(self.read(start, end - start).rstrip(b"\0")):
                return start + written
        return self.offset

    def looks_whole(self) -> bool:
        """Whether the record at `offset` was written to its end, though it fails its checksum."""
        end = self._end_of(self.offset, self.read(self.offset, _RECORD_HEADER.size))
        return end is not None and self.read(end - 1, 1) == _END

    def _read_header(self) -> tuple[int, int]:
        header = self.read(0, HEADER_BYTES)
        if len(header) < HEADER_BYTES or not header.startswith(_SIGNATURE):
            raise StateError(f"{self.path} is damaged, or is not a file of rls-service")
        _, version, seed = _FILE_HEADER.unpack_from(header)
        if _CHECKSUM.unpack_from(header, _FILE_HEADER.size) != (
            zlib.crc32(header[: _FILE_HEADER.size]),
            _END,
        ):
            raise StateError(f"{self.path} is damaged: its header, of format {version}, fails its checksum")
        if version > FORMAT:
            raise NewerFormat(self.path, version)
        return version, seed

    def _end_of(self, start: int, header: bytes) -> int | None:
        if len(header) < _RECORD_HEADER.size:
            return None
        end = start + _RECORD_HEADER.size + _RECORD_HEADER.unpack(header)[1] + _CHECKSUM.size
        return end if end <= self.size else None

    def _record_at(self, start: int) -> Record | None:
        header = self.read(start, _RECORD_HEADER.size)
        if not header.startswith(_MARK) or (end := self._end_of(start, header)) is None:
            return None
        _, length, number, synced = _RECORD_HEADER.unpack(header)
        rest = memoryview(self._file.read(length + _CHECKSUM.size))
        body = rest[:length]
        if rest[length:] != _CHECKSUM.pack(zlib.crc32(body, zlib.crc32(header, self.seed)), _END):
            return None
        return Record(number, synced, body, end)


def write_at(file: int, data: bytes, offset: int) -> None:
    written = os.pwrite(file, data, offset)
    while written < len(data):
        written += os.pwrite(file, memoryview(data)[written:], offset + written)


class NewFile:
    """A file that takes its name only when it is safely on disk. Closing it before that removes it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._draft = path.with_name(path.name + ".draft")
        self._file = os.open(self._draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        header, self.seed = new_header()
        self.size = self._records = self._synced_size = 0
        self._published = False
        try:
            self._write(header)
        except OSError:
            self.close()
            raise

    def append(self, body: bytes) -> None:
        self._write(pack(self.seed, self._records, 0, body))
        self._records += 1
        if not self._published and self.size > self._synced_size + _UNSYNCED_BYTES:
            atomic.sync_open(self._file)
            self._synced_size = self.size

    def publish(self) -> None:
        atomic.sync_open(self._file)
        atomic.publish(self._draft, self.path)
        self._published = True

    def close(self) -> None:
        os.close(self._file)
        self._draft.unlink(missing_ok=True)

    def _write(self, data: bytes) -> None:
        write_at(self._file, data, self.size)
        self.size += len(data)
