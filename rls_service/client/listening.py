"""A subscriber's SUB socket: where it is connected, and whether the server has it as a subscriber.

ZeroMQ reconnects by itself, but gives up for good, and without a word, on a peer that has failed one
handshake. So the socket also subscribes to a marker of its own, and each ping asks if the server knows it.
"""

import contextlib
import secrets
import time
from collections.abc import Callable
from typing import Any

import zmq

from rls_service.client.routing import ForShard
from rls_service.client.session import Session


class Listener:
    def __init__(self, session: Session, topics: list[str]) -> None:
        self.socket: Any = None
        self.publishers: dict[int, str] = {}  # By shard. A single server counts as shard 0.
        self._session, self._topics = session, topics
        self._marker = "~" + secrets.token_hex(8)  # Subscriptions go out in order, and this one sorts last.
        self._unknown_at: dict[
            int, float | None
        ] = {}  # Shards that lack the marker, and when it reconnected.

    def follow(self, publishers: dict[int, str]) -> None:
        before, wanted = set(self.publishers.values()), set(publishers.values())
        for publish in wanted - before:
            if self.socket is None:
                self.socket = self._session.connector.connect(zmq.SUB, publish)
                for topic in (*self._topics, self._marker):
                    self.socket.subscribe(topic)
            else:
                self.socket.connect(publish)
        for publish in before - wanted:
            self._disconnect(publish)
        if publishers != self.publishers:
            self._unknown_at.clear()
        self.publishers = publishers

    def question(self, shard: int) -> ForShard:
        return ForShard(shard, op="subscribed", topic=self._marker)

    def take_answer(self, shard: int, is_known: bool, drain: Callable[[], None]) -> None:
        """Reconnect to a shard that twice lacks the marker, and raise TimeoutError if that doesn't help."""
        if is_known or shard not in self.publishers:
            self._unknown_at.pop(shard, None)
        elif shard not in self._unknown_at:
            self._unknown_at[shard] = None  # After a restart, ZeroMQ may still be on its way.
        elif (reconnected := self._unknown_at[shard]) is None:
            drain()  # Disconnecting drops what is unread.
            self._disconnect(self.publishers[shard])
            self.socket.connect(self.publishers[shard])
            self._unknown_at[shard] = time.monotonic()
        elif time.monotonic() > reconnected + self._session.timeout:
            self._unknown_at[shard] = None
            raise self.unreachable(shard)

    def unreachable(self, shard: int) -> TimeoutError:
        return TimeoutError(
            f"{self._session.endpoint} answers, but {self.publishers[shard]}, where it publishes, does not: "
            "if that port is mapped to another, give that one as publish"
        )

    def close(self) -> None:
        if self.socket is not None:
            self.socket.close()

    def _disconnect(self, publish: str) -> None:
        with contextlib.suppress(zmq.ZMQError):  # ZeroMQ may have dropped it already.
            self.socket.disconnect(publish)
