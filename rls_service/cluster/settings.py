"""One shard's settings, worked out from the service's."""

from msgspec.structs import replace

from rls_service.protocol.endpoints import split_tcp
from rls_service.protocol.shards import shard_of
from rls_service.server import Config
from rls_service.server.transport.sockets import is_local


def for_shard(config: Config, index: int, count: int, host: str | None = None) -> Config:
    """`host` replaces the configured one, for a shard on another machine."""
    return replace(
        config,
        bind=_moved(config.bind, index, host),
        publish=config.publish and _moved(config.publish, index, host),
        metrics=None if config.metrics is None else _metrics(str(config.metrics), index, host),
        estimators={name: spec for name, spec in config.estimators.items() if shard_of(name, count) == index},
    )


def ports_of(config: Config, count: int) -> dict[int, str]:
    """The fixed TCP ports of a service, each with what listens there."""
    ports = {_port(config.bind): "the directory"}
    for index in range(count):
        shard = for_shard(replace(config, estimators={}), index, count)
        bind = _port(shard.bind)
        ports[bind] = f"shard {index}"
        ports[_port(shard.publish) if shard.publish else bind and bind + 1] = f"shard {index}'s publisher"
        if shard.metrics is not None:
            ports[_port(f"tcp://{shard.metrics}")] = f"shard {index}'s metrics"
    return {port: user for port, user in ports.items() if port}


def _port(endpoint: str) -> int:
    return 0 if endpoint.startswith("ipc://") else split_tcp(endpoint)[1]


def _moved(endpoint: str, index: int, host: str | None) -> str:
    if endpoint.startswith("ipc://"):
        return f"{endpoint}.{index}"
    configured, port = split_tcp(endpoint)
    return f"tcp://{host or configured}:{port + 2 * (index + 1) if port else '*'}"


def _metrics(address: str, index: int, host: str | None) -> str:
    from rls_service.server.observing.metrics import split_address

    configured, port = split_address(address)
    # Every machine has loopback and the wildcard, but only one has any other address.
    anywhere = configured in ("localhost", "0.0.0.0", "[::]") or is_local(f"tcp://{configured}:0")
    return f"{configured if anywhere else host or configured}:{port and port + index}"
