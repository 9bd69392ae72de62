"""`cluster up`, `status` and `down`: a sharded service as detached actors on an existing Ray cluster."""

import contextlib
import logging
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

try:
    import ray
except ImportError:
    raise ImportError("the cluster commands need Ray: pip install 'rls-service[cluster]'") from None

from rls_service.cluster.actors import DirectoryKeeper, ShardKeeper
from rls_service.cluster.directory import Directory
from rls_service.cluster.ray_node import KEEP_PRIORITY, taken_ports
from rls_service.cluster.reshard import begin_run, check_count
from rls_service.cluster.settings import ports_of
from rls_service.protocol.endpoints import split_tcp
from rls_service.server import Config
from rls_service.server.storage.store import lock_folder
from rls_service.server.transport.sockets import is_local

_DIRECTORY = "directory"
_ANSWER_SECONDS = 3.0
_CHECK_SECONDS = 0.2
_STOP_SECONDS = 60.0

Status = dict[str, Any]


@contextlib.contextmanager
def connected(address: str, name: str) -> Iterator[None]:
    """The other functions are for use inside this. `name` tells services on one cluster apart."""
    if address in ("", "local") or "://" in address:
        raise ValueError(f"--address takes auto or HOST:PORT of a running Ray head, not {address!r}")
    try:
        ray.init(address, namespace=f"rls-service.{name}", log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise OSError(f"cannot join Ray at {address}, from this node: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def up(config: Config, count: int, cpus: float, discard: Collection[str], timeout: float) -> list[Status]:
    """Start the service and wait until it answers. If it doesn't, nothing is left running."""
    check_count(count)
    config = config.checked()
    config.declared()
    _check_fit(config, count * cpus)
    _check_ports(config, count)
    lock = lock_folder(Path(config.state))
    try:
        Directory(config).close()  # A wrong address or key is then found before any state moves.
        run = begin_run(config, count)
    finally:
        os.close(lock)
    try:
        here = {f"node:{ray.util.get_node_ip_address()}": 0.0001}  # Clients know this node's address.
        _start(DirectoryKeeper, _DIRECTORY, run, num_cpus=0, resources=here)
        may_move = not is_local(config.bind) or _has_several_hosts()
        # On loopback, a shard that restarted on a node that joined later would be out of reach.
        place = {"scheduling_strategy": "SPREAD"} if may_move else {"resources": here}
        for index in range(count):
            _start(
                ShardKeeper, f"shard {index}", run, index, tuple(discard), may_move, num_cpus=cpus, **place
            )
        return _wait_until_up(timeout)
    except BaseException:
        down()
        raise


def status() -> list[Status]:
    """The directory, then each shard. Empty if the service is not up."""
    asked = {name: actor.status.remote() for name, actor in _actors().items()}
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    found = []
    for name, answer in asked.items():
        try:
            found.append({"name": name, **ray.get(answer, timeout=0)})
        except ray.exceptions.ActorDiedError as error:
            found.append({"name": name, "state": "failed", "problem": str(error).strip().splitlines()[-1]})
        except ray.exceptions.RayError:
            found.append({"name": name, "state": "waiting"})
    return found


def down() -> bool:
    """Stop each shard cleanly, and keep the state. False if nothing was up."""
    actors = list(_actors().values())
    ray.wait([actor.stop.remote() for actor in actors], num_returns=len(actors), timeout=_STOP_SECONDS)
    for actor in actors:
        ray.kill(actor)
    while _actors():
        time.sleep(_CHECK_SECONDS)
    return bool(actors)


def _check_fit(config: Config, cpus: float) -> None:
    if _actors():
        raise ValueError("this service is up already: run `cluster down` first, or give another --name")
    if config.durability == "none":
        raise ValueError("a shard comes back from its stored state, so durability cannot be none")
    if not split_tcp(config.bind)[1]:
        raise ValueError("--bind needs a fixed port, where clients find the service after a restart")
    if cpus > (total := ray.cluster_resources().get("CPU", 0)):
        raise ValueError(f"the shards ask for {cpus:g} CPUs, and Ray has {total:g}")


def _check_ports(config: Config, count: int) -> None:
    ours, rays = ports_of(config, count), taken_ports()
    if clashes := ours.keys() & rays.keys():
        port = min(clashes)
        raise ValueError(
            f"{ours[port]} would listen on port {port}, which is Ray's ({rays[port]}): choose other ports. "
            f"{count} shards take the {2 * count + 2} from --bind on"
        )


def _has_several_hosts() -> bool:
    return len({node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}) > 1


def _start(keeper: type, name: str, *arguments: Any, **options: Any) -> None:
    options |= {"name": name, "lifetime": "detached", "max_restarts": -1, "runtime_env": KEEP_PRIORITY}
    ray.remote(keeper).options(**options).remote(*arguments)


def _actors() -> dict[str, Any]:
    actors = {}
    for name in sorted(ray.util.list_named_actors(), key=lambda name: (name != _DIRECTORY, len(name), name)):
        with contextlib.suppress(ValueError):  # It has just gone.
            actors[name] = ray.get_actor(name)
    return actors


def _wait_until_up(timeout: float) -> list[Status]:
    deadline = time.monotonic() + timeout
    while True:
        parts = status()
        for part in parts:
            if part["state"] == "failed":
                raise OSError(f"{part['name']} did not start: {part['problem']}")
        if not (late := [f"{part['name']} is {part['state']}" for part in parts if part["state"] != "up"]):
            return parts
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {timeout:g} s, {', '.join(late[-3:])}: see Ray's logs and free CPUs")
        time.sleep(_CHECK_SECONDS)
