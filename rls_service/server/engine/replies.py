"""The way up: building each reply, and handing an estimate that is news to the feed."""

import logging
from collections.abc import Hashable
from typing import Any

import numpy as np

from rls_service.arrays import Array
from rls_service.packing import Packed, concatenated, map_header, pack, plain
from rls_service.protocol import Code, ServiceError
from rls_service.protocol.replies import Reply, encode
from rls_service.protocol.requests import Change, Id, Samples
from rls_service.server.engine.actions import is_binary, members_of
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.registry import Entry

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 1000


class Answer:
    """A reply that is no estimate, packed but for its id. Making one may be slow."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._count = len(fields) + 1
        first, *others = Packed({"ok": True, **fields}).parts()
        self._entries = [first[len(map_header(self._count)) :], *others]
        self.size = sum(map(len, self._entries))

    def frame(self, id: Id) -> bytes:
        if id is None:
            return concatenated(map_header(self._count), *self._entries)
        return concatenated(map_header(self._count + 1), *self._entries, encode("id"), encode(id))


class Replies:
    def __init__(self, feed: Feed, counters: Counters) -> None:
        self.outgoing: list[tuple[Hashable, bytes]] = []  # Peers and frames, to send once they are stored.
        self.now = 0.0  # Set by the driver, from a monotonic clock.
        # While this is set, a sample's message for subscribers waits for `publish_held`.
        self.hurried = False
        self._held: tuple[Entry, Reply] | None = None
        self._feed = feed
        self._counters = counters

    def to_sample(self, peer: Hashable, entry: Entry, request: Samples, innovation: Any) -> None:
        """After a quick sample."""
        if type(innovation) is float:
            listed = type(request.x) is list or type(request.phi) is list
            reply = _estimate(entry, request, not listed and is_binary(request), innovation)
            entry.innovation, frame = innovation, encode(reply)
        else:
            reply, frame = of_samples(entry, request, False, innovation)
        self.outgoing.append((peer, frame))
        if self.hurried:
            self._held = entry, reply
        else:
            self._feed.publish(entry, reply, self.now)

    def send(self, peer: Hashable, entry: Entry, reply: Reply, frame: bytes, is_news: bool) -> None:
        """Send what one of the functions below has built."""
        self.outgoing.append((peer, frame))
        if is_news:
            self._feed.publish(entry, reply, self.now)

    def publish_held(self) -> None:
        """End `hurried`. Call it before the next request."""
        held, self._held, self.hurried = self._held, None, False
        if held is not None:
            self._feed.publish(*held, self.now)

    def refuse(self, peer: Hashable, id: Id, refusal: dict[str, Any]) -> None:
        """`refusal` holds at least an `error` and a `message`."""
        self._counters.last_error[refusal["error"]] = refusal["message"]
        self._counters.errors[refusal["error"]] += 1
        self.outgoing.append((peer, encode({"ok": False, **refusal, **({} if id is None else {"id": id})})))

    def fail(self, peer: Hashable, id: Id, error: Exception) -> None:
        if isinstance(error, ServiceError):
            code, message = error.code, error.message
        elif isinstance(error, ValueError | TypeError | OverflowError):
            code, message = Code.BAD_REQUEST, str(error)
        elif isinstance(error, MemoryError):
            code, message = Code.LIMIT, "the server has no memory for this request"
        else:
            log.error("a request failed", exc_info=error)
            code, message = Code.INTERNAL, f"a fault in the server, which its log describes: {error!r}"
        self.refuse(peer, id, {"error": code, "message": message[:_MAX_MESSAGE_LENGTH]})


def of_samples(
    entry: Entry, request: Samples, gap: bool, innovation: Any, innovations: Array | None = None
) -> tuple[Reply, bytes]:
    """After one sample, or after a block with these `innovations`. The entry keeps the last one's."""
    binary, innovation = is_binary(request), np.asarray(innovation)
    reply = _estimate(entry, request, binary)
    if innovation.ndim:
        reply.shapes = {**(reply.shapes or {}), "innovation": list(innovation.shape)}
    # A copy, or the entry would keep the whole block's.
    reply.innovation, reply.gap = plain(innovation.copy(), binary and innovation.ndim > 0, True), gap
    if innovations is not None:
        reply.innovations = plain(innovations, binary, True)
    entry.innovation, entry.members, entry.sample_shapes = reply.innovation, reply.members, reply.shapes
    return reply, pack(reply)


def of_command(entry: Entry, request: Change, gap: bool, event: str | None) -> tuple[Reply, bytes]:
    reply = _estimate(entry, request, False)
    reply.gap = gap
    if event is not None:
        reply.events = [event, *(reply.events or ())]
    return reply, encode(reply) if entry.shapes is None else pack(reply)


def of_repeat(entry: Entry, request: Change, is_latest: bool) -> tuple[Reply, bytes]:
    """The present estimate. Only the entry's latest sample still has its innovation."""
    reply = _estimate(entry, request, is_binary(request))
    reply.duplicate = True
    if is_latest:
        reply.innovation, reply.shapes = entry.innovation, entry.sample_shapes or reply.shapes
    return reply, pack(reply)


def _estimate(entry: Entry, request: Change, binary: bool, innovation: float | None = None) -> Reply:
    """The estimate as it stands, with the events that no earlier reply has told."""
    chosen = members = None
    shapes = entry.shapes
    if shapes is not None and (chosen := members_of(request)) is not None:
        members, shapes = plain(chosen, bulk=True), {"theta": [len(chosen), *shapes["theta"][1:]]}
    # Only a θ of several axes can be large enough to need `pack`.
    k, theta, status, changes, resets = entry.estimator.brief(binary, chosen, shapes is not None)
    trusted, reasons = entry.estimator.assurance(binary, chosen, shapes is not None)
    reply = Reply(
        True, k, theta, status, trusted, reasons, innovation, entry.t, shapes, None, None, members, request.id
    )
    if changes != entry.changes or resets != entry.resets:
        reply.events = ["change"] * (changes != entry.changes) + ["reset"] * (resets != entry.resets)
        entry.changes, entry.resets = changes, resets
    return reply
