"""`serve --shards`: the directory in this process, and a child for each shard, restarted if it ends."""

import contextlib
import logging
import os
import signal
import tempfile
import threading
import time
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from rls_service.cluster.directory import Directory
from rls_service.cluster.layout import ServiceRun
from rls_service.cluster.process import RETRY_SECONDS, Order, ShardProcess
from rls_service.cluster.reshard import begin_run, check_count
from rls_service.server import Config
from rls_service.server.storage.store import lock_folder

log = logging.getLogger(__name__)


def serve_shards(config: Config, count: int, discard: Collection[str] = ()) -> None:
    """Serve until SIGINT or SIGTERM. Call it in the main thread."""
    check_count(count)
    config = config.checked()
    config.declared()
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with contextlib.ExitStack() as resources:
        if config.durability == "none":  # The processes still need somewhere to meet.
            config = replace(config, state=resources.enter_context(tempfile.TemporaryDirectory()))
        resources.callback(os.close, lock_folder(Path(config.state)))
        directory = resources.enter_context(contextlib.closing(Directory(config)))
        run = begin_run(config, count)
        shards: list[ShardProcess] = []
        resources.callback(_stop, shards)
        shards.extend(ShardProcess(Order(run, index, discard=tuple(discard))) for index in range(count))
        while not (directory.shards or stopping.is_set()):
            for index, shard in enumerate(shards):
                if shard.ended.is_set():
                    raise OSError(f"shard {index} did not start: {shard.problem}")
            directory.take_a_turn(run)
        if directory.shards:
            log.info("ready on %s, with %d shards", directory.endpoint, count)
        not_before = [0.0] * count
        while not stopping.is_set():
            _restart_ended(run, shards, not_before)
            directory.take_a_turn(run)
    log.info("stopped")


def _restart_ended(run: ServiceRun, shards: list[ShardProcess], not_before: list[float]) -> None:
    for index, shard in enumerate(shards):
        if shard.ended.is_set() and time.monotonic() >= not_before[index]:
            log.error("restarting shard %d: %s", index, shard.problem)
            shards[index] = ShardProcess(Order(run, index))
            not_before[index] = time.monotonic() + RETRY_SECONDS


def _stop(shards: list[ShardProcess]) -> None:
    for shard in shards:
        shard.ask_to_stop()
    for shard in shards:
        shard.ended.wait()
