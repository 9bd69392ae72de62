"""Replacing a file whole or not at all: write a draft, sync it, rename it, and sync its folder.

Clients use this too, so `replacing` must also work on Windows.
"""

import errno
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# From Windows, a folder that may not be read, and some network file systems.
_CANNOT_SYNC_FOLDER = (errno.EACCES, errno.EINVAL, errno.ENOTSUP)
_CANNOT_FLUSH_DRIVE = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)
# A draft's name must fit even when the file's own only just does.
_NAME_CHARACTERS = 48


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A draft that becomes `path` if the block succeeds, and is removed if not. The umask limits `mode`."""
    draft = path.with_name(f"{path.name[:_NAME_CHARACTERS]}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            sync_open(file.fileno())
        try:
            publish(draft, path)
        except OSError as error:
            if draft.exists() or error.errno not in _CANNOT_SYNC_FOLDER:
                raise
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, path: Path) -> None:
    """Give a file or folder that is already synced its final name, so that a power cut keeps it."""
    os.replace(draft, path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_open(descriptor)
    finally:
        os.close(descriptor)


def sync_open(descriptor: int) -> None:
    """`sync` for what is already open. Every sync in the package comes here."""
    if sys.platform == "darwin":  # Its fsync leaves the data in the drive's own cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _CANNOT_FLUSH_DRIVE:  # As on a network share, where fsync is all there is.
                raise
    os.fsync(descriptor)
