"""How the loop waits for work: asleep, or spinning when that was asked for or is about to pay."""

import contextlib
import math
import os
import select
import socket
import time

import zmq

from rls_service.server.transport.rhythm import Rhythm

# Falling asleep and waking take about this long, so a client that comes back sooner is worth spinning for.
_SPIN_SECONDS = 200e-6
_LONGEST_SLEEP_SECONDS = 3600.0
_SELECT_LIMIT = 1024


class Waiter:
    """It polls the sockets' descriptors, as ZeroMQ's own poll makes three times the system calls.

    Those signal only a change, so call `wait` only after finding both sockets empty.
    """

    def __init__(self, busy_poll: bool) -> None:
        self.rhythm = Rhythm()
        self._bell, self.alarm = socket.socketpair()
        self.alarm.setblocking(False)
        self._poller = select.poll()
        self._busy_poll = busy_poll
        self._publisher = -1
        self._started, self._last_wait = 0.0, math.inf
        self._events: list[tuple[int, int]] = []

    def watch(self, router: zmq.Socket, publisher: zmq.Socket) -> None:
        self._publisher = publisher.fileno()
        self._descriptors = [self._bell.fileno(), router.fileno(), self._publisher]
        self._can_nap = max(self._descriptors) < _SELECT_LIMIT
        for descriptor in self._descriptors:
            self._poller.register(descriptor, select.POLLIN)

    def wake(self) -> None:
        """End a wait, from any thread."""
        with contextlib.suppress(OSError):  # Full, so it will end anyway; or closed.
            self.alarm.send(b"\0")

    def wait(self, due: float, crowded: bool = False) -> None:
        """Wait for a socket, a `wake` or the monotonic time `due`. `crowded`: other threads are at work."""
        now = self._started = time.monotonic()
        opens, closes = self.rhythm.opens, self.rhythm.closes
        if self._busy_poll:
            self._spin(due)
        elif crowded:  # A sleeper takes the core from them when it wakes; a spinner has to wait its turn.
            self._sleep(due)
        elif self._last_wait < _SPIN_SECONDS and self._spin(min(due, now + _SPIN_SECONDS)):
            return
        elif now < closes and opens < due and self._can_nap:
            if not (self._nap(opens) or self._spin(min(due, closes))):
                self._sleep(due)
        else:
            self._sleep(due)

    def review(self, woken: float) -> bool:
        """Call it between waits, once the urgent work is done. True if the publisher has news."""
        self._last_wait = woken - self._started
        events, self._events = dict(self._events), []
        if self._bell.fileno() in events:
            self._bell.recv(4096)
        return self._publisher in events

    def _spin(self, until: float) -> bool:
        poll, clock, give_way = self._poller.poll, time.monotonic, os.sched_yield
        while not (events := poll(0)) and clock() < until:
            give_way()
        self._events = events
        return bool(events)

    def _nap(self, until: float) -> bool:
        """Sleep to the microsecond, which `poll` cannot."""
        seconds = min(until - time.monotonic(), _LONGEST_SLEEP_SECONDS)
        if seconds > 0 and select.select(self._descriptors, (), (), seconds)[0]:
            self._events = self._poller.poll(0)
        return bool(self._events)

    def _sleep(self, due: float) -> None:
        seconds = min(max(0.0, due - time.monotonic()), _LONGEST_SLEEP_SECONDS)
        self._events = self._poller.poll(None if due == math.inf else seconds * 1000)

    def close(self) -> None:
        self._bell.close()
        self.alarm.close()
