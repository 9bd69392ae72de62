"""A sharded state folder, and the small files in it through which the processes find each other.

shards-G/           one for each change of the number of shards; the highest G is the state
  layout.json       the format, and the number of shards
  run.json          the start that may use it now
  map.json          where all the shards are, gathered by the directory
  replacing         there until the state that this one was made from is removed
  I/E/              shard I in the hands of its E-th process: see `fence`
  I/address.json    where that process listens
"""

from pathlib import Path
from typing import TypeVar

import msgspec

from rls_service import atomic
from rls_service.protocol.shards import ShardMap
from rls_service.server import Config
from rls_service.server.storage import manifest
from rls_service.server.storage.records import Damaged, NewerFormat, StateError

FORMAT = 1
REPLACING = "replacing"

T = TypeVar("T")


class _Layout(msgspec.Struct):
    format: int
    shards: int


class Addresses(msgspec.Struct):
    run: str
    shards: ShardMap


class ServiceRun(msgspec.Struct, frozen=True):
    """One start of a sharded service: all that any of its processes needs to know."""

    id: str
    folder: str  # The shards-G in use.
    count: int
    config: Config

    def shard_folder(self, index: int) -> Path:
        return Path(self.folder, str(index))

    def check_current(self) -> None:
        """Keep what is left of an earlier start from taking the state back."""
        path = Path(self.folder, "run.json")
        if not path.exists():
            raise StateError(f"{path} is not there: every node must see the same state folder, at one path")
        if read(path, str) != self.id:
            raise StateError(f"the service has been started again on {self.folder}, without this process")

    def announce(self, path: Path, shards: ShardMap) -> None:
        write(path, Addresses(self.id, shards))

    def announced(self, path: Path) -> ShardMap:
        """What this run has announced in a file, or nothing if that can't be read now."""
        try:
            addresses = read(path, Addresses)
        except OSError:
            return []
        return addresses.shards if addresses.run == self.id else []

    def address_file(self, index: int) -> Path:
        return self.shard_folder(index) / "address.json"

    @property
    def map_file(self) -> Path:
        return Path(self.folder, "map.json")


def generation(state: Path, number: int) -> Path:
    return state / manifest.name_of("shards", number)


def generations(state: Path) -> list[Path]:
    return sorted(state.glob(manifest.SHARDS_PATTERN))


def current(state: Path) -> Path | None:
    """The shards that are the state, or None if it is a single server's."""
    newest = next(reversed(generations(state)), None)
    if newest and not (newest / REPLACING).exists() and (others := outdated(state)):
        raise Damaged(f"{others[0]} is older than {newest.name}, {manifest.AS_WHEN_COPIED_OVER}")
    return newest


def outdated(state: Path) -> list[Path]:
    """What holds state beside the newest shards."""
    older = [each for each in generations(state)[:-1] if any(each.glob("*/*/state/*-*[0-9]"))]
    return [*older, *manifest.stored_files(state)]


def write_count(generation: Path, count: int) -> None:
    write(generation / "layout.json", _Layout(FORMAT, count))


def read_count(generation: Path) -> int:
    if not (path := generation / "layout.json").exists():
        raise Damaged(f"{path} is missing")
    found = read(path, _Layout)
    if found.format > FORMAT:
        raise NewerFormat(generation, found.format, FORMAT)
    return found.shards


def shard_count(generation: Path) -> int:
    """Their number, once each is seen to have a folder."""
    count = read_count(generation)
    if {path.name for path in generation.iterdir() if path.name.isdigit()} != set(map(str, range(count))):
        raise Damaged(f"{generation} should hold shards 0 to {count - 1}")
    return count


def read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise Damaged(f"{path} is damaged: {error}") from None


def write(path: Path, value: object) -> None:
    with atomic.replacing(path) as file:
        file.write(msgspec.json.encode(value))
