"""Keeping one estimator still while a checkpoint reads it, by taking a turn in line as a client would."""

from collections.abc import Callable
from concurrent.futures import Future

from rls_service.server.engine.lines import Job, Lines


class Hold:
    """From when it is `granted` until `release`, requests for the name wait, and no others do."""

    def __init__(self, lines: Lines, name: str, wake: Callable[[], None]) -> None:
        self.granted = False
        self._wake = wake
        self._released: Future[None] = Future()
        lines.start(self, self._job(name))
        wake()

    def release(self) -> None:
        self._released.set_result(None)
        self._wake()

    def _job(self, name: str) -> Job:
        yield name
        self.granted = True
        yield self._released
