"""Where a request goes: to a refusal, to wait in line, to another shard, or to a change or a question."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from rls_service.protocol import Code, ServiceError, requests
from rls_service.protocol.requests import Change, Create, Input, Update, Upload, decode_request
from rls_service.protocol.shards import Shard
from rls_service.server.engine.changes import Changes
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.creation import Creation
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.fences import Fences
from rls_service.server.engine.journal import Journal
from rls_service.server.engine.lines import NO_NAME, Job, Lines, Steps
from rls_service.server.engine.queries import Queries
from rls_service.server.engine.registry import Registry
from rls_service.server.engine.replies import Answer, Replies
from rls_service.server.engine.uploads import Uploads
from rls_service.server.engine.workers import Workers, seconds_for

_MAYBE_QUICK = (Update, Input)
_WRITING = (Change, Upload)
_FULL = (
    "limits.queue_bytes of this connection's requests are waiting: read their replies, then send this again"
)
_STOPPING = "the server is stopping, and took none of this block: send it again"


class Engine:
    """Whoever drives it stores `journal.items` before sending `replies.outgoing` and `feed.outgoing`."""

    def __init__(
        self, registry: Registry, journal: Journal, feed: Feed, compiler: Compiler, info: Callable[[], dict]
    ) -> None:
        self.registry = registry
        self.journal = journal
        self.feed = feed
        self.lines = Lines(registry.limits.queue_bytes, self._take_turn)
        self.counters = Counters()
        self.replies = Replies(feed, self.counters)
        self.uploads = Uploads(registry)
        self.shard: Shard | None = None
        self._workers = workers = Workers(compiler.wake)
        creation = Creation(registry, compiler, workers, self.uploads)
        self._fences = Fences(self.lines, registry.limits.producers)
        self._changes = Changes(
            registry, journal, creation, workers, self.replies, feed, self.counters, self._fences
        )
        self._queries = Queries(registry, feed, workers)
        self._info = info

    def handle(self, peer: Hashable, frame: bytes, may_write: bool = True, its_turn: bool = False) -> bool:
        """Take one request. True if it was a quick sample, so that more can join its batch cheaply."""
        lines = self.lines
        if lines.waiting and peer in lines.waiting and not its_turn:
            self._queue(peer, frame, may_write)
            return False
        request = None
        try:
            request = decode_request(frame)
            if not may_write and isinstance(request, _WRITING):
                raise ServiceError(Code.FORBIDDEN, "this client's key is read-only")
            if (
                type(request) in _MAYBE_QUICK
                and request.name not in lines.busy
                and self._changes.take_if_quick(peer, request, frame)
            ):
                return type(request) is Update
        except Exception as error:
            self._fences.note_refusal(peer, request, error)
            self.replies.fail(peer, requests.id_in(frame), error)
            return False
        # Another shard's sample is for an unknown name, so the usual sample pays for no check.
        if refusal := self.shard and isinstance(request, requests.Named) and self.shard.refusal(request.name):
            self.replies.refuse(peer, request.id, refusal)
        elif isinstance(request, _WRITING) or not lines.is_deserted(peer):
            lines.start(peer, self._serve(peer, request, frame))
        return False

    def refuse(self, peer: Hashable, frame: Any, error: ServiceError) -> None:
        """Answer a frame with an error, after the replies to the client's earlier requests."""
        if peer in self.lines.waiting:
            self._queue(peer, frame, (error.code, error.message))
        else:
            self.replies.fail(peer, requests.id_in(frame), error)

    def tick(self, now: float) -> None:
        """Do what the feed has due."""
        self.feed.tick(now, self.lines.busy)
        if self.feed.owed and self.feed not in self.lines.waiting:
            self.lines.start(self.feed, self.feed.catch_up(self._workers))

    def finish(self) -> None:
        """Before a stop: complete or undo every change under way, so that no thread is at an estimator."""
        entries = self.registry.entries
        for name in self.lines.busy & entries.keys():
            entries[name].interruption = functools.partial(ServiceError, Code.BUSY, _STOPPING)
        self._workers.finish()
        self.lines.finish()

    def _queue(self, peer: Hashable, frame: bytes, note: bool | tuple[str, str]) -> None:
        """The note is whether the client may write, or the code and message of a refusal."""
        if not self.lines.join(peer, frame, note):
            self.replies.fail(peer, requests.id_in(frame), ServiceError(Code.BUSY, _FULL))

    def _take_turn(self, peer: Hashable, frame: bytes, note: bool | tuple[str, str]) -> None:
        if isinstance(note, bool):
            self.handle(peer, frame, note, True)
        else:
            self.replies.fail(peer, requests.id_in(frame), ServiceError(*note))

    def _serve(self, peer: Hashable, request: Any, frame: bytes) -> Job:
        try:
            answer = yield from self._answer(peer, request, frame)
            if answer is None:
                return
            # Copies that came while the name was held were sent before this answer went out of date.
            may_repeat = not isinstance(request, _WRITING) or _restores(request)
            earlier = self.lines.length(peer) if may_repeat else 0
            yield NO_NAME
            yield from self._send(peer, request.id, answer)
            for _ in range(earlier):
                yield None
                if self.lines.is_deserted(peer) or (copy := self._next_if_same(peer, request)) is None:
                    break
                request = copy
                yield from self._send(peer, request.id, answer)
        except Exception as error:
            self._fences.note_refusal(peer, request, error)
            self.replies.fail(peer, request.id, error)

    def _answer(self, peer: Hashable, request: Any, frame: bytes) -> Steps[Answer | None]:
        if isinstance(request, Change):
            return (yield from self._changes.make(peer, request, frame))
        if isinstance(request, Upload):
            return Answer({"received": self.uploads.add(request, self.replies.now)})
        if isinstance(request, requests.Info):
            return Answer(self._info() | (self.shard.info() if self.shard else {}))
        return (yield from self._queries.answer(request, len(frame)))

    def _send(self, peer: Hashable, id: requests.Id, answer: Answer) -> Job:
        frame = yield from self._workers.do(seconds_for(answer.size) / 8, answer.frame, id)
        self.replies.outgoing.append((peer, frame))

    def _next_if_same(self, peer: Hashable, request: Any) -> Any:
        """Take the client's next request out of its line, if that is this one sent again."""
        frame, note = self.lines.peek(peer)
        if not isinstance(note, bool) or (copy := requests.copy_in(frame, request)) is None:
            return None
        self.lines.pop(peer)
        return copy


def _restores(request: Any) -> bool:
    """Resent, a `create` from a snapshot would be refused once another client has fed the estimator."""
    return isinstance(request, Create) and (request.uploaded or request.snapshot is not None)
