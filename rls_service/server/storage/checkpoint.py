"""A checkpoint's contents: taking them a little at a time while the server runs, and loading them.

Estimators are copied at different moments, so each notes the last log record that it includes. A large one
goes in pieces. A record describes the kinds that it uses, so damage to one costs only what is in it.
"""

from collections.abc import Callable, Container, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rls_service.protocol.replies import encode
from rls_service.server.engine.actions import spec_from_bytes
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.storage import unusable
from rls_service.server.storage.records import Reader, Record, StateError
from rls_service.snapshot import Fields, Snapshot, StoredSection
from rls_service.spec import Spec, parse_spec

_ESTIMATORS_A_STEP = 12
_NAMES_A_STEP = 1024
_PRODUCERS_A_STEP = 128
_BYTES_A_STEP = 64 * 1024
_RECORD_BYTES = 128 * 1024
_LARGE_BYTES = 256 * 1024


class _Part(msgspec.Struct, array_like=True, gc=False):
    pass


class Begin(_Part, tag="begin"):
    number: int  # The last log record before this generation's file.
    aged_at: float


class Names(_Part, tag="names"):
    """The estimators that are to come, so that a salvage can say which did not."""

    names: list[str]


class Kind(_Part, tag="sections"):
    """What like estimators share. Kinds are numbered in order of appearance in their record."""

    declared: bytes
    spec: dict[str, Any]
    sections: tuple[StoredSection, ...]


class KindOfFormat1(_Part, tag="kind"):
    """These are numbered through the whole file."""

    declared: bytes
    spec: dict[str, Any]
    fields: Fields


class Saved(_Part, tag="estimator"):
    name: str
    kind: int
    number: int
    publish_rate: float | None
    t: float | None
    values: bytes | int  # Or the number of records that follow with a Piece of them each.


class Piece(_Part, tag="piece"):
    values: bytes


class DeclaredRate(_Part, tag="declared_rate"):
    """It follows an estimator for which a command has set another."""

    name: str
    publish_rate: float | None


class Seqs(_Part, tag="seqs"):
    older: bool
    seqs: list[tuple[str, str, int | float]]


class End(_Part, tag="end"):
    pass


Part = Begin | Names | Kind | KindOfFormat1 | Saved | DeclaredRate | Piece | Seqs | End
# The bodies of some records, which must all be read before the next step. None is a pause.
Steps = Generator[Iterable[bytes] | None, None, None]
_decode = msgspec.msgpack.Decoder(list[Part]).decode


class Live(NamedTuple):
    """How to take a checkpoint of a registry that changes between its steps."""

    begin: int = 0
    number: Callable[[], int] = lambda: 0  # Reads the log's.
    busy: Container[str] = ()  # Part-way through a change that the log does not hold yet.
    # Keeps an estimator still, from when the function that it gives returns True.
    hold: Callable[[str], AbstractContextManager[Callable[[], bool]]] = lambda _: nullcontext(lambda: True)


def bodies_of(registry: Registry) -> Iterator[bytes]:
    """The checkpoint of a registry that does not change meanwhile."""
    for bodies in steps_of(registry, Live()):
        yield from bodies or ()


def steps_of(registry: Registry, live: Live) -> Steps:
    entries, producers, record = list(registry.entries.values()), registry.producers, _Record()
    record.add(Begin(live.begin, producers.aged_at))
    for start in range(0, len(entries), _NAMES_A_STEP):
        record.add(Names([entry.name for entry in entries[start : start + _NAMES_A_STEP]]))
        yield record.take(_RECORD_BYTES)
    yield record.take()
    entries.reverse()
    step_began = 0
    while entries:
        entry = entries.pop()  # Not kept, so that a deletion meanwhile frees its memory.
        if entry.state_bytes > _LARGE_BYTES or entry.name in live.busy:
            yield record.take()
            yield from _steps_of_held(registry, entry, live)
        elif registry.entries.get(entry.name) is entry:
            snapshot = entry.estimator.snapshot()
            record.add_estimator(entry, snapshot, live.number(), snapshot.values)
        if len(entries) % _ESTIMATORS_A_STEP == 0 or record.size > step_began + _BYTES_A_STEP:
            yield record.take(_RECORD_BYTES)
            step_began = record.size
    # Streams move from the older table to the recent one, so this order misses none.
    for older, table in ((True, producers.older), (False, producers.recent)):
        streams = list(table)
        for start in range(0, len(streams), _PRODUCERS_A_STEP):
            some = streams[start : start + _PRODUCERS_A_STEP]
            record.add(Seqs(older, [(*stream, table[stream]) for stream in some if stream in table]))
            yield record.take(_RECORD_BYTES)
    record.add(End())
    yield record.take()


def _steps_of_held(registry: Registry, entry: Entry, live: Live) -> Steps:
    with live.hold(entry.name) as is_still:
        while not is_still():
            yield None
        if registry.entries.get(entry.name) is entry:
            yield _bodies_in_pieces(entry, live.number())


def _bodies_in_pieces(entry: Entry, number: int) -> Iterator[bytes]:
    outline, count, pieces = unusable.in_pieces(entry.estimator)
    record = _Record()
    record.add_estimator(entry, outline, number, count)
    yield from record.take() or ()
    for piece in pieces:
        yield encode([Piece(piece)])


class _Record:
    """The parts of the next record. Few and large records spare the writing thread."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: list[msgspec.Raw] = []
        self._kinds: dict[tuple[int, ...], tuple[int, Any]] = {}

    def add(self, part: Part) -> None:
        self._parts.append(packed := msgspec.Raw(encode(part)))
        self.size += len(packed)

    def add_estimator(self, entry: Entry, snapshot: Snapshot, number: int, values: bytes | int) -> None:
        shared = (entry.declared, snapshot.spec, snapshot.sections)
        key = tuple(map(id, shared))
        if key not in self._kinds:
            self._kinds[key] = (len(self._kinds), shared)  # Holding the objects keeps their ids unique.
            self.add(Kind(encode(entry.declared.to_dict()), snapshot.spec, snapshot.sections))
        self.add(Saved(entry.name, self._kinds[key][0], number, entry.publish_rate, entry.t, values))
        if entry.declared_rate != entry.publish_rate:
            self.add(DeclaredRate(entry.name, entry.declared_rate))

    def take(self, least: int = 1) -> list[bytes] | None:
        """Its body, if it has this many bytes. It then starts anew."""
        if self.size < least:
            return None
        body = encode(self._parts)
        self.size, self._parts, self._kinds = 0, [], {}
        return [body]


class Loader:
    """Fills a registry from a checkpoint's records."""

    def __init__(self, registry: Registry) -> None:
        self.begin = 0  # The log's number at the checkpoint's start,
        self.numbers: dict[str, int] = {}  # and at each estimator's copy.
        self.promised: list[str] = []
        self.ended = False
        self._kinds: list[tuple[Spec, Callable[[bytes], Snapshot]]] = []
        self._registry = registry
        self._specs: dict[bytes, Any] = {}

    def take(self, record: Record, following: Iterator[Record]) -> None:
        """Load one record, and from `following` the pieces of an estimator that it begins."""
        producers, parts = self._registry.producers, _decode(record.body)
        if any(isinstance(part, Kind) for part in parts):
            self._kinds = []
        for part in parts:
            match part:
                case Saved():
                    self._add(part, record.number, following)
                case DeclaredRate() if part.name in self._registry.entries:
                    self._registry.entries[part.name].declared_rate = part.publish_rate
                case Kind():
                    # Parsed once here, since that would be half of restoring each estimator.
                    if (key := encode(part.spec)) not in self._specs:
                        self._specs[key] = parse_spec(part.spec)
                    snapshot_of = partial(Snapshot, self._specs[key], part.sections)
                    self._kinds.append((spec_from_bytes(part.declared), snapshot_of))
                case KindOfFormat1():
                    migrated = partial(Snapshot.from_format_1, part.spec, part.fields)
                    self._kinds.append((spec_from_bytes(part.declared), migrated))
                case Names():
                    self.promised += part.names
                case Seqs(older=True):
                    producers.older.update(((producer, name), int(seq)) for producer, name, seq in part.seqs)
                case Seqs():
                    for producer, name, seq in part.seqs:
                        producers.advance((producer, name), int(seq))
                case Begin():
                    self.begin, producers.aged_at = part.number, part.aged_at
                case End():
                    self.ended = True

    def _add(self, saved: Saved, number: int, following: Iterator[Record]) -> None:
        declared, snapshot_of = self._kinds[saved.kind]
        if isinstance(saved.values, bytes):
            estimator = unusable.restore(saved.name, snapshot_of(saved.values))
        else:
            pieces = _pieces(saved.name, range(number + 1, number + 1 + saved.values), following)
            estimator = unusable.restore(saved.name, snapshot_of(b""), pieces)
        entry = Entry(saved.name, declared, estimator, saved.publish_rate)
        entry.t = saved.t
        self._registry.add(entry)
        self.numbers[saved.name] = saved.number


def _pieces(name: str, numbers: range, following: Iterator[Record]) -> Iterator[bytes]:
    for number in numbers:
        record = next(following, None)
        match _decode(record.body) if record and record.number == number else None:
            case [Piece(values)]:
                yield values
            case _:
                raise ValueError(f"a piece of {name} is missing")


def load(reader: Reader, registry: Registry) -> Loader:
    """Fill a registry from a whole checkpoint, and leave the reader just after it."""
    loader, last = Loader(registry), None

    def in_order() -> Iterator[Record]:
        nonlocal last
        for index, last in enumerate(reader):
            if last.number != index:
                return
            yield last

    try:
        for record in (records := in_order()):
            loader.take(record, records)
            if loader.ended and last:
                reader.offset = last.end
                return loader
    except (ValueError, TypeError, IndexError) as error:
        raise StateError(f"{reader.damage()}: {error}") from None
    raise reader.damage()


def verify(reader: Reader) -> int:
    """Check that a checkpoint is all there, without loading it. Returns the log's number at its start."""
    first = last = None
    for index, last in enumerate(reader):
        if last.number != index:
            raise reader.damage()
        first = first or last
    match first and last and (_decode(first.body), _decode(last.body)):
        case [Begin(number), *_], [*_, End()]:
            return number
    raise reader.damage()
