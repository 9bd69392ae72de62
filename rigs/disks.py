"""Damage to stored files, and a real disk that is small enough to fill."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 0x10]))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def can_mount():
    if not shutil.which("unshare"):
        return False
    trial = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/mnt"]
    return subprocess.run(trial, capture_output=True).returncode == 0


@contextlib.contextmanager
def small_disk(folder, megabytes):
    """A tmpfs in a child's own mount namespace, which ends with the child. It is reached through /proc."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={megabytes}m none "$0" && echo mounted && read _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield Path(f"/proc/{holder.pid}/root{folder}")


def fill(disk):
    """Take all that is free, as another program would. Returns the file that holds it."""
    filler, status = disk / "filler", os.statvfs(disk)
    assert status.f_blocks * status.f_frsize <= 2**27, "this is not a small disk"
    with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
        while file.write(bytes(2**16)):
            pass
    return filler
