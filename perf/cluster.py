"""Shards beside a single server: python -m perf.cluster [SECTION...]

Sections: round_trip, capacity, million, recovery, and recovery_on_ray, which runs only when named. Every
estimator has n = 4 and λ = 0.99. Linux only.
"""

import contextlib
import re
import secrets
import sys
import tempfile
import time
from pathlib import Path

import msgpack
import numpy as np

from perf.timing import regression, table
from rigs import isolated
from rigs.servers import ProcessServer, Wire
from rigs.shards import SPEC, Load, Sharded
from rls_service import Client

BANK = 10_000


@contextlib.contextmanager
def running(shards, *options):
    """With None for `shards`, a single server."""
    with tempfile.TemporaryDirectory() as state:
        service = ProcessServer(state, *options) if shards is None else Sharded(state, shards, *options)
        try:
            with Client(service.endpoint, 60) as client:
                yield service, client
        finally:
            service.stop()


def round_trip():
    rows = []
    phi, y = regression(250, 4)
    samples = list(zip(phi.tolist(), y.tolist(), strict=True))
    for durability in ("crash", "power"):
        options = ("--durability", durability)
        with running(None, *options) as (_, single), running(2, *options) as (_, sharded):
            for title, pause, rounds in (("back to back", 0, 30), ("1 ms apart", 0.001, 4)):
                times = {single: [], sharded: []}
                for _ in range(rounds):
                    for client, found in times.items():
                        client.create("motor", SPEC)
                        for sample in samples:
                            if pause:
                                time.sleep(pause)
                            start = time.perf_counter()
                            client.update("motor", *sample)
                            found.append(time.perf_counter() - start)
                one, shard = (float(np.median(found)) * 1e6 for found in times.values())
                rows.append((durability, title, one, shard, shard / one))
    table("Client.update, median µs", ("durability", "pace", "one server", "a shard", "ratio"), rows)


def single_samples_a_second(client, names=1000, rounds=60, window=500):
    """From a bare socket with its frames packed beforehand, so that the shard is what is measured."""
    for name in range(names):
        client.create(f"cell.{name}", SPEC)
    phi, y = regression(rounds, 4)
    header = {"op": "update", "producer": secrets.token_hex(6)}
    frames = [
        msgpack.packb(
            header | {"name": f"cell.{name}", "seq": k + 1, "phi": phi[k].tolist(), "y": float(y[k])}
        )
        for k in range(rounds)
        for name in range(names)
    ]
    with Wire(client.info()["shards"][0]["endpoint"]).socket as socket:
        start = time.perf_counter()
        for count, frame in enumerate(frames):
            socket.send(frame)
            if count >= window:
                socket.recv()
        for _ in range(window):
            socket.recv()
        seconds = time.perf_counter() - start
    assert {each["k"] for each in client.list("cell.")} == {rounds}
    return len(frames) / seconds


def bank_samples_a_second(client, rounds=150):
    client.create("bank", SPEC | {"count": BANK})
    phi, y = regression(rounds, BANK, 4)
    start = time.perf_counter()
    for sample in zip(phi, y, strict=True):
        client.send("bank", *sample)
    assert client.flush()[-1].k == rounds
    return rounds * BANK / (time.perf_counter() - start)


def capacity():
    rows = []
    for durability in ("crash", "power"):
        with running(1, "--durability", durability) as (_, client):
            rows.append((durability, single_samples_a_second(client), bank_samples_a_second(client)))
    table(
        "One shard, samples a second", ("durability", "1,000 names, one a request", "a bank of 10,000"), rows
    )


def million():
    header = ("shards", "bytes each", "at the peak", "of which empty processes", "s a round", "s to recover")
    table("A million estimators, by resident memory", header, map(million_on, (2, 4)))


def million_on(shards, rounds=12):
    names = [f"pack.{number}" for number in range(1_000_000 // BANK)]
    phi, y = regression(rounds, BANK, 4)
    with running(shards) as (service, client):
        pids = [service.process.pid, *map(service.pid, range(shards))]
        empty = sum(memory(pid, "VmRSS") for pid in pids) / 1e6
        for name in names:
            client.create(name, SPEC | {"count": BANK})
        start = time.perf_counter()
        for sample in zip(phi, y, strict=True):
            for name in names:
                client.send(name, *sample)
        client.flush()
        seconds = (time.perf_counter() - start) / rounds
        for name in names[::10]:
            assert np.median(np.abs(client.get(name).theta - 1)) < 0.01
        now, peak = (sum(memory(pid, field) for pid in pids) / 1e6 for field in ("VmRSS", "VmHWM"))
        start = time.perf_counter()
        service.kill_shard(0)
        assert {each["k"] for each in client.list()} == {rounds}
        recovered = time.perf_counter() - start
    return shards, now, peak, empty, seconds, recovered


def memory(pid, field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def recovery():
    seconds = []
    with running(2) as (service, client):
        load = Load(client)
        for shard in (0, 1, 0):
            load.send(50)
            start = time.perf_counter()
            service.kill_shard(shard)
            load.send(5)
            client.flush()
            seconds.append(time.perf_counter() - start)
            load.check()
    table("Seconds from kill -9 until every sample is stored", ("1st", "2nd", "3rd"), [seconds])


def recovery_on_ray():
    if reason := isolated.obstacle():
        sys.exit(reason)
    print("Seconds to recover:", isolated.run("rigs.ray_trial", "faults", timeout=600))


if __name__ == "__main__":
    sections = {each.__name__: each for each in (round_trip, capacity, million, recovery, recovery_on_ray)}
    for section in sys.argv[1:] or list(sections)[:-1]:
        sections[section]()
