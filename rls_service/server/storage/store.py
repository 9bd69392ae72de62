"""The state folder: locking it, recovering from it, and replacing its log with a checkpoint now and then.

Generation g is `checkpoint-g` and `log-g`. The newest checkpoint, with every log from its generation on,
is the state. The loop only copies memory; a thread does the writing and syncing.
"""

import fcntl
import itertools
import logging
import math
import os
import re
from collections import deque
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from rls_service.server.engine.registry import Registry
from rls_service.server.storage import checkpoint
from rls_service.server.storage.log import Log, LogReader, new_log_file
from rls_service.server.storage.records import HEADER_BYTES, NewFile, StateError
from rls_service.server.storage.redo import changes_in, redo

log = logging.getLogger(__name__)

SHARDS_PATTERN = "shards-" + 10 * "[0-9]"

_RECORDS_IN_FLIGHT = 4
_STEP_SECONDS = 0.001
_FILE_NAME = re.compile(r"(checkpoint|log)-(\d{10})(\.draft)?")


def lock_folder(folder: Path) -> int:
    """Make a state folder if need be, and hold it until the returned descriptor is closed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise StateError(f"another server is using {folder}: stop it, or give another --state") from None
    return lock


class Store:
    log: Log

    def __init__(self, folder: Path, registry: Registry, wake: Callable[[], None]) -> None:
        """Lock the folder. Nothing in it changes until `open`."""
        self.folder = folder
        self.checkpoints = 0
        self.threshold = 0.0  # The log's size at which `step` has work.
        self.due = math.inf  # When a checkpoint's next step is, unless it waits to be woken.
        self._awaited: Future[Any] | None = None
        self._registry = registry
        self._wake = wake
        self._generation = 0
        self._log_reader = LogReader([], 0)
        self._checkpoint_bytes = 0
        self._unsaved = True
        self._job: Iterator[Future[Any] | None] | None = None
        self._begin = 0  # The log's number when its present file began.
        self._lock = lock_folder(folder)
        if any(folder.glob(SHARDS_PATTERN)):
            os.close(self._lock)
            raise StateError(f"{folder} holds the state of shards: give --shards, with any number")
        self._writer = ThreadPoolExecutor(1, "checkpoint")

    def recover(self) -> None:
        """Fill the registry with what is stored."""
        try:
            self._recover()
        except (StateError, ValueError, TypeError, IndexError) as error:
            raise StateError(
                f"{error}. Nothing was changed: restore {self.folder} from a backup, or move it aside"
            ) from None

    def open(self, sync_always: bool, edited: bool) -> None:
        """Start logging. `edited` says that the registry has changed since `recover`."""
        self._log_reader.trim()
        for path in self._files(drafts=True):
            path.unlink()
        number, self._log_reader = self._log_reader.number, LogReader([], 0)
        self._generation += 1
        self.log = Log(new_log_file(self._path("log")), number, sync_always, self._wake)
        self._begin = number
        if edited or not self._checkpoint_bytes:
            self._finish(self._write_checkpoint(()))
        # A server that keeps crashing must not pile up logs.
        self.threshold = 0 if self._unsaved else self._next_threshold()

    def step(self, now: float, busy: Container[str]) -> None:
        """Do a little of a checkpoint. Call it between batches while the log is past `threshold`."""
        if now < self.due < math.inf or (self._awaited is not None and not self._awaited.done()):
            return
        if self._job is None:
            self._job, self.threshold = self._rotate(busy), 0
        self.due = math.inf
        try:
            self._awaited = next(self._job)
        except StopIteration:
            self._job = self._awaited = None
            self.threshold = self._next_threshold()
        except (OSError, MemoryError) as error:
            log.error("the checkpoint failed, so the log keeps growing: %s", error)
            self._job = self._awaited = None
            self.threshold = self.log.size + self._next_threshold() / 4
        else:
            if self._awaited is None:
                # Unhurried, so as not to compete for a core, unless the new log is filling meanwhile.
                self.due = now + _STEP_SECONDS * (self.log.size < self._next_threshold() / 2)

    def save(self) -> None:
        """Checkpoint everything now, so that the next start has nothing to redo."""
        if self._job is not None:
            self._finish(self._job)
        if self._unsaved or self.log.number != self._begin:
            self._finish(self._rotate(()))

    def close(self) -> None:
        self._writer.shutdown()
        if hasattr(self, "log"):
            self.log.close()
        os.close(self._lock)

    def _recover(self) -> None:
        checkpoints, logs = self._generations("checkpoint"), self._generations("log")
        self._generation = max(checkpoints + logs, default=0)
        if not checkpoints:
            if any(self._path("log", g).stat().st_size > HEADER_BYTES for g in logs):
                raise StateError(f"{self.folder} has a log but no checkpoint")
            return
        path = self._path("checkpoint", checkpoints[-1])
        begin, numbers = checkpoint.load(checkpoint.open_mapped(path), self._registry)
        self._checkpoint_bytes = path.stat().st_size
        paths = [self._path("log", g) for g in range(checkpoints[-1], self._generation + 1)]
        if missing := [path for path in paths if not path.exists()]:
            raise StateError(f"{missing[0]} is missing")
        self._log_reader = LogReader(paths, begin)
        for record in self._log_reader:
            for change in changes_in(record.body):
                if record.number > numbers.get(change.name, 0):
                    redo(self._registry, change)
                if getattr(change, "producer", None):
                    self._registry.producers.advance((change.producer, change.name), int(change.seq))
        if self._log_reader.number < max(numbers.values(), default=0):
            raise StateError(f"{paths[0]} is cut short: it ends before its checkpoint")
        self._unsaved = self._log_reader.number > begin or len(paths) > 2
        for entry in self._registry.entries.values():
            entry.changes, entry.resets = entry.estimator.brief(True)[3:]

    def _rotate(self, busy: Container[str]) -> Iterator[Future[Any] | None]:
        self._unsaved = True
        creating = self._submit(new_log_file, self._path("log", self._generation + 1))
        yield creating
        file = creating.result()
        try:
            self.log.continue_in(file)
        except OSError:
            file.abandon()
            raise
        self._generation += 1
        self._begin = self.log.number
        yield from self._write_checkpoint(busy)

    def _write_checkpoint(self, busy: Container[str]) -> Iterator[Future[Any] | None]:
        steps = checkpoint.parts_of(self._registry, self._begin, lambda: self.log.number, busy)
        creating = self._submit(NewFile, self._path("checkpoint"))
        yield creating
        file = creating.result()
        writes: deque[Future[Any]] = deque()
        try:
            for body in checkpoint.in_records(steps):
                if body is not None:
                    writes.append(self._submit(file.append, body))
                if len(writes) > _RECORDS_IN_FLIGHT:
                    yield writes[0]
                    writes.popleft().result()
                yield None
            yield (publishing := self._submit(self._publish, file, list(writes)))
            publishing.result()
        finally:
            self._submit(file.abandon)
        self._checkpoint_bytes, self._unsaved = file.size, False
        self.checkpoints += 1

    def _publish(self, file: NewFile, writes: list[Future[Any]]) -> None:
        for write in writes:
            write.result()
        self.log.sync()  # The checkpoint must not be ahead of the log after a power cut.
        file.publish()
        for path in self._files(drafts=False):
            if path.name[-10:] < file.path.name[-10:]:
                path.unlink()

    def _finish(self, job: Iterator[Future[Any] | None]) -> None:
        self._job = None
        for awaited in itertools.chain([self._awaited], job):
            if awaited is not None:
                wait([awaited])

    def _next_threshold(self) -> int:
        return max(self._registry.limits.log_bytes, self._checkpoint_bytes)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future = self._writer.submit(function, *arguments)
        future.add_done_callback(lambda _: self._wake())
        return future

    def _path(self, kind: str, generation: int | None = None) -> Path:
        return self.folder / f"{kind}-{self._generation if generation is None else generation:010d}"

    def _files(self, drafts: bool) -> list[Path]:
        matches = (_FILE_NAME.fullmatch(name) for name in sorted(os.listdir(self.folder)))
        return [self.folder / match[0] for match in matches if match and bool(match[3]) == drafts]

    def _generations(self, kind: str) -> list[int]:
        return [int(path.name[-10:]) for path in self._files(drafts=False) if path.name.startswith(kind)]
