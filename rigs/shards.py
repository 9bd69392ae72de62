"""A real `serve --shards`, and a load whose right result is known."""

import contextlib
import os
import random
import re
import signal
import socket
import subprocess
import sys
import threading

import numpy as np

from rigs import ROOT
from rigs.servers import ANY_PORT, PATIENCE, wait_until
from rls_service import estimators
from rls_service.spec import parse_spec

SPEC = {"model": "rls", "n": 4, "forgetting": 0.99}
NAMES = [f"cell.{number}" for number in range(12)]


def roomy_endpoint(ports=8):
    """An endpoint with free ports after it, below those that the system gives to outgoing connections."""
    for first in random.sample(range(20_000, 32_000, ports), 50):
        with contextlib.suppress(OSError), contextlib.ExitStack() as probes:
            for port in range(first, first + ports):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return f"tcp://127.0.0.1:{first}"
    raise OSError(f"found no {ports} free ports in a row")


class Sharded:
    def __init__(self, state, count, *arguments, bind=ANY_PORT):
        command = [sys.executable, "-m", "rls_service", "serve", "--state", state, "--bind", bind]
        command = [*map(str, [*command, "--shards", count, *arguments])]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT)
        self.log = ""
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            wait_until(lambda: "ready on" in self.log or not self._reader.is_alive(), PATIENCE)
            assert "ready on" in self.log, self.log
        except BaseException:
            self.stop()
            raise
        self.endpoint = re.search(r"ready on (\S+),", self.log)[1]

    def pid(self, shard):
        return int(re.findall(rf"shard {shard}: process (\d+)", self.log)[-1])

    def kill_shard(self, shard):
        os.kill(self.pid(shard), signal.SIGKILL)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status, once the shards have ended too."""
        self.process.send_signal(number)
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive(), "a shard outlived its parent"
        return self.process.wait()

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log += line


class Load:
    """Gives the same samples to a service and to estimators in this process."""

    def __init__(self, client):
        self.client, self._random = client, np.random.default_rng(0)
        self.local = {name: estimators.build(parse_spec(SPEC)) for name in NAMES}
        for name in NAMES:
            client.create(name, SPEC)

    def send(self, rounds):
        for name in NAMES * rounds:
            phi = self._random.normal(size=4).tolist()
            y = sum(phi) + self._random.normal(0, 0.1)
            self.client.send(name, phi, y)
            self.local[name].update(phi, y)

    def check(self):
        self.client.flush()
        for name, local in self.local.items():
            served = self.client.get(name, covariance=True)
            assert served.k == local.samples > 0
            np.testing.assert_array_equal(served.theta, local.theta)
            np.testing.assert_array_equal(served.P, local.P)
