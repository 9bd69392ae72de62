"""The log of changes: appending to it, syncing it in the background, and reading it after a crash.

Records are numbered through all the log's files, and each file is named after its generation.
"""

import contextlib
import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from rls_service import atomic
from rls_service.protocol import Code, ServiceError
from rls_service.protocol.replies import encode
from rls_service.server.engine.journal import Journal
from rls_service.server.storage import records
from rls_service.server.storage.records import NewFile, Reader, Record, StateError
from rls_service.server.storage.window import Window

log = logging.getLogger(__name__)

_SYNC_SECONDS = 0.5
_RESERVE_BYTES = 64 * 1024
_LOW_BYTES = 4096
_SECTOR_BYTES = 512


def new_log_file(path: Path) -> NewFile:
    file = NewFile(path)
    try:
        file.publish()
    except OSError:
        file.abandon()
        raise
    return file


class Log(Journal):
    """Space is taken, as zeros, before a change is made. So a full disk refuses it, and loses nothing."""

    def __init__(self, file: NewFile, number: int, sync_always: bool, wake: Callable[[], None]) -> None:
        super().__init__()
        self.number = number  # Of the last record written.
        self.size = self._allocated = file.size
        self.room = 0
        self.full = False
        self.failure: OSError | None = None
        self._file = file
        self._window = Window()
        self._synced = number
        self._sync_always = sync_always
        self._wake = wake
        self._retired: list[int] = []
        self._sync_lock = threading.Lock()
        self._dirty, self._closing = threading.Event(), threading.Event()
        self._syncer = threading.Thread(target=self._sync_when_dirty, name="log-sync", daemon=True)
        self._syncer.start()

    def make_room(self, size: int) -> None:
        extra = int(size - self.room) + _RESERVE_BYTES
        try:
            self._grow(extra)
        except OSError as error:
            if not self.full:
                log.error("refusing changes, since %s cannot grow: %s", self._file.path, error.strerror)
            self.full = True
            raise ServiceError(Code.STORAGE, f"the server cannot store this: {error.strerror}") from None
        if self.full:
            log.info("there is room on the disk again")
        self.full = False

    def _grow(self, extra: int) -> None:
        records.write_at(self._file.file, bytes(extra), self._allocated)
        self._allocated += extra
        self.room += extra

    def commit(self) -> None:
        """Write `items` as one record. They then survive the process."""
        body, window = encode(self.items), self._window
        size = len(body) + records.FRAMING_BYTES
        if size <= window.ready:
            records.put(window.write, self._file.seed, self.number + 1, self._synced, body)
        else:
            record = records.pack(self._file.seed, self.number + 1, self._synced, body)
            records.write_at(self._file.file, record, self.size)
        window.ready = 0
        self.number += 1
        self.size += size
        self.room = self._allocated - self.size - self.held
        if self._sync_always:
            self.sync()
        if self.confirm is not None:
            self.confirm()

    def sync_soon(self) -> None:
        """Call it after `commit`, once the replies are sent: it can wake a thread."""
        if not (self._sync_always or self._dirty.is_set()):
            self._dirty.set()

    def get_ready(self) -> None:
        """Use a spare moment to do what would otherwise hold up the next sample."""
        if self._window.ready or self._sync_always or self.full or not self.room:
            return
        if self.room < _LOW_BYTES:
            with contextlib.suppress(OSError):  # `make_room` reports it, when a change has to be refused.
                self._grow(_RESERVE_BYTES)
        self._window.move(self._file.file, self.size, self._allocated)

    def continue_in(self, file: NewFile) -> None:
        """Write to another file from now on. Call it between batches."""
        records.write_at(file.file, bytes(self.held), file.size)
        self._window.close()
        # In this order, so that a sync running meanwhile misses neither file.
        self._retired.append(self._file.file)
        self._file, self.size = file, file.size
        self._allocated, self.room = file.size + self.held, 0

    def sync(self) -> None:
        """Wait until all that is written is on the disk. Any thread may call it."""
        with self._sync_lock:
            if self.failure:  # After a failed sync the kernel may drop the pages, and report success.
                raise self.failure
            number, current = self.number, self._file.file
            try:
                for file in {current, *self._retired}:
                    os.fsync(file)
                    if file != current and file != self._file.file:
                        self._retired.remove(file)
                        os.close(file)
            except OSError as error:
                self.failure = error
                self._wake()
                raise
            self._synced = number

    def close(self) -> None:
        self._window.close()
        self._closing.set()
        self._dirty.set()
        self._syncer.join()
        for file in (self._file.file, *self._retired):
            os.close(file)

    def _sync_when_dirty(self) -> None:
        last_round = False
        while not last_round:
            if not self._closing.is_set():
                self._dirty.wait()
            last_round = self._closing.wait(_SYNC_SECONDS)
            self._dirty.clear()
            try:
                self.sync()
            except OSError:
                return  # The loop finds it in `failure`.


class LogReader:
    """The records after number `start`, as far as they are intact and in order."""

    def __init__(self, paths: list[Path], start: int) -> None:
        self.number = start
        self._readers = [Reader(path, path.read_bytes()) for path in paths]

    def __iter__(self) -> Iterator[Record]:
        for index, reader in enumerate(self._readers):
            for record in reader:
                if record.number != self.number + 1:
                    break
                self.number += 1
                yield record
            if reader.data[reader.offset :].strip(b"\0"):
                self._check_tail(reader, self._readers[index + 1 :])
                return

    def trim(self) -> None:
        """Cut off what follows the last good record, so that the log can go on from there."""
        for reader in reversed(self._readers):
            if torn := len(reader.data[reader.offset :].rstrip(b"\0")):
                log.warning("dropping %d bytes of an unfinished write from %s", torn, reader.path)
            os.truncate(reader.path, reader.offset)
            atomic.sync(reader.path)

    def _check_tail(self, reader: Reader, later_files: list[Reader]) -> None:
        """Raise unless a crash explains what follows the last good record.

        A killed process leaves one record cut short. A power cut can also leave holes, of whole zeroed
        sectors, before records that are intact, but only among those that were not yet synced.
        """
        here = list(reader.stragglers())
        later = [record for _, record in here] + [r for other in later_files for _, r in other.stragglers()]
        bad_until = here[0][0] if here else len(reader.data.rstrip(b"\0"))
        if later:
            explained = all(record.synced <= self.number for record in later) and (
                bad_until == reader.offset or not here or _has_hole(reader.data, reader.offset, bad_until)
            )
        else:
            explained = not reader.looks_whole() or _has_hole(reader.data, reader.offset, bad_until)
        if not explained:
            raise StateError(f"{reader.path} is damaged at byte {reader.offset}")


def _has_hole(data: bytes, start: int, end: int) -> bool:
    first_boundary = start - start % _SECTOR_BYTES + _SECTOR_BYTES
    edges = [start, *range(first_boundary, end + 1, _SECTOR_BYTES)]
    return any(not data[a:b].strip(b"\0") for a, b in itertools.pairwise(edges))
