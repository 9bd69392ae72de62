"""The disk's free space: how much there is, taking some, and a little kept back for when there is none."""

import contextlib
import errno
import math
import os
from pathlib import Path

from rls_service.server.storage.records import write_at

# The log leaves this much free. A copy-on-write disk needs new blocks even to overwrite reserved ones.
MARGIN_BYTES = 1024 * 1024
LAST_BYTES = 16 * 1024  # What a deletion leaves of the margin.
SPARE = "spare"

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ZEROS_BYTES = 256 * 1024


def is_lack_of_room(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


def free_bytes(where: int | Path) -> float:
    """Infinite if the file system doesn't say."""
    try:
        disk = os.statvfs(where)
    except OSError:
        return math.inf
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf


def left_after(size: int, where: int | Path, least: int) -> float:
    """What would be free after writing this much. Raises as a full disk does if that is under `least`."""
    if (left := free_bytes(where) - size) < least:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return left


def extend(file: int, size: int, extra: int, least: int) -> float:
    """Add zeros to a file of this size, all of them or none. Returns the bytes that are still free."""
    left = left_after(extra, file, least)
    try:
        if extra <= _ZEROS_BYTES or not _allocate(file, size, extra):
            write_at(file, bytes(extra), size)
    except OSError:
        os.ftruncate(file, size)
        raise
    return left


def _allocate(file: int, size: int, extra: int) -> bool:
    """Quicker than writing many zeros, where there is such a call."""
    if not hasattr(os, "posix_fallocate"):
        return False
    try:
        os.posix_fallocate(file, size, extra)
    except OSError as error:
        if is_lack_of_room(error):
            raise
        return False
    return True


def keep_spare(folder: Path, wanted: int) -> None:
    """Hold room for a small checkpoint, against another program's filling the disk.

    It is never more than the margin, so the log can't take it when it is given up.
    """
    with contextlib.suppress(OSError), open(folder / SPARE, "ab") as file:
        if (lacking := min(wanted, MARGIN_BYTES) - file.tell()) > 0:
            left_after(lacking, folder, MARGIN_BYTES)
            file.write(os.urandom(lacking))  # A disk that compresses would keep no room for zeros.


def make_way(folder: Path, needed: float) -> None:
    """Give up the spare room, if less than this is free without it."""
    if free_bytes(folder) < needed:
        (folder / SPARE).unlink(missing_ok=True)
