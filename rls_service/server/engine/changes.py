"""The order of every change: admit it, make it, record it, reply. One that raises has changed nothing."""

import functools
from collections.abc import Hashable

from rls_service.protocol import requests
from rls_service.protocol.requests import Change, Create, Delete, Run, Update
from rls_service.server.engine import actions, blocks, creation
from rls_service.server.engine.admission import Admission
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.counters import Counters
from rls_service.server.engine.journal import Gap, Item, Journal, Seen
from rls_service.server.engine.lines import Job
from rls_service.server.engine.numbering import AFTER_GAP, REPEAT
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.engine.replies import Replies


class Changes:
    def __init__(
        self, registry: Registry, journal: Journal, compiler: Compiler, replies: Replies, counters: Counters
    ) -> None:
        self._registry = registry
        self._journal = journal
        self._admission = Admission(registry, journal)
        self._compiler = compiler
        self._replies = replies
        self._counters = counters

    def take_sample(self, peer: Hashable, request: Update, frame: bytes) -> None:
        entry = self._registry.entries.get(request.name) or self._registry.find(request.name)
        turn = self._admission.admit(request, frame)
        if turn is REPEAT:
            self._answer_repeat(peer, request)
            return
        if gap := turn is AFTER_GAP:
            innovation = actions.after_gap(entry, functools.partial(actions.take_sample, entry, request))
            self._record_gap(entry)
        else:
            innovation = actions.take_sample(entry, request)
        entry.t, entry.author = request.t, self._admission.record(request, frame, frame)
        self._counters.samples += 1
        self._replies.to_samples(peer, entry, request, innovation, gap)

    def begin(self, peer: Hashable, request: Change, frame: bytes) -> Job | None:
        """Any change but a single sample. One that may be slow is returned as a job, to be run at once."""
        turn = self._admission.admit(request, frame)
        if turn is REPEAT:
            self._answer_repeat(peer, request)
        elif isinstance(request, Create):
            return self._admission.keeping_room(frame, self._create(peer, request, frame))
        elif isinstance(request, Run):
            return self._admission.keeping_room(frame, self._run(peer, request, frame, turn is AFTER_GAP))
        else:
            self._command(peer, request, frame, turn is AFTER_GAP)
        return None

    def _create(self, peer: Hashable, request: Create, frame: bytes) -> Job:
        entry = yield from creation.new_entry(request, len(frame), self._registry, self._compiler)
        if entry is not None:
            self._registry.add(entry)
            self._record(entry, request, frame, frame)
            self._counters.commanded("create", entry.name, entry.estimator.brief(True)[0])
        elif request.producer is not None:
            seen = Seen(request.name, request.producer, request.seq)
            self._record(self._registry.find(request.name), request, frame, seen)
        self._replies.answer(peer, request.id, {"created": entry is not None})

    def _run(self, peer: Hashable, request: Run, frame: bytes, gap: bool) -> Job:
        entry = self._registry.find(request.name)
        innovations = yield from blocks.run_in_slices(entry, request, gap)
        entry.t = actions.last_time(request)
        if gap:
            self._record_gap(entry)
        item = frame if self._journal.keeps_blocks else blocks.shortest_item(entry, request, frame)
        self._record(entry, request, frame, item)
        self._counters.samples += len(innovations)
        self._replies.to_samples(peer, entry, request, innovations[-1], gap, innovations)

    def _command(self, peer: Hashable, request: Change, frame: bytes, gap: bool) -> None:
        entry = self._registry.find(request.name)
        if gap:
            actions.after_gap(entry, functools.partial(actions.command, entry, request))
            self._record_gap(entry)
        else:
            actions.command(entry, request)
        self._record(entry, request, frame, frame)
        # An input follows every sample of a loop, and changes no estimate: it is no news.
        event = None if isinstance(request, requests.Input) else requests.op_of(type(request))
        self._replies.to_command(peer, entry, request, gap, event)
        if isinstance(request, Delete):
            self._registry.remove(entry.name)

    def _answer_repeat(self, peer: Hashable, request: Change) -> None:
        self._counters.duplicates += 1
        entry = self._registry.entries.get(request.name)
        if entry is None or isinstance(request, Create):
            self._replies.answer(peer, request.id, {"duplicate": True})
        else:
            is_latest = self._registry.producers.is_last_of(entry.author, request)
            self._replies.to_repeat(peer, entry, request, is_latest)

    def _record(self, entry: Entry, request: Change, frame: bytes, item: Item) -> None:
        """Record a change after which the latest sample's reply can no longer be repeated."""
        self._admission.record(request, frame, item)
        entry.author = None

    def _record_gap(self, entry: Entry) -> None:
        self._counters.gaps += 1
        if entry.dynamic:
            self._journal.items.append(Gap(entry.name))
