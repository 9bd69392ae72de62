"""Replacing the state in a locked folder, and keeping what was there. A crash leaves one or the other.

The folder itself stays, since it may be a mount point. Its draft is renamed at each stage, so whoever locks
the folder next can finish the job.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from rls_service import atomic
from rls_service.server.storage import manifest

_DRAFT, _WHOLE, _ENTERING = "incoming.draft", "incoming.whole", "incoming.entering"


@contextlib.contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """An empty folder to build the new state in. It is removed unless it was given to `install`."""
    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def install(draft: Path) -> Path | None:
    """Returns where the former state now is, if there was one."""
    if os.geteuid() == 0:  # The server's own user must be able to read what root has put here.
        owner = draft.parent.stat()
        for path in (*draft.rglob("*"), draft, draft.with_name(manifest.LOCK)):
            os.lchown(path, owner.st_uid, owner.st_gid)
    atomic.publish(draft, draft.with_name(_WHOLE))
    return finish(draft.parent)


def finish(folder: Path) -> Path | None:
    aside = None
    if (folder / _WHOLE).exists():
        if former := _state_in(folder):
            aside = _new_aside(folder)
            _move(former, aside)
        atomic.publish(folder / _WHOLE, folder / _ENTERING)
    if (entering := folder / _ENTERING).exists():
        _move(_state_in(entering), folder)
        shutil.rmtree(entering)
    return aside


def _state_in(folder: Path) -> list[Path]:
    return [*manifest.stored_files(folder), *folder.glob(manifest.SHARDS_PATTERN)]


def _new_aside(folder: Path) -> Path:
    aside = folder / time.strftime("replaced-%Y%m%dT%H%M%SZ", time.gmtime())
    while aside.exists():
        aside = aside.with_name(aside.name + "+")
    aside.mkdir(mode=0o700)
    return aside


def _move(paths: list[Path], target: Path) -> None:
    for path in paths:
        path.rename(target / path.name)
    atomic.sync(target)
