"""What Ray does on a node that a shard must mind: the ports that it takes, and how it demotes its workers."""

import logging
from pathlib import Path
from typing import Any

import ray

log = logging.getLogger(__name__)

# Ray starts its workers at nice 15, which only root could undo afterwards.
KEEP_PRIORITY = {"env_vars": {"RAY_worker_niceness": "0"}}

_USUAL_PORTS = {8265: "dashboard", 10001: "client server"}  # No table lists these.
_ANSWER_SECONDS = 60.0


def keep_memory_rank() -> None:
    """Ray makes a worker the first that Linux kills for memory. Give this one the raylet's rank."""
    own = Path("/proc/self/oom_score_adj")
    if own.exists():
        try:
            own.write_text(Path(f"/proc/{_raylet().pid}/oom_score_adj").read_text())
        except OSError as error:
            log.warning("this process stays first to be killed when memory runs out: %s", error)


def taken_ports() -> dict[int, str]:
    """The ports that Ray uses, or keeps for its workers, on any node. A shard may come to run on each."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    ask = ray.remote(_worker_ports)
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    asked = [
        ask.options(num_cpus=0, scheduling_strategy=here(node["NodeID"], False)).remote() for node in nodes
    ]
    try:
        ports = {port: "workers" for answer in ray.get(asked, timeout=_ANSWER_SECONDS) for port in answer}
    except ray.exceptions.RayError as error:
        raise OSError(f"a node of Ray did not say which ports it uses: {error}") from None
    ports |= {port: key for node in nodes for key, port in node.items() if key.endswith("Port")}
    return ports | _USUAL_PORTS | {int(ray.get_runtime_context().gcs_address.rpartition(":")[2]): "head"}


def _worker_ports() -> list[int]:
    """Only the raylet's command line has them. Without any, the system chooses free ones."""
    words = _raylet().cmdline()
    options = dict(word.removeprefix("--").split("=", 1) for word in words if "=" in word)
    if listed := options.get("worker_port_list"):
        return [int(port) for port in listed.split(",")]
    first, last = (int(options.get(f"{end}_worker_port", 0)) for end in ("min", "max"))
    return list(range(first, (last or 65535) + 1)) if first else []


def _raylet() -> Any:
    import psutil  # Ray brings its own copy.

    parents = psutil.Process().parents()  # A worker's launcher may stand between them.
    return next((parent for parent in parents if parent.name() == "raylet"), parents[0])
