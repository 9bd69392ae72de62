"""The two gates of every change: `admit` before it is made, and `record` after.

Each sample passes both, so the usual case of each, the next seq and enough room, makes no further call.
"""

from typing import Any

from rls_service.protocol import Code, ServiceError
from rls_service.protocol.requests import Change, Delete
from rls_service.server.engine.journal import ITEM_OVERHEAD, FramePart, Item, Joined, Journal
from rls_service.server.engine.lines import Steps
from rls_service.server.engine.numbering import NEXT, REPEAT, Stream, Turn
from rls_service.server.engine.registry import Registry

_PART_BYTES = 128 * 1024


class Admission:
    def __init__(self, registry: Registry, journal: Journal) -> None:
        self._producers = registry.producers
        self._entries = registry.entries
        self._limits = registry.limits
        self._journal = journal
        self._kept: dict[str, int] = {}  # Room, by the name that its job holds.

    def admit(self, request: Change, frame: bytes) -> Turn:
        """Whether a change is new, and if so that it can be stored. Raises ServiceError to refuse it."""
        turn, producer, seq = NEXT, request.producer, request.seq
        if producer is not None or seq is not None:
            recent = self._producers.recent
            if producer is None or seq is None or recent.get((producer, request.name)) != seq - 1:
                turn = self._producers.turn_of(request, self._limits.producers)
                if turn is REPEAT and self._journal.lost:
                    # `duplicate` would acknowledge it, and a refusal would say that its seq is still free.
                    self._journal.in_doubt = True
                    raise ServiceError(Code.STORAGE, self._journal.lost)
        if self._journal.room < len(frame) + ITEM_OVERHEAD and turn is not REPEAT:
            if type(request) is Delete and request.name in self._entries:
                self._journal.make_room_to_delete(len(frame) + ITEM_OVERHEAD)
            else:
                self._journal.make_room(len(frame) + ITEM_OVERHEAD)
        return turn

    def record(self, request: Change, frame: bytes, item: Item) -> Stream | None:
        """Journal an admitted change as `item`, and take its seq. Returns its stream, if it is numbered."""
        journal = self._journal
        journal.room -= ITEM_OVERHEAD if type(item) is Joined else len(frame) + ITEM_OVERHEAD
        journal.items.append(item)
        seq: Any = request.seq  # A whole number, which may have come as a float.
        if request.producer is None:
            return None
        stream, recent = (request.producer, request.name), self._producers.recent
        if stream in recent:
            recent[stream] = seq
        else:
            self._producers.advance(stream, int(seq))
        return stream

    def would_take(self, request: Change, frame: bytes) -> bool:
        """Whether a change would be admitted now, and is no repeat."""
        try:
            return self.admit(request, frame) is not REPEAT
        except ServiceError:
            return False

    def keep_room(self, name: str, frame: bytes) -> None:
        """Keep others from taking an admitted job's room in the journal between its steps."""
        size = len(frame) + ITEM_OVERHEAD
        if len(frame) > 2 * _PART_BYTES:
            size += 2 * ITEM_OVERHEAD * (len(frame) // _PART_BYTES + 1)
            if self._journal.room < size:
                self._journal.make_room(size)
        self._kept[name] = size
        self._journal.room -= size
        self._journal.held += size

    def in_parts(self, request: Change, frame: bytes) -> Steps[Item]:
        """Journal a large frame a step at a time, out of its kept room. Returns the item that ends it.

        The job must hold an existing name throughout. A checkpoint then either waits for it, or leaves all
        the parts in the log that follows.
        """
        if len(frame) <= 2 * _PART_BYTES:
            return frame
        for offset in range(0, len(frame), _PART_BYTES):
            part = FramePart(request.name, offset, frame[offset : offset + _PART_BYTES])
            self._journal.items.append(part)
            self._kept[request.name] -= len(part.data)
            self._journal.held -= len(part.data)
            yield None
        return Joined(request.name, len(frame), request.producer, request.seq)

    def release_room(self, name: str) -> None:
        """Call it just before `record`, or the room would count as still to be used after it is written.

        Call it also as the job ends, in the step that replies: that may be a later batch than its record's.
        """
        if self._journal.lost:
            self._journal.in_doubt = True
        size = self._kept.pop(name, 0)
        self._journal.held -= size
        self._journal.room += size
