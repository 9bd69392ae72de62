"""Reading what is left of a damaged state folder, and saying what is not. It writes nothing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rls_service.protocol import ServiceError, requests
from rls_service.server.config import Limits
from rls_service.server.engine.journal import Joined
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import checkpoint, manifest
from rls_service.server.storage.manifest import Manifest, generation_of, name_of
from rls_service.server.storage.records import NewerFormat, Reader, Record, StateError
from rls_service.server.storage.redo import ChangeReader, redo, take_seq

_UNREADABLE = (ValueError, TypeError, IndexError, ServiceError)


class Salvage:
    """`registry` has the newest checkpoint's intact estimators, with every intact change that was logged.

    `findings` are sentences on what is gone, or may be.
    """

    def __init__(self, folder: Path) -> None:
        self.registry = Registry(Limits())
        self.findings: list[str] = []
        self._folder = folder
        self._names = manifest.data_files(folder)
        self._changes = ChangeReader()
        self._loader = checkpoint.Loader(self.registry)
        self._lost: set[str] = set()
        self._number: int | None = None  # Of the last record that is accounted for.
        checkpoints = [name for name in self._names if name.startswith("checkpoint")]
        first = generation_of(checkpoints[-1]) if checkpoints else 0
        self._manifest = self._read_manifest()
        if self._manifest.checkpoint > first or not checkpoints:
            self.findings.append("The checkpoint is missing, with all that it held.")
        if checkpoints:
            self._read_checkpoint(name_of("checkpoint", first))
        for name in self._names:
            if generation_of(name) < first:
                self.findings.append(f"{name} is left out, since there is a newer checkpoint.")
            elif name.startswith("log"):
                self._read_log(name)
        self._skip_to(max([self._manifest.synced, *self._loader.numbers.values()]))
        if lost := sorted(self._lost - self.registry.entries.keys()):
            self.findings.append(f"These estimators are lost: {', '.join(lost)}.")

    def _read_manifest(self) -> Manifest:
        try:
            found = manifest.read(self._folder)
        except NewerFormat:
            raise
        except StateError:
            found = None
        if found and self._is_about_these_files(found):
            return found
        self.findings.append("No manifest describes these files, so a loss at the log's end would not show.")
        return Manifest()

    def _is_about_these_files(self, found: Manifest) -> bool:
        agreed = []
        for name in found.seeds.keys() & self._names:
            with contextlib.suppress(StateError), Reader(self._folder / name) as reader:
                agreed.append(reader.seed == found.seeds[name])
        newer = [name for name in manifest.strangers(self._folder, found) if generation_of(name) > found.log]
        return not newer and (any(agreed) or not agreed)

    def _open(self, name: str) -> Reader | None:
        seed = self._manifest.seeds.get(name)
        try:
            reader = Reader(self._folder / name, seed)
        except NewerFormat:
            raise
        except StateError:
            self.findings.append(f"{name} can't be read, and all that it held is lost.")
            return None
        if seed not in (None, reader.seed):
            reader.close()
            self.findings.append(f"{name} is another folder's, and all that the right one held is lost.")
            return None
        return reader

    def _read_checkpoint(self, name: str) -> None:
        if (reader := self._open(name)) is None:
            return
        loader, whole, last = self._loader, True, None

        def intact() -> Iterator[Record]:
            nonlocal whole, last
            for index, (_, last) in enumerate(reader.stragglers()):
                whole &= last.number == index
                if not whole and reader.format == 1:  # Its kinds are numbered through the whole file.
                    return
                yield last

        with reader:
            for record in (records := intact()):
                # A large estimator that lacks its last piece has taken the record after it.
                while not _loads(loader, record, records):
                    whole = False
                    if last is record or last is None:
                        break
                    record = last
                if record.number == 0:
                    self._number = loader.begin
        if not (whole and loader.ended):
            self._lost.update(loader.promised)
            self.findings.append(f"{name} is damaged. A request that is sent again may be taken twice.")
            if not loader.promised and reader.format == 1:
                self.findings.append("It may have held estimators that are not named here.")
            elif self._number is None:
                self.findings.append("Its list of names is lost, so estimators may be gone unnamed.")

    def _read_log(self, name: str) -> None:
        if (reader := self._open(name)) is None:
            return
        with reader:
            for _, record in reader.stragglers():
                reader.offset = record.end
                if self._number is None or record.number > self._number:
                    self._skip_to(record.number - 1)
                    self._number = record.number
                    self._redo(record)
            if torn := reader.written_end() - reader.offset:
                self.findings.append(f"{name} ends with {torn:,} bytes that can't be read.")

    def _skip_to(self, number: int) -> None:
        if self._number is not None and number > self._number:
            self.findings.append(
                f"The log's records {self._number + 1:,} to {number:,} are lost. "
                "Each held samples or commands, or a part of a large request."
            )
            self._go_on_after(number)

    def _go_on_after(self, lost: int) -> None:
        """Join nothing across a lost record: neither a model's lags, nor the parts of two like requests."""
        self._changes = ChangeReader()
        for name, entry in self.registry.entries.items():
            if entry.has_lags and self._loader.numbers.get(name, 0) < lost:
                with contextlib.suppress(ServiceError):  # An unusable one stays as it is.
                    entry.estimator.mark_gap()

    def _redo(self, record: Record) -> None:
        change: Any
        try:
            changes = self._changes.changes_in(record.body)
        except _UNREADABLE as error:
            self.findings.append(f"The log's record {record.number:,} is lost: {error}")
            self._go_on_after(record.number)
            return
        for change in changes:
            (self._lost.discard if isinstance(change, requests.Delete) else self._lost.add)(change.name)
            is_new = record.number > self._loader.numbers.get(change.name, 0)
            if is_new and isinstance(change, Joined):
                if change.name in self.registry.entries:
                    self.findings.append(
                        f"A large request to {change.name} is lost, of {change.size:,} bytes."
                    )
                continue
            try:
                if is_new:
                    redo(self.registry, change)
                take_seq(self.registry, change)
            except _UNREADABLE:  # It was created anew, with another spec, in a record that is lost.
                self.registry.remove(change.name)


def _loads(loader: checkpoint.Loader, record: Record, following: Iterator[Record]) -> bool:
    try:
        loader.take(record, following)
    except _UNREADABLE:
        return False
    return True
