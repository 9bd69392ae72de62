"""Reading a stored batch of the journal's items, and making its changes again."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from rls_service.protocol import requests
from rls_service.server.engine import actions
from rls_service.server.engine.journal import BlockState, FramePart, Gap, Item, Joined
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.storage import unusable
from rls_service.server.storage.records import Record
from rls_service.server.storage.unusable import Unusable
from rls_service.snapshot import Snapshot

_decode = msgspec.msgpack.Decoder(list[Item]).decode


class ChangeReader:
    """Reads records in their order, and joins the parts of large requests."""

    def __init__(self) -> None:
        self._parts: dict[str, bytearray] = {}

    @property
    def unfinished(self) -> bool:
        """Whether a large request has begun, and not ended."""
        return bool(self._parts)

    def changes_in(self, body: memoryview) -> list[Any]:
        """The requests and other items in one record. A `Joined` is left only if parts are missing."""
        changes: list[Any] = []
        for item in _decode(body):
            if isinstance(item, FramePart):
                self._add(item)
            elif isinstance(item, Joined):
                frame = self._parts.pop(item.name, b"")
                changes.append(requests.decode_request(bytes(frame)) if len(frame) == item.size else item)
            else:
                changes.append(requests.decode_request(item) if isinstance(item, bytes) else item)
        return changes

    def _add(self, part: FramePart) -> None:
        if not part.offset:  # Any earlier ones were cut off by a crash.
            self._parts[part.name] = bytearray()
        if len(frame := self._parts.get(part.name, bytearray())) == part.offset:
            frame += part.data


def redo_records(registry: Registry, records: Iterable[Record], numbers: Mapping[str, int]) -> None:
    """Make the records' changes again. `numbers` has the last record that each estimator includes."""
    reader = ChangeReader()
    for record in records:
        for change in reader.changes_in(record.body):
            if record.number > numbers.get(change.name, 0):
                redo(registry, change)
            take_seq(registry, change)


def take_seq(registry: Registry, change: Any) -> None:
    if getattr(change, "producer", None):
        registry.producers.advance((change.producer, change.name), int(change.seq))


def redo(registry: Registry, change: Any) -> None:
    """Make a stored change again."""
    entry = registry.entries.get(change.name)
    if isinstance(change, requests.Create):
        spec, snapshot = actions.origin_of(change)
        registry.add(Entry(change.name, spec, actions.new_estimator(spec, snapshot), change.publish_rate))
    elif entry is None:
        return  # A later item deletes it, so the checkpoint left it out.
    elif isinstance(entry.estimator, Unusable) and not isinstance(change, BlockState | requests.Delete):
        return
    elif isinstance(change, requests.Update):
        innovation = actions.take_sample(entry, change)
        entry.innovation = innovation if isinstance(innovation, float) else innovation.tolist()
        entry.t, entry.members = change.t, actions.members_of(change)
        entry.author = (change.producer, entry.name) if change.producer else None
        return
    elif isinstance(change, requests.Run):
        entry.estimator.run_block(actions.block_of(entry, change))
        entry.innovation, entry.t = None, actions.last_time(change)
    elif isinstance(change, BlockState):
        entry.estimator = unusable.restore(entry.name, Snapshot.from_bytes(change.snapshot))
        entry.innovation, entry.t = None, change.t
    elif isinstance(change, Joined):
        raise ValueError(f"parts of a large request to {change.name} are missing")
    elif isinstance(change, Gap):
        entry.estimator.mark_gap()
    elif isinstance(change, requests.Delete):
        registry.remove(change.name)
    elif isinstance(change, requests.Change):
        actions.command(entry, change)
    if entry is not None:
        entry.author = None
