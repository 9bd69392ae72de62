"""A checkpoint's contents: taking them a little at a time while the server runs, and loading them.

Estimators are copied at different moments, so each notes the last log record that it includes.
"""

import mmap
from collections import deque
from collections.abc import Callable, Container, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from rls_service.protocol.replies import encode
from rls_service.server.engine.actions import spec_from_bytes
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.storage import unusable
from rls_service.server.storage.records import Reader, StateError
from rls_service.snapshot import Fields, Snapshot, StoredSection
from rls_service.spec import Spec, parse_spec

_ESTIMATORS_A_STEP = 12
_PRODUCERS_A_STEP = 128
_BYTES_A_STEP = 64 * 1024
_RECORD_BYTES = 128 * 1024


class _Part(msgspec.Struct, array_like=True, gc=False):
    pass


class Begin(_Part, tag="begin"):
    number: int  # The last log record before this generation's file.
    aged_at: float


class Kind(_Part, tag="sections"):
    """What like estimators share. Kinds are numbered in order of appearance."""

    declared: bytes
    spec: dict[str, Any]
    sections: tuple[StoredSection, ...]


class KindOfFormat1(_Part, tag="kind"):
    declared: bytes
    spec: dict[str, Any]
    fields: Fields


class Saved(_Part, tag="estimator"):
    name: str
    kind: int
    number: int
    publish_rate: float | None
    t: float | None
    values: bytes


class Seqs(_Part, tag="seqs"):
    older: bool
    seqs: list[tuple[str, str, int | float]]


class End(_Part, tag="end"):
    pass


Part = Begin | Kind | KindOfFormat1 | Saved | Seqs | End
_decode = msgspec.msgpack.Decoder(list[Part]).decode


def parts_of(
    registry: Registry, begin: int, number: Callable[[], int], busy: Container[str] = ()
) -> Iterator[list[Part]]:
    """A checkpoint in short steps, between which the registry may change. `number` reads the log's."""
    return _steps(registry, deque(registry.entries.values()), begin, number, busy)


def _steps(
    registry: Registry, entries: deque[Entry], begin: int, number: Callable[[], int], busy: Container[str]
) -> Iterator[list[Part]]:
    producers = registry.producers
    yield [Begin(begin, producers.aged_at)]
    kinds: dict[tuple[int, ...], tuple[int, Any]] = {}
    while entries:
        parts: list[Part] = []
        size = 0
        for _ in range(min(len(entries), _ESTIMATORS_A_STEP)):
            entry = entries.popleft()
            if registry.entries.get(entry.name) is not entry:
                continue
            if entry.name in busy:  # Part-way through a block that the log does not hold yet.
                entries.append(entry)
                continue
            snapshot = entry.estimator.snapshot()
            shared = (entry.declared, snapshot.spec, snapshot.sections)
            key = tuple(map(id, shared))
            if key not in kinds:
                kinds[key] = (len(kinds), shared)  # Holding the objects keeps their ids unique.
                parts.append(Kind(encode(entry.declared.to_dict()), snapshot.spec, snapshot.sections))
            parts.append(
                Saved(entry.name, kinds[key][0], number(), entry.publish_rate, entry.t, snapshot.values)
            )
            if (size := size + len(snapshot.values)) > _BYTES_A_STEP:
                break
        yield parts
    # Streams move from the older table to the recent one, so this order misses none.
    for older, table in ((True, producers.older), (False, producers.recent)):
        streams = list(table)
        for start in range(0, len(streams), _PRODUCERS_A_STEP):
            some = streams[start : start + _PRODUCERS_A_STEP]
            yield [Seqs(older, [(*stream, table[stream]) for stream in some if stream in table])]
    yield [End()]


def in_records(steps: Iterator[list[Part]]) -> Iterator[bytes | None]:
    """For each step, None or the body of a record. Few and large records spare the writing thread."""
    pending: list[msgspec.Raw] = []
    size = 0
    for parts in steps:
        packed = [msgspec.Raw(encode(part)) for part in parts]
        pending += packed
        size += sum(map(len, packed))
        if size < _RECORD_BYTES:
            yield None
        else:
            yield encode(pending)
            pending, size = [], 0
    if pending:
        yield encode(pending)


def open_mapped(path: Path) -> Reader:
    """A reader that does not hold the whole file in memory."""
    with path.open("rb") as file:
        data: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    return Reader(path, data)


def load(reader: Reader, registry: Registry) -> tuple[int, dict[str, int]]:
    """Fill a registry. Returns the log's number at the checkpoint's start, and at each estimator's copy."""
    begin, numbers, producers = 0, {}, registry.producers
    kinds: list[tuple[Spec, Callable[[bytes], Snapshot]]] = []
    for index, record in enumerate(reader):
        if record.number != index:
            break
        for part in _decode(record.body):
            match part:
                case Saved():
                    declared, snapshot_of = kinds[part.kind]
                    estimator = unusable.restore(part.name, snapshot_of(part.values))
                    entry = Entry(part.name, declared, estimator, part.publish_rate)
                    entry.t = part.t
                    registry.add(entry)
                    numbers[part.name] = part.number
                case Kind():
                    # Parsed once here, since that would be half of restoring each estimator.
                    spec: Any = parse_spec(part.spec)
                    kinds.append((spec_from_bytes(part.declared), partial(Snapshot, spec, part.sections)))
                case KindOfFormat1():
                    migrated = partial(Snapshot.from_format_1, part.spec, part.fields)
                    kinds.append((spec_from_bytes(part.declared), migrated))
                case Seqs(older=True):
                    producers.older.update(((producer, name), int(seq)) for producer, name, seq in part.seqs)
                case Seqs():
                    for producer, name, seq in part.seqs:
                        producers.advance((producer, name), int(seq))
                case Begin():
                    begin, producers.aged_at = part.number, part.aged_at
                case End():
                    reader.offset = record.end
                    return begin, numbers
    raise StateError(f"{reader.path} is damaged at byte {reader.offset}")
