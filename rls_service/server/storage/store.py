"""A running server's state folder: recovering from it, and replacing its log with a checkpoint now and then.

The loop only copies small estimators. A thread reads the large ones, and does the writing and syncing.
"""

import contextlib
import itertools
import logging
import math
import time
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from rls_service.server.engine.lines import Lines
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import checkpoint, recovery, space
from rls_service.server.storage.folder import Folder
from rls_service.server.storage.folder import lock_folder as lock_folder
from rls_service.server.storage.holding import Hold
from rls_service.server.storage.log import Log
from rls_service.server.storage.manifest import SHARDS_PATTERN, Manifest, name_of
from rls_service.server.storage.records import NewFile, StateError

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.001
_PAUSE_SECONDS = 1e-5  # Between records. Or a loop on the writer's core waits for its whole time slices.
_RETRY_SECONDS = 1.0
_RETRY_SHARE = 0.1  # The most of its time that a server spends on checkpoints that fail.
_SLACK_BYTES = 64 * 1024  # What a checkpoint takes beside the estimators: a new log, and whole blocks.
_WORTH_CLEARING_BYTES = 256 * 1024
_LOG_ROOM_BYTES = 1024 * 1024  # For the changes that come while a failed checkpoint is being removed.
_NO_MEMORY = "there is not enough memory"

# It yields None between steps, or the future that it is waiting for.
Job = Generator[Future[Any] | None, None, Any]


class Store:
    log: Log

    def __init__(self, folder: Path, registry: Registry, wake: Callable[[], None]) -> None:
        """Lock the folder. Nothing in it changes until `open`."""
        self.folder = folder
        self.lines: Lines | None = None  # The engine's, while the loop is running them.
        self.checkpoints = 0
        self.threshold = 0.0  # The log's size at which `step` has work.
        self.due = math.inf  # When its next step is, unless it waits to be woken.
        self._registry, self._wake = registry, wake
        self._job: Job | None = None
        self._awaited: Future[Any] | None = None
        self._started = self._retry_at = 0.0
        self._failure: str | None = None  # Of the last checkpoint.
        self._found = recovery.Recovered(Manifest())
        self._tidied = self._edited = False
        self._overran = False  # Since the last checkpoint that succeeded, one has filled the disk.
        self._wanted = False  # A checkpoint is wanted, however short the log.
        self._generation = 0  # Of the log that is written to,
        self._begin = 0  # and the last number before it.
        self._checkpoint_bytes = self._checkpointed_memory = 0
        self._folder = Folder(folder)
        if any(folder.glob(SHARDS_PATTERN)):
            self._folder.close()
            raise StateError(f"{folder} holds the state of shards: give --shards, with any number")
        self._writer = ThreadPoolExecutor(1, "checkpoint")

    def recover(self) -> None:
        """Fill the registry with what is stored."""
        self._found = found = recovery.recover(self.folder, self._registry)
        self._generation, self._begin = found.manifest.log, found.begin
        if found.manifest.checkpoint:
            self._checkpoint_bytes = (self.folder / found.manifest.files[0]).stat().st_size
            self._checkpointed_memory = found.checkpointed_memory
        else:
            log.info("%s holds no state, so this is a first start", self.folder)

    def open(self, sync_always: bool, edited: bool) -> None:
        """Start logging, or on a full disk as soon as that can be. `edited`: changed since `recover`."""
        self._edited = edited or not self._found.is_current
        self.log = Log(self._folder, self._found.number, sync_always, self._wake, self._note_space)
        try:
            self._finish(self._begin_logging())
        except OSError as error:
            if not space.is_lack_of_room(error):
                raise
            self._fail(error)
        self._wanted = True  # So that the next start has less to redo.
        self._plan()

    def step(self, now: float, busy: Container[str]) -> None:
        """Do a little of a checkpoint. Call it between batches while the log is past `threshold`."""
        if now < self.due < math.inf or (self._awaited is not None and not self._awaited.done()):
            return
        if self._job is None:
            self._job, self._started = self._next_job(now, busy), now
            if self._job is None:
                self._plan()
                return
        self.threshold, self.due = 0, math.inf
        try:
            self._awaited = next(self._job)
        except StopIteration:
            self._job = self._awaited = None
            self._plan()
        except (OSError, MemoryError) as error:
            self._job = self._awaited = None
            self._fail(error)
            self._plan()
        else:
            if self._awaited is None:
                # Unhurried, so as not to compete for a core, unless the new log is filling meanwhile.
                hurried = self.log.full or self.log.size >= self._log_limit() / 2
                self.due = now + (0 if hurried else _STEP_SECONDS)

    def save(self) -> None:
        """Checkpoint everything now, so that the next start has nothing to redo. No job may be under way."""
        self.lines = None
        try:
            if self._job is not None:
                self._finish(self._job)
            if self.log.closed:
                self._finish(self._begin_logging())
            elif self._is_unsaved() or self.log.fault():  # This also makes up for a file that was removed.
                self._finish(self._start_generation())
                self._finish(self._checkpoint(()))
        except MemoryError:
            raise OSError(_NO_MEMORY) from None

    def close(self) -> None:
        if self._job is not None:
            self._job.close()
        self._writer.shutdown()
        if hasattr(self, "log"):
            self.log.close()
        self._folder.close()

    def free_bytes(self) -> int | None:
        free = space.free_bytes(self.folder)
        return None if free == math.inf else int(free)

    def problems(self) -> list[str]:
        """What an operator has to see to. Any thread may ask."""
        if fault := self.log.fault():
            return [f"it refuses changes, since {fault}"]
        found = ["it refuses changes, since its disk is full"] * self.log.full
        if self._failure:
            found.append(f"its checkpoints fail: {self._failure}")
        free, needed = space.free_bytes(self.folder), self._checkpoint_need() + space.MARGIN_BYTES
        if not found and self._job is None and free < needed:
            found.append(
                f"its disk is nearly full: {free:,} bytes are free, and a checkpoint needs {needed:,}"
            )
        return found

    def _next_job(self, now: float, busy: Container[str]) -> Job | None:
        if self.log.full and not self.log.closed:
            self.log.try_to_grow()
        if now < self._retry_at or not self._needs_checkpoint():
            return None
        if self.log.fault():
            self._retry_at = now + _RETRY_SECONDS
            return None
        return self._begin_logging(busy) if self.log.closed else self._checkpoint(busy)

    def _needs_checkpoint(self) -> bool:
        self._wanted &= self._is_unsaved()
        return self._wanted or self._failure is not None or self.log.size >= self._log_limit()

    def _plan(self) -> None:
        """Say when `step` is next needed, now that no job is under way."""
        self.due = self._retry_at if self._needs_checkpoint() else math.inf
        if self.log.full:
            self.due = min(self.due, time.monotonic() + _RETRY_SECONDS)
        self.threshold = self._log_limit() if self.due == math.inf else 0

    def _note_space(self, free: float) -> None:
        """Clear the log early, while the checkpoint that replaces it still fits."""
        need = self._checkpoint_need()
        if free < 2 * (need + space.MARGIN_BYTES):
            self._wanted |= self.log.full or self.log.size > max(_WORTH_CLEARING_BYTES, need / 4)
            if self._job is None:
                self._plan()

    def _fail(self, error: BaseException) -> None:
        cause = getattr(error, "strerror", None) or str(error) or _NO_MEMORY
        if cause != self._failure:
            log.error("a checkpoint failed, and will be tried again: %s", error if str(error) else cause)
        now = time.monotonic()
        spent = now - self._started if self._started else 0
        self._failure, self._retry_at = cause, now + max(_RETRY_SECONDS, spent / _RETRY_SHARE)

    def _begin_logging(self, busy: Container[str] = ()) -> Job:
        self._make_way()
        if not self._tidied:
            yield from self._aside(self._folder.adopt, self._found)
            self._tidied = True
        if self._edited:  # The log must not go on from a state that was never stored, or in an older format.
            if self._generation == self._found.manifest.log:
                yield from self._start_generation()
            yield from self._checkpoint(busy)
        self.log.continue_in(self._path("log", self._generation))
        self._failure = None
        yield from self._aside(self._keep_spare)

    def _checkpoint(self, busy: Container[str]) -> Job:
        # After a failure or a crash, the present generation still lacks its own. So logs don't pile up.
        if self._folder.manifest.checkpoint == self._generation:
            self._wanted = False
            yield from self._start_generation()
        self._make_way()
        memory, need = self._registry.memory_bytes, self._checkpoint_need()
        should_fit = not self._overran and need <= space.free_bytes(self.folder)
        least = self._room_to_leave(should_fit)
        live = checkpoint.Live(self._begin, lambda: self.log.number, busy, self._hold)
        file = yield from self._aside(NewFile, self._path("checkpoint", self._generation))
        if should_fit:  # A log that outran it would leave no room for this one, or for any later one.
            self.log.owed = lambda: need - file.size
        try:
            with contextlib.closing(checkpoint.steps_of(self._registry, live)) as steps:
                for bodies in steps:
                    if bodies is None:
                        yield None
                    else:
                        yield from self._aside(_append_all, file, bodies, least)
            yield from self._aside(self._publish, file)
        except OSError as error:
            self._overran |= least < space.MARGIN_BYTES and space.is_lack_of_room(error)
            raise
        finally:
            self.log.owed = None
            self._writer.submit(file.close)
        if self._failure:
            log.info("checkpoints succeed again")
        self._checkpoint_bytes, self._checkpointed_memory = file.size, memory
        self._failure, self._overran = None, False
        self.checkpoints += 1
        yield from self._aside(self._keep_spare)
        if self.log.full and not self.log.closed:
            self.log.try_to_grow()

    def _room_to_leave(self, should_fit: bool) -> int:
        """What a checkpoint must leave free. One that is unlikely to fit must not get changes refused."""
        if self.lines is None:  # Nobody is being served.
            return 0
        # One that fits only by using the margin is still the way to clear the disk.
        if should_fit or self.log.full:
            return 2 * space.LAST_BYTES  # A deletion still fits.
        return space.MARGIN_BYTES + _LOG_ROOM_BYTES

    def _start_generation(self) -> Job:
        path = self._path("log", self._generation + 1)
        self._make_way()
        yield from self._aside(self._make_log, path)
        if not self.log.closed:
            self.log.continue_in(path)
        self._generation, self._begin = self._generation + 1, self.log.number

    def _make_log(self, path: Path) -> None:
        if self._folder.manifest.log > self._generation:  # Made by a try that failed later on.
            self._folder.sync()
            return
        with contextlib.closing(NewFile(path)) as file:
            self._folder.add(file)

    def _make_way(self) -> None:
        self._folder.check_own()
        space.make_way(self.folder, self._checkpoint_need())

    def _publish(self, file: NewFile) -> None:
        self.log.sync()  # The checkpoint must not be ahead of the log after a power cut.
        self._folder.add(file)

    @contextlib.contextmanager
    def _hold(self, name: str) -> Iterator[Callable[[], bool]]:
        hold = None if self.lines is None else Hold(self.lines, name, self._wake)
        try:
            yield lambda: self.lines is None or bool(hold and hold.granted)
        finally:
            if hold:
                hold.release()

    def _aside(self, function: Callable[..., Any], *arguments: Any) -> Job:
        future = self._writer.submit(function, *arguments)
        future.add_done_callback(lambda _: self._wake())
        yield future
        return future.result()

    def _finish(self, job: Job) -> None:
        awaited, self._job, self._awaited = self._awaited, None, None
        with contextlib.closing(job):
            for future in itertools.chain([awaited], job):
                if future is not None:
                    wait([future])

    def _is_unsaved(self) -> bool:
        return self.log.number != self._begin or self._folder.manifest.checkpoint != self._generation

    def _log_limit(self) -> int:
        return max(self._registry.limits.log_bytes, self._checkpoint_bytes)

    def _checkpoint_need(self) -> int:
        """About what the next checkpoint will take: the last one's size, and what was created since."""
        grown = self._registry.memory_bytes - self._checkpointed_memory
        return max(0, self._checkpoint_bytes + grown) + _SLACK_BYTES

    def _keep_spare(self) -> None:
        space.keep_spare(self.folder, self._checkpoint_need())

    def _path(self, kind: str, generation: int) -> Path:
        return self.folder / name_of(kind, generation)


def write_new(folder: Path, registry: Registry) -> None:
    """Make a state folder that holds this registry."""
    with contextlib.closing(Store(folder, registry, lambda: None)) as store:
        store.open(sync_always=False, edited=True)
        store.save()  # It raises where `open` would wait for room.


def _append_all(file: NewFile, bodies: Iterable[bytes], least: int) -> None:
    for body in bodies:
        space.left_after(len(body), file.path.parent, least)
        file.append(body)
        time.sleep(_PAUSE_SECONDS)
