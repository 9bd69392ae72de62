"""Owning a state folder: locking it, keeping its manifest, and knowing whether it is still the same one."""

import contextlib
import fcntl
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rls_service import atomic
from rls_service.server.storage import manifest, replacing
from rls_service.server.storage.manifest import LOCK, Manifest
from rls_service.server.storage.records import NewFile, StateError, write_at
from rls_service.server.storage.recovery import Recovered

log = logging.getLogger(__name__)


def lock_folder(folder: Path) -> int:
    """Make a state folder if need be, and hold it until the returned descriptor is closed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder / LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _lock(lock, folder)
        with _opened(folder) as itself:
            _lock_if_possible(itself, folder)
        replacing.finish(folder)
    except OSError:
        os.close(lock)
        raise
    return lock


def is_unlocked(folder: Path) -> bool:
    try:
        os.close(lock_folder(folder))
    except OSError:
        return False
    return True


def _lock(descriptor: int, folder: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StateError(f"another server is using {folder}: stop it, or give another --state") from None


def _lock_if_possible(itself: int, folder: Path) -> None:
    """A lock on the folder itself outlasts the removal of the lock file. NFS has no such lock."""
    try:
        _lock(itself, folder)
    except StateError:
        raise
    except OSError:
        pass


@contextlib.contextmanager
def _opened(path: Path | str, flags: int = os.O_RDONLY, within: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600, dir_fd=within)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Folder:
    """A locked folder. Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = Manifest()
        self._needed: list[str] = []
        self._writing = threading.Lock()
        with contextlib.ExitStack() as self._descriptors:
            lock = lock_folder(path)
            self._descriptors.callback(os.close, lock)
            self._itself = self._descriptors.enter_context(_opened(path))
            _lock_if_possible(self._itself, path)
            self._lock_path, self._lock_status = os.fsencode(path / LOCK), os.fstat(lock)
            self._descriptors = self._descriptors.pop_all()

    def close(self) -> None:
        self._descriptors.close()

    def has_lock(self) -> bool:
        """Quicker than `is_own`, which also sees a folder that was moved or a lock that was replaced."""
        return os.access(LOCK, os.F_OK, dir_fd=self._itself)

    def is_own(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._lock_path), self._lock_status)
        except OSError:
            return False

    def fault(self) -> str | None:
        """Why a change that is written now would not be found again, if so."""
        if not self.is_own():
            return f"{self.path}, or its lock, has been removed or replaced"
        for name in self._needed:
            # Asked again, since a checkpoint may have just replaced it.
            if not os.access(name, os.F_OK, dir_fd=self._itself) and name in self._needed:
                return f"{self.path / name} has been removed"
        return None

    def adopt(self, recovered: Recovered) -> None:
        """Remove what a crash left, so that the log can go on from its last good record."""
        self.manifest = found = recovered.manifest
        for path, end, torn in reversed(recovered.ends):
            if torn:
                log.warning("dropping %d bytes of an unfinished write from %s", torn, path)
            os.truncate(path, end)
            atomic.sync(path)
        for leftover in [*self.path.glob("*-*[0-9].draft"), *self.path.glob(f"{manifest.NAME}.*.part")]:
            leftover.unlink()
        for name in manifest.data_files(self.path):
            if name not in found.files:
                (self.path / name).unlink()
        if not (self.path / manifest.NAME).exists():
            with atomic.replacing(self.path / manifest.NAME, 0o600) as file:
                file.write(found.to_bytes())
        self._forget_replaced()
        self.note_synced(recovered.number)

    def add(self, file: NewFile) -> None:
        """Make a new log or checkpoint part of the state, and remove what it replaces."""
        self.check_own()
        file.publish()
        self._rewrite(lambda old: old.naming(file.path.name, file.seed))
        self.sync()
        if self.manifest.oldest < self.manifest.checkpoint:
            for name in manifest.data_files(self.path):
                if self.manifest.oldest <= manifest.generation_of(name) < self.manifest.checkpoint:
                    (self.path / name).unlink()
            self._forget_replaced()

    def note_synced(self, number: int) -> None:
        """Call it once the log is on disk up to this record. The note may then be late, but never early."""
        if number > self.manifest.synced:
            self._rewrite(lambda old: replace(old, synced=max(number, old.synced)))

    def sync(self) -> None:
        with _opened(manifest.NAME, within=self._itself) as file:
            atomic.sync_open(file)

    def _forget_replaced(self) -> None:
        atomic.sync_open(self._itself)  # Or a power cut could bring them back, as strangers.
        self._rewrite(lambda old: replace(old, oldest=old.checkpoint))

    def _rewrite(self, changed: Callable[[Manifest], Manifest]) -> None:
        with self._writing:
            self.check_own()
            new = changed(self.manifest)
            with _opened(manifest.NAME, os.O_WRONLY | os.O_CREAT, self._itself) as file:
                write_at(file, new.to_bytes(), 0)
            # The log looks after the file that it writes to.
            self.manifest, self._needed = new, [manifest.NAME, *new.files[:-1]]

    def check_own(self) -> None:
        if not self.is_own():
            raise StateError(self.fault())
