"""The feed's socket: sending its messages, and telling it who subscribes."""

import zmq
from zmq.backend import Socket

from rls_service.protocol.endpoints import is_readable
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.feed import Feed

_NOW = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_SUBSCRIPTIONS_A_TURN = 64


class Publisher:
    def __init__(self, socket: zmq.Socket, feed: Feed, counters: Counters) -> None:
        self.stirred = True  # Whether subscriptions may be waiting unsignalled.
        self._socket = socket
        self._feed = feed
        self._counters = counters

    def send(self) -> None:
        send, socket, outgoing = Socket.send, self._socket, self._feed.outgoing
        for topic, message in outgoing:
            send(socket, topic, _MORE)
            send(socket, message, _NOW)
        self._counters.published += len(outgoing)
        outgoing.clear()
        self.stirred = True

    def read_subscriptions(self) -> bool:
        """Read some. True if no more are waiting."""
        for _ in range(_SUBSCRIPTIONS_A_TURN):
            if not is_readable(self._socket):
                return True
            message = self._socket.recv()
            if message[:1] == b"\1":
                self._feed.subscribe(message[1:])
            elif message[:1] == b"\0":
                self._feed.unsubscribe(message[1:])
        return False
