"""Giving a whole process to one server: its signals, its garbage collector and its thread switching."""

import contextlib
import gc
import logging
import signal
import sys
from collections.abc import Callable, Collection

from rls_service.server.assembly import Server
from rls_service.server.config import Config

log = logging.getLogger(__name__)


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
            server.loop.after_additions = _exempt_from_collection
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
