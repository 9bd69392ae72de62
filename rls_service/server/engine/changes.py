"""The order of every change: admit it, make it, record it, reply. One that raises has changed nothing.

A quick sample is taken at once. Every other change is a job, which holds its name from start to end.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from rls_service.protocol import Code, ServiceError, requests
from rls_service.protocol.requests import Change, Create, Delete, Input, Run, Update
from rls_service.server.engine import actions, blocks, replies
from rls_service.server.engine.admission import Admission
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.creation import Creation
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.fences import Fences
from rls_service.server.engine.journal import Gap, Item, Journal, Seen
from rls_service.server.engine.lines import Job, Steps
from rls_service.server.engine.numbering import AFTER_GAP, NEXT, REPEAT, Stream
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.engine.replies import Answer, Replies
from rls_service.server.engine.workers import LOOP_SECONDS, QUICK_BYTES, Workers, seconds_for


class Changes:
    def __init__(
        self,
        registry: Registry,
        journal: Journal,
        creation: Creation,
        workers: Workers,
        replies: Replies,
        feed: Feed,
        counters: Counters,
        fences: Fences,
    ) -> None:
        self._registry = registry
        self._journal = journal
        self._admission = Admission(registry, journal)
        self._creation = creation
        self._workers = workers
        self._replies = replies
        self._feed = feed
        self._counters = counters
        self._fences = fences

    def take_if_quick(self, peer: Hashable, request: Update | Input, frame: bytes) -> bool:
        """The usual sample or its input, with no job. False, with nothing done, if it needs one."""
        entry = self._registry.entries.get(request.name)
        if entry is None or entry.is_heavy or len(frame) > QUICK_BYTES:
            return False
        if self._fences.by_stream:
            self._fences.check(peer, request)
        if self._admission.admit(request, frame) is not NEXT:
            return False
        if type(request) is Update:
            innovation = actions.take_sample(entry, request)
            entry.t, entry.author, entry.answer = (
                request.t,
                self._admission.record(request, frame, frame),
                None,
            )
            self._counters.samples += 1
            self._replies.to_sample(peer, entry, request, innovation)
        else:
            actions.first_input(entry, request)
            self._record(entry, request, frame, frame)
            self._replies.outgoing.append((peer, replies.of_command(entry, request, False, None)[1]))
        return True

    def make(self, peer: Hashable, request: Change, frame: bytes) -> Steps[Answer | None]:
        """Any change. It returns the answer if that is not an estimate, which it sends itself."""
        self._fences.check(peer, request)  # A stale `delete` must not interrupt a block.
        yield from self._hold(request, frame)
        self._fences.check(peer, request)  # Its copy may have been refused meanwhile.
        if isinstance(request, Create) and request.uploaded:
            if self._admission.admit(request, frame) is REPEAT:  # A restart may have dropped its pieces.
                return (yield from self._repeat(peer, request, frame))
            request, frame = yield from self._creation.with_upload(request)
        turn = self._admission.admit(request, frame)
        if turn is REPEAT:
            return (yield from self._repeat(peer, request, frame))
        self._admission.keep_room(request.name, frame)
        try:
            if isinstance(request, Create):
                return (yield from self._create(request, frame))
            entry, gap = self._registry.find(request.name), turn is AFTER_GAP
            if isinstance(request, Update):
                yield from self._update(peer, entry, request, frame, gap)
            elif isinstance(request, Run):
                yield from self._run(peer, entry, request, frame, gap)
            else:
                yield from self._command(peer, entry, request, frame, gap)
        finally:
            self._admission.release_room(request.name)
        return None

    def _hold(self, request: Change, frame: bytes) -> Job:
        """Wait for the name. A `delete` does not wait for the end of a long block."""
        entry = self._registry.entries.get(request.name) if isinstance(request, Delete) else None
        if entry is None or not self._admission.would_take(request, frame):
            yield request.name
            return
        gone = f"{entry.name} was deleted before this block was taken"
        entry.interruption = functools.partial(ServiceError, Code.UNKNOWN_NAME, gone)
        yield request.name
        entry.interruption = None

    def _create(self, request: Create, frame: bytes) -> Steps[Answer]:
        made = yield from self._creation.new_entry(request, len(frame))
        if made is not None:
            entry, k = made
            self._registry.add(entry)
            self._record(entry, request, frame, frame)
            self._counters.commanded("create", entry.name, k)
        elif request.producer is not None:
            seen = Seen(request.name, request.producer, request.seq)
            self._record(self._registry.find(request.name), request, frame, seen)
        return Answer({"created": made is not None})

    def _update(self, peer: Hashable, entry: Entry, request: Update, frame: bytes, gap: bool) -> Job:
        seconds = entry.costs.sample + seconds_for(len(frame))
        take = functools.partial(actions.take_sample, entry, request, seconds > LOOP_SECONDS)
        innovation = yield from self._act(entry, seconds, take, gap)
        item = yield from self._admission.in_parts(request, frame)
        entry.t, entry.author = request.t, self._record(entry, request, frame, item)
        self._counters.samples += 1
        yield from self._tell(peer, entry, len(frame), True, replies.of_samples, request, gap, innovation)

    def _run(self, peer: Hashable, entry: Entry, request: Run, frame: bytes, gap: bool) -> Job:
        yield None  # A control loop's sample may be due, and the loop takes a step only when none is.
        innovations = yield from blocks.take(entry, request, len(frame), gap, self._workers, self._feed)
        entry.t = yield from self._workers.do(seconds_for(innovations.nbytes) / 8, actions.last_time, request)
        item: Item = frame
        if not self._journal.keeps_blocks:
            yield None
            item = yield from blocks.shortest_item(entry, request, frame, self._workers)
        if item is frame:
            item = yield from self._admission.in_parts(request, frame)
        if gap:
            self._record_gap(entry)
        self._record(entry, request, frame, item)
        self._counters.samples += len(innovations)
        told = (request, gap, innovations[-1], innovations)
        yield from self._tell(peer, entry, innovations.nbytes, True, replies.of_samples, *told)

    def _command(self, peer: Hashable, entry: Entry, request: Change, frame: bytes, gap: bool) -> Job:
        # After a gap the lags are empty. A log is redone without this check, since older releases had none.
        act = actions.first_input if isinstance(request, Input) and not gap else actions.command
        seconds = entry.costs.sample + seconds_for(len(frame))
        yield from self._act(entry, seconds, functools.partial(act, entry, request), gap)
        self._record(entry, request, frame, (yield from self._admission.in_parts(request, frame)))
        # An input follows every sample of a loop, and changes no estimate: it is no news.
        event = None if isinstance(request, Input) else requests.op_of(type(request))
        try:
            is_news = event is not None
            k = yield from self._tell(
                peer, entry, len(frame), is_news, replies.of_command, request, gap, event
            )
            if event is not None:
                self._counters.commanded(event, entry.name, k)
        finally:
            if isinstance(request, Delete):
                self._registry.remove(entry.name)

    def _repeat(self, peer: Hashable, request: Change, frame: bytes) -> Steps[Answer | None]:
        self._counters.duplicates += 1
        entry = self._registry.entries.get(request.name)
        if entry is None or isinstance(request, Create):
            return Answer({"duplicate": True})
        is_latest = self._registry.producers.is_last_of(entry.author, request)
        yield from self._tell(peer, entry, 0, False, replies.of_repeat, request, is_latest)
        return None

    def _act(self, entry: Entry, seconds: float, act: Callable[[], Any], gap: bool) -> Steps[Any]:
        """Change an estimator. The caller records that before it lets go of the name."""
        if not gap:
            return (yield from self._workers.do(seconds, act))
        result = yield from self._workers.do(seconds, actions.after_gap, entry, act)
        self._record_gap(entry)
        return result

    def _tell(
        self, peer: Hashable, entry: Entry, size: int, is_news: bool, build: Callable[..., Any], *facts: Any
    ) -> Steps[int]:
        """Send the estimate that `build` makes, to which the request adds `size` bytes. Returns its k."""
        seconds = entry.costs.estimate + seconds_for(size) / 8
        reply, frame = yield from self._workers.do(seconds, build, entry, *facts)
        self._replies.send(peer, entry, reply, frame, is_news)
        return int(reply.k)

    def _record(self, entry: Entry, request: Change, frame: bytes, item: Item) -> Stream | None:
        """Record a change, after which no earlier reply can be repeated. Returns its stream, if any."""
        self._admission.release_room(request.name)
        entry.author = entry.answer = None
        return self._admission.record(request, frame, item)

    def _record_gap(self, entry: Entry) -> None:
        self._counters.gaps += 1
        if entry.has_lags:
            self._journal.items.append(Gap(entry.name))
