"""The socket that a request goes to: the one address, or the shard behind it that holds the name.

Nothing here knows what is in flight. When the routes change, the session sends it again.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgpack
import zmq

from rls_service.client.plans import Message
from rls_service.protocol.endpoints import is_readable, reachable
from rls_service.protocol.shards import ShardMap, shard_of

_LOOK_UP_SECONDS = 0.25
_MOST_UNANSWERED = 40
_INFO = msgpack.packb({"op": "info"})

Connect = Callable[[int, str], zmq.Socket]


class ForShard(dict[str, Any]):
    """A request without a name, for one shard. With None it goes to the client's own address."""

    def __init__(self, shard: int | None, **fields: Any) -> None:
        super().__init__(fields)
        self.shard = shard


class Routes:
    """A shard's socket is opened on first use, so a client of one estimator connects to one shard."""

    def __init__(self, home: str, connect: Connect) -> None:
        self.shards: ShardMap = []  # Empty unless the address turns out to have shards.
        self.direct = connect(zmq.DEALER, home)  # It carries every request until then.
        self._home, self._connect = home, connect
        self._by_endpoint: dict[str, zmq.Socket] = {}
        self._by_name: dict[str, zmq.Socket] = {}
        self._scout = _Scout(home, connect)

    def socket_for(self, message: Message) -> zmq.Socket:
        if not self.shards:
            return self.direct
        name = message.get("name")
        if type(name) is str and (socket := self._by_name.get(name)) is not None:
            return socket
        endpoint = self._endpoint_for(message)
        if endpoint not in self._by_endpoint:
            self._by_endpoint[endpoint] = self._connect(zmq.DEALER, endpoint)
        if type(name) is str:
            self._by_name[name] = self._by_endpoint[endpoint]
        return self._by_endpoint[endpoint]

    def describe(self, message: Message) -> str:
        """Where a request goes, for an error's sentence."""
        endpoint = self._endpoint_for(message) if self.shards else self._home
        return endpoint if endpoint == self._home else f"{endpoint}, a shard of {self._home},"

    def arrived(self) -> Iterator[bytes]:
        """The frames that can be read at once. The routes may change between them."""
        for socket in (self.direct, *self._by_endpoint.values()):
            while not socket.closed and is_readable(socket):
                yield socket.recv()

    def learn(self, message: Message, reply: Message) -> bool:
        """Take the map in a reply, unless a shard was asked for its own. True if the routes changed."""
        return (not reply["ok"] or getattr(message, "shard", None) is None) and self._adopt(reply["shards"])

    def look_up(self) -> bool:
        """Ask where the shards are now and then, without waiting. True if an answer changed the routes."""
        info = self._scout.ask() if self.shards else None
        return info is not None and self._adopt(info.get("shards") or [])

    def replace(self, dead: zmq.Socket) -> zmq.Socket:
        dead.close()
        if dead is self.direct:
            self.direct = self._connect(zmq.DEALER, self._home)
            return self.direct
        endpoint = next(endpoint for endpoint, socket in self._by_endpoint.items() if socket is dead)
        self._by_name.clear()
        self._by_endpoint[endpoint] = self._connect(zmq.DEALER, endpoint)
        return self._by_endpoint[endpoint]

    def reconnect(self) -> None:
        """New sockets drop both queued requests and late replies."""
        self.replace(self.direct)
        self._keep_only(set())

    def close(self) -> None:
        self.direct.close()
        self._keep_only(set())
        self._scout.close()

    def _adopt(self, shards: ShardMap) -> bool:
        """True if a shard has moved or restarted, or a single server has taken their place."""
        if shards == self.shards:
            return False
        self.shards = shards
        self._keep_only(set(map(self._endpoint, range(len(shards)))))
        if not shards:
            self._scout.close()
        return True

    def _keep_only(self, endpoints: set[str]) -> None:
        self._by_name.clear()
        for endpoint in self._by_endpoint.keys() - endpoints:
            self._by_endpoint.pop(endpoint).close()

    def _endpoint_for(self, message: Message) -> str:
        name, count = message.get("name"), len(self.shards)
        shard = shard_of(name, count) if isinstance(name, str) else getattr(message, "shard", None)
        return self._home if shard is None else self._endpoint(shard % count)

    def _endpoint(self, shard: int) -> str:
        return reachable(self.shards[shard]["endpoint"], self._home)


class _Scout:
    """Asks the one address for `info`, on a socket of its own so that no request's reply is mixed in."""

    def __init__(self, home: str, connect: Connect) -> None:
        self._home, self._connect = home, connect
        self._socket: zmq.Socket | None = None
        self._asked_at, self._unanswered = -math.inf, 0

    def ask(self) -> Message | None:
        """Ask again if it is time to. Returns the newest answer that has come."""
        info = None
        while self._socket is not None and is_readable(self._socket):
            info, self._unanswered = msgpack.unpackb(self._socket.recv()), 0
        if (now := time.monotonic()) >= self._asked_at + _LOOK_UP_SECONDS:
            if self._socket is None or self._unanswered >= _MOST_UNANSWERED:
                self.close()  # Questions would pile up for as long as nobody answers.
                self._socket = self._connect(zmq.DEALER, self._home)
            self._asked_at, self._unanswered = now, self._unanswered + 1
            try:
                self._socket.send(_INFO, zmq.DONTWAIT)
            except zmq.Again:  # The handshake failed, and ZeroMQ has given up.
                self.close()
        return info if info and info["ok"] else None

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket, self._unanswered = None, 0
