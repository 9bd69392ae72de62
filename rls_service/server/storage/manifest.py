"""The manifest: which files are a folder's state, and how far its log is known to have reached the disk.

Generation g is `checkpoint-g` and `log-g`. A file is on disk before the manifest names it, a log is named
before it is written to, and a file is removed only once the manifest has let it go. So whatever a crash
leaves can be told from a file that was lost, or that came from another time.
"""

import os
import re
import zlib
from pathlib import Path

import msgspec

from rls_service.server.storage.records import FORMAT, HEADER_BYTES, NewerFormat, Reader, StateError

NAME = "manifest"
LOCK = "lock"
SHARDS_PATTERN = "shards-" + 10 * "[0-9]"  # In a folder of shards, each of which has a manifest of its own.
AS_WHEN_COPIED_OVER = "as when a backup is copied over a folder that is not empty"

# One sector, which a disk writes whole or not at all. So it is rewritten in place, even on a full disk.
_BYTES = 512
_SEEDS = 8
_READS = 3
_FILE_NAME = re.compile(r"(checkpoint|log)-\d{10}")


class _Versioned(msgspec.Struct, frozen=True):
    format: int = FORMAT


class Manifest(_Versioned, frozen=True):
    checkpoint: int = 0  # Its generation, and that of the first log. 0 until a new folder has one.
    log: int = 0  # The generation of the last log.
    synced: int = 0  # The log holds at least the records up to this number.
    oldest: int = 0  # From this generation on, replaced files may still await removal.
    seeds: dict[str, int] = {}  # Each file's own, which tells it from another of the same name.

    @property
    def files(self) -> list[str]:
        """The checkpoint, then the logs in order."""
        logs = [name_of("log", g) for g in range(self.checkpoint, self.log + 1)]
        return [name_of("checkpoint", self.checkpoint), *logs] if self.checkpoint else []

    def naming(self, name: str, seed: int) -> "Manifest":
        """This manifest with a further log, or with a checkpoint in place of all that came before it."""
        named = msgspec.structs.replace(self, **{name.partition("-")[0]: generation_of(name)})
        seeds = self.seeds | {name: seed}
        kept = sorted(each for each in seeds if generation_of(each) >= named.checkpoint)[:_SEEDS]
        return msgspec.structs.replace(named, seeds={each: seeds[each] for each in kept})

    def to_bytes(self) -> bytes:
        text = msgspec.json.encode(self).ljust(_BYTES - 10) + b"\n"
        return text + b"%08x\n" % zlib.crc32(text)


def name_of(kind: str, generation: int) -> str:
    return f"{kind}-{generation:010d}"


def generation_of(name: str) -> int:
    return int(name[-10:])


def data_files(folder: Path) -> list[str]:
    """The checkpoints and logs that are there, named or not, in order."""
    try:
        return sorted(filter(_FILE_NAME.fullmatch, os.listdir(folder)))
    except (FileNotFoundError, NotADirectoryError):
        return []


def stored_files(folder: Path) -> list[Path]:
    """Those and the manifest."""
    return [folder / name for name in [NAME] * (folder / NAME).exists() + data_files(folder)]


def read(folder: Path) -> Manifest | None:
    """The manifest as it is written, if there is one."""
    path = folder / NAME
    for _ in range(_READS):  # A running server may be rewriting it.
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return None
        text = data[:-9]
        if len(data) == _BYTES and data[-9:] == b"%08x\n" % zlib.crc32(text):
            if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
                raise NewerFormat(path, version)
            return msgspec.json.decode(text, type=Manifest)
    raise StateError(f"{path} is damaged")


def survey(folder: Path) -> Manifest:
    """What a folder should hold. Raises if a file is missing, or if there is one that no crash explains."""
    manifest = read(folder) or _inferred(folder)
    present = data_files(folder)
    for name in manifest.files:
        if name not in present:
            lack = "no checkpoint" if name.startswith("checkpoint") else "lost a log"
            raise StateError(f"{folder} has {lack}: {name} is missing")
    for name in strangers(folder, manifest):
        age = "older" if generation_of(name) < manifest.checkpoint else "newer"
        raise StateError(f"{folder / name} is {age} than the manifest allows, {AS_WHEN_COPIED_OVER}")
    return manifest


def strangers(folder: Path, manifest: Manifest) -> list[str]:
    """The files that are neither part of the state nor left by a crash, which would do no harm to remove."""

    def is_left_over(name: str) -> bool:
        generation = generation_of(name)
        if generation < manifest.checkpoint:
            return generation >= manifest.oldest
        if name.startswith("checkpoint"):
            return generation <= manifest.log
        return generation <= manifest.log + 1 and (folder / name).stat().st_size <= HEADER_BYTES

    return [name for name in data_files(folder) if name not in manifest.files and not is_left_over(name)]


def open_file(folder: Path, manifest: Manifest, name: str) -> Reader:
    reader = Reader(folder / name)
    if manifest.seeds.get(name, reader.seed) != reader.seed:
        reader.close()
        raise StateError(f"{folder / name} is not the file that was written here under that name")
    return reader


def _inferred(folder: Path) -> Manifest:
    """Format 1 had no manifest: its state was the newest checkpoint, with every log from there on."""
    names, seeds = data_files(folder), {}
    for name in names:
        with Reader(folder / name) as reader:
            if reader.format > 1:
                raise StateError(f"{folder / NAME} is missing")
            seeds[name] = reader.seed
    if not names:
        return Manifest()
    generations = sorted(map(generation_of, names))
    checkpoints = [generation_of(name) for name in names if name.startswith("checkpoint")]
    manifest = Manifest(
        checkpoint=max(checkpoints, default=generations[0]), log=generations[-1], oldest=generations[0]
    )
    named = [name for name in manifest.files if name in seeds][:_SEEDS]
    return msgspec.structs.replace(manifest, seeds={name: seeds[name] for name in named})
