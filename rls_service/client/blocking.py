"""The client and the subscriber whose calls block."""

import math
import threading
from typing import Any, Self

import zmq

from rls_service.client.calls import Calls
from rls_service.client.following import Following
from rls_service.client.plans import Blocking, Plan, R
from rls_service.client.turns import TakingTurns
from rls_service.protocol.estimates import Published

_NOW = int(zmq.DONTWAIT)


class _BlockingDriver(Blocking, TakingTurns):
    _new_lock = threading.Lock

    def __init__(self) -> None:
        super().__init__()
        self._timed: tuple[Any, int] = (None, 0)

    def __enter__(self) -> Self:
        return self

    def _drive(self, plan: Plan[R], feeds: str | None = None) -> R:
        with self._turn:
            try:
                frame = None
                while True:
                    socket, seconds = plan.send(frame)
                    frame = self._wait(socket, seconds)
            except StopIteration as end:
                return end.value
            finally:
                plan.close()

    def _wait(self, socket: zmq.Socket, seconds: float) -> bytes | None:
        # A receive with a time limit makes fewer system calls than a poll and then a receive. A plan
        # may be woken early, so the limit is capped, and then seldom needs setting again.
        try:
            if not seconds:
                return socket.recv(_NOW)
            timed = (socket, math.ceil(min(seconds, 0.1) * 1000))
            if timed != self._timed:
                socket.set(zmq.RCVTIMEO, timed[1])
                self._timed = timed
            return socket.recv()
        except zmq.Again:
            return None


class Client(Calls, _BlockingDriver):
    """A connection to a server. Each sample counts exactly once, across reconnections and restarts.

    A refusal raises ServiceError, and changed nothing. After a TimeoutError the sample may or may not have
    been taken, and its reply is never mistaken for a later one's. Threads that share one take turns.
    """

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None or issubclass(failure, Exception):
            self.close()
        else:  # Ctrl-C does not wait.
            self._session.close()

    def __del__(self) -> None:
        # Like a file, a client that was never closed still delivers what it was given.
        session = getattr(self, "_session", None)
        if session is not None and not session.is_inherited():
            self.close()


class Subscriber(Following, _BlockingDriver):
    """An iterator of the estimates that a server publishes, starting with those that it has now."""

    def _start(self) -> None:
        try:
            self._drive(self._join())
        except BaseException:
            self._release()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Published:
        return self._drive(self._next())
