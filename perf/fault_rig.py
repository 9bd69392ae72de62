"""What the fault trials share: a server to abuse, a mixed workload, and a relay whose cable can be cut."""

import contextlib
import re
import select
import socket
import threading
from pathlib import Path

import numpy as np

from rigs.samples import local
from rigs.servers import ProcessServer, Wire
from rls_service.protocol.endpoints import split_tcp

SPECS = {
    "motor": {"model": "rls", "n": 3, "forgetting": 0.99},
    "dryer": {"model": "arx", "na": 2, "nb": 2, "nk": 1},
    "window": {"model": "rls", "n": 3, "window": 20},
    "cells": {"model": "rls", "n": 3, "forgetting": 0.99, "count": 5},
}


@contextlib.contextmanager
def served(folder, **limits):
    settings = folder / "serve.toml"
    settings.write_text("[limits]\n" + "".join(f"{key} = {value}\n" for key, value in limits.items()))
    server = ProcessServer(folder / "state", "--config", settings)
    try:
        yield server
    finally:
        server.kill()
    assert not [line for line in server.log if "Traceback" in line], "".join(server.log[-60:])


@contextlib.contextmanager
def wired(endpoint, *arguments, **options):
    wire = Wire(endpoint, *arguments, **options)
    with wire.socket:
        yield wire


def megabytes(server, field="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def samples_for(name, rows, random):
    if name == "dryer":
        return random.normal(size=rows), random.normal(size=rows)
    phi = random.normal(size=(rows, 5, 3) if name == "cells" else (rows, 3))
    return phi, phi.sum(axis=-1) + 0.1 * random.normal(size=phi.shape[:-1])


class Workload:
    """Samples, blocks and commands, given both to a server and to local twins that nothing interrupts."""

    def __init__(self, client, seed, prefix=""):
        self.samples = 0
        self._client, self._prefix, self._random = client, prefix, np.random.default_rng(seed)
        self._twins = {name: local(spec) for name, spec in SPECS.items()}
        for name, spec in SPECS.items():
            client.create(prefix + name, spec)

    def step(self):
        client, random = self._client, self._random
        kind = str(random.choice(list(SPECS)))
        name, twin = self._prefix + kind, self._twins[kind]
        action = random.choice(["send", "update", "run", "command"])
        rows = int(random.integers(1, {"send": 300, "update": 20, "run": 1000, "command": 2}[action]))
        x, y = samples_for(kind, rows, random)
        if action == "run":
            client.run(name, x, y)
        else:
            for row in zip(x, y, strict=True):
                (client.send if action == "send" else client.update)(name, *row)
        twin.run(x, y)
        self.samples += rows
        if action == "command" and kind != "window":
            command = str(random.choice(["reset_covariance", "freeze", "resume", "resume", "resume"]))
            getattr(client, command)(name)
            getattr(twin, command)()

    def check(self):
        """θ, P, k and the rest of the state must equal the twins' to the bit."""
        for kind, twin in self._twins.items():
            name = self._prefix + kind
            found = self._client.get(name, covariance=True)
            assert found.k == np.max(twin.samples), f"{name}: k is {found.k}, not {twin.samples}"
            np.testing.assert_array_equal(found.theta, twin.theta, name)
            np.testing.assert_array_equal(found.P, twin.P, name)
            assert self._client.snapshot(name).values == twin.snapshot().values, name


class Relay:
    """Passes one TCP connection on, a few bytes at a time, so that a cut falls inside a message."""

    def __init__(self, target):
        self.connections = 0
        self._target = split_tcp(target)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._cut, self._closing = threading.Event(), threading.Event()
        self._outage = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def cut(self, seconds):
        """Lose what is in transit, and pass nothing for this long."""
        self._outage = seconds
        self._cut.set()

    def close(self):
        self._closing.set()
        self._cut.set()
        self._thread.join()
        self._listener.close()

    def _run(self):
        while not self._closing.wait(self._outage):
            if select.select([self._listener], [], [], 0.05)[0]:
                self._cut.clear()
                self.connections += 1
                with self._listener.accept()[0] as near, socket.create_connection(self._target) as far:
                    self._pass_on(near, far)

    def _pass_on(self, near, far):
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(ConnectionError):
            while not (self._cut.is_set() or self._closing.is_set()):
                for source in select.select([near, far], [], [], 0.05)[0]:
                    if not (data := source.recv(1000)):
                        return
                    (far if source is near else near).sendall(data)
