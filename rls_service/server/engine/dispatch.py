"""A request in; its reply, its messages for subscribers and its journal items out. No I/O happens here.

Whoever drives the engine stores `journal.items` before sending `replies` and `feed.outgoing`.
"""

import functools
import logging
import time
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future
from typing import Any

import numpy as np

from rls_service import estimators
from rls_service.protocol import Code, ServiceError, requests
from rls_service.protocol.replies import Reply, encode
from rls_service.protocol.requests import Change, Create, Delete, Run, Update, decode_request
from rls_service.protocol.shards import Shard
from rls_service.server.engine import actions, queries
from rls_service.server.engine.actions import take_sample
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.journal import ITEM_OVERHEAD, BlockState, Gap, Item, Journal, Seen
from rls_service.server.engine.lines import Job, Lines
from rls_service.server.engine.registry import Entry, Registry, Stream

log = logging.getLogger(__name__)

_SLICE_SECONDS = 50e-6
_PARSE_AT_ONCE_BYTES = 8 * 1024
_MAX_MESSAGE_LENGTH = 1000


class Engine:
    def __init__(
        self, registry: Registry, journal: Journal, feed: Feed, compiler: Compiler, info: Callable[[], dict]
    ) -> None:
        self.registry = registry
        self.journal = journal
        self.feed = feed
        self.lines = Lines()
        self.counters = Counters()
        self.replies: list[tuple[Hashable, bytes]] = []
        self.now = 0.0  # Set by the driver, from a monotonic clock.
        self.keep_blocks = False  # A recording needs a block's samples, not just the state after them.
        self.shard: Shard | None = None
        # While this is set, a sample's message for subscribers waits for `publish_held`.
        self.hurried = False
        self._held: tuple[Entry, Reply] | None = None
        self._compiler = compiler
        self._info = info

    def handle(self, peer: Hashable, frame: bytes, may_write: bool = True) -> bool:
        """Take one request. True if it was a single sample, so that more can join its batch cheaply."""
        try:
            request = decode_request(frame)
        except ServiceError as error:
            self.refuse(peer, frame, error)
            return False
        if not may_write and isinstance(request, Change):
            self.refuse(peer, frame, ServiceError(Code.FORBIDDEN, "this client's key is read-only"))
            return False
        if self.lines.waiting and self.lines.must_wait(peer, name := getattr(request, "name", None)):
            self._queue(peer, name, functools.partial(self._serve, peer, request, frame), frame)
            return False
        return self._serve(peer, request, frame)

    def publish_held(self) -> None:
        """End `hurried`. Call it before the next request."""
        held, self._held, self.hurried = self._held, None, False
        if held is not None:
            self.feed.publish(*held, self.now)

    def refuse(self, peer: Hashable, frame: bytes, error: ServiceError) -> None:
        """Answer a frame with an error, after the replies to the client's earlier requests."""
        refusal = functools.partial(self._fail, peer, requests.id_in(frame), error)
        if peer in self.lines.waiting:
            self._queue(peer, None, refusal, frame)
        else:
            refusal()

    def _queue(self, peer: Hashable, name: str | None, handle: Callable[[], Any], frame: bytes) -> None:
        if self.lines.bytes <= self.registry.limits.queue_bytes:
            self.lines.join(peer, name, handle, len(frame))
        else:
            full = "limits.queue_bytes of requests are waiting for an estimator to compile: send this again"
            self._fail(peer, requests.id_in(frame), ServiceError(Code.BUSY, full))

    def _serve(self, peer: Hashable, request: Any, frame: bytes) -> bool:
        try:
            if type(request) is Update:
                self._update(peer, request, frame)
                return True
            if self._redirect(peer, request):
                return False
            if isinstance(request, Change):
                self.lines.start(peer, request.name, self._change(peer, request, frame))
            elif isinstance(request, requests.Info):
                self._answer(peer, request.id, self._info() | (self.shard.info() if self.shard else {}))
            else:
                self._answer(peer, request.id, queries.answer(request, self.registry, self.feed))
        except Exception as error:
            # Another shard's sample fails as an unknown name, so the usual sample pays for no check.
            if not self._redirect(peer, request):
                self._fail(peer, request.id, error)
        return False

    def _redirect(self, peer: Hashable, request: Any) -> bool:
        """If the request is for another shard, say which and return True."""
        refusal = self.shard and isinstance(request, requests.Named) and self.shard.refusal(request.name)
        if refusal:
            self.counters.last_error[Code.WRONG_SHARD] = refusal["message"]
            self.counters.errors[Code.WRONG_SHARD] += 1
            self._answer(peer, request.id, refusal, ok=False)
        return bool(refusal)

    def _update(self, peer: Hashable, request: Update, frame: bytes) -> None:
        registry, journal = self.registry, self.journal
        entry = registry.entries.get(request.name) or registry.find(request.name)
        recent, seq = registry.producers.recent, request.seq
        stream: Any = None
        skipped = False
        if seq is not None or request.producer is not None:
            stream = (request.producer, entry.name)
            if seq is None or recent.get(stream) != seq - 1:
                if self._answer_repeat(peer, request):
                    return
                skipped = self._skips(request)
        size = len(frame) + ITEM_OVERHEAD
        if journal.room < size:
            journal.make_room(size)

        if skipped:
            innovation = self._after_gap(entry, functools.partial(take_sample, entry, request))
        else:
            innovation = take_sample(entry, request)

        journal.room -= size
        journal.items.append(frame)
        if stream in recent:
            recent[stream] = seq  # type: ignore[assignment]
        elif stream is not None:
            registry.producers.advance(stream, requests.checked_seq(request))
        self.counters.samples += 1
        entry.t, entry.author = request.t, stream
        if type(innovation) is float:
            listed = type(request.x) is list or type(request.phi) is list
            reply = self._estimate(entry, request, not listed and actions.is_binary(request))
            reply.innovation = entry.innovation = innovation
        else:
            reply = self._estimate_after(entry, request, innovation)
        reply.gap = skipped
        self.replies.append((peer, encode(reply)))
        if self.hurried:
            self._held = entry, reply
        else:
            self.feed.publish(entry, reply, self.now)

    def _change(self, peer: Hashable, request: Change, frame: bytes) -> Job:
        """Any change but a single sample."""
        journal, size = self.journal, len(frame) + ITEM_OVERHEAD
        try:
            numbered = request.producer is not None or request.seq is not None
            if numbered and self._answer_repeat(peer, request):
                return
            skipped = numbered and self._skips(request)
            if journal.room < size:
                journal.make_room(size)
            journal.room -= size
            journal.held += size
            try:
                if isinstance(request, Create):
                    yield from self._create(peer, request, frame)
                elif isinstance(request, Run):
                    yield from self._run(peer, request, frame, skipped)
                else:
                    self._command(peer, request, frame, skipped)
            finally:
                journal.held -= size
        except Exception as error:
            self._fail(peer, request.id, error)

    def _create(self, peer: Hashable, request: Create, frame: bytes) -> Job:
        if len(frame) <= _PARSE_AT_ONCE_BYTES:
            spec, snapshot = actions.origin_of(request)
        else:
            spec, snapshot = yield from self._aside(actions.origin_of, request)
        if entry := self.registry.entries.get(request.name):
            if spec.to_dict() != entry.declared.to_dict():
                raise ServiceError(
                    Code.EXISTS, f"{entry.name} exists with another spec: delete it first, or use a new name"
                )
            if request.producer is not None:
                self._stored(request, Seen(entry.name, request.producer, request.seq))
            self._answer(peer, request.id, {"created": False})
            return
        if self._compiler.is_quick(spec):
            self.registry.check_room(spec)
            estimator = actions.new_estimator(spec, snapshot)
        else:
            yield from self._aside(self.registry.check_room, spec)
            estimator = yield from self._aside(self._compiler.build, spec, snapshot)
            self.registry.check_room(spec)
        self.registry.add(Entry(request.name, spec, estimator, request.publish_rate))
        self._stored(request, frame)
        self.counters.commanded("create", request.name, estimator.brief(True)[0])
        self._answer(peer, request.id, {"created": True})

    def _aside(self, function: Callable[..., Any], *arguments: Any) -> Generator[Future[Any], None, Any]:
        future = self._compiler.submit(function, *arguments)
        yield future
        return future.result()

    def _run(self, peer: Hashable, request: Run, frame: bytes, skipped: bool) -> Job:
        entry = self.registry.find(request.name)
        block, estimator = actions.block_of(entry, request), entry.estimator
        if not len(block):
            raise ValueError("a block needs at least one sample")
        if skipped and entry.dynamic:
            estimator.mark_gap()
        parts, done = [], 0
        while done < len(block):
            if done:
                yield None
            started = time.perf_counter()
            parts.append(estimator.run_block(block[done : done + entry.slice_length]).innovations)
            pace = _SLICE_SECONDS * len(parts[-1]) / (time.perf_counter() - started)
            done += len(parts[-1])
            entry.slice_length = max(1, entry.slice_length // 2, int(pace))

        entry.t = actions.last_time(request)
        self.counters.samples += done
        if skipped:
            self._note_gap(entry)
        self._stored(request, self._shorter_of_block_and_state(entry, request, frame))
        innovations = np.concatenate(parts)
        reply = self._estimate_after(entry, request, innovations[-1])
        reply.innovations = innovations.tobytes() if actions.is_binary(request) else innovations.tolist()
        reply.gap = skipped
        self._send(peer, entry, reply)

    def _shorter_of_block_and_state(self, entry: Entry, request: Run, frame: bytes) -> Item:
        if not self.keep_blocks and 2 * entry.state_bytes < len(frame):
            snapshot = entry.estimator.snapshot().to_bytes()
            if len(snapshot) + ITEM_OVERHEAD < len(frame):
                return BlockState(entry.name, snapshot, entry.t, request.producer, request.seq)
        return frame

    def _command(self, peer: Hashable, request: Change, frame: bytes, skipped: bool) -> None:
        entry = self.registry.find(request.name)
        act = functools.partial(actions.command, entry, request)
        if skipped:
            self._after_gap(entry, act)
        else:
            act()
        self._stored(request, frame)
        reply = self._estimate(entry, request, False)
        reply.gap = skipped
        if isinstance(request, requests.Input):  # It follows every sample of a loop, and changes no estimate.
            self.replies.append((peer, encode(reply)))
            return
        reply.events = [requests.op_of(type(request)), *(reply.events or ())]
        self.counters.commanded(reply.events[0], entry.name, reply.k)
        self._send(peer, entry, reply)
        if isinstance(request, Delete):
            self.registry.remove(entry.name)

    def _answer_repeat(self, peer: Hashable, request: Change) -> bool:
        """If this request was taken before, answer it with the present estimate and return True."""
        stream: Stream = (request.producer or "", request.name)
        seq, last = requests.checked_seq(request), self.registry.producers.last(stream)
        if seq > last:
            return False
        self.counters.duplicates += 1
        entry = self.registry.entries.get(request.name)
        if entry is None or isinstance(request, Create):
            self._answer(peer, request.id, {"duplicate": True})
            return True
        reply = self._estimate(entry, request, actions.is_binary(request))
        reply.duplicate = True
        if seq == last and entry.author == stream:
            reply.innovation, reply.shapes = entry.innovation, entry.sample_shapes or reply.shapes
        self.replies.append((peer, encode(reply)))
        return True

    def _skips(self, request: Change) -> bool:
        """Whether numbers are missing before this new request. Raises if it may not be taken."""
        producers, limit = self.registry.producers, self.registry.limits.producers
        last = producers.last((request.producer or "", request.name))
        if not last and len(producers) >= limit:
            raise ServiceError(Code.LIMIT, f"the server is at limits.producers = {limit}")
        if request.seq == last + 1:
            return False
        if request.strict:
            raise ServiceError(Code.OUT_OF_ORDER, f"seq {last + 1} must come before seq {request.seq}")
        return True

    def _after_gap(self, entry: Entry, act: Callable[[], Any]) -> Any:
        """Refill the lags, then act. If that is refused, the lags are as they were."""
        before = entry.estimator.snapshot() if entry.dynamic else None
        try:
            if entry.dynamic:
                entry.estimator.mark_gap()
            result = act()
        except Exception:
            if before is not None:
                entry.estimator = estimators.restore(before)
            raise
        self._note_gap(entry)
        return result

    def _note_gap(self, entry: Entry) -> None:
        self.counters.gaps += 1
        if entry.dynamic:
            self.journal.items.append(Gap(entry.name))

    def _stored(self, request: Change, item: Item) -> None:
        self.journal.items.append(item)
        if entry := self.registry.entries.get(request.name):
            entry.author = None
        if request.producer is not None:
            self.registry.producers.advance((request.producer, request.name), requests.checked_seq(request))

    def _estimate_after(self, entry: Entry, request: Change, innovation: Any) -> Reply:
        binary = actions.is_binary(request)
        reply = self._estimate(entry, request, binary)
        if innovation.ndim:
            reply.shapes = {**(reply.shapes or {}), "innovation": list(innovation.shape)}
        reply.innovation = innovation.tobytes() if binary and innovation.ndim else innovation.tolist()
        entry.innovation, entry.members, entry.sample_shapes = reply.innovation, reply.members, reply.shapes
        return reply

    def _estimate(self, entry: Entry, request: Change, binary: bool) -> Reply:
        if entry.shapes is None or (members := actions.members_of(request)) is None:
            members, shapes = None, entry.shapes
            k, theta, status, changes, resets = entry.estimator.brief(binary)
        else:
            shapes = {"theta": [len(members), *entry.shapes["theta"][1:]]}
            k, theta, status, changes, resets = entry.estimator.brief(binary, members)
        reply = Reply(True, k, theta, status, None, entry.t, shapes, None, None, members, request.id)
        if changes != entry.changes or resets != entry.resets:
            reply.events = ["change"] * (changes != entry.changes) + ["reset"] * (resets != entry.resets)
            entry.changes, entry.resets = changes, resets
        return reply

    def _send(self, peer: Hashable, entry: Entry, reply: Reply) -> None:
        self.replies.append((peer, encode(reply)))
        self.feed.publish(entry, reply, self.now)

    def _answer(self, peer: Hashable, id: Any, fields: dict[str, Any], ok: bool = True) -> None:
        self.replies.append((peer, encode({"ok": ok, **fields, **({} if id is None else {"id": id})})))

    def _fail(self, peer: Hashable, id: Any, error: Exception) -> None:
        if isinstance(error, ServiceError):
            code, message = error.code, error.message
        elif isinstance(error, ValueError | TypeError | OverflowError):
            code, message = Code.BAD_REQUEST, str(error)
        elif isinstance(error, MemoryError):
            code, message = Code.LIMIT, "the server has no memory for this request"
        else:
            log.error("a request failed", exc_info=error)
            code, message = Code.INTERNAL, f"a fault in the server, which its log describes: {error!r}"
        self.counters.last_error[code] = message[:_MAX_MESSAGE_LENGTH]
        self.counters.errors[code] += 1
        self._answer(peer, id, {"error": code, "message": message[:_MAX_MESSAGE_LENGTH]}, ok=False)
