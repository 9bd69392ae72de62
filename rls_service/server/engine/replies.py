"""The way up: building each reply, and handing an estimate that is news to the feed."""

import logging
from collections.abc import Hashable
from typing import Any

from rls_service.arrays import Array
from rls_service.protocol import Code, ServiceError
from rls_service.protocol.replies import Reply, encode
from rls_service.protocol.requests import Change, Id, Samples
from rls_service.server.engine.actions import is_binary, members_of
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.registry import Entry

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 1000


class Replies:
    def __init__(self, feed: Feed, counters: Counters) -> None:
        self.outgoing: list[tuple[Hashable, bytes]] = []  # Peers and frames, to send once they are stored.
        self.now = 0.0  # Set by the driver, from a monotonic clock.
        # While this is set, a sample's message for subscribers waits for `publish_held`.
        self.hurried = False
        self._held: tuple[Entry, Reply] | None = None
        self._feed = feed
        self._counters = counters

    def to_samples(
        self,
        peer: Hashable,
        entry: Entry,
        request: Samples,
        innovation: Any,
        gap: bool,
        innovations: Array | None = None,
    ) -> None:
        """After one sample, or after a block with these `innovations`. The entry keeps the last one's."""
        if type(innovation) is float:
            listed = type(request.x) is list or type(request.phi) is list
            reply = _estimate(entry, request, not listed and is_binary(request), innovation)
            entry.innovation = innovation
        else:
            reply = _estimate_with_arrays(entry, request, innovation, innovations)
        if gap:  # Setting a reply's field costs as much as a call.
            reply.gap = True
        self.outgoing.append((peer, encode(reply)))
        if self.hurried:
            self._held = entry, reply
        else:
            self._feed.publish(entry, reply, self.now)

    def publish_held(self) -> None:
        """End `hurried`. Call it before the next request."""
        held, self._held, self.hurried = self._held, None, False
        if held is not None:
            self._feed.publish(*held, self.now)

    def to_command(self, peer: Hashable, entry: Entry, request: Change, gap: bool, event: str | None) -> None:
        """A command that is an `event` is also published, and counted for the log."""
        reply = _estimate(entry, request, False)
        reply.gap = gap
        if event is not None:
            reply.events = [event, *(reply.events or ())]
            self._counters.commanded(event, entry.name, reply.k)
            self._feed.publish(entry, reply, self.now)
        self.outgoing.append((peer, encode(reply)))

    def to_repeat(self, peer: Hashable, entry: Entry, request: Change, is_latest: bool) -> None:
        """The present estimate. Only the entry's latest sample still has its innovation."""
        reply = _estimate(entry, request, is_binary(request))
        reply.duplicate = True
        if is_latest:
            reply.innovation, reply.shapes = entry.innovation, entry.sample_shapes or reply.shapes
        self.outgoing.append((peer, encode(reply)))

    def answer(self, peer: Hashable, id: Id, fields: dict[str, Any], ok: bool = True) -> None:
        self.outgoing.append((peer, encode({"ok": ok, **fields, **({} if id is None else {"id": id})})))

    def refuse(self, peer: Hashable, id: Id, refusal: dict[str, Any]) -> None:
        """`refusal` holds at least an `error` and a `message`."""
        self._counters.last_error[refusal["error"]] = refusal["message"]
        self._counters.errors[refusal["error"]] += 1
        self.answer(peer, id, refusal, ok=False)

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


def _estimate(entry: Entry, request: Change, binary: bool, innovation: float | None = None) -> Reply:
    """The estimate as it stands, with the events that no earlier reply has told."""
    if entry.shapes is None or (members := members_of(request)) is None:
        members, shapes = None, entry.shapes
        k, theta, status, changes, resets = entry.estimator.brief(binary)
        trusted, reasons = entry.estimator.assurance(binary)
    else:
        shapes = {"theta": [len(members), *entry.shapes["theta"][1:]]}
        k, theta, status, changes, resets = entry.estimator.brief(binary, members)
        trusted, reasons = entry.estimator.assurance(binary, members)
    reply = Reply(
        True, k, theta, status, trusted, reasons, innovation, entry.t, shapes, None, None, members, request.id
    )
    if changes != entry.changes or resets != entry.resets:
        reply.events = ["change"] * (changes != entry.changes) + ["reset"] * (resets != entry.resets)
        entry.changes, entry.resets = changes, resets
    return reply


def _estimate_with_arrays(
    entry: Entry, request: Samples, innovation: Any, innovations: Array | None
) -> Reply:
    """For a block, a bank or several outputs, whose innovations are numpy's."""
    binary = is_binary(request)
    reply = _estimate(entry, request, binary)
    if innovation.ndim:
        reply.shapes = {**(reply.shapes or {}), "innovation": list(innovation.shape)}
    reply.innovation = innovation.tobytes() if binary and innovation.ndim else innovation.tolist()
    if innovations is not None:
        reply.innovations = innovations.tobytes() if binary else innovations.tolist()
    entry.innovation, entry.members, entry.sample_shapes = reply.innovation, reply.members, reply.shapes
    return reply
