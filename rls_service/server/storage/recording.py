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
from rls_service.server.storage import checkpoint, space
from rls_service.server.storage.records import NewFile, Reader, StateError
from rls_service.server.storage.redo import ChangeReader, redo
from rls_service.spec import Spec, parse_spec

log = logging.getLogger(__name__)

# It stops well before the log would have to.
_LEAST_FREE_BYTES = 4 * space.MARGIN_BYTES
_CHECK_BYTES = 256 * 1024


class Recorder:
    """The plant matters more than its recording, so a full disk ends only that."""

    def __init__(self, folder: Path, instance: str, registry: Registry) -> None:
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self.path = folder / f"{started}-{instance}.rec"
        self._file: NewFile | None = None
        self._unchecked = 0
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = NewFile(self.path)
            for body in checkpoint.bodies_of(registry):
                self._append(self._file, body)
            self._file.publish()
        except OSError as error:
            if not space.is_lack_of_room(error):
                self.close()
                raise
            self._stop(error)
        else:
            log.info("recording to %s", self.path)

    @property
    def failed(self) -> bool:
        return self._file is None

    def write(self, items: list[journal.Item]) -> None:
        if self._file is not None:
            try:
                self._append(self._file, encode(items))
            except OSError as error:
                self._stop(error)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _append(self, file: NewFile, body: bytes) -> None:
        self._unchecked += len(body)
        if self._unchecked > _CHECK_BYTES:
            self._unchecked = 0
            space.left_after(len(body), self.path.parent, _LEAST_FREE_BYTES)
        file.append(body)

    def _stop(self, error: OSError) -> None:
        log.error("recording has stopped, since %s cannot grow: %s", self.path, error.strerror)
        self.close()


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
    with Reader(Path(path)) as reader:
        yield from _rerun(reader, options, name)


def _rerun(reader: Reader, options: Mapping[str, Any] | None, name: str | None) -> Iterator[Step]:
    registry = Registry(Limits())
    checkpoint.load(reader, registry)
    for entry in list(registry.entries.values()):
        if name not in (None, entry.name):
            registry.remove(entry.name)
        elif options:
            registry.add(_variant(entry.name, entry.declared, options))
    joining = ChangeReader()
    for record in reader:
        try:
            changes = joining.changes_in(record.body)
        except msgspec.DecodeError:
            raise StateError(f"{reader.path} is not a recording") from None
        for change in changes:
            if name in (None, change.name):
                yield from _redo(registry, change, options or {})
    if reader.looks_whole() or next(reader.stragglers(), None):
        raise reader.damage()
    if reader.offset < reader.size or joining.unfinished:
        log.warning("%s ends part-way through a change, which is left out", reader.path)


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
