"""The server's loop: take a batch of requests, store its changes with one write, then answer.

Everything slow is done in steps between batches, or by a thread that wakes the loop when it is done.
"""

import contextlib
import gc
import logging
import math
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Collection
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import msgspec
import zmq
from zmq.backend import Socket

from rls_service import estimators, protocol
from rls_service.protocol import Code, ServiceError
from rls_service.protocol.endpoints import is_readable
from rls_service.server.config import Config
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.declared import reconcile
from rls_service.server.engine.dispatch import Engine
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.journal import Journal
from rls_service.server.engine.registry import Registry
from rls_service.server.observing.reporter import Reporter
from rls_service.server.storage.recording import Recorder
from rls_service.server.storage.store import Store
from rls_service.server.transport.outbox import Outbox
from rls_service.server.transport.rhythm import Rhythm
from rls_service.server.transport.sockets import Sockets
from rls_service.server.transport.waiter import Waiter
from rls_service.spec import parse_spec

log = logging.getLogger(__name__)

_NOW = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)

_BATCH_BYTES = 12 * 1024
_COPY_BYTES = 64 * 1024  # A larger request is read where it lies.
_SUBSCRIPTIONS_A_TURN = 64
_CHORE_SECONDS = 0.002  # Under load, how often subscriptions and unsent replies are seen to.
_MAX_ENVELOPE_FRAMES = 8


class Server:
    """A server that is bound, recovered and compiled once it is constructed.

    `run` serves until `stop` is called, from any thread or a signal handler. `discard` names stored
    estimators to drop first.
    """

    def __init__(self, config: Config, discard: Collection[str] = ()) -> None:
        self.config = config = config.checked()
        self.instance = secrets.token_hex(6)
        self.registry = Registry(config.limits)
        self.after_additions: Callable[[], None] | None = None
        self._stopping = False
        self._started = time.monotonic()
        with contextlib.ExitStack() as self._resources:
            self._open(discard)
            self._resources = self._resources.pop_all()

    def _open(self, discard: Collection[str]) -> None:
        config, on_close = self.config, self._resources.callback
        declared = config.declared()
        self._rhythm = Rhythm()
        self._waiter = Waiter(config.busy_poll, self._rhythm)
        on_close(self._waiter.close)
        self.wakeup_descriptor = self._waiter.alarm.fileno()
        self._store = self._recorder = None
        if config.durability != "none":
            self._store = Store(Path(config.state), self.registry, self._waiter.wake)
            on_close(self._store.close)
        self._sockets = Sockets(config)
        on_close(self._sockets.close)
        self.endpoint, self.publish_endpoint = self._sockets.endpoint, self._sockets.publish_endpoint

        log.info("compiling, or loading compiled code")
        estimators.prepare(parse_spec({"model": "rls", "n": 1, "forgetting": 0.99}))
        if self._store:
            self._store.recover()
        edited = reconcile(self.registry, declared, discard)
        for spec in {id(entry.declared): entry.declared for entry in self.registry.entries.values()}.values():
            estimators.prepare(spec)
        self.registry.producers.age(time.time(), config.limits.producer_idle_seconds)
        if self._store:
            self._store.open(config.durability == "power", edited)
        if config.record is not None:
            self._recorder = Recorder(Path(config.record), self.instance, self.registry)
            on_close(self._recorder.close)
            log.info("recording to %s", self._recorder.path)

        compiler = Compiler(self._waiter.wake)
        on_close(compiler.close)
        feed = Feed(self.registry, self.instance, config.publish_rate)
        journal = self._store.log if self._store else Journal()
        self._version = installed_version()
        self.engine = Engine(self.registry, journal, feed, compiler, self.info)
        self.engine.keep_blocks = self._recorder is not None
        self.counters = self.engine.counters
        self._outbox = Outbox(self._sockets.router, config.limits.queue_bytes, self.counters)
        self._additions = self.registry.additions
        self._retry_pause = 0.0
        self._waiter.watch(self._sockets.router, self._sockets.publisher)
        self._publisher_stirred = True  # Whether subscriptions may be waiting unsignalled.

        on_close(Reporter(self.registry, self.counters).close)
        if config.metrics is not None:
            from rls_service.server.observing.metrics import Metrics

            self.metrics = Metrics(str(config.metrics), self.registry, self.counters, self.info)
            on_close(self.metrics.close)
            log.info("metrics on %s", self.metrics.url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def stop(self) -> None:
        self._stopping = True
        self._waiter.wake()

    def info(self) -> dict[str, Any]:
        store, recorder = self._store, self._recorder
        return {
            "protocol": protocol.VERSION,
            "version": self._version,
            "instance": self.instance,
            "publish": self.publish_endpoint,
            "uptime": time.monotonic() - self._started,
            "estimators": len(self.registry.entries),
            "producers": len(self.registry.producers),
            "memory_bytes": self.registry.memory_bytes,
            "durability": self.config.durability,
            "storage_full": store is not None and store.log.full,
            "recording": recorder is not None and not recorder.failed,
            "limits": msgspec.to_builtins(self.config.limits),
        }

    def run(self) -> None:
        engine, router, clock = self.engine, self._sockets.router, time.monotonic
        lines, feed, store = engine.lines, engine.feed, self._store
        rhythm, waiter = self._rhythm, self._waiter
        chores_due, waited, readable = 0.0, False, True
        while not self._stopping:
            engine.now = now = clock()
            if readable:
                # The first request after a rest is answered alone: looking for a second would delay it.
                engine.hurried = waited
                sampled = self._receive(0 if waited else _BATCH_BYTES)
                self._flush()
                if sampled:
                    rhythm.note_sample(now)
            if waited:
                self._publisher_stirred |= waiter.review(now)
            working = waited = False
            if lines.waiting or now >= feed.due or (store and store.log.size >= store.threshold):
                working = self._take_a_step(now)
            # Asking also lets ZeroMQ notice other clients, which it puts off while one has requests queued.
            readable = is_readable(router)
            rested = not (readable or working)
            if rested or now >= chores_due:
                chores_due = now + _CHORE_SECONDS
                self._publisher_stirred |= not rested
                readable |= rested
                # `stop` may have rung the bell just before `review` silenced it.
                if self._do_chores() and rested and not self._stopping:
                    self._publisher_stirred, waited = False, True
                    if store is not None:
                        store.log.get_ready()
                    waiter.wait(self._next_due())
        self._finish()

    def _take_a_step(self, now: float) -> bool:
        """Do a little of each kind of slow work. True if more can be done at once."""
        engine, store = self.engine, self._store
        if self._rhythm.is_near(now):
            os.sched_yield()
            return True
        working = engine.lines.step()
        if now >= engine.feed.due:
            engine.feed.tick(now, engine.lines.busy)
        self._flush()
        if store and store.log.size >= store.threshold:
            store.step(now, engine.lines.busy)
        if working:
            os.sched_yield()  # ZeroMQ's thread may be waiting for this core, with a control loop's sample.
        return working

    def _receive(self, budget: int) -> bool:
        """Hand the engine a batch of requests. True if it took a single sample."""
        engine, receive, writers = self.engine, self._sockets.router.recv, self._sockets.writers
        lines, debts, sampled = engine.lines, self._outbox.debts, False
        if lines.waiting and lines.bytes > self.config.limits.queue_bytes and lines.can_move():
            return False  # Flow control: senders wait while the queue is worked off.
        while budget >= 0:
            try:
                peer = receive(_NOW)
            except zmq.Again:
                break
            frame = receive(0, False)
            if frame.more or (debts and self._outbox.is_behind(peer)):
                peer, frame = self._unwrap(peer, frame)
                if frame is None:
                    break
            data: Any = frame.bytes if len(frame) < _COPY_BYTES else frame.buffer
            if not engine.handle(peer, data, writers is None or frame.get("User-Id") in writers):
                break
            budget -= len(data)
            sampled = True
        return sampled

    def _unwrap(self, routing_id: bytes, frame: zmq.Frame) -> tuple[Any, Any]:
        """The sender and the request's frame, or None for that if the request has been refused."""
        frames = [frame]
        while frames[-1].more:
            frames[_MAX_ENVELOPE_FRAMES:] = [self._sockets.router.recv(0, False)]
        # A REQ socket ends its envelope with an empty frame.
        envelope = next((i + 1 for i, part in enumerate(frames[:-1]) if not len(part)), 0)
        if any(len(part) > 255 for part in frames[:envelope]):
            envelope = 0
        peer = (routing_id, *(part.bytes for part in frames[:envelope])) if envelope else routing_id
        if len(frames) - envelope > 1:
            error = ServiceError(Code.MALFORMED, "a request is one frame, not several")
        elif self._outbox.is_behind(peer):
            error = ServiceError(Code.BUSY, "limits.queue_bytes of replies are unread: read them first")
        else:
            return peer, frames[-1]
        self.engine.refuse(peer, frames[-1].bytes, error)
        return peer, None

    def _flush(self) -> None:
        """Store the batch, then let the world see it."""
        engine, store = self.engine, self._store
        items, replies = engine.journal.items, engine.replies
        if items and store is not None:
            store.log.commit()
        if items and self._recorder is not None:
            self._recorder.write(items)
        if replies:
            self._outbox.send(replies)
            if engine.hurried:
                os.sched_yield()  # ZeroMQ's thread may need this core to send it.
            self.counters.answered(len(replies), time.monotonic() - engine.now)
            replies.clear()
        if items:
            items.clear()
            if store is not None:
                store.log.sync_soon()
        engine.publish_held()
        if outgoing := engine.feed.outgoing:
            send, publisher = Socket.send, self._sockets.publisher
            for topic, message in outgoing:
                send(publisher, topic, _MORE)
                send(publisher, message, _NOW)
            self.counters.published += len(outgoing)
            outgoing.clear()
            self._publisher_stirred = True

    def _do_chores(self) -> bool:
        """Small upkeep. True if nothing more is known to be waiting on a socket."""
        settled = True
        if self._outbox.debts:
            moved = self._outbox.retry()
            self._retry_pause = 0.001 if moved else min(2 * self._retry_pause + 0.001, 1.0)
            settled = not is_readable(self._sockets.router)
        if self._store is not None:
            if self._store.log.failure:
                raise OSError(f"stopping, since the disk failed to store changes: {self._store.log.failure}")
            self.counters.checkpoints = self._store.checkpoints
        self.registry.producers.age(time.time(), self.config.limits.producer_idle_seconds)
        if self._additions != self.registry.additions and self.after_additions:
            self._additions = self.registry.additions
            self.after_additions()
        return (not self._publisher_stirred or self._read_subscriptions()) and settled

    def _read_subscriptions(self) -> bool:
        publisher, feed = self._sockets.publisher, self.engine.feed
        for _ in range(_SUBSCRIPTIONS_A_TURN):
            if not is_readable(publisher):
                return True
            message = publisher.recv()
            if message[:1] == b"\1":
                feed.subscribe(message[1:])
            elif message[:1] == b"\0":
                feed.unsubscribe(message[1:])
        return False

    def _next_due(self) -> float:
        due = min(self.engine.feed.due, self._store.due if self._store else math.inf)
        return min(due, time.monotonic() + self._retry_pause) if self._outbox.debts else due

    def _finish(self) -> None:
        self.engine.lines.finish_blocks()
        self._flush()
        if self._store is not None:
            self.engine.lines.busy.clear()
            try:
                self._store.save()
            except OSError as error:
                log.warning("the last checkpoint failed, so the next start will use the log: %s", error)


def serve(
    config: Config, discard: Collection[str] = (), ready: Callable[[Server], None] | None = None
) -> None:
    """Run a server until SIGINT or SIGTERM, with this process tuned for it. Call it in the main thread."""
    sys.setswitchinterval(0.0002)  # A thread that loads compiled code then holds up a sample only this long.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Server(config, discard) as server:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        # A signal may land on another thread, and would then not end the loop's sleep.
        signal.set_wakeup_fd(server.wakeup_descriptor, warn_on_full_buffer=False)
        try:
            server.after_additions = _exempt_from_collection
            _exempt_from_collection()
            log.info(
                "ready on %s, publishing on %s, with %d estimators",
                server.endpoint, server.publish_endpoint, len(server.registry.entries),
            )  # fmt: skip
            if ready is not None:
                ready(server)
            server.run()
        finally:
            signal.set_wakeup_fd(-1)
    log.info("stopped")


def _exempt_from_collection() -> None:
    """Keep the garbage collector from ever walking numba's objects and the estimators: that takes 100 ms."""
    gc.collect(0)
    gc.freeze()


def installed_version() -> str:
    try:
        return metadata.version("rls-service")
    except metadata.PackageNotFoundError:
        return "unknown"
