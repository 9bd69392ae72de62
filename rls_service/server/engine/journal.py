"""The changes that the engine has made and that are not yet stored, and the room that storing them needs.

An item is a request's own frame or one of the classes here. A batch of items is stored as one record.
"""

import math
from collections.abc import Callable

import msgspec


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


class FramePart(msgspec.Struct, array_like=True, tag="part"):
    """Some of a large request's frame. The parts have a record each, so that none holds up the loop."""

    name: str
    offset: int
    data: bytes


class Joined(msgspec.Struct, array_like=True, tag="joined"):
    """It stands for the request whose parts came before it. Without it they count for nothing."""

    name: str
    size: int
    producer: str | None
    seq: int | float | None


Item = bytes | Gap | BlockState | Seen | FramePart | Joined

# The most that storing adds to a frame: its framing, a gap before it, and a record to itself.
ITEM_OVERHEAD = 256


class Journal:
    """This one keeps nothing. The store's subclass has a disk behind it."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.room: float = math.inf  # Bytes that can be promised without calling `make_room`.
        self.held = 0  # Bytes promised to jobs that are still running.
        self.keeps_blocks = False  # A recording needs a block's samples, not just the state after them.
        self.confirm: Callable[[], None] | None = None  # After each write, raises if it may not count.
        self.lost: str | None = None  # Why a change that was made is not stored. Only a restart clears it.
        self.in_doubt = False  # This batch's replies may speak for such a change, and must not be sent.

    def make_room(self, size: int) -> None:
        """Make `room` at least `size`, or raise ServiceError."""

    def make_room_to_delete(self, size: int) -> None:
        """The same, but it may use the disk's margin: a deletion can be what lets a checkpoint fit."""
