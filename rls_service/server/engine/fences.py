"""Making a refusal final, though copies of the request may remain on a connection that was given up.

Once a seq is taken, numbering makes its copies harmless. A refused one is not used up, so it needs this.
"""

import time
from collections import OrderedDict
from collections.abc import Hashable

from rls_service.protocol import Code, ServiceError
from rls_service.protocol.requests import Change
from rls_service.server.engine.lines import Lines
from rls_service.server.engine.numbering import Stream

# For copies that are still on their way. It ends, since a producer may use several connections in turn.
_LATE_SECONDS = 5.0
# A client sends the first two again, and a read-only key must not hold up a writer.
_NOT_FENCED = (Code.OUT_OF_ORDER, Code.BUSY, Code.FORBIDDEN)
_FENCED = "a request for this name was just refused on this producer's newer connection: send it again there"


class Fences:
    def __init__(self, lines: Lines, limit: int) -> None:
        # The connection that was refused, and until when older ones are. The first to end comes first.
        self.by_stream: OrderedDict[Stream, tuple[int, float]] = OrderedDict()
        self._lines = lines
        self._limit = limit

    def note_refusal(self, peer: Hashable, request: object, error: Exception) -> None:
        if not isinstance(request, Change) or request.producer is None:
            return
        if (isinstance(error, ServiceError) and error.code in _NOT_FENCED) or (own := _serial(peer)) is None:
            return
        stream = request.producer, request.name
        other, _ = self.by_stream.pop(stream, (own, 0.0))
        self.by_stream[stream] = other if _is_older(own, other) else own, time.monotonic() + _LATE_SECONDS
        if len(self.by_stream) > self._limit:
            self.by_stream.popitem(last=False)

    def check(self, peer: Hashable, request: Change) -> None:
        """Raises if this may be a copy of a request that was refused on a newer connection."""
        fences, lines, now = self.by_stream, self._lines.waiting, time.monotonic()
        if fence := fences.get((request.producer or "", request.name)):
            arrived = lines[peer].since if peer in lines else now
            if arrived < fence[1] and (own := _serial(peer)) is not None and _is_older(own, fence[0]):
                raise ServiceError(Code.BUSY, _FENCED)
        for _ in range(2):  # A few at a time, but faster than they come.
            if fences and not lines and next(iter(fences.values()))[1] <= now:
                fences.popitem(last=False)


def _serial(peer: Hashable) -> int | None:
    """ZeroMQ names a connection with a zero byte and a 32-bit count. None if the client chose a name."""
    name = peer[0] if isinstance(peer, tuple) else peer
    if isinstance(name, bytes) and len(name) == 5 and not name[0]:
        return int.from_bytes(name, "big")
    return None


def _is_older(serial: int, other: int) -> bool:
    return 0 < (other - serial) % 2**32 < 2**31  # The count starts anywhere, and wraps.
