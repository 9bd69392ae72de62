"""Running a program that starts Ray, so that no request can leave the machine and no process outlives it.

Ray's head asks cloud metadata addresses about its machine unless HOME has ray_bootstrap_config.yaml. Beyond
that, the program gets a network with only loopback, and process ids of its own, which all end with it.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rigs import ROOT

_UNSHARE = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", *(["--map-root-user"] if os.geteuid() else [])),
    *("--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]


def obstacle():
    """Why Ray can't be started here, or None."""
    if importlib.util.find_spec("ray") is None:
        return "Ray is not installed: pip install 'rls-service[cluster]'"
    if not all(map(shutil.which, ("setpriv", "unshare", "ip"))):
        return "a network namespace needs setpriv and unshare (util-linux) and ip (iproute2)"
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    return f"no network namespace can be made: {trial.stderr.strip()}" if trial.returncode else None


def run(module, *arguments, timeout):
    """Run `python -m module`, and return what it printed."""
    with tempfile.TemporaryDirectory() as home:  # A short path: Ray puts sockets under it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {
            key: value
            for key, value in os.environ.items()
            if not (key.startswith("RAY_") or key.lower().endswith("_proxy"))
        }
        environment = inherited | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": str(ROOT),
        }
        command = [*_UNSHARE, sys.executable, "-m", module, *map(str, arguments)]
        return subprocess.run(
            command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=timeout, check=True
        ).stdout


def check_inside():
    """Call it before starting Ray."""
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "this network has a route"
    addresses = subprocess.check_output(["ip", "-o", "address"], text=True).splitlines()
    assert {line.split()[1] for line in addresses} == {"lo"}, "this network has more than loopback"
    assert Path.home().joinpath("ray_bootstrap_config.yaml").exists()
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
