"""Reading requests in batches, and holding back or refusing a client that is too far ahead."""

from typing import Any

import zmq

from rls_service.protocol import Code, ServiceError
from rls_service.server.engine.dispatch import Engine
from rls_service.server.transport.outbox import Outbox
from rls_service.server.transport.sockets import Sockets

_NOW = int(zmq.DONTWAIT)
_COPY_BYTES = 64 * 1024  # A larger request is read where it lies.
_MAX_ENVELOPE_FRAMES = 8


class Inbox:
    def __init__(self, sockets: Sockets, engine: Engine, outbox: Outbox) -> None:
        self._router, self._writers = sockets.router, sockets.writers
        self._engine = engine
        self._outbox = outbox

    def receive(self, budget: int) -> bool:
        """Hand the engine a batch of requests. True if it took a single sample."""
        engine, receive, writers = self._engine, self._router.recv, self._writers
        lines, debts, sampled = engine.lines, self._outbox.debts, False
        # ZeroMQ can't hold back one sender alone, and its own queue is bounded only in messages. So reading
        # pauses just for short work. Behind anything longer, what is too much is read and refused.
        if lines.waiting and lines.is_catching_up():
            return False
        while budget >= 0:
            try:
                peer = receive(_NOW)
            except zmq.Again:
                break
            frame = receive(0, False)
            if frame.more or (debts and self._outbox.is_behind(peer)):
                peer, frame = self._unwrap(peer, frame)
                if frame is None:
                    break
            data: Any = frame.bytes if len(frame) < _COPY_BYTES else frame.buffer
            if not engine.handle(peer, data, writers is None or frame.get("User-Id") in writers):
                break
            budget -= len(data)
            sampled = True
        return sampled

    def _unwrap(self, routing_id: bytes, frame: zmq.Frame) -> tuple[Any, Any]:
        """The sender and the request's frame, or None for that if the request has been refused."""
        frames = [frame]
        while frames[-1].more:
            frames[_MAX_ENVELOPE_FRAMES:] = [self._router.recv(0, False)]
        # A REQ socket ends its envelope with an empty frame.
        envelope = next((i + 1 for i, part in enumerate(frames[:-1]) if not len(part)), 0)
        if any(len(part) > 255 for part in frames[:envelope]):
            envelope = 0
        peer = (routing_id, *(part.bytes for part in frames[:envelope])) if envelope else routing_id
        if len(frames) - envelope > 1:
            error = ServiceError(Code.MALFORMED, "a request is one frame, not several")
        elif self._outbox.is_behind(peer):
            error = ServiceError(Code.BUSY, "limits.queue_bytes of replies are unread: read them first")
        else:
            return peer, frames[-1]
        self._engine.refuse(peer, frames[-1].buffer, error)
        return peer, None
