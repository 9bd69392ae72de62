"""Starting, watching and stopping one shard's process."""

import contextlib
import os
import subprocess
import sys
import threading
from typing import IO, cast

import msgspec

from rls_service.cluster.layout import ServiceRun

RETRY_SECONDS = 2.0  # After a start that failed.


class Order(msgspec.Struct):
    run: ServiceRun
    index: int
    host: str | None = None
    discard: tuple[str, ...] = ()


class Outcome(msgspec.Struct):
    endpoint: str | None = None
    problem: str | None = None


class ShardProcess:
    """`endpoint` is set once it listens. `problem` says why it ended, once `ended` is set."""

    def __init__(self, order: Order) -> None:
        self.endpoint: str | None = None
        self.problem: str | None = None
        self.ended = threading.Event()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "rls_service.cluster.shard"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent, which then stops it.
        )
        self.pid = self._child.pid
        self._orders, self._outcomes = cast(IO[bytes], self._child.stdin), cast(IO[bytes], self._child.stdout)
        with contextlib.suppress(BrokenPipeError):
            self._orders.write(msgspec.json.encode(order) + b"\n")
            self._orders.flush()
        threading.Thread(target=self._attend, daemon=True).start()

    def ask_to_stop(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._orders.close()

    def _attend(self) -> None:
        with self._outcomes:
            for line in self._outcomes:
                with contextlib.suppress(msgspec.DecodeError):  # Printed by some library.
                    outcome = msgspec.json.decode(line, type=Outcome)
                    self.endpoint, self.problem = outcome.endpoint or self.endpoint, outcome.problem
        status = self._child.wait()
        self.ask_to_stop()
        self.problem = self.problem or f"its process ended with status {status}"
        self.ended.set()
