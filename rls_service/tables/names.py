"""Finding the column that a user means, by name or by number."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .options import TableError

_UNIT_SUFFIX = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")
_MOST_LISTED = 60


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _without_unit(name: str) -> str:
    return _UNIT_SUFFIX.sub("", _folded(name))


def _field(name: str) -> str:
    return _folded(name).rpartition(".")[2]


class NoSuchColumn(TableError):
    def __init__(self, column: str, listing: str) -> None:
        super().__init__(f"there is no column {column!r}; {listing}")
        self.column = column


@dataclass(frozen=True)
class Header:
    """A name for each column ("" if it has none), and other header rows, which also identify a column."""

    names: Sequence[str]
    other_rows: Sequence[Sequence[str]] = ()

    def label(self, index: int) -> str:
        return self.names[index] or f"column{index + 1}"

    def find(self, wanted: str) -> tuple[int, ...]:
        """The column's index from 0, or two for `Date+Time`."""
        index = self._find_one(wanted)
        if index is not None:
            return (index,)
        parts = [self._find_one(part) for part in wanted.split("+")]
        if len(parts) == 2 and parts[0] is not None and parts[1] is not None:
            return parts[0], parts[1]
        raise NoSuchColumn(wanted, self._listing())

    def _find_one(self, wanted: str) -> int | None:
        wanted = wanted.strip()
        if not wanted:
            return None
        if wanted in self.names:
            return self._only(wanted, [i for i, name in enumerate(self.names) if name == wanted])
        if re.fullmatch(r"#?[0-9]{1,9}", wanted):
            number = int(wanted.lstrip("#"))
            return number - 1 if 1 <= number <= len(self.names) else None
        spellings: tuple[Callable[[str], str], ...] = (_folded, _without_unit, _field)
        for row in (self.names, *self.other_rows):
            for spell in spellings:
                found = [i for i, name in enumerate(row[: len(self.names)]) if spell(name) == _folded(wanted)]
                if found:
                    return self._only(wanted, found)
        return None

    def _only(self, wanted: str, found: list[int]) -> int:
        if len(found) > 1:
            choices = ", ".join(f"#{i + 1} ({self.label(i)})" for i in found[:_MOST_LISTED])
            raise TableError(f"{wanted!r} could be any of the columns {choices}; give its number")
        return found[0]

    def _listing(self) -> str:
        if not any(self.names):
            return f"the columns have no names, so number them from 1 to {len(self.names)}"
        listed = [f"{i + 1} {name!r}" for i, name in enumerate(self.names) if name]
        more = ", ..." if len(listed) > _MOST_LISTED else ""
        return f"the columns are {', '.join(listed[:_MOST_LISTED])}{more}"
