"""The systemd unit. No systemd runs here, so a server is started with what the unit would give it."""

import configparser
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rigs import ROOT
from rls_service import Subscriber

UNIT = ROOT / "config/rls-service.service"
NOBODY, GROUP, OTHER_GROUP = 65534, 5750, 65534


@pytest.fixture
def unit():
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(UNIT)
    return parser


def test_it_waits_for_its_address(unit):
    assert unit["Unit"]["Wants"] == unit["Unit"]["After"] == "network-online.target"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_it(tmp_path):
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/rls-service/bin/rls-service", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert done.returncode == 0
    assert UNIT.name not in done.stderr


def succeeds_as(group, action):
    if not (child := os.fork()):
        try:
            os.setgroups([])
            os.setgid(group)
            os.setuid(NOBODY)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")
def test_its_group_reaches_an_ipc_socket_and_nothing_else(unit, start_process):
    service = unit["Service"]
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        folders = {kind: Path(top, kind) for kind in ("Runtime", "State", "Cache")}
        for kind, folder in folders.items():
            assert service[f"{kind}Directory"] == "rls-service"
            folder.mkdir()
            os.chown(folder, 0, GROUP)
            folder.chmod(int(service.get(f"{kind}DirectoryMode", "0755"), 8))
        paths = [str(folders["Runtime"] / name) for name in ("socket", "socket.publish")]
        server = start_process(
            *("--bind", f"ipc://{paths[0]}", "--publish", f"ipc://{paths[1]}"),
            state=folders["State"],
            group=GROUP,
            umask=int(service["UMask"], 8),
        )
        Subscriber(server.endpoint).close()
        for path in paths:
            for group in (GROUP, OTHER_GROUP):
                connects = succeeds_as(group, lambda path=path: socket.socket(socket.AF_UNIX).connect(path))
                assert connects == (group == GROUP)
        assert not succeeds_as(GROUP, lambda: os.unlink(paths[0]))
        assert not succeeds_as(GROUP, lambda: os.listdir(folders["State"]))
        assert not succeeds_as(GROUP, lambda: os.listdir(folders["Cache"]))
        server.stop()
