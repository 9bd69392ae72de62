"""Taking turns. A request runs as a job, a step at a time, while its client's later requests wait in line.

A client's requests keep their order, an estimator does one thing at a time, and nobody else waits.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from rls_service.server.config import is_over

T = TypeVar("T")

# A job yields None between steps, a future to wait for, or a name. It goes on once it holds that name, and
# holds it until it ends or yields another.
Steps = Generator[Future[Any] | str | None, None, T]
Job = Steps[None]
NO_NAME = ""

_OVERHEAD_BYTES = 128  # A waiting request as Python objects, beside its bytes.
# How far a line may pass its limit. Reading pauses until that much is worked off, so it is little.
_SLACK_BYTES = 128 * 1024


class _Line:
    __slots__ = ("awaited", "bytes", "deserted", "job", "name", "requests", "since")

    def __init__(self) -> None:
        self.job: Job | None = None
        self.name = NO_NAME
        self.awaited: Future[Any] | str | None = None
        # Frames are kept undecoded: their size is then known, and the collector has nothing to walk.
        self.requests: deque[tuple[bytes, Any]] = deque()
        self.bytes = 0
        self.deserted = False
        self.since = time.monotonic()


class Lines:
    """`serve` takes a client, a frame and the note that it joined with, when its turn comes."""

    def __init__(self, limit: int, serve: Callable[[Hashable, bytes, Any], None]) -> None:
        self.waiting: dict[Hashable, _Line] = {}  # By client, the next to be served first.
        self.busy: set[str] = set()  # Names with a job under way, which may be using them from a thread.
        self.bytes = 0
        self.aside = 0  # How many jobs are waiting for a thread.
        self._limit = limit
        self._serve = serve

    def join(self, peer: Hashable, frame: bytes, note: Any) -> bool:
        """Queue a request behind its client's job. False if the line has no room for it."""
        line, size = self.waiting[peer], len(frame) + _OVERHEAD_BYTES
        if line.requests and is_over(line.bytes + size - _SLACK_BYTES, self.bytes, self._limit):
            return False
        line.requests.append((frame, note))
        line.bytes += size
        self.bytes += size
        return True

    def is_catching_up(self) -> bool:
        """Whether a line is past its limit, and a few short steps will mend that."""
        return self.bytes > self._limit and any(
            line.bytes > self._limit and self._can_move(line) for line in self.waiting.values()
        )

    def length(self, peer: Hashable) -> int:
        return len(self.waiting[peer].requests) if peer in self.waiting else 0

    def peek(self, peer: Hashable) -> tuple[bytes, Any]:
        return self.waiting[peer].requests[0]

    def pop(self, peer: Hashable) -> tuple[bytes, Any]:
        line = self.waiting[peer]
        frame, note = line.requests.popleft()
        line.bytes -= len(frame) + _OVERHEAD_BYTES
        self.bytes -= len(frame) + _OVERHEAD_BYTES
        return frame, note

    def desert(self, peer: Hashable) -> None:
        """Note that a client has gone. Its changes are still made, but its questions need no answer."""
        if peer in self.waiting:
            self.waiting[peer].deserted = True

    def is_deserted(self, peer: Hashable) -> bool:
        return peer in self.waiting and self.waiting[peer].deserted

    def start(self, peer: Hashable, job: Job) -> None:
        """Run a job's first step. If that does not finish it, its client waits."""
        line = self.waiting.get(peer) or _Line()
        line.job = job
        self._resume(line)
        if line.job is not None:
            self.waiting[peer] = line

    def step(self) -> bool:
        """Do one step for the first line that can move, and send it to the back. False if none can."""
        peer = next((peer for peer, line in self.waiting.items() if self._can_move(line)), None)
        if peer is None:
            return False
        line = self.waiting[peer]
        if line.job is not None:
            self._resume(line)
        else:
            self._serve(peer, *self.pop(peer))
        del self.waiting[peer]
        if line.job is not None or line.requests:
            self.waiting[peer] = line
        return True

    def finish(self) -> None:
        """Before a stop: run each job that holds a name until it lets go, or has to wait."""
        for line in self.waiting.values():
            while line.name != NO_NAME and self._can_move(line):
                self._resume(line, holding_more=False)
        self.busy.clear()

    def _resume(self, line: _Line, holding_more: bool = True) -> None:
        assert line.job is not None
        self.aside -= isinstance(line.awaited, Future)
        awaited = line.awaited if isinstance(line.awaited, str) else next(line.job, _END)
        while isinstance(awaited, str):
            self._let_go(line)
            if awaited in self.busy or not holding_more:
                break
            if awaited != NO_NAME:
                line.name = awaited
                self.busy.add(awaited)
            awaited = next(line.job, _END)
        if awaited is _END:
            self._let_go(line)
            line.job = awaited = None
        line.awaited = awaited
        self.aside += isinstance(awaited, Future)

    def _let_go(self, line: _Line) -> None:
        self.busy.discard(line.name)
        line.name = NO_NAME

    def _can_move(self, line: _Line) -> bool:
        if isinstance(line.awaited, str):
            return line.awaited not in self.busy
        return line.awaited is None or line.awaited.done()


_END: Any = object()
