"""A server's settings, and reading them from TOML."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs
from msgspec import Meta, field
from msgspec.structs import replace

from rls_service.protocol import DEFAULT_ENDPOINT, NAME_PATTERN, SMALL_MESSAGE_BYTES
from rls_service.protocol.requests import Rate
from rls_service.spec import Spec, parse_spec

MIB = 1024 * 1024
Count = Annotated[int, Meta(ge=1)]
Bytes = Annotated[int, Meta(ge=SMALL_MESSAGE_BYTES)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Limits(_Table, frozen=True):
    message_bytes: Annotated[int, Meta(ge=SMALL_MESSAGE_BYTES, le=1024 * MIB)] = 16 * MIB
    estimators: Count = 250_000
    memory_bytes: Bytes = 4096 * MIB
    producers: Count = 1_000_000
    producer_idle_seconds: Annotated[float, Meta(gt=0, le=1e9)] = 24 * 3600.0
    queue_bytes: Bytes = 64 * MIB
    published_bytes: Bytes = MIB // 2
    log_bytes: Bytes = 64 * MIB


def is_over(own: int, total: int, limit: int) -> bool:
    """Whether a connection's queue is too long. If all together are, only the short ones may grow."""
    return own > limit or (total > 4 * limit and own > limit // 64)


class Security(_Table, frozen=True):
    key: str | None = None
    writers: tuple[str, ...] = ()
    readers: tuple[str, ...] = ()
    insecure: bool = False


class Start(msgspec.Struct, frozen=True):
    """A P to start from that, unlike a spec's P0, is not what a covariance reset returns to."""

    spec: Spec  # With that P as its P0.
    samples: float  # What it is worth.


class Declared(msgspec.Struct, frozen=True):
    """An estimator that the configuration asks for."""

    spec: Spec
    publish_rate: float | None
    start: Start | None = None


class Config(_Table, frozen=True):
    """Everything a server needs. The fields are the keys of the TOML file; docs/config.md describes them."""

    bind: str = DEFAULT_ENDPOINT
    publish: str | None = None
    state: str = field(default_factory=lambda: platformdirs.user_state_dir("rls-service"))
    durability: Literal["crash", "power", "none"] = "crash"
    record: str | None = None
    busy_poll: bool = False
    metrics: int | str | None = None
    publish_rate: Rate = None
    limits: Limits = field(default_factory=Limits)
    security: Security = field(default_factory=Security)
    estimators: dict[str, dict[str, Any]] = {}

    def checked(self) -> "Config":
        """This configuration with every value validated, which the constructor does not do."""
        return msgspec.convert(msgspec.to_builtins(self, enc_hook=os.fspath), Config)

    def declared(self) -> dict[str, Declared]:
        return {name: _declare(name, dict(table)) for name, table in self.estimators.items()}


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a TOML file. Paths in it are relative to the file."""
    try:
        config = msgspec.convert(tomllib.loads(Path(path).read_text("utf-8-sig")), Config)
        config.declared()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None

    def beside(text: str) -> str:
        return str(Path(path).absolute().parent / os.path.expanduser(text))

    def keys(sources: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(beside(key) if key.endswith(".key") else key for key in sources)

    security = config.security
    return replace(
        config,
        state=beside(config.state),
        record=config.record and beside(config.record),
        security=replace(
            security,
            key=security.key and beside(security.key),
            writers=keys(security.writers),
            readers=keys(security.readers),
        ),
    )


def _declare(name: str, table: dict[str, Any]) -> Declared:
    if not re.match(NAME_PATTERN, name):
        raise ValueError(f"the name {name!r} must be 1 to 128 letters, digits and _.-")
    if table and all(isinstance(value, dict) for value in table.values()):
        raise ValueError(f'a name with a dot needs quotes: [estimators."{name}.{next(iter(table))}"]')
    try:
        own = msgspec.convert(
            {key: table.pop(key, None) for key in _BesideSpec.__struct_fields__}, _BesideSpec
        )
        spec = parse_spec(table)
        if own.start_P is None and own.start_samples is None:
            return Declared(spec, own.publish_rate)
        if own.start_P is None or own.start_samples is None:
            raise ValueError("start_P and start_samples go together: give both or neither")
        try:
            primed = parse_spec(table | {"P0": own.start_P})
        except ValueError as error:
            raise ValueError(f"start_P is checked as a P0 is, and {error}") from None
        return Declared(spec, own.publish_rate, Start(primed, own.start_samples))
    except (ValueError, TypeError) as error:
        raise ValueError(f"estimators.{name}: {error}") from None


class _BesideSpec(msgspec.Struct):
    publish_rate: Rate
    start_P: Any
    start_samples: Annotated[float, Meta(ge=1, le=1e15)] | None
