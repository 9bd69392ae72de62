"""Finding a formula's signals in what users pass: a mapping, a data frame or a structured array."""

from collections.abc import Mapping, Sequence
from typing import Any

from .parsing import listed, suggestion

# A server looks for a misspelling on its loop. Within these it takes about a millisecond.
_MOST_SPARE = 64
_MOST_LETTER_PAIRS = 20_000


def signals_of(table: Any, names: Sequence[str], *, only: bool) -> list[Any]:
    """The values called `names`, in that order. With `only`, any other name is refused."""
    present = names_in(table)
    for name in names:
        if name not in present:
            spare = [each for each in present if isinstance(each, str) and each not in names]
            is_quick = len(spare) <= _MOST_SPARE and len(name) * sum(map(len, spare)) <= _MOST_LETTER_PAIRS
            hint = suggestion(name, spare if is_quick else ()).replace("did you mean", "is it")
            raise ValueError(
                f"the signal {name!r} is missing{hint}; the formula's signals are {listed(names)}"
            )
    if only and len(present) > len(names):
        unknown = next(each for each in present if each not in names)
        raise ValueError(f"the signal {unknown!r} is unknown; the formula's signals are {listed(names)}")
    return [table[name] for name in names]


def names_in(table: Any) -> Any:
    if isinstance(table, Mapping):
        return table
    for labels in (getattr(table, "columns", None), getattr(getattr(table, "dtype", None), "names", None)):
        if labels is not None:
            return list(labels)
    if hasattr(table, "keys"):  # a row of a data frame
        return list(table.keys())
    raise TypeError(f"signals must be a dict or a data frame, with their names, not {type(table).__name__}")
