"""The changes that the engine has made and that are not yet stored, and how to make them again.

An item is a request's own frame or one of the classes here. A batch of items is stored as one record.
"""

import math
from collections.abc import Callable
from typing import Any

import msgspec

from rls_service.protocol import requests
from rls_service.server import actions, unusable
from rls_service.server.registry import Entry, Registry
from rls_service.snapshot import Snapshot


class Gap(msgspec.Struct, array_like=True, tag="gap"):
    """A skipped seq made this estimator's lags refill."""

    name: str


class BlockState(msgspec.Struct, array_like=True, tag="state"):
    """An estimator's state after a block, stored in its place when that is shorter."""

    name: str
    snapshot: bytes
    t: float | None
    producer: str | None
    seq: int | float | None


class Seen(msgspec.Struct, array_like=True, tag="seen"):
    """A numbered request that changed nothing but its producer's last seq."""

    name: str
    producer: str
    seq: int | float | None


Item = bytes | Gap | BlockState | Seen

# The most that storing adds to a frame: its framing, a gap before it, and a record to itself.
ITEM_OVERHEAD = 256

decode_batch = msgspec.msgpack.Decoder(list[Item]).decode


class Journal:
    """This one keeps nothing. The store's subclass has a disk behind it."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.room: float = math.inf  # Bytes that can be promised without calling `make_room`.
        self.held = 0  # Bytes promised to jobs that are still running.
        self.confirm: Callable[[], None] | None = None  # After each write, raises if it may not count.

    def make_room(self, size: int) -> None:
        """Make `room` at least `size`, or raise ServiceError."""


def parse(item: Item) -> Any:
    return requests.decode_request(item) if isinstance(item, bytes) else item


def redo(registry: Registry, change: Any) -> None:
    """Make a stored change again."""
    entry = registry.entries.get(change.name)
    if isinstance(change, requests.Create):
        spec, snapshot = actions.origin_of(change)
        registry.add(Entry(change.name, spec, actions.new_estimator(spec, snapshot), change.publish_rate))
    elif entry is None:
        return  # A later item deletes it, so the checkpoint left it out.
    elif isinstance(entry.estimator, unusable.Unusable) and not isinstance(
        change, BlockState | requests.Delete
    ):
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
    elif isinstance(change, Gap):
        entry.estimator.mark_gap()
    elif isinstance(change, requests.Delete):
        registry.remove(change.name)
    elif isinstance(change, requests.Change):
        actions.command(entry, change)
    if entry is not None:
        entry.author = None
