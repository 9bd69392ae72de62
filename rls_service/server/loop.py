"""The server's loop: take a batch of requests, store its changes with one write, then answer.

Everything slow is done in short steps between batches, or by a thread that wakes the loop when it is done.
"""

import logging
import math
import os
import time
from collections.abc import Callable

from rls_service.protocol.endpoints import is_readable
from rls_service.server.engine.dispatch import Engine
from rls_service.server.storage.recording import Recorder
from rls_service.server.storage.store import Store
from rls_service.server.transport.inbox import Inbox
from rls_service.server.transport.outbox import Outbox
from rls_service.server.transport.publisher import Publisher
from rls_service.server.transport.sockets import Sockets
from rls_service.server.transport.waiter import Waiter

log = logging.getLogger(__name__)

_BATCH_BYTES = 12 * 1024
_CHORE_SECONDS = 0.002  # Under load, how often subscriptions and unsent replies are seen to.


class Loop:
    """It decides only what happens when. The engine, the transport and the store do the work."""

    def __init__(
        self, engine: Engine, sockets: Sockets, waiter: Waiter, store: Store | None, recorder: Recorder | None
    ) -> None:
        self.after_additions: Callable[[], None] | None = None  # Called soon after estimators are created.
        self._engine, self._waiter, self._store, self._recorder = engine, waiter, store, recorder
        self._router, queue_bytes = sockets.router, engine.registry.limits.queue_bytes
        self._outbox = Outbox(sockets.router, queue_bytes, engine.counters, engine.lines.desert)
        self._inbox = Inbox(sockets, engine, self._outbox)
        self._publisher = Publisher(sockets.publisher, engine.feed, engine.counters)
        self._additions = engine.registry.additions
        self._stopping = False
        waiter.watch(sockets.router, sockets.publisher)

    def stop(self) -> None:
        self._stopping = True
        self._waiter.wake()

    def run(self) -> None:
        lines, feed, replies = self._engine.lines, self._engine.feed, self._engine.replies
        router, inbox, outbox, publisher = self._router, self._inbox, self._outbox, self._publisher
        store, waiter, rhythm, clock = self._store, self._waiter, self._waiter.rhythm, time.monotonic
        chores_due, waited, readable = 0.0, False, True
        while not self._stopping:
            replies.now = now = clock()
            if readable:
                # The first request after a rest is answered alone: looking for a second would delay it.
                replies.hurried = waited
                sampled = inbox.receive(0 if waited else _BATCH_BYTES)
                self._flush()
                if sampled:
                    rhythm.note_sample(now)
            if waited:
                publisher.stirred |= waiter.review(now)
            working = waited = False
            if lines.waiting or now >= feed.due or (store and store.log.size >= store.threshold):
                working = self._take_a_step(now)
            # Asking also lets ZeroMQ notice other clients, which it puts off while one has requests queued.
            readable = is_readable(router)
            rested = not (readable or working)
            if rested or now >= chores_due or (outbox.debts and not outbox.retry_pause):
                chores_due = now + _CHORE_SECONDS
                publisher.stirred |= not rested
                readable |= rested
                # `stop` may have rung the bell just before `review` silenced it.
                if self._do_chores() and rested and not self._stopping:
                    publisher.stirred, waited = False, True
                    if store is not None:
                        store.log.get_ready()
                    waiter.wait(self._next_due(), lines.aside > 0)
        self._finish()

    def _take_a_step(self, now: float) -> bool:
        """Do a little of each kind of slow work. True if more can be done at once."""
        engine, store = self._engine, self._store
        # Yielding the core to a thread that is hard at work would lose it for milliseconds.
        if not engine.lines.aside and self._waiter.rhythm.is_near(now):
            os.sched_yield()
            return True
        working = engine.lines.step()
        if now >= engine.feed.due:
            engine.tick(now)
        self._flush()
        if store and store.log.size >= store.threshold:
            store.step(now, engine.lines.busy)
        if working and not engine.lines.aside:
            os.sched_yield()  # ZeroMQ's thread may be waiting for this core, with a control loop's sample.
        return working

    def _flush(self) -> None:
        """Store the batch, then let the world see it."""
        engine, store = self._engine, self._store
        items, replies = engine.journal.items, engine.replies
        if items and store is not None:
            store.log.commit()
        if items and self._recorder is not None:
            self._recorder.write(items)
        if engine.journal.in_doubt:
            self._withhold_replies()
        if outgoing := replies.outgoing:
            self._outbox.send(outgoing)
            if replies.hurried and not engine.lines.aside:
                os.sched_yield()  # ZeroMQ's thread may need this core to send it.
            engine.counters.answered(len(outgoing), time.monotonic() - replies.now)
            outgoing.clear()
        if items:
            items.clear()
            if store is not None:
                store.log.sync_soon()
        replies.publish_held()
        if engine.feed.outgoing:
            self._publisher.send()

    def _withhold_replies(self) -> None:
        """Say nothing, as after a crash: a change that is made but not stored is neither safe nor refused."""
        engine = self._engine
        engine.counters.dropped_replies += len(engine.replies.outgoing)
        engine.replies.outgoing.clear()
        engine.journal.in_doubt = False
        engine.journal.room = 0  # What a job gave back would let the next change in.

    def _do_chores(self) -> bool:
        """Small upkeep. True if nothing more is known to be waiting on a socket."""
        registry, publisher, settled = self._engine.registry, self._publisher, True
        if self._outbox.debts:
            self._outbox.retry()
            settled = not is_readable(self._router)
        if self._store is not None:
            if self._store.log.failure:
                raise OSError(f"stopping, since the disk failed to store changes: {self._store.log.failure}")
            self._engine.counters.checkpoints = self._store.checkpoints
        if self._engine.uploads.by_name:
            self._engine.uploads.expire(self._engine.replies.now)
        registry.producers.age(time.time(), registry.limits.producer_idle_seconds)
        if self._additions != registry.additions and self.after_additions:
            self._additions = registry.additions
            self.after_additions()
        return (not publisher.stirred or publisher.read_subscriptions()) and settled

    def _next_due(self) -> float:
        due = min(self._engine.feed.due, self._store.due if self._store else math.inf)
        if self._engine.uploads.by_name:
            due = min(due, self._engine.uploads.due())
        return min(due, time.monotonic() + self._outbox.retry_pause) if self._outbox.debts else due

    def _finish(self) -> None:
        self._engine.finish()
        self._flush()
        if self._store is not None:
            try:
                self._store.save()
            except OSError as error:
                log.warning("the last checkpoint failed, so the next start will use the log: %s", error)
