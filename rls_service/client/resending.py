"""The requests in flight: numbering them, matching their replies, and sending them again.

ZeroMQ reconnects by itself but may lose messages when it does, so whatever stays unanswered is sent again.
The server takes each seq once, and a `strict` one only after the one before it. Nothing here knows where a
request goes, so the numbers hold wherever a name moves.
"""

import itertools
import math
import secrets
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import msgpack
import zmq

from rls_service.client.plans import Message
from rls_service.protocol import Code, ServiceError

FIRST_RESEND_SECONDS = 0.25
_SLOWEST_BYTES_A_SECOND = 4e6
# After these the sample is lost rather than wrong, so its seq stays skipped and a model's lags refill.
_PASSING = (Code.STORAGE, Code.LIMIT, Code.INTERNAL)
_SEND_AGAIN = (Code.OUT_OF_ORDER, Code.BUSY, Code.WRONG_SHARD)


class Pending:
    """A request that has been sent, and whose reply has not been handed out."""

    __slots__ = ("ids", "message", "reply", "size", "socket")
    socket: zmq.Socket  # Where it was last sent.

    def __init__(self, message: Message, ids: list[int], size: int) -> None:
        self.message = message
        self.ids = ids  # One for each time that it was sent.
        self.size = size
        self.reply: Message | None = None


class InFlight:
    """One producer's requests, oldest first. `resend_at` is when a silence should next be acted on."""

    def __init__(self) -> None:
        self.waiting: deque[Pending] = deque()
        self.bytes = 0
        self.resend_at = math.inf
        self.patience = FIRST_RESEND_SECONDS  # The silence after which to resend.
        self._producer = secrets.token_urlsafe(9)
        self._seqs: dict[str, int] = {}
        self._unanswered: dict[str, int] = {}  # For a name with requests in flight, the last seq.
        self._pack = msgpack.Packer(default=_plain).pack
        self._ids = itertools.count(1)
        self._by_id: dict[int, Pending] = {}
        self._resent_at = -math.inf

    def frame(self, message: Message, numbered: bool = False) -> bytes:
        """Pack a message under a new id. If `numbered` it gets the next seq, which only `add` uses up."""
        if numbered:
            name = message["name"]
            message["producer"], message["seq"] = self._producer, self._seqs.get(name, 0) + 1
            if name in self._unanswered:
                message["strict"] = True
        message["id"] = next(self._ids)
        try:
            return self._pack(message)
        except OverflowError as error:
            raise ValueError(f"a value cannot be sent: {error}") from None

    def add(self, message: Message, size: int, numbered: bool) -> Pending:
        """Wait for the reply to a message that has just been framed."""
        if numbered:
            self._seqs[message["name"]] = self._unanswered[message["name"]] = message["seq"]
        request = self._by_id[message["id"]] = Pending(message, [message["id"]], size)
        self.waiting.append(request)
        self.bytes += size
        if len(self.waiting) == 1:
            self.note_progress()
        return request

    def skip(self, name: str) -> None:
        """Leave a seq out for a sample that was never sent, so that the server sees the gap."""
        self._seqs[name] = self._seqs.get(name, 0) + 1

    def match(self, reply: Message) -> Pending | None:
        """The unanswered request that this reply is for. It stays unanswered if it should be sent again."""
        request = self._by_id.get(reply.get("id", 0))
        if request is None or request.reply is not None:
            return None
        # A refusal counts only for the last copy sent, since a later copy might yet be taken.
        if reply["ok"] or (reply["id"] == request.ids[-1] and reply["error"] not in _SEND_AGAIN):
            request.reply = reply
            if request.socket is self.waiting[0].socket:  # One socket's replies don't excuse another.
                self.note_progress()
        return request

    def finish(self, reply: Message) -> tuple[Message, Message]:
        """Take out the oldest request, which has this reply. Returns both, or raises the refusal."""
        request = self.waiting.popleft()
        self._drop(request)
        message = request.message
        seq = message["seq"] if message.get("producer") == self._producer else None
        if reply["ok"]:
            if seq is not None and self._unanswered.get(message["name"]) == seq:
                del self._unanswered[message["name"]]
            return message, reply
        text = reply["message"]
        if seq is not None:
            name = message["name"]
            del self._unanswered[name]
            followers = [other for other in self.waiting if other.message.get("name") == name]
            for other in followers:
                self.waiting.remove(other)
                self._drop(other)
            if followers:
                text += f" (the {len(followers)} sent to {name} after it were not taken either)"
            elif reply["error"] not in _PASSING and self._seqs[name] == seq:
                self._seqs[name] = seq - 1
        raise ServiceError(reply["error"], text)

    def resend(self, send: Callable[[Pending, bytes], None]) -> None:
        """Send all that is unanswered again, and wait twice as long before the next time."""
        names = {r.message.get("name") for r in self.waiting if r.reply and not r.reply["ok"]}
        for request in self.waiting:
            if request.reply is None:
                message = request.message
                if "seq" in message:
                    # The first waits for nothing: a server that keeps no state would refuse it for ever.
                    message["strict"] = message["name"] in names
                    names.add(message["name"])
                frame = self.frame(message)
                request.ids.append(message["id"])
                self._by_id[message["id"]] = request
                send(request, frame)
        self.patience *= 2
        self._resent_at = time.monotonic()
        self.resend_at = self._resent_at + self.patience

    def may_resend(self, now: float) -> bool:
        return now >= self._resent_at + self.patience

    def note_progress(self) -> None:
        self.patience = FIRST_RESEND_SECONDS + self.bytes / _SLOWEST_BYTES_A_SECOND
        self.resend_at = time.monotonic() + self.patience

    def in_doubt(self) -> int:
        """How many changes may or may not have been taken."""
        return sum("seq" in request.message and request.reply is None for request in self.waiting)

    def forget(self) -> None:
        """Stop waiting for everything. The seqs stay used."""
        for request in self.waiting:
            if request.message["op"] == "input":  # Without a gap, the next input could count as a second.
                self._seqs[request.message["name"]] += 1
        self.waiting.clear()
        self._by_id.clear()
        self._unanswered.clear()
        self.bytes, self.resend_at = 0, math.inf

    def _drop(self, request: Pending) -> None:
        self.bytes -= request.size
        for sent in request.ids:
            del self._by_id[sent]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent to the server")
