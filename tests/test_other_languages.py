"""The clients in examples/clients, against a real server. Each is skipped where its tools are missing.

With RLS_SERVICE_ALL_CLIENTS=1, as in CI, missing tools are a failure.
"""

import os
import shutil
import subprocess

import numpy as np
import pytest

from rigs import ROOT
from rigs.servers import PATIENCE

CLIENTS = ROOT / "examples" / "clients"


def output_of(needed, *command):
    """The output of a command that succeeds only if some tools are installed."""
    if shutil.which(command[0]):
        probe = subprocess.run(command, capture_output=True, text=True, cwd=CLIENTS / "javascript")
        if probe.returncode == 0:
            return probe.stdout
    (pytest.fail if os.environ.get("RLS_SERVICE_ALL_CLIENTS") else pytest.skip)(f"needs {needed}")


def c(folder):
    query = "pkg-config --cflags --libs libzmq"
    needed = "a C compiler, pkg-config, libzmq3-dev and libmsgpack-dev"
    flags = output_of(needed, "sh", "-c", f"cc --version >&2 && ({query} msgpack-c || {query} msgpack)")
    source = CLIENTS / "c" / "client.c"
    subprocess.run(["cc", "-Wall", "-Werror", source, "-o", folder / "client", *flags.split()], check=True)
    return [folder / "client"]


def javascript(_):
    needed = "node, and npm install in examples/clients/javascript"
    output_of(needed, "node", "-e", "require('zeromq'); require('@msgpack/msgpack')")
    return ["node", CLIENTS / "javascript" / "client.js"]


def octave(_):
    needed = "octave, octave-zeromq and octave-jsonlab"
    output_of(needed, "octave", "--no-history", "--eval", "pkg load zeromq jsonlab")
    return ["octave", "--no-history", CLIENTS / "octave" / "client.m"]


@pytest.mark.parametrize("language", [c, javascript, octave])
def test_a_client_identifies_its_plant_and_reports_a_refusal(language, server, client, tmp_path):
    command, name = [*language(tmp_path), server.endpoint], f"example.{language.__name__}"
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (0, "theta = 2.000000 -3.000000\n"), done.stderr
    assert client.get(name).k == 100
    np.testing.assert_allclose(client.get(name).theta, [2, -3], rtol=1e-12)

    client.delete(name)
    client.create(name, {"n": 5, "forgetting": 0.99})
    refused = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert refused.returncode == 1
    assert "exists with another spec" in refused.stderr
