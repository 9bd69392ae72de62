"""The commands that work on a state folder itself: backup, restore and salvage."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .display import printable
from .serve import ConfigFile, State, settings_from

_KEPT_SHOWN = 20


def backup(
    target: Annotated[Path, Argument(metavar="BACKUP", help="A new or empty folder.")],
    config: ConfigFile = None,
    state: State = None,
) -> None:
    """Copy a state folder and check it. Its server may be running."""
    from rls_service.cluster import upkeep

    folder = _folder(config, state)
    upkeep.back_up(folder, target)
    print(f"Backed up {folder} to {target}.")


def restore(
    source: Annotated[Path, Argument(metavar="BACKUP", help="A backup, or a stopped server's folder.")],
    config: ConfigFile = None,
    state: State = None,
) -> None:
    """Make a backup a stopped server's state, and keep the former one aside."""
    from rls_service.cluster import upkeep

    folder = _folder(config, state)
    aside = upkeep.restore(source, folder)
    print(f"Restored {source} to {folder}." + (f" The former state is in {aside}." if aside else ""))


def salvage(
    config: ConfigFile = None,
    state: State = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be kept and lost.")] = False,
) -> None:
    """Keep what is left of a damaged state folder, and say what is gone."""
    from rls_service.cluster import upkeep

    folder = _folder(config, state)
    if (found := upkeep.salvage(folder, dry_run)) is None:
        print(f"{folder} is whole. Nothing was changed.")
        return
    lines = [f"{found.damage}.", *(found.findings or ["Nothing that was synced is lost."])]
    lines.append(f"{len(found.kept):,} estimator(s) {'can be' if dry_run else 'are'} kept.")
    lines += [f"  {name} at k = {k:,}" for name, k in sorted(found.kept.items())[:_KEPT_SHOWN]]
    if len(found.kept) > _KEPT_SHOWN:
        lines.append(f"  and {len(found.kept) - _KEPT_SHOWN:,} more")
    lines.append("Nothing was changed." if dry_run else f"The damaged files are in {found.aside}.")
    print("\n".join(map(printable, lines)))


def _folder(config: Path | None, state: Path | None) -> Path:
    return Path(settings_from(config, False, state=state).state)
