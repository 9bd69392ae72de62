"""Taking each numbered request once: every producer's last seq, and what a request's own seq makes it."""

from collections import OrderedDict
from collections.abc import Container
from enum import Enum, auto

from rls_service.protocol import Code, ServiceError
from rls_service.protocol.requests import Change, checked_seq

Stream = tuple[str, str]  # A producer and a name: each such pair numbers its requests from 1.


class Turn(Enum):
    NEXT = auto()  # Also any request without a number.
    AFTER_GAP = auto()  # New, but numbers before it are missing.
    REPEAT = auto()  # It was taken before.


NEXT, AFTER_GAP, REPEAT = Turn  # Looking a member up in its class is too slow for each sample.


class Producers:
    """The last seq of each stream. A stream is forgotten after one to two idle periods.

    Two generations give expiry without a clock reading for each sample. A deleted name's streams are
    kept, so that a resent `delete` stays harmless, but only until their slots are needed.
    """

    def __init__(self) -> None:
        self.recent: dict[Stream, int] = {}
        self.older: dict[Stream, int] = {}
        self.aged_at = 0.0  # Seconds since the epoch, so that it holds across restarts.
        # For the older generation and the recent one: each name's producers, and the names deleted.
        self._producers_of: tuple[dict[str, list[str]], dict[str, list[str]]] = ({}, {})
        self._deleted: tuple[OrderedDict[str, None], OrderedDict[str, None]] = (OrderedDict(), OrderedDict())

    def __len__(self) -> int:
        return len(self.recent) + len(self.older)

    def last(self, stream: Stream) -> int:
        return self.recent.get(stream) or self.older.get(stream, 0)

    def turn_of(self, request: Change, limit: int) -> Turn:
        """Where a numbered request falls. Raises if it is out of order, or one stream past `limit`."""
        seq, last = checked_seq(request), self.last((request.producer or "", request.name))
        if seq <= last:
            return REPEAT
        while not last and len(self) >= limit:
            if not self._forget_a_deleted_one():
                raise ServiceError(Code.LIMIT, f"the server is at limits.producers = {limit}")
        if seq == last + 1:
            return NEXT
        if request.strict:
            raise ServiceError(Code.OUT_OF_ORDER, f"seq {last + 1} must come before seq {request.seq}")
        return AFTER_GAP

    def is_last_of(self, stream: Stream | None, request: Change) -> bool:
        return stream is not None and stream[0] == request.producer and self.last(stream) == request.seq

    def advance(self, stream: Stream, seq: int) -> None:
        if stream not in self.recent:
            self._producers_of[1].setdefault(stream[1], []).append(stream[0])
        self.recent[stream] = max(seq, self.last(stream))
        self.older.pop(stream, None)

    def age(self, now: float, period: float) -> None:
        if now - self.aged_at >= period:
            if self.aged_at:
                self.older, self.recent = self.recent, {}
                self._producers_of = self._producers_of[1], {}
                self._deleted = self._deleted[1], OrderedDict()
            self.aged_at = now

    def note_created(self, name: str) -> None:
        for names in self._deleted:
            names.pop(name, None)

    def note_deleted(self, name: str) -> None:
        if any(name in producers for producers in self._producers_of):
            self._deleted[1][name] = None

    def note_recovered(self, existing: Container[str]) -> None:
        """Call it once the tables have been filled from storage."""
        self._producers_of = ({}, {})
        for producers, table in zip(self._producers_of, (self.older, self.recent), strict=True):
            for producer, name in table:
                producers.setdefault(name, []).append(producer)
                if name not in existing:
                    self.note_deleted(name)

    def _forget_a_deleted_one(self) -> bool:
        """Drop a stream, or else the name, of the longest deleted. False if there is none."""
        names = self._deleted[0] or self._deleted[1]
        if not names:
            return False
        name = next(iter(names))
        for producers, table in zip(self._producers_of, (self.older, self.recent), strict=True):
            if producers.get(name):
                table.pop((producers[name].pop(), name), None)
                return True
            producers.pop(name, None)
        del names[name]
        return True
