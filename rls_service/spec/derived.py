"""All the derived quantities of a spec, built in and declared, with their derivatives."""

import functools
import weakref
from typing import Any

from ..language.derived import Definitions, define
from ..language.expression import ZERO, Node, in_order, parameter
from ..language.gradient import gradient
from ..model.structure import Structure
from .built_ins import built_ins


class Quantities:
    def __init__(
        self,
        definitions: Definitions,
        names: tuple[str, ...],
        default_names: tuple[str, ...],
        structure: Structure | None,
        sample_time: float | None,
        finds_delay: bool,
    ) -> None:
        # Default names stay valid, since a regression may take others from its first data frame.
        positions = {name: position for each in (default_names, names) for position, name in enumerate(each)}
        parameters = {name: parameter(positions[name]) for name in (*names, *default_names)}
        given = built_ins(structure, sample_time, finds_delay) if structure else {}
        declared = define(definitions, parameters, given)
        self.expressions = declared | {name: each for name, each in given.items() if name not in declared}

    @functools.cached_property
    def slopes(self) -> list[dict[int, Node]]:
        """Each quantity's derivatives, by the positions in θ of the parameters that it depends on."""
        found = []
        for expression in self.expressions.values():
            leaves = [each for each in in_order([expression]) if each.kind == "parameter"]
            pairs = zip(leaves, gradient(expression, leaves), strict=True)
            found.append({leaf.value: slope for leaf, slope in pairs if slope is not ZERO})
        return found


_recent = functools.lru_cache(maxsize=256)(Quantities)
_in_use: weakref.WeakValueDictionary[tuple[Any, ...], Quantities] = weakref.WeakValueDictionary()


def shared_quantities(*arguments: Any) -> Quantities:
    """Parsing is slow, so it is never repeated while an estimator holds the result."""
    return _in_use.get(arguments) or _in_use.setdefault(arguments, _recent(*arguments))
