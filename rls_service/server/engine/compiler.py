"""Parsing formulas, compiling and building estimators away from the loop.

Compiling holds the interpreter's lock for seconds, so another process does it and fills the cache on
disk. Loading from that cache is short enough for a thread.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import msgpack

from rls_service import estimators
from rls_service.protocol.requests import Create
from rls_service.server.engine.actions import new_estimator, origin_of
from rls_service.server.engine.lines import Steps
from rls_service.server.engine.workers import UNKNOWN_SECONDS, Workers
from rls_service.snapshot import Snapshot
from rls_service.spec import Spec, parse_spec

log = logging.getLogger(__name__)

_QUICK_BYTES = 256 * 1024
_QUICK_SPECS = 256


class Compiler:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.wake = wake
        self._thread = Workers(wake, 1, "compiler")
        # Parsing is Python, so each further thread at it would take a turn at the lock before the loop.
        self._parser = Workers(wake, 1, "parser")
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._quick: set[Spec] = set()

    def is_quick(self, spec: Spec) -> bool:
        """Whether the loop may build this itself. For a new spec, even working out its size takes a while."""
        return spec in self._quick

    def parse(self, request: Create) -> Steps[tuple[Spec, Snapshot | None]]:
        """A job's step for `origin_of` a spec with expressions, which can take a tenth of a second."""
        return self._parser.do(UNKNOWN_SECONDS, _parsed, request)

    def build(self, spec: Spec, snapshot: Snapshot | None) -> Steps[Any]:
        """A job's step that makes an estimator, compiling if need be."""
        return self._thread.do(UNKNOWN_SECONDS, self._build, spec, snapshot)

    def close(self) -> None:
        self._closed = True
        if self._child is not None:
            self._child.kill()
        self._thread.close()
        self._parser.close()

    def _build(self, spec: Spec, snapshot: Snapshot | None) -> Any:
        if not estimators.is_prepared(spec):
            self._compile(spec.to_dict())
            if self._closed:
                return None
            estimators.prepare(spec)
        if estimators.memory_needed(spec) <= _QUICK_BYTES:
            if len(self._quick) >= _QUICK_SPECS:
                self._quick.clear()
            self._quick.add(spec)
        return new_estimator(spec, snapshot)

    def _compile(self, spec: dict[str, Any]) -> None:
        log.info("compiling or loading the code for a new kind of %s estimator", spec["model"])
        # -P keeps the working folder off the child's path: it imports what this process imports.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as compiler; compiler.compile_from_stdin()"],
            stdin=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        )
        if self._closed:
            self._child.kill()
        self._child.communicate(msgpack.packb(spec))
        if self._child.returncode and not self._closed:
            raise RuntimeError(f"the compiling process ended with status {self._child.returncode}")


def _parsed(request: Create) -> tuple[Spec, Snapshot | None]:
    spec, snapshot = origin_of(request)
    estimators.memory_needed(spec)  # Lays out its tape, which a quick spec may have lost from the cache.
    return spec, snapshot


def compile_from_stdin() -> None:
    """The child process."""
    os.setpriority(os.PRIO_PROCESS, 0, max(10, os.getpriority(os.PRIO_PROCESS, 0)))
    estimators.prepare(parse_spec(msgpack.unpackb(sys.stdin.buffer.read())))
