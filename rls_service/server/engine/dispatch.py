"""Where a request goes: to a refusal, to wait in line, to another shard, or to a change or a question."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from rls_service.protocol import Code, ServiceError, requests
from rls_service.protocol.requests import Change, Update, decode_request
from rls_service.protocol.shards import Shard
from rls_service.server.engine import queries
from rls_service.server.engine.changes import Changes
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.journal import Journal
from rls_service.server.engine.lines import Job, Lines
from rls_service.server.engine.registry import Registry
from rls_service.server.engine.replies import Replies


class Engine:
    """Whoever drives it stores `journal.items` before sending `replies.outgoing` and `feed.outgoing`."""

    def __init__(
        self, registry: Registry, journal: Journal, feed: Feed, compiler: Compiler, info: Callable[[], dict]
    ) -> None:
        self.registry = registry
        self.journal = journal
        self.feed = feed
        self.lines = Lines()
        self.counters = Counters()
        self.replies = Replies(feed, self.counters)
        self.shard: Shard | None = None
        self._changes = Changes(registry, journal, compiler, self.replies, self.counters)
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

    def refuse(self, peer: Hashable, frame: bytes, error: ServiceError) -> None:
        """Answer a frame with an error, after the replies to the client's earlier requests."""
        refusal = functools.partial(self.replies.fail, peer, requests.id_in(frame), error)
        if peer in self.lines.waiting:
            self._queue(peer, None, refusal, frame)
        else:
            refusal()

    def _queue(self, peer: Hashable, name: str | None, handle: Callable[[], Any], frame: bytes) -> None:
        if self.lines.bytes <= self.registry.limits.queue_bytes:
            self.lines.join(peer, name, handle, len(frame))
        else:
            full = "limits.queue_bytes of requests are waiting for an estimator to compile: send this again"
            self.replies.fail(peer, requests.id_in(frame), ServiceError(Code.BUSY, full))

    def _serve(self, peer: Hashable, request: Any, frame: bytes) -> bool:
        try:
            if type(request) is Update:
                self._changes.take_sample(peer, request, frame)
                return True
            if self._redirect(peer, request):
                return False
            if isinstance(request, Change):
                if job := self._changes.begin(peer, request, frame):
                    self.lines.start(peer, request.name, self._refusing_on_error(peer, request.id, job))
            elif isinstance(request, requests.Info):
                self.replies.answer(
                    peer, request.id, self._info() | (self.shard.info() if self.shard else {})
                )
            else:
                self.replies.answer(peer, request.id, queries.answer(request, self.registry, self.feed))
        except Exception as error:
            # Another shard's sample fails as an unknown name, so the usual sample pays for no check.
            if not self._redirect(peer, request):
                self.replies.fail(peer, request.id, error)
        return False

    def _refusing_on_error(self, peer: Hashable, id: requests.Id, job: Job) -> Job:
        try:
            yield from job
        except Exception as error:
            self.replies.fail(peer, id, error)

    def _redirect(self, peer: Hashable, request: Any) -> bool:
        """If the request is for another shard, say which and return True."""
        refusal = self.shard and isinstance(request, requests.Named) and self.shard.refusal(request.name)
        if refusal:
            self.replies.refuse(peer, request.id, refusal)
        return bool(refusal)
