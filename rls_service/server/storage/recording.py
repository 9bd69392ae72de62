"""Recording a server's input, and running a recording again.

A recording is a checkpoint of the estimators as the server started, then every batch of changes.
"""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rls_service import estimators
from rls_service.protocol import requests
from rls_service.protocol.replies import encode
from rls_service.server.config import Limits
from rls_service.server.engine import actions, journal
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.storage import checkpoint
from rls_service.server.storage.records import NewFile, StateError
from rls_service.server.storage.redo import changes_in, redo
from rls_service.spec import Spec, parse_spec

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, folder: Path, instance: str, registry: Registry) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self.path = folder / f"{started}-{instance}.rec"
        self._file = NewFile(self.path)
        self.failed = False
        for body in checkpoint.in_records(checkpoint.parts_of(registry, 0, lambda: 0)):
            if body is not None:
                self._file.append(body)
        self._file.publish()

    def write(self, items: list[journal.Item]) -> None:
        if self.failed:
            return
        try:
            self._file.append(encode(items))
        except OSError as error:  # The plant matters more than its recording.
            self.failed = True
            log.error("recording has stopped, since %s cannot grow: %s", self.path, error.strerror)

    def close(self) -> None:
        os.close(self._file.file)


class Step(NamedTuple):
    """One recorded sample or block, just after `estimator` has taken it again."""

    name: str
    estimator: Any
    innovations: Any
    t: float | None
    is_block: bool


def rerun(
    path: str | os.PathLike[str], options: Mapping[str, Any] | None = None, name: str | None = None
) -> Iterator[Step]:
    """Run a recording again, for one estimator or all.

    With `options`, each estimator starts afresh from its spec with those options changed (None removes
    one), and recorded changes of λ are left out if they would override them.
    """
    reader = checkpoint.open_mapped(Path(path))
    registry = Registry(Limits())
    checkpoint.load(reader, registry)
    for entry in list(registry.entries.values()):
        if name not in (None, entry.name):
            registry.remove(entry.name)
        elif options:
            registry.add(_variant(entry.name, entry.declared, options))
    for record in reader:
        try:
            changes = changes_in(record.body)
        except msgspec.DecodeError:
            raise StateError(f"{path} is not a recording") from None
        for change in changes:
            if name in (None, change.name):
                yield from _redo(registry, change, options or {})
    if reader.looks_whole() or next(reader.stragglers(), None):
        raise StateError(f"{path} is damaged at byte {reader.offset}")


def _redo(registry: Registry, change: Any, options: Mapping[str, Any]) -> Iterator[Step]:
    if isinstance(change, requests.Update):
        entry = registry.entries[change.name]
        yield Step(entry.name, entry.estimator, actions.take_sample(entry, change), change.t, False)
    elif isinstance(change, requests.Run):
        entry = registry.entries[change.name]
        innovations = entry.estimator.run_block(actions.block_of(entry, change)).innovations
        yield Step(entry.name, entry.estimator, innovations, actions.last_time(change), True)
    elif options and isinstance(change, requests.Create):
        registry.add(_variant(change.name, actions.origin_of(change)[0], options))
    elif not (isinstance(change, requests.SetForgetting) and "forgetting" in options):
        redo(registry, change)


def _variant(name: str, original: Spec, options: Mapping[str, Any]) -> Entry:
    merged = {**original.to_dict(), **options}
    spec = parse_spec({key: value for key, value in merged.items() if value is not None})
    return Entry(name, spec, estimators.build(spec))
