"""Sending replies without ever waiting, and bounding what a client that does not read can cost."""

from collections import deque
from collections.abc import Callable
from typing import Any

import zmq
from zmq.backend import Socket

from rls_service.server.config import is_over
from rls_service.server.engine.counters import Counters

_NOW = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
# ZeroMQ bounds its queue in messages, so large ones are followed until they have left it.
_LARGE_BYTES = 32 * 1024
_OVERHEAD_BYTES = 64
_SENDS_A_TURN = 128
_DROPS_A_TURN = 512


class _Debt:
    """A client's replies that have not left this process."""

    def __init__(self) -> None:
        self.unsent: deque[bytes] = deque()
        self.queued: deque[tuple[zmq.MessageTracker, int]] = deque()
        self.bytes = 0


class Outbox:
    """A peer is its routing id, or for a REQ socket the tuple of its envelope's frames."""

    def __init__(
        self, router: zmq.Socket, limit: int, counters: Counters, on_gone: Callable[[Any], None]
    ) -> None:
        self.debts: dict[Any, _Debt] = {}
        self.retry_pause = 0.0  # Seconds until `retry` is worth calling again, while there are debts.
        self._router = router
        self._limit = limit
        self._counters = counters
        self._on_gone = on_gone
        self._bytes = 0

    def send(self, replies: list[tuple[Any, bytes]]) -> None:
        # The backend's own method skips a Python wrapper that costs a third of a send.
        send, router, debts = Socket.send, self._router, self.debts
        for peer, reply in replies:
            if type(peer) is bytes and len(reply) < _LARGE_BYTES and peer not in debts:
                try:
                    send(router, peer, _MORE)
                    send(router, reply, _NOW)
                    continue
                except zmq.ZMQError:
                    pass
            self._send_in_turn(peer, reply)

    def is_behind(self, peer: Any) -> bool:
        """Whether this client has left so much unread that its requests should be refused."""
        return self._over(self.debts[peer], self._limit) if peer in self.debts else False

    def retry(self) -> None:
        """Send some of what can be sent. `retry_pause` is 0 if more can, and grows while nothing moves."""
        before = self._bytes
        cut_short = [self._pay(peer, self.debts[peer]) for peer in list(self.debts)]
        if any(cut_short):
            self.retry_pause = 0.0
        else:
            self.retry_pause = 0.001 if self._bytes != before else min(2 * self.retry_pause + 0.001, 1.0)

    def _over(self, debt: _Debt, limit: int) -> bool:
        """The oldest large reply doesn't count: a client can read it and ask again before we hear of that."""
        self._note_departures(debt)
        leaving = debt.queued[0][1] if debt.queued else 0
        return is_over(debt.bytes - leaving, self._bytes - leaving, limit)

    def _note_departures(self, debt: _Debt) -> None:
        while debt.queued and debt.queued[0][0].done:
            self._owe(debt, -debt.queued.popleft()[1])

    def _send_in_turn(self, peer: Any, reply: bytes) -> None:
        debt = self.debts.setdefault(peer, _Debt())
        if self._over(debt, 2 * self._limit):
            self._counters.dropped_replies += 1
            return
        debt.unsent.append(reply)
        self._owe(debt, len(reply) + _OVERHEAD_BYTES)
        if len(debt.unsent) == 1:
            self._pay(peer, debt)

    def _pay(self, peer: Any, debt: _Debt) -> bool:
        """One turn's worth. True if more could have been done."""
        self._note_departures(debt)
        try:
            for _ in range(min(len(debt.unsent), _SENDS_A_TURN)):
                self._send_first(peer, debt)
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            self._on_gone(peer)
            sizes = [len(debt.unsent.popleft()) for _ in range(min(len(debt.unsent), _DROPS_A_TURN))]
            self._counters.dropped_replies += len(sizes)
            self._owe(debt, -sum(sizes) - _OVERHEAD_BYTES * len(sizes))
        if not (debt.unsent or debt.queued):
            del self.debts[peer]
        return bool(debt.unsent)

    def _send_first(self, peer: Any, debt: _Debt) -> None:
        reply = debt.unsent[0]
        size = len(reply) + _OVERHEAD_BYTES
        for frame in (peer,) if isinstance(peer, bytes) else peer:
            Socket.send(self._router, frame, _MORE)
        if len(reply) < _LARGE_BYTES:
            Socket.send(self._router, reply, _NOW)
            self._owe(debt, -size)
        else:
            frame = zmq.Frame(reply, track=True, copy=False)
            debt.queued.append((self._router.send(frame, _NOW, copy=False, track=True), size))
        debt.unsent.popleft()

    def _owe(self, debt: _Debt, size: int) -> None:
        debt.bytes += size
        self._bytes += size
