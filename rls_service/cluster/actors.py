"""What Ray places and restarts: a keeper for each shard's process, and one for the directory.

A keeper ends when its charge does, so that Ray alone decides when and where a shard runs.
"""

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import Any

import ray

from rls_service.cluster.directory import Directory
from rls_service.cluster.layout import ServiceRun
from rls_service.cluster.process import RETRY_SECONDS, Order, ShardProcess
from rls_service.cluster.ray_node import keep_memory_rank
from rls_service.server.storage.store import lock_folder


class ShardKeeper:
    def __init__(self, run: ServiceRun, index: int, discard: tuple[str, ...], on_node_address: bool) -> None:
        keep_memory_rank()  # The shard's process inherits it.
        host = ray.util.get_node_ip_address()
        host = f"[{host}]" if ":" in host else host
        restarted = ray.get_runtime_context().was_current_actor_reconstructed
        order = Order(run, index, host if on_node_address else None, () if restarted else discard)
        self._process = ShardProcess(order)
        self._stopping = False
        threading.Thread(target=self._end_with_process, daemon=True).start()

    def status(self) -> dict[str, Any]:
        return _status(self._process.endpoint, self._process.problem, self._process.pid)

    def stop(self) -> None:
        self._stopping = True
        self._process.ask_to_stop()
        self._process.ended.wait()

    def _end_with_process(self) -> None:
        self._process.ended.wait()
        if self._process.endpoint is None:
            time.sleep(RETRY_SECONDS)  # Also the time in which `status` gives the reason.
        if not self._stopping:
            os._exit(1)


class DirectoryKeeper:
    def __init__(self, run: ServiceRun) -> None:
        keep_memory_rank()
        self._endpoint: str | None = None
        self._problem: str | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, args=(run,), daemon=True)
        self._thread.start()

    def status(self) -> dict[str, Any]:
        return _status(self._endpoint, self._problem, os.getpid())

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _serve(self, run: ServiceRun) -> None:
        try:
            with contextlib.ExitStack() as resources:
                run.check_current()
                resources.callback(os.close, lock_folder(Path(run.config.state)))
                directory = resources.enter_context(contextlib.closing(Directory(run.config)))
                while not self._stopping.is_set():
                    directory.take_a_turn(run)
                    self._endpoint = directory.endpoint if directory.shards else None
        except Exception as error:
            self._problem = str(error)
            if not self._stopping.wait(RETRY_SECONDS):
                os._exit(1)


def _status(endpoint: str | None, problem: str | None, pid: int) -> dict[str, Any]:
    return {
        "state": "failed" if problem else "up" if endpoint else "starting",
        "node": ray.util.get_node_ip_address(),
        "pid": pid,
        "endpoint": endpoint,
        "problem": problem,
    }
