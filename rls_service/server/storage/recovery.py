"""Reading a state folder back, with no write: all that was synced, or a refusal that names the file."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rls_service.server.engine.registry import Registry
from rls_service.server.storage import checkpoint, manifest
from rls_service.server.storage.manifest import Manifest
from rls_service.server.storage.records import FORMAT, Damaged, NewerFormat, Reader, Record, StateError
from rls_service.server.storage.redo import redo_records

_SECTOR_BYTES = 512


class Recovered(NamedTuple):
    manifest: Manifest
    number: int = 0  # Of the last record.
    begin: int = 0  # The last number before the last log.
    ends: tuple[tuple[Path, int, int], ...] = ()  # Each log, where its records end, and the torn bytes after.
    is_current: bool = False  # It has a checkpoint, and all its files are in this release's format.
    checkpointed_memory: int = 0  # The registry's, before the log was applied.


def recover(folder: Path, registry: Registry) -> Recovered:
    """Fill the registry with what is stored."""
    with _as_damage(), opened(folder) as (found, readers):
        if not readers:
            return Recovered(found)
        loaded = checkpoint.load(readers[0], registry)
        logs, memory = LogReader(readers[1:], loaded.begin), registry.memory_bytes
        redo_records(registry, logs, loaded.numbers)
        logs.check_reaches(max([found.synced, *loaded.numbers.values()]))
        logs.check_tail()
        for entry in registry.entries.values():
            entry.changes, entry.resets = entry.estimator.brief(True)[3:]
        ends = tuple((each.path, each.offset, each.written_end() - each.offset) for each in readers[1:])
        is_current = all(reader.format == FORMAT for reader in readers)
        return Recovered(found, logs.number, logs.begin, ends, is_current, memory)


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except NewerFormat:
        raise
    except (StateError, ValueError, TypeError, IndexError) as error:
        raise Damaged(str(error)) from None


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[tuple[Manifest, list[Reader]]]:
    """A folder's manifest, and the files that it names."""
    found = manifest.survey(folder)
    with contextlib.ExitStack() as files:
        yield found, [files.enter_context(manifest.open_file(folder, found, name)) for name in found.files]


class LogReader:
    """The records after number `start`, as far as they are intact and in order."""

    def __init__(self, readers: list[Reader], start: int) -> None:
        self.number = self.begin = start
        self._readers = readers
        self._last = 0  # The file that the records have reached.

    def __iter__(self) -> Iterator[Record]:
        for index, reader in enumerate(self._readers):
            self.begin = self.number
            for record in reader:
                if record.number != self.number + 1:
                    break
                self.number, self._last = record.number, index
                yield record
            if reader is not self._readers[-1] and reader.written_end() > reader.offset:
                self.begin = self.number
                return

    def check_reaches(self, synced: int) -> None:
        if self.number < synced:
            reader = self._readers[self._last]
            raise StateError(
                f"{reader.path} is damaged or cut short at byte {reader.offset}: "
                f"the log ends at record {self.number:,}, and {synced:,} were synced"
            )

    def check_tail(self) -> None:
        """Raise unless a crash explains what follows the last good record.

        A killed process leaves one record cut short. A power cut can also leave holes, of whole zeroed
        sectors, before records that are intact, but only among those that were not yet synced.
        """
        files = list(itertools.dropwhile(lambda each: each.written_end() == each.offset, self._readers))
        if not files:
            return
        reader = files[0]
        first = next(reader.stragglers(), None)
        later = [record.synced for each in files for _, record in each.stragglers()]
        bad_until = first[0] if first else reader.written_end()
        if later:
            explained = max(later) <= self.number and (
                bad_until == reader.offset or not first or _has_hole(reader, bad_until)
            )
        else:
            explained = not reader.looks_whole() or _has_hole(reader, bad_until)
        if not explained:
            raise reader.damage()


def _has_hole(reader: Reader, end: int) -> bool:
    first_boundary = reader.offset - reader.offset % _SECTOR_BYTES + _SECTOR_BYTES
    edges = [reader.offset, *range(first_boundary, end + 1, _SECTOR_BYTES)]
    return any(not reader.read(a, b - a).strip(b"\0") for a, b in itertools.pairwise(edges))
