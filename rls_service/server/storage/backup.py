"""Copying one state folder, which a server may be writing to, and checking every record on the way.

An open file outlives its removal, a checkpoint never changes, and a log only grows. So once the files are
open, the copy is the state as it was at some moment, with all that had been acknowledged by then.
"""

import time
from pathlib import Path

from msgspec.structs import replace

from rls_service import atomic
from rls_service.server.storage import checkpoint, manifest, recovery
from rls_service.server.storage.manifest import Manifest
from rls_service.server.storage.records import Reader, StateError

_CHUNK_BYTES = 1024 * 1024
_TRIES = 100
_PAUSE_SECONDS = 0.01


def copy(source: Path, target: Path) -> None:
    """`target` is an empty folder. A damaged source raises StateError."""
    complaint = None
    for _ in range(_TRIES):
        try:
            with recovery.opened(source) as (found, readers):
                return _copy(source, found, readers, target)
        except (StateError, FileNotFoundError) as error:
            if str(error) == complaint:  # Or else a checkpoint may have just replaced the files.
                raise
            complaint = str(error)
        time.sleep(_PAUSE_SECONDS)
    raise StateError(f"{source} keeps changing: {complaint}")


def _copy(source: Path, found: Manifest, readers: list[Reader], target: Path) -> None:
    if not readers:
        raise StateError(f"{source} holds no state of rls-service")
    logs = recovery.LogReader(readers[1:], checkpoint.verify(readers[0]))
    for _ in logs:
        pass
    logs.check_reaches(found.synced)
    try:
        logs.check_tail()
    except StateError:
        if not any(_has_grown(reader, logs.number) for reader in readers[1:]):
            raise
    for reader in readers:
        with atomic.replacing(target / reader.path.name, 0o600) as file:
            for start in range(0, reader.offset, _CHUNK_BYTES):
                file.write(reader.read(start, min(_CHUNK_BYTES, reader.offset - start)))
    with atomic.replacing(target / manifest.NAME, 0o600) as file:
        file.write(replace(found, synced=logs.number, oldest=found.checkpoint).to_bytes())


def _has_grown(reader: Reader, number: int) -> bool:
    """Whether what looked like damage was the next record, being written."""
    with Reader(reader.path) as again:
        again.offset = reader.offset
        record = next(iter(again), None)
    return record is not None and record.number == number + 1
