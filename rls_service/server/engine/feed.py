"""What goes out to subscribers and when: counters, rate limits and the estimate on joining. No sockets."""

import heapq
import logging
import math
from collections.abc import Container, Iterator
from typing import Any

from msgspec.structs import replace

from rls_service.packing import Packed
from rls_service.protocol.replies import Notice, Reply, encode
from rls_service.server.engine.lines import NO_NAME, Job, Steps
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.engine.workers import Workers

log = logging.getLogger(__name__)

# Repeats for a new subscriber are paced, or a large fleet would overflow its queue and hold up samples.
_REPEAT_BYTES_A_TURN = 4096
_REPEAT_NAMES_A_TURN = 32
_REPEAT_PAUSE = 0.001


class Feed:
    def __init__(self, registry: Registry, instance: str, default_rate: float | None) -> None:
        self.outgoing: list[tuple[bytes, bytes]] = []  # Topics and messages, to send once they are stored.
        self.topics: set[bytes] = set()
        self.due = math.inf  # When `tick` next has work.
        self.owed: dict[str, bool] = {}  # Names that `catch_up` must read, and whether that is just a repeat.
        self._registry = registry
        self._instance = instance
        self._default_rate = default_rate
        self._size_limit = registry.limits.published_bytes
        self._generation = object()  # Changes with `topics`.
        self._held: list[tuple[float, str]] = []
        self._joining: dict[bytes, Iterator[Entry]] = {}

    def subscribe(self, topic: bytes) -> None:
        self.topics.add(topic)
        self._generation = object()
        if topic.isascii():
            self._joining[topic] = self._registry.matching(topic.decode())
            self.due = 0.0

    def unsubscribe(self, topic: bytes) -> None:
        self.topics.discard(topic)
        self._joining.pop(topic, None)
        self._generation = object()

    def publish(self, entry: Entry, reply: Reply, now: float) -> None:
        rate = entry.publish_rate or self._default_rate
        if rate is not None:
            # An event is never held back.
            if now < entry.publish_after and reply.events is None:
                if entry.held is None:
                    heapq.heappush(self._held, (entry.publish_after, entry.name))
                    self.due = min(self.due, entry.publish_after)
                entry.held = self._notice(entry, reply)
                return
            entry.publish_after = now + 1 / rate
        entry.held = None
        entry.counter += 1
        generation, watched = entry.watched
        if generation is not self._generation:
            watched = self._is_watched(entry)
        if watched:
            self._send(entry, self._notice(entry, reply))

    def current(self, entry: Entry) -> Notice | None:
        """An entry's estimate as it stands, or None before there is one."""
        binary = entry.declared.count is not None
        k, theta, status, *_ = entry.estimator.brief(binary, bulk=True)
        if k == 0 and entry.innovation is None:
            return None
        trusted, reasons = entry.estimator.assurance(binary, bulk=True)
        reply = Reply(True, k, theta, status, trusted, reasons, None, entry.t, entry.shapes)
        if entry.members is None:
            reply.innovation, reply.shapes = entry.innovation, entry.sample_shapes or entry.shapes
        return replace(self._notice(entry, reply), repeat=True)

    def read(self, entry: Entry, workers: Workers) -> Steps[Notice | None]:
        """`current`, as a job's steps, for an entry that may be busy or slow to read."""
        if entry.standing:
            return entry.standing[0]
        yield entry.name
        notice = None
        if self._registry.entries.get(entry.name) is entry:
            notice = yield from workers.do(entry.costs.estimate, self.current, entry)
        yield NO_NAME
        return notice

    def catch_up(self, workers: Workers) -> Job:
        """Send what `tick` could not read at once."""
        while self.owed:
            name = next(iter(self.owed))
            is_repeat, entry = self.owed.pop(name), self._registry.entries.get(name)
            try:
                notice = entry and (yield from self.read(entry, workers))
            except MemoryError:
                log.warning("there is no memory to publish %s", name)
                continue
            # Unless a newer one has gone out meanwhile.
            if entry and notice and notice.counter == entry.counter:
                entry.counter += not is_repeat
                self._send(entry, replace(notice, counter=entry.counter, repeat=is_repeat))
            yield None

    def tick(self, now: float, busy: Container[str]) -> None:
        """Send what a rate limit held back, and some of what new subscribers are owed."""
        while self._held and self._held[0][0] <= now:
            entry = self._registry.entries.get(heapq.heappop(self._held)[1])
            if entry and entry.held and entry.publish_after <= now:
                notice, entry.held = entry.held, None
                rate = entry.publish_rate or self._default_rate or math.inf
                entry.publish_after = now + 1 / rate
                watched = self._is_watched(entry)
                if watched and notice.members is not None:  # Those before it may have been for other members.
                    self.owed[entry.name] = False
                    continue
                entry.counter += 1
                if watched:
                    self._send(entry, replace(notice, counter=entry.counter, repeat=False))
        self._repeat_some(busy)
        self.due = min(
            self._held[0][0] if self._held else math.inf, now + _REPEAT_PAUSE if self._joining else math.inf
        )

    def _repeat_some(self, busy: Container[str]) -> None:
        sent = 0
        for _ in range(_REPEAT_NAMES_A_TURN):
            if not self._joining or sent > _REPEAT_BYTES_A_TURN:
                return
            topic, entries = next(iter(self._joining.items()))
            entry = next(entries, None)
            if entry is None:
                del self._joining[topic]
            elif entry.is_heavy or entry.name in busy:
                self.owed.setdefault(entry.name, True)
            elif notice := self.current(entry):
                self._send(entry, notice)
                sent += len(self.outgoing[-1][1])

    def _is_watched(self, entry: Entry) -> bool:
        watched = any(entry.topic[:end] in self.topics for end in range(len(entry.topic) + 1))
        entry.watched = (self._generation, watched)
        return watched

    def _notice(self, entry: Entry, reply: Reply) -> Notice:
        return Notice(
            entry.name, self._instance, entry.counter, entry.changes, entry.resets, True, reply.k,
            reply.theta, reply.status, reply.trusted, reply.reasons, reply.innovation, reply.t, reply.shapes,
            reply.events, reply.innovations, reply.members,
        )  # fmt: skip

    def _send(self, entry: Entry, notice: Notice) -> None:
        try:
            message = encode(notice)
        except TypeError:  # It holds a large array.
            message = None
        if message is None or len(message) > self._size_limit:
            message = self._fitted(notice)
        self.outgoing.append((entry.topic, message))

    def _fitted(self, notice: Notice) -> bytes:
        # ZeroMQ bounds a stalled subscriber's queue in messages, so each must be bounded in bytes.
        blanks: dict[str, Any] = {}
        packed = Packed(notice)
        for field in ("innovations", "reasons", "trusted", "theta", "innovation", "status", "members"):
            if getattr(notice, field) is not None:
                if (
                    packed.least_bytes() <= self._size_limit
                    and len(whole := packed.whole()) <= self._size_limit
                ):
                    return whole
                blanks[field] = None
                packed = Packed(replace(notice, omitted=list(blanks), **blanks))
        return packed.whole()
