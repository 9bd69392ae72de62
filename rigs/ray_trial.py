"""The commands on Ray nodes, through faults. It runs under `isolated`, and prints seconds as JSON."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from rigs import isolated
from rigs.servers import wait_until
from rigs.shards import NAMES, Load
from rls_service.client import Client, Subscriber
from rls_service.protocol.shards import shard_of

HEAD, *WORKERS = "127.0.0.1", "127.0.0.2", "127.0.0.3"
ENDPOINT = f"tcp://{HEAD}:5750"  # The network is this trial's own.


def command(ray, *arguments, status=0):
    address = ray.address if ray else "auto"
    words = [sys.executable, "-m", "rls_service", "cluster", *arguments, "--address", address]
    done = subprocess.run([*map(str, words)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr * bool(status)


def shards(ray):
    return json.loads(command(ray, "status", "--json"))[1:]


def recovery_seconds(load, fault):
    """Strike under load, and time how long it takes until all that was sent is stored."""
    load.send(30)
    striking = threading.Thread(target=fault)
    started = time.monotonic()
    striking.start()
    while striking.is_alive():
        load.send(1)
    load.send(5)
    load.client.flush()
    seconds = time.monotonic() - started
    load.send(30)
    load.check()
    return round(seconds, 1)


def bring_up(ray, count, *options, status=0):
    state = Path.home() / "state"
    return command(
        ray, "up", "--state", state, "--bind", ENDPOINT, "--shards", count, *options, status=status
    )


def faults():
    assert command(None, "status", status=1).startswith("error: cannot join Ray")
    ray, nodes = start_ray(HEAD, *WORKERS)
    assert "cannot discard absent" in bring_up(ray, 1, "--discard", "absent", status=1)
    bring_up(ray, 3)
    assert "up already" in bring_up(ray, 2, status=1)
    times = {}
    with Client(ENDPOINT, 120) as client, Subscriber(ENDPOINT, timeout=120) as subscriber:
        load, before = Load(client), shards(ray)
        assert {shard["node"] for shard in before} == set(nodes)
        assert client.info()["durability"] == "power"
        times["shard"] = recovery_seconds(load, lambda: os.kill(before[0]["pid"], signal.SIGKILL))

        placed = shards(ray)
        assert placed[0]["pid"] != before[0]["pid"]
        lost = next(shard["node"] for shard in placed if shard["node"] != HEAD)

        def kill_node():
            # Frozen first, so that nothing tells the head or the clients, as when a machine dies.
            os.kill(raylet_of(nodes[lost]).pid, signal.SIGSTOP)
            for shard in placed:
                if shard["node"] == lost:
                    os.kill(shard["pid"], signal.SIGSTOP)
                    os.kill(parent_of(shard["pid"]), signal.SIGSTOP)
            ray.remove_node(nodes[lost], allow_graceful=False)

        times["node"] = recovery_seconds(load, kill_node)
        for shard in placed:
            if shard["node"] == lost:  # Should it come back to life, it finds that it has been replaced.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(shard["pid"], signal.SIGCONT)
                wait_until(lambda pid=shard["pid"]: has_ended(pid))
        assert lost not in {
            shard["endpoint"].split("/")[-1].split(":")[0] for shard in client.info()["shards"]
        }

        directory = json.loads(command(ray, "status", "--json"))[0]["pid"]
        instance = client.info()["instance"]
        os.kill(directory, signal.SIGKILL)
        load.send(30)
        load.check()
        assert client.info()["instance"] != instance

        def change_number():
            command(ray, "down")
            bring_up(ray, 2)

        times["reshard"] = recovery_seconds(load, change_number)
        assert len(client.info()["shards"]) == 2
        seen = {}
        while seen != {name: load.local[name].samples for name in NAMES}:
            estimate = subscriber.receive(30)
            seen[estimate.name] = estimate.k
    command(ray, "down")
    assert "no service" in command(ray, "status", status=1)
    return times


def lost_head():
    ray, nodes = start_ray(HEAD, WORKERS[0])
    bring_up(ray, 2)
    with Client(ENDPOINT, 120) as client:
        load, placed = Load(client), shards(ray)
        load.send(30)
        client.flush()
        assert {shard["node"] for shard in placed} == set(nodes)
        started = time.monotonic()
        ray.remove_node(nodes[HEAD], allow_graceful=False)
        survivor = next(index for index, shard in enumerate(placed) if shard["node"] != HEAD)
        with Client(placed[survivor]["endpoint"]) as direct:
            assert direct.get(next(name for name in NAMES if shard_of(name, 2) == survivor)).k == 30
        raylet_of(nodes[WORKERS[0]]).wait(300)  # Until it is reaped, its workers take it to be alive.
        wait_until(lambda: all(has_ended(shard["pid"]) for shard in placed))
        seconds = time.monotonic() - started
        load.send(5)
        ray.shutdown()
        bring_up(start_ray(HEAD)[0], 2)
        load.check()
    return {"until the last shard ends": round(seconds, 1)}


def neighbours():
    """Living beside Ray: its ports, its workers' priority, and a node that joins later."""
    ray, nodes = start_ray(
        HEAD, gcs_server_port=6379, num_cpus=4, min_worker_port=10002, max_worker_port=10999
    )
    assert "shard 313's publisher would listen on port 6379" in bring_up(ray, 400, "--cpus", 0.01, status=1)
    assert "port 10500, which is Ray's (workers)" in bring_up(ray, 2, "--metrics", 10500, status=1)
    assert not (Path.home() / "state").exists()
    bring_up(ray, 2)
    ray.add_node(node_ip_address=WORKERS[0], num_cpus=8)
    with Client(ENDPOINT, 120) as client:
        load, times = Load(client), {}
        for index, shard in enumerate(shards(ray)):
            times[index] = recovery_seconds(load, lambda pid=shard["pid"]: os.kill(pid, signal.SIGKILL))
    parts = json.loads(command(ray, "status", "--json"))
    assert {part["node"] for part in parts} == {HEAD}
    pids = [part["pid"] for part in parts] + [parent_of(part["pid"]) for part in parts[1:]]
    assert {rank_of(pid) for pid in pids} == {rank_of(raylet_of(nodes[HEAD]).pid)}, list(map(rank_of, pids))
    command(ray, "down")
    return times


def rank_of(pid):
    """How readily Linux makes a process wait, and kills it for memory."""
    return os.getpriority(os.PRIO_PROCESS, pid), int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def raylet_of(node):
    return node.all_processes["raylet"][0].process


def parent_of(pid):
    return int(stat_of(pid)[1])


def has_ended(pid):
    try:
        return stat_of(pid)[0] == "Z"
    except OSError:
        return True


def stat_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def start_ray(*addresses, **options):
    """The first is the head. Every node is shut down when this program ends."""
    from ray.cluster_utils import Cluster

    ray = Cluster()
    options["include_dashboard"] = False
    return ray, {each: ray.add_node(node_ip_address=each, **options) for each in addresses}


if __name__ == "__main__":
    isolated.check_inside()
    print(json.dumps({"faults": faults, "lost_head": lost_head, "neighbours": neighbours}[sys.argv[1]]()))
