"""The two messages that a server sends for every sample. Rarer replies are plain maps."""

from typing import Any

import msgspec

encode = msgspec.msgpack.Encoder().encode


class Reply(msgspec.Struct, omit_defaults=True, gc=False):
    """The answer to a sample or a command. A field that is None is left out."""

    ok: bool
    k: int
    theta: Any
    status: Any
    trusted: Any = None
    reasons: Any = None
    innovation: Any = None
    t: float | None = None
    shapes: dict[str, list[int]] | None = None
    events: list[str] | None = None
    innovations: Any = None
    members: Any = None
    id: Any = None
    duplicate: bool = False
    gap: bool = False


class Notice(msgspec.Struct, omit_defaults=True, gc=False):
    """What subscribers receive: a reply's fields, and enough to notice what they missed."""

    name: str
    instance: str
    counter: int
    changes: int
    resets: int
    ok: bool
    k: int
    theta: Any
    status: Any
    trusted: Any = None
    reasons: Any = None
    innovation: Any = None
    t: float | None = None
    shapes: dict[str, list[int]] | None = None
    events: list[str] | None = None
    innovations: Any = None
    members: Any = None
    repeat: bool = False
    omitted: list[str] | None = None
