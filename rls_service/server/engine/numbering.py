"""Taking each numbered request once: every producer's last seq, and what a request's own seq makes it."""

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

    Two generations give expiry without a clock reading for each sample.
    """

    def __init__(self) -> None:
        self.recent: dict[Stream, int] = {}
        self.older: dict[Stream, int] = {}
        self.aged_at = 0.0  # Seconds since the epoch, so that it holds across restarts.

    def __len__(self) -> int:
        return len(self.recent) + len(self.older)

    def last(self, stream: Stream) -> int:
        return self.recent.get(stream) or self.older.get(stream, 0)

    def turn_of(self, request: Change, limit: int) -> Turn:
        """Where a numbered request falls. Raises if it is out of order, or one stream past `limit`."""
        seq, last = checked_seq(request), self.last((request.producer or "", request.name))
        if seq <= last:
            return REPEAT
        if not last and len(self) >= limit:
            raise ServiceError(Code.LIMIT, f"the server is at limits.producers = {limit}")
        if seq == last + 1:
            return NEXT
        if request.strict:
            raise ServiceError(Code.OUT_OF_ORDER, f"seq {last + 1} must come before seq {request.seq}")
        return AFTER_GAP

    def is_last_of(self, stream: Stream | None, request: Change) -> bool:
        return stream is not None and stream[0] == request.producer and self.last(stream) == request.seq

    def advance(self, stream: Stream, seq: int) -> None:
        self.recent[stream] = max(seq, self.last(stream))
        self.older.pop(stream, None)

    def age(self, now: float, period: float) -> None:
        if now - self.aged_at >= period:
            if self.aged_at:
                self.older, self.recent = self.recent, {}
            self.aged_at = now
