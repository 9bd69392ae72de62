"""A user's derived quantities: named expressions of the parameters, each of which may use those before it."""

from collections.abc import Mapping
from typing import Any

from .expression import Node, in_order
from .parsing import parse

MAX_EXPRESSIONS = 32
MAX_CHARACTERS = 4000  # of all the expressions together
MAX_OPERATIONS = 10_000  # the same, with each derived name written out where it is used
MAX_NAME_LENGTH = 64  # every reply to an update repeats the names

Definitions = tuple[tuple[str, str], ...]


def checked_definitions(given: Any) -> Definitions:
    """From a map of names to texts, or from pairs, which suit a language whose maps have no order."""
    pairs = list(given.items()) if isinstance(given, Mapping) else given
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise TypeError('derived must map names to expressions, as in {"tau": "M/Fv"}')
    if len(pairs) > MAX_EXPRESSIONS:
        raise ValueError(f"derived has {len(pairs):,} expressions, and the limit is {MAX_EXPRESSIONS}")
    for name, text in pairs:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and "`" not in name):
            raise ValueError(f"a name in derived must be 1 to {MAX_NAME_LENGTH} characters, and no backtick")
        if not isinstance(text, str):
            raise TypeError(f"derived {name!r} must be text, not {type(text).__name__}")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("the names in derived must differ")
    if (length := sum(len(text) for _, text in pairs)) > MAX_CHARACTERS:
        raise ValueError(f"derived has {length:,} characters in all, and the limit is {MAX_CHARACTERS:,}")
    return tuple((str(name), str(text)) for name, text in pairs)


def define(
    definitions: Definitions, parameters: Mapping[str, Node], built_ins: Mapping[str, Node]
) -> dict[str, Node]:
    """The expression of each definition. One may replace a built-in, which only its own text then sees."""
    replaced = dict(definitions)
    known = {name: each for name, each in built_ins.items() if name not in replaced} | dict(parameters)
    defined: dict[str, Node] = {}
    operations = 0
    for name, text in definitions:
        if name in parameters:
            raise ValueError(f"derived {name!r} has the name of a parameter: choose another")
        if name in built_ins:
            known[name] = built_ins[name]
        known[name] = defined[name] = parse(text, known, f"derived {name!r}")
        operations += len(in_order([defined[name]]))
        if operations > MAX_OPERATIONS:
            raise ValueError(
                f"derived is too long from {name!r} on: with each name written out,"
                f" the limit is {MAX_OPERATIONS:,} operations in all"
            )
    return defined
