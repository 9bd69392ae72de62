"""Declaring the named numbers that compiled code reaches as `s.<name>`."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from ...snapshot import CORE


class Region(Enum):
    STATE = "data"  # one estimator's own; saved in snapshots
    SCRATCH = "scratch"  # lives for one sample
    CONSTANT = "plan"  # follows from the spec; shared by every estimator of that spec
    SETTING = "setting"  # a constant integer: a size, a flag or the address of a stage


# What a snapshot may hold in a field. A name stands for the last index below that setting.
Limits = tuple[float, float | str]
FINITE, NONNEGATIVE, COUNT = (-1.7e308, 1.7e308), (0.0, 1.7e308), (0.0, 2.0**53)


@dataclass(frozen=True)
class Section:
    """A part of a snapshot. Raise `version` when a field is added, removed or given a new meaning.

    A stored section of another version starts afresh, so it must hold nothing that was learned.
    """

    name: str
    version: int

    def state(self, name: str, *shape: str, **details: Any) -> "Field":
        """An index needs `limits`, or a crafted snapshot could reach outside the memory."""
        return _declare(name, Region.STATE, shape, section=self, **details)


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    region: Region
    shape: tuple[str, ...]  # names of settings; "n" is padded to whole tiles in memory
    slot: int  # where the plan holds this field's offset, or a setting's value
    section: Section | None = None
    start: float = 0.0
    integer: bool = False
    limits: Limits | None = None
    only_if: str | None = None  # a switch: while it is off, no code reaches this field and it may be left out


# Filled while the package `kernels` is imported, so the slots are the same in every process.
FIELDS: dict[str, Field] = {}


def _declare(name: str, region: Region, shape: tuple[str, ...] = (), **details: Any) -> Field:
    if name in FIELDS:
        raise ValueError(f"the field {name!r} is declared twice")
    FIELDS[name] = Field(name, region, shape, len(FIELDS), **details)
    return FIELDS[name]


# What an estimator has learned. Changing one of these needs a new snapshot format, with a migration.
learned = Section(*CORE).state


def scratch(name: str, *shape: str, only_if: str | None = None) -> Field:
    return _declare(name, Region.SCRATCH, shape, only_if=only_if)


def constant(name: str, *shape: str, integer: bool = False, only_if: str | None = None) -> Field:
    return _declare(name, Region.CONSTANT, shape, integer=integer, only_if=only_if)


def settings(*names: str, only_if: str | None = None) -> None:
    for name in names:
        _declare(name, Region.SETTING, integer=True, only_if=only_if)


def switches(*names: str) -> None:
    """Settings that are 0 unless a recipe gives them."""
    for name in names:
        settings(name, only_if=name)
