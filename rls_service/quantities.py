"""Derived quantities as users read them. An estimator and a client hand out the same objects."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rls_service.language.parsing import listed, suggestion

_new = tuple.__new__  # half the time of a named tuple's own constructor


class Quantity(NamedTuple):
    """Floats, or arrays shaped like θ without its last axis. Both are NaN where it doesn't exist."""

    value: Any
    stderr: Any


class Derived(Mapping[str, Quantity]):
    """Quantities by name, as they were when this was read."""

    __slots__ = ("_numbers", "_places")

    def __init__(self, places: Mapping[str, int], numbers: Sequence[Any]) -> None:
        """A name's value is at its place in `numbers`, and its standard error follows."""
        self._places = places
        self._numbers = numbers

    @classmethod
    def of(cls, pairs: Mapping[str, Sequence[Any]]) -> "Derived":
        places = {name: 2 * index for index, name in enumerate(pairs)}
        return cls(places, [number for pair in pairs.values() for number in pair])

    def __getitem__(self, name: str) -> Quantity:
        try:
            place = self._places[name]
        except KeyError:
            known = f"{suggestion(name, self)}; there are {listed(self)}" if self else ": there are none"
            raise KeyError(f"{name!r} is no derived quantity{known}") from None
        return _new(Quantity, (self._numbers[place], self._numbers[place + 1]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"Derived({dict(self)!r})"


NO_QUANTITIES = Derived({}, ())
