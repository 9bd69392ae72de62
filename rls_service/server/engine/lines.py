"""Taking turns. Slow work runs as a job, a step at a time, while its client's later requests wait in line.

A client's requests keep their order, an estimator does one thing at a time, and nobody else waits.
"""

from collections import deque
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future
from typing import Any

# A job yields None between steps, or the future that it is waiting for.
Job = Generator[Future[Any] | None, None, None]

# A waiting request as Python objects, beside its bytes.
_OVERHEAD_BYTES = 512


class _Line:
    __slots__ = ("awaited", "job", "name", "requests")

    def __init__(self) -> None:
        self.job: Job | None = None
        self.name = ""
        self.awaited: Future[Any] | None = None
        self.requests: deque[tuple[str | None, Callable[[], Any], int]] = deque()


class Lines:
    def __init__(self) -> None:
        self.waiting: dict[Hashable, _Line] = {}  # By client, the next to be served first.
        self.busy: set[str] = set()  # Names with a job under way.
        self.bytes = 0

    def must_wait(self, peer: Hashable, name: str | None) -> bool:
        return peer in self.waiting or name in self.busy

    def join(self, peer: Hashable, name: str | None, handle: Callable[[], Any], size: int) -> None:
        """Queue a request, of which `handle` takes care when its turn comes."""
        size = 2 * size + _OVERHEAD_BYTES  # It is held both packed and decoded.
        self.waiting.setdefault(peer, _Line()).requests.append((name, handle, size))
        self.bytes += size

    def start(self, peer: Hashable, name: str, job: Job) -> None:
        """Run a job's first step. If that does not finish it, it holds its client and its name."""
        try:
            awaited = next(job)
        except StopIteration:
            return
        line = self.waiting.setdefault(peer, _Line())
        line.job, line.name, line.awaited = job, name, awaited
        self.busy.add(name)

    def step(self) -> bool:
        """Do one step for the first line that can move, and send it to the back. False if none can."""
        peer = next((peer for peer, line in self.waiting.items() if self._can_move(line)), None)
        if peer is None:
            return False
        line = self.waiting[peer]
        if line.job is not None:
            self._resume(line, line.job)
        else:
            _, handle, size = line.requests.popleft()
            self.bytes -= size
            handle()
        del self.waiting[peer]
        if line.job is not None or line.requests:
            self.waiting[peer] = line
        return True

    def can_move(self) -> bool:
        return any(map(self._can_move, self.waiting.values()))

    def finish_blocks(self) -> None:
        """Complete the jobs that are part-way through changing an estimator, before the server stops."""
        for line in self.waiting.values():
            while line.job is not None and line.awaited is None:
                self._resume(line, line.job)

    def _resume(self, line: _Line, job: Job) -> None:
        try:
            line.awaited = next(job)
        except StopIteration:
            line.job = line.awaited = None
            self.busy.discard(line.name)

    def _can_move(self, line: _Line) -> bool:
        if line.job is not None:
            return line.awaited is None or line.awaited.done()
        return line.requests[0][0] not in self.busy
