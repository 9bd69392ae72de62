"""Putting a server together from its configuration, describing it, and taking it apart."""

import contextlib
import logging
import secrets
import time
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import msgspec

from rls_service import estimators, protocol
from rls_service.server.config import Config, Declared
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.declared import reconcile
from rls_service.server.engine.dispatch import Engine
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.journal import Journal
from rls_service.server.engine.registry import Registry
from rls_service.server.loop import Loop
from rls_service.server.observing.reporter import Reporter
from rls_service.server.storage.recording import Recorder
from rls_service.server.storage.store import Store
from rls_service.server.transport.sockets import Sockets
from rls_service.server.transport.waiter import Waiter
from rls_service.spec import parse_spec

log = logging.getLogger(__name__)


class Server:
    """A server that is bound, recovered and compiled once it is constructed.

    `run` serves until `stop` is called, from any thread or a signal handler. `discard` names stored
    estimators to drop first.
    """

    def __init__(self, config: Config, discard: Collection[str] = ()) -> None:
        self.config = config = config.checked()
        self.instance = secrets.token_hex(6)
        self.registry = Registry(config.limits)
        self._version = installed_version()
        self._started = time.monotonic()
        with contextlib.ExitStack() as self._resources:
            self._open(discard)
            self._resources = self._resources.pop_all()

    def _open(self, discard: Collection[str]) -> None:
        config, on_close = self.config, self._resources.callback
        declared = config.declared()
        self._waiter = Waiter(config.busy_poll)
        on_close(self._waiter.close)
        self.wakeup_descriptor = self._waiter.alarm.fileno()
        self._store: Store | None = None
        if config.durability != "none":
            self._store = Store(Path(config.state), self.registry, self._waiter.wake)
            on_close(self._store.close)
        sockets = Sockets(config)
        on_close(sockets.close)
        self.endpoint, self.publish_endpoint = sockets.endpoint, sockets.publish_endpoint

        self._restore(declared, discard)
        self._recorder: Recorder | None = None
        if config.record is not None:
            self._recorder = Recorder(Path(config.record), self.instance, self.registry)
            on_close(self._recorder.close)

        compiler = Compiler(self._waiter.wake)
        on_close(compiler.close)
        feed = Feed(self.registry, self.instance, config.publish_rate)
        journal = self._store.log if self._store else Journal()
        journal.keeps_blocks = self._recorder is not None
        self.engine = Engine(self.registry, journal, feed, compiler, self.info)
        self.counters = self.engine.counters
        if self._store:
            self._store.lines = self.engine.lines
        self.loop = Loop(self.engine, sockets, self._waiter, self._store, self._recorder)
        self._observe()

    def _restore(self, declared: dict[str, Declared], discard: Collection[str]) -> None:
        """Fill the registry with what is stored and what is declared, ready to take samples."""
        log.info("compiling, or loading compiled code")
        estimators.prepare(parse_spec({"model": "rls", "n": 1, "forgetting": 0.99}))
        if self._store:
            self._store.recover()
        edited = reconcile(self.registry, declared, discard)
        for spec in {id(entry.declared): entry.declared for entry in self.registry.entries.values()}.values():
            estimators.prepare(spec)
        self.registry.producers.age(time.time(), self.config.limits.producer_idle_seconds)
        if self._store:
            self._store.open(self.config.durability == "power", edited)

    def _observe(self) -> None:
        self._resources.callback(Reporter(self.registry, self.counters).close)
        if self.config.metrics is not None:
            from rls_service.server.observing.metrics import Metrics

            self.metrics = Metrics(str(self.config.metrics), self.registry, self.counters, self.info)
            self._resources.callback(self.metrics.close)
            log.info("metrics on %s", self.metrics.url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def run(self) -> None:
        self.loop.run()

    def stop(self) -> None:
        self.loop.stop()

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
            "storage_problems": store.problems() if store else [],
            "free_bytes": store.free_bytes() if store else None,
            "recording": recorder is not None and not recorder.failed,
            "limits": msgspec.to_builtins(self.config.limits),
        }


def installed_version() -> str:
    try:
        return metadata.version("rls-service")
    except metadata.PackageNotFoundError:
        return "unknown"
