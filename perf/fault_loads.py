"""Fault trials under load: kills, cut connections, stalled subscribers, and restoring a fleet."""

import contextlib
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import zmq

from perf.fault_rig import SPECS, Relay, Workload, megabytes, samples_for, served, wired
from rigs import ROOT
from rigs.samples import local
from rigs.servers import PATIENCE, wait_until
from rls_service.client import Client, Subscriber


@contextlib.contextmanager
def _loaded(endpoint, seed, producers):
    """Workloads run throughout the block and are checked after it. Yields them, and a wait for progress."""
    ending = threading.Event()

    def feed(workload):
        while not ending.is_set():
            workload.step()
        workload.check()

    def progress():
        before = [load.samples for load in loads]
        for load, count, future in zip(loads, before, futures, strict=True):
            wait_until(lambda: load.samples > count or future.done(), PATIENCE)  # noqa: B023
            if future.done():
                future.result()

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(endpoint, timeout=PATIENCE)) for _ in range(producers)]
        loads = [Workload(client, [seed, i], f"p{i}.") for i, client in enumerate(clients)]
        pool = stack.enter_context(ThreadPoolExecutor(producers))
        futures = [pool.submit(feed, load) for load in loads]
        try:
            yield loads, progress
        finally:
            ending.set()
        for future in futures:
            future.result()


def kills(folder, count, seed):
    """The log is kept short, so that many kills fall inside a checkpoint. Every fifth start is killed too."""
    chance, in_checkpoint, starts_killed = random.Random(seed), 0, 0
    with served(folder, log_bytes=65536) as server, _loaded(server.endpoint, seed, 2) as (loads, progress):
        start_seconds = 1.0
        for number in range(count):
            progress()
            time.sleep(chance.uniform(0, 0.2))
            server.kill()
            in_checkpoint += len(list(server.state.glob("*-*"))) > 2
            if number % 5 == 4:
                _kill_while_starting(server, chance.uniform(0.6, 1.1) * start_seconds)
                starts_killed += 1
            began = time.monotonic()
            server.start()
            start_seconds = time.monotonic() - began
        progress()
    return (
        f"{count} kills under load ({in_checkpoint} left a checkpoint unfinished) and {starts_killed} "
        f"around a start; after {sum(load.samples for load in loads):,} samples "
        "the state equals an uninterrupted run's"
    )


def _kill_while_starting(server, seconds):
    command = [sys.executable, "-m", "rls_service", "serve", "--state", server.state]
    with subprocess.Popen([*command, "--bind", server.endpoint, "--publish", server.publish_endpoint],
                          stderr=subprocess.DEVNULL, cwd=ROOT) as starting:  # fmt: skip
        time.sleep(seconds)
        starting.kill()


def cuts(folder, count, seed):
    chance, memory = random.Random(seed), []
    with (
        served(folder) as server,
        contextlib.closing(Relay(server.endpoint)) as relay,
        _loaded(relay.endpoint, seed, 1) as ((load,), progress),
    ):
        for _ in range(count):
            progress()
            time.sleep(chance.uniform(0, 0.1))
            before = relay.connections
            relay.cut(chance.uniform(0, 0.5))
            wait_until(lambda: relay.connections > before)  # noqa: B023
            memory.append(megabytes(server))
        progress()
    assert memory[-1] < memory[0] + 10, memory
    return (
        f"{count} cuts; after {load.samples:,} samples the state equals an uninterrupted run's; "
        f"memory {memory[0]:.0f} MB after the first, {memory[-1]:.0f} MB after the last"
    )


def stalled(folder, count, seed):
    """Ten subscribers never read. An eleventh does, and must get every estimate."""
    generator, twin, memory = np.random.default_rng(seed), local(SPECS["motor"]), []
    with served(folder) as server, contextlib.ExitStack() as stack:
        client = stack.enter_context(Client(server.endpoint, timeout=PATIENCE))
        client.create("motor", SPECS["motor"])
        wire, sleepers = stack.enter_context(wired(server.endpoint)), []
        for number in range(10):
            sleeper = stack.enter_context(wired(server.publish_endpoint, zmq.SUB, rcvhwm=1, rcvbuf=4096))
            sleeper.socket.subscribe("motor/")
            sleeper.socket.subscribe(marker := f"~{number}")
            wait_until(lambda: wire.ask("subscribed", topic=marker)["subscribed"])
            sleepers.append(sleeper)
        reader = stack.enter_context(Subscriber(server.endpoint, "motor", timeout=PATIENCE))
        for done in range(0, count, 250):
            phi, y = samples_for("motor", 250, generator)
            for row in zip(phi, y, strict=True):
                client.send("motor", *row)
            client.flush()
            twin.run(phi, y)
            assert [next(reader).k for _ in y] == list(range(done + 1, done + 251))
            memory.append(megabytes(server))
        assert client.snapshot("motor").values == twin.snapshot().values
    quarter = memory[len(memory) // 4]
    assert memory[-1] < quarter + 10, (quarter, memory[-1])
    return (
        f"10 stalled subscribers; all {twin.samples:,} samples were taken and reached an eleventh; "
        f"memory {memory[0]:.0f} MB at first, {quarter:.0f} MB after a quarter, "
        f"{memory[-1]:.0f} MB at the end"
    )


def fleet(folder, count, seed):
    """Each estimator gets samples of its own, and every one is compared after each restart."""
    names = [f"cell.{index}" for index in range(count)]
    phi, y = (array.tolist() for array in samples_for("motor", count + 3, np.random.default_rng(seed)))
    seconds = {}
    with served(folder) as server:
        _ask_all(server, ({"op": "create", "name": name, "spec": SPECS["motor"]} for name in names))
        for row in range(3):
            rows = zip(names, phi[row:], y[row:], strict=False)
            _ask_all(server, ({"op": "update", "name": name, "phi": x, "y": out} for name, x, out in rows))
        before = _fingerprints(server, names)
        assert len(set(before)) == count
        for how, end in (("kill -9", server.kill), ("a clean stop", server.stop)):
            end()
            began = time.monotonic()
            server.start()
            seconds[how] = time.monotonic() - began
            assert _fingerprints(server, names) == before
        memory = megabytes(server)
    times = ", ".join(f"{value:.1f} s after {how}" for how, value in seconds.items())
    return f"{count:,} estimators in {memory:.0f} MB, restored to the bit; launch to ready: {times}"


def _fingerprints(server, names):
    requests = ({"op": "snapshot", "name": name} for name in names)
    return _ask_all(server, requests, lambda reply: hash(reply["snapshot"]))


def _ask_all(server, requests, keep=lambda _: None):
    kept, sent = [], 0
    with wired(server.endpoint) as wire:

        def collect():
            while len(kept) < sent:
                reply = wire.receive()
                assert reply["ok"], reply
                kept.append(keep(reply))

        for request in requests:
            wire.send(**request)
            if (sent := sent + 1) % 500 == 0:
                collect()
        collect()
    return kept
