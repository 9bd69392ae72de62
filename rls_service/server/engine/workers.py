"""Threads for the work that would hold up the loop. The kernels and numpy release the interpreter's lock."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rls_service.server.engine.lines import Steps
from rls_service.server.engine.priority import give_way

T = TypeVar("T")

# Work that may take longer than this at its worst is not done on the loop.
LOOP_SECONDS = 0.002
UNKNOWN_SECONDS = math.inf
_SECONDS_A_BYTE = 20e-9  # As for a list, from its objects to a checked array.
QUICK_BYTES = int(LOOP_SECONDS / _SECONDS_A_BYTE)


def seconds_for(size: int) -> float:
    """What handling so many bytes of a request or a reply may take."""
    return size * _SECONDS_A_BYTE


class Workers:
    """Threads start as they are needed. There are many, so that short work need not wait for long."""

    def __init__(self, wake: Callable[[], None], count: int = 16, name: str = "worker") -> None:
        self._wake = wake
        self._longest = LOOP_SECONDS
        self._threads = ThreadPoolExecutor(count, name, initializer=give_way)

    def do(self, seconds: float, function: Callable[..., T], *arguments: Any) -> Steps[T]:
        """A job's step that calls a function: at once if it is short, else on a thread.

        The function may use the estimator whose name the job holds, and nothing that the loop changes.
        """
        if seconds <= self._longest:
            return function(*arguments)
        future = self._threads.submit(function, *arguments)
        future.add_done_callback(lambda _: self._wake())
        try:
            yield future
            return future.result()
        finally:
            del future  # With an error's traceback it would make a cycle, which keeps the arguments.

    def finish(self) -> None:
        """Wait for all that has been begun. From now on, `do` calls every function at once."""
        self._longest = math.inf
        self._threads.shutdown()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
