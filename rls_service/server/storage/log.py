"""The log of changes: appending to it, and syncing it in the background.

Records are numbered through all the log's files, and each file is named after its generation.
"""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from rls_service import atomic
from rls_service.packing import Packed, as_bin
from rls_service.protocol import Code, ServiceError
from rls_service.protocol.replies import encode
from rls_service.server.engine.journal import Journal
from rls_service.server.storage import records, space
from rls_service.server.storage.folder import Folder
from rls_service.server.storage.records import Reader

log = logging.getLogger(__name__)

_SYNC_SECONDS = 0.5
_RESERVE_BYTES = 64 * 1024
_SURPLUS_BYTES = 4 * _RESERVE_BYTES  # More unused room than this is given back.
_LOW_BYTES = 4096
_CHECK_HOLDS_SECONDS = 0.01


class LogFile:
    """A log that ends with its last record, opened to take more."""

    def __init__(self, path: Path) -> None:
        with Reader(path) as reader:
            self.seed, self.size = reader.seed, reader.size
        self.path, self.allocated = path, self.size
        self.descriptor = os.open(path, os.O_RDWR)
        self._name, self._status = os.fsencode(path), os.fstat(self.descriptor)

    def grow(self, extra: int, least: int) -> float:
        """Returns the bytes that are still free on the disk."""
        free = space.extend(self.descriptor, self.allocated, extra, least)
        self.allocated += extra
        return free

    def shrink(self, surplus: int) -> None:
        if not self.is_in_place():  # Setting its length could hide that it was cut.
            return
        self.allocated -= surplus
        with contextlib.suppress(OSError):  # It is then given back with the whole file.
            os.ftruncate(self.descriptor, self.allocated)

    def is_in_place(self) -> bool:
        before = self.allocated  # Another thread may be changing it.
        try:
            status = os.stat(self._name)
        except OSError:
            return False
        return os.path.samestat(status, self._status) and status.st_size >= min(before, self.allocated)


class Log(Journal):
    """Before a change is made, its space is taken and the folder is seen to be there.

    So a full disk or a lost folder refuses it, and loses nothing. Until `continue_in`, all is refused.
    """

    def __init__(
        self, folder: Folder, number: int, sync_always: bool, wake: Callable[[], None],
        on_space: Callable[[float], None],
    ) -> None:  # fmt: skip
        """`on_space` is told the disk's free bytes now and then, and 0 when the log can't grow."""
        super().__init__()
        self.number = number  # Of the last record written.
        self.size = self.room = 0
        self.full = self.closed = True
        self.failure: OSError | None = None
        self.owed: Callable[[], int] | None = None  # The bytes that a checkpoint under way has yet to write.
        self._folder = folder
        self._file: LogFile
        self._unchecked_room = 0.0  # Kept out of `room`, so that each batch begins with `make_room`.
        self._checked_at = self._inspected_at = 0.0  # The last quick look, and the last full one.
        self._logged: str | None = None
        self._synced = number
        self._sync_always = sync_always
        self._wake, self._on_space = wake, on_space
        self._unsynced: list[int] = []  # The present file, after any that it replaced since the last sync.
        self._sync_lock = threading.Lock()
        self._dirty, self._closing = threading.Event(), threading.Event()
        self._syncer = threading.Thread(target=self._sync_when_dirty, name="log-sync", daemon=True)
        self._syncer.start()

    def fault(self) -> str | None:
        """Why a record that is written now would not be found again, if so. Any thread may ask."""
        if (fault := self.lost or self._folder.fault()) or self.closed:
            return fault
        file = self._file
        if file.is_in_place() or file is not self._file:
            return None
        return f"{file.path} has been removed, replaced or cut"

    def make_room(self, size: int) -> None:
        now = time.monotonic()
        # A full inspection for each batch would take twice as many system calls.
        inspecting = self.closed or now > self._inspected_at + _CHECK_HOLDS_SECONDS
        if inspecting or not (self._folder.has_lock() and self._file.is_in_place()):
            if fault := self.fault():
                self._refuse(fault)
            self._inspected_at = now
        self._checked_at = now
        if self.closed:
            self._refuse("its disk is full")
        self.room += self._unchecked_room
        self._unchecked_room = 0
        try:
            if self.room < size or self.full:
                self._grow(max(0, int(size - self.room)) + _RESERVE_BYTES)
            elif inspecting:
                self._grow(0)  # On a copy-on-write disk, others can take the room that was reserved.
        except OSError as error:
            self._give_back()  # It may have been taken a part at a time.
            self.try_to_grow()  # One large block that doesn't fit is not a full disk.
            self._refuse(error.strerror or str(error))

    def make_room_to_delete(self, size: int) -> None:
        try:
            self.make_room(size)
        except ServiceError as refusal:
            if self.closed or self.fault():
                raise
            try:
                self._file.grow(max(0, size - self._spare_room()), space.LAST_BYTES)
            except OSError:
                raise refusal from None
            self.room, self._unchecked_room = size, self._spare_room() - size

    def try_to_grow(self) -> None:
        """Find out whether the disk is `full`."""
        try:
            self._grow(_RESERVE_BYTES if self.full or self._spare_room() < _RESERVE_BYTES else 0)
        except OSError:
            self.full = True
            self._on_space(0)
        self._put_room_by()

    def commit(self) -> None:
        """Write `items` as one record. They then survive the process, unless it sets `in_doubt`."""
        file = self._file
        last: Any = self.items[-1] if self.items else None
        if type(last) is memoryview:  # A large request, which ends its batch. Copies would hold up the loop.
            body = Packed([*self.items[:-1], as_bin(last)]).parts()
            parts = records.parts_of(file.seed, self.number + 1, self._synced, body)
        else:
            parts = [records.pack(file.seed, self.number + 1, self._synced, encode(self.items))]
        size = self.size
        for part in parts:
            records.write_at(file.descriptor, part, size)
            size += len(part)
        self.number, self.size = self.number + 1, size
        self.room, self._unchecked_room = 0, self._spare_room()
        if self._unchecked_room > _SURPLUS_BYTES:  # As after a block that is stored as the state it led to.
            self._give_back()
        if self._sync_always:
            self.sync()
        # A long job was admitted long ago. It has been carried out, so it can no longer be refused.
        if time.monotonic() > self._checked_at + _CHECK_HOLDS_SECONDS and (fault := self.fault()):
            self._lose(fault)
        if self.confirm is not None:
            self.confirm()

    def sync_soon(self) -> None:
        """Call it after `commit`, once the replies are sent: it can wake a thread."""
        if not self._dirty.is_set():
            self._dirty.set()

    def get_ready(self) -> None:
        """Use a spare moment to do what would otherwise hold up the next sample."""
        if not self.full and self._checked_at and self._spare_room() < _LOW_BYTES:
            self.try_to_grow()
        self._put_room_by()
        if self._unchecked_room > _SURPLUS_BYTES:  # As after a block that was admitted, then found wrong.
            self._give_back()

    def continue_in(self, path: Path) -> None:
        """Write to this file from now on. Call it between batches."""
        file = LogFile(path)
        try:
            if self.held:
                file.grow(self.held, space.MARGIN_BYTES)
        except OSError:
            os.close(file.descriptor)
            raise
        if not self.closed:  # Its unused room would be kept until a checkpoint fits, which may need it.
            self._file.shrink(self._file.allocated - self.size)
        self._unsynced.append(file.descriptor)
        self._file, self.size = file, file.size
        self.room = self._unchecked_room = 0
        if self.closed:
            self.full = self.closed = False

    def sync(self) -> None:
        """Wait until all that is written is on the disk. Any thread may call it."""
        with self._sync_lock:
            if self.failure:  # After a failed sync the kernel may drop the pages, and report success.
                raise self.failure
            number, files = self.number, self._unsynced.copy()
            try:
                for file in files if number > self._synced else ():
                    atomic.sync_open(file)
            except OSError as error:
                self.failure = error
                self._wake()
                raise
            for file in files[:-1]:
                self._unsynced.remove(file)
                os.close(file)
            self._synced = number
            if files:
                with contextlib.suppress(OSError):  # The records are safe, and a later note will cover them.
                    self._folder.note_synced(number)

    def close(self) -> None:
        self._closing.set()
        self._dirty.set()
        self._syncer.join()
        for file in self._unsynced:
            os.close(file)

    def _lose(self, fault: str) -> None:
        """Stopping would discard the memory, which may now be the only copy of all that was acknowledged."""
        if not self.lost:
            log.error("a change is not acknowledged, and no more are taken, since %s", fault)
        self.lost, self.in_doubt = fault, True
        self._checked_at = self._inspected_at = -math.inf  # So every `make_room` and `commit` asks `fault`.

    def _spare_room(self) -> int:
        return self._file.allocated - self.size - self.held

    def _put_room_by(self) -> None:
        """So that the next change passes through `make_room`."""
        self.room, self._unchecked_room = 0, self._unchecked_room + self.room

    def _give_back(self) -> None:
        """Keep the usual reserve, and what running jobs are promised."""
        if (surplus := self._spare_room() - _RESERVE_BYTES) > 0:
            self._file.shrink(surplus)
        self.room, self._unchecked_room = 0, self._spare_room()

    def _grow(self, extra: int) -> None:
        free = self._file.grow(extra, max(space.MARGIN_BYTES, self.owed() if self.owed else 0))
        self.room += extra
        if self.full:
            log.info("there is room on the disk again")
            self.full, self._logged = False, None
        self._on_space(free)

    def _refuse(self, cause: str) -> NoReturn:
        if cause != self._logged:
            log.error("refusing changes that cannot be stored in %s: %s", self._folder.path, cause)
        self._logged = cause
        self._put_room_by()
        raise ServiceError(Code.STORAGE, f"the server cannot store this: {cause}")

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
            with contextlib.suppress(OSError):
                self._folder.sync()
