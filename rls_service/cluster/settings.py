"""One shard's settings, worked out from the service's."""

from msgspec.structs import replace

from rls_service.protocol.endpoints import split_tcp
from rls_service.protocol.shards import shard_of
from rls_service.server import Config


def for_shard(config: Config, index: int, count: int, host: str | None = None) -> Config:
    """`host` replaces the configured one, for a shard on another machine."""
    return replace(
        config,
        bind=_moved(config.bind, index, host),
        publish=config.publish and _moved(config.publish, index, host),
        metrics=None if config.metrics is None else _metrics(str(config.metrics), index),
        estimators={name: spec for name, spec in config.estimators.items() if shard_of(name, count) == index},
    )


def _moved(endpoint: str, index: int, host: str | None) -> str:
    if endpoint.startswith("ipc://"):
        return f"{endpoint}.{index}"
    configured, port = split_tcp(endpoint)
    return f"tcp://{host or configured}:{port + 2 * (index + 1) if port else '*'}"


def _metrics(address: str, index: int) -> str:
    from rls_service.server.observing.metrics import split_address

    host, port = split_address(address)
    return f"{host}:{port and port + index}"
