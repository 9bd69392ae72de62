"""Taking a shard's state from a process that may still be alive, without relying on locks or clocks.

Each process writes only in a folder of its own, with the next number, which holds `state` and a file `owner`.
A successor deletes the earlier `owner`, then copies the state. A process writes, then opens its `owner`, then
acknowledges. So whatever was acknowledged is in the copy, and a late write lands where nobody reads.
"""

import filecmp
import os
import shutil
from pathlib import Path

from rls_service import atomic
from rls_service.server.storage import space
from rls_service.server.storage.folder import is_unlocked
from rls_service.server.storage.manifest import AS_WHEN_COPIED_OVER, stored_files
from rls_service.server.storage.records import Damaged, StateError

# A file that is there until the earlier folders are removed. Without it, no crash explains them.
_HEIR = "heir"


class Claim:
    """The sole right to a shard's state, until the next Claim on the same folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        space.make_way(held_state(folder), space.MARGIN_BYTES)
        while True:
            self._number = max(numbers_in(folder), default=0) + 1
            own = folder / str(self._number)
            try:
                own.mkdir()
                break
            except FileExistsError:
                continue
        self.state, self._owner = own / "state", os.fsencode(own / "owner")
        (own / "owner").touch()
        (own / _HEIR).touch()
        if max(numbers_in(folder)) > self._number:  # That one may have looked before `owner` was there.
            raise self._lost()
        earlier = [folder / str(number) for number in numbers_in(folder) if number < self._number]
        for other in earlier:
            (other / "owner").unlink(missing_ok=True)
        self._inherit(earlier)
        for other in earlier:
            shutil.rmtree(other, ignore_errors=True)
        if _newest_state(earlier) is None:
            atomic.sync(folder)
            (own / _HEIR).unlink(missing_ok=True)

    def confirm(self) -> None:
        """Raise if there is a successor."""
        try:
            os.close(os.open(self._owner, os.O_RDONLY))  # NFS may answer a stat from its cache.
        except (FileNotFoundError, NotADirectoryError):
            raise self._lost() from None

    def _inherit(self, earlier: list[Path]) -> None:
        draft = self.state.with_name("draft")
        while True:
            self.confirm()
            source = _newest_state(earlier)
            if source is None:
                raise _emptied(self._folder)
            if copy_state(source, draft) and source == _newest_state(earlier):
                break
        atomic.publish(draft, self.state)
        atomic.sync(self._folder)

    def _lost(self) -> StateError:
        return StateError(f"another process has taken over {self._folder}")


def first_state(folder: Path) -> Path:
    """Where a new shard's state is put for its first Claim."""
    return folder / "0" / "state"


def states_in(folder: Path) -> list[Path]:
    """A shard's copies of its state, the newest last."""
    states = (folder / str(number) / "state" for number in numbers_in(folder))
    return list(filter(stored_files, states))


def held_state(folder: Path) -> Path:
    """Where a shard's state is now."""
    # Twice, since a successor may move it between the listing and the look inside.
    if not (states := states_in(folder) or states_in(folder)):
        raise _emptied(folder)
    *older, newest = states
    if not newest.with_name(_HEIR).exists() and (strangers := list(filter(stored_files, older))):
        raise Damaged(f"{strangers[0]} is older than {newest}, {AS_WHEN_COPIED_OVER}")
    return newest


def _emptied(folder: Path) -> Damaged:
    return Damaged(f"{folder} has lost its state")


def copy_state(source: Path, target: Path) -> bool:
    """False if the source changed meanwhile, as when its last owner finishes a checkpoint."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(mode=0o700)
    files = stored_files(source)  # The manifest first, so that it promises no more than the logs hold.
    try:
        for file in files:
            # A checkpoint never changes. The rest is shared only on a full disk, if nobody writes to it.
            fits = space.free_bytes(target) > file.stat().st_size + space.MARGIN_BYTES
            if file.name.startswith("checkpoint") or (not fits and is_unlocked(source)):
                os.link(file, target / file.name)
            else:
                shutil.copy(file, target)
                atomic.sync(target / file.name)
                if not filecmp.cmp(file, target / file.name, shallow=False):
                    return False
    except OSError:
        if files == stored_files(source):
            raise
    atomic.sync(target)
    return files == stored_files(source)


def numbers_in(folder: Path) -> list[int]:
    return sorted(int(name) for name in os.listdir(folder) if name.isdigit()) if folder.is_dir() else []


def _newest_state(earlier: list[Path]) -> Path | None:
    return next((own / "state" for own in reversed(earlier) if stored_files(own / "state")), None)
