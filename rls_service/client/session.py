"""One client's conversation: sending a request, and waiting for its reply until a timeout.

`resending` knows what is in flight and when it is due again, and `routing` where each request goes. They
meet only here.
"""

import contextlib
import os
import time
from collections.abc import Iterator

import msgpack
import zmq
from zmq.backend import Socket

from rls_service.client.connecting import Connector
from rls_service.client.plans import Message, Plan
from rls_service.client.resending import InFlight, Pending
from rls_service.client.routing import Routes
from rls_service.protocol import SMALL_MESSAGE_BYTES, Code, ServiceError
from rls_service.protocol.keys import KeySource

_NOW = int(zmq.DONTWAIT)
_LOOK_UP_CHECK_SECONDS = 0.02


class Session:
    in_flight: InFlight
    routes: Routes
    _message_limit: int | None

    def __init__(
        self, endpoint: str, timeout: float, key: KeySource | None, server_key: KeySource | None
    ) -> None:
        if not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self.endpoint, self.timeout = endpoint, timeout
        self.connector = Connector(key, server_key)
        self._closed = False
        self._begin()

    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy. Its socket is then dead, and its requests the parent's."""
        return self._process != os.getpid()

    def close(self) -> None:
        self._closed = True
        self._forget()
        self.routes.close()

    def abandon(self) -> None:
        """Give up on all that is in flight."""
        self._forget()
        self._start_afresh()

    def call(self, message: Message, numbered: bool = False) -> Plan[Message]:
        """Send one request after those in flight are answered, and return its reply."""
        if self.in_flight.waiting:
            self._check_usable()
        try:
            while self.in_flight.waiting:
                yield from self.next_reply()
            yield from self.submit(message, numbered)
            return (yield from self.next_reply())[1]
        except BaseException:
            if self.in_flight.waiting:  # Timed out or cancelled: it must not be delivered later.
                self.abandon()
            raise

    def submit(self, message: Message, numbered: bool = False) -> Plan[None]:
        self._check_usable()
        frame = self.in_flight.frame(message, numbered)
        if len(frame) > SMALL_MESSAGE_BYTES - 16:
            if self._message_limit is None:
                with self.before_sending(message["name"] if numbered else None):
                    yield from self.message_limit()
                frame = self.in_flight.frame(message, numbered)  # Its seq may have moved on meanwhile.
            if len(frame) + 16 > (limit := (yield from self.message_limit())):
                # The server would drop the connection without a word.
                text = f"this request has {len(frame)} bytes, and limits.message_bytes is {limit}"
                raise ServiceError(Code.LIMIT, text)
        self._send(self.in_flight.add(message, len(frame), numbered), frame)

    @contextlib.contextmanager
    def before_sending(self, name: str | None) -> Iterator[None]:
        """Around a wait that a sample for `name` is held up by. If it never ends, the sample is a gap."""
        try:
            yield
        except (TimeoutError, GeneratorExit, KeyboardInterrupt):
            if name is not None:
                self.in_flight.skip(name)
            raise

    def message_limit(self) -> Plan[int]:
        if self._message_limit is None:
            self._message_limit = (yield from self.call({"op": "info"}))["limits"]["message_bytes"]
        return self._message_limit

    def next_reply(self) -> Plan[tuple[Message, Message]]:
        """The oldest request in flight and its reply. Raises ServiceError, or TimeoutError and keeps it."""
        in_flight = self.in_flight
        request = in_flight.waiting[0]
        if request.reply is None:
            now = time.monotonic()
            deadline = now + self.timeout
            while request.reply is None:
                frame = yield request.socket, max(0.0, min(deadline, in_flight.resend_at) - now)
                if frame is not None:
                    self._accept(frame)
                    if request.reply is not None:
                        break
                if (now := time.monotonic()) >= deadline:
                    raise self.timed_out()
                if frame is None and now >= in_flight.resend_at:
                    self._on_silence()
        return in_flight.finish(request.reply)

    def has_reply(self) -> bool:
        """Whether `next_reply` would return at once. Reads what has arrived, and resends what is due."""
        self._read_arrived()
        waiting = self.in_flight.waiting
        if waiting and waiting[0].reply is None and time.monotonic() >= self.in_flight.resend_at:
            self._on_silence()
        return bool(waiting) and waiting[0].reply is not None

    def timed_out(self) -> TimeoutError:
        waiting = self.in_flight.waiting
        silent = self.routes.describe(waiting[0].message) if waiting else self.endpoint
        return TimeoutError(
            f"no reply from {silent} in {self.timeout:g} s: check that the server is running, and "
            + (
                "that it lists this key and server_key is its own"
                if self.connector.has_keys
                else "whether it requires keys"
            )
        )

    def _check_usable(self) -> None:
        if self._closed:
            raise ValueError("this client is closed")
        if self.is_inherited():
            self._begin()

    def _begin(self) -> None:
        self._process = os.getpid()
        self._message_limit = None
        self.in_flight = InFlight()
        self.routes = Routes(self.endpoint, self.connector.connect)

    def _forget(self) -> None:
        self.in_flight.forget()
        self._message_limit = None

    def _send(self, request: Pending, frame: bytes) -> None:
        socket = request.socket = self.routes.socket_for(request.message)
        try:
            Socket.send(socket, frame, _NOW)
        except zmq.Again:
            # ZeroMQ gives up for good on a peer that fails the handshake. The resend gets a new socket.
            fresh = self.routes.replace(socket)
            for other in self.in_flight.waiting:
                if other.socket is socket:
                    other.socket = fresh

    def _accept(self, frame: bytes) -> None:
        reply = msgpack.unpackb(frame)
        request = self.in_flight.match(reply)
        if "shards" in reply and request is not None and self.routes.learn(request.message, reply):
            self._follow_routes()

    def _read_arrived(self) -> None:
        for frame in self.routes.arrived():
            self._accept(frame)

    def _on_silence(self) -> None:
        in_flight = self.in_flight
        if not self.routes.shards:
            self._resend()
            return
        # A shard may have moved, so look for that far more often than a resend is due.
        self._read_arrived()
        if self.routes.look_up():
            self._follow_routes()
        now = time.monotonic()
        if in_flight.waiting[0].reply is None:
            if in_flight.may_resend(now):
                self._resend()
            in_flight.resend_at = now + _LOOK_UP_CHECK_SECONDS

    def _resend(self) -> None:
        # Calls that are cancelled never time out, however long the silence that they add up to.
        if self.in_flight.patience > self.timeout:
            self._start_afresh()
        else:
            self.in_flight.resend(self._send)

    def _start_afresh(self) -> None:
        """Drop what the sockets have queued, and send only what is still in flight."""
        if not (self._closed or self.is_inherited()):
            self._read_arrived()
            self.routes.reconnect()
            self.routes.look_up()  # A timeout may be too short for any resend.
            self._follow_routes()

    def _follow_routes(self) -> None:
        self.in_flight.resend(self._send)
        self.in_flight.note_progress()
