"""Expressions as a table of instructions. Compiled code runs it, so a new formula compiles nothing."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .expression import Node, in_order
from .operations import OPERATIONS

CODES = (*OPERATIONS, "smooth")


class Segment(NamedTuple):
    """Instructions `start` to `stop`, and the register of each node once they have run."""

    start: int
    stop: int
    registers: dict[Node, int]


class Tape:
    """An instruction is (code, target, a, b). Those are registers, but `smooth`'s b is its number."""

    def __init__(self) -> None:
        self.instructions: list[tuple[int, int, int, int]] = []
        self.starts: list[float] = []  # each register's first value, which a number's keeps
        self.smoothers = 0

    def reserve(self, nodes: Iterable[Node]) -> dict[Node, int]:
        """Consecutive registers, for values that the caller puts there."""
        return {each: self._register(0.0) for each in nodes}

    def add(self, roots: Iterable[Node], known: Mapping[Node, int]) -> Segment:
        """The instructions that compute `roots` from what is in the `known` registers."""
        start, registers = len(self.instructions), dict(known)
        for each in in_order(roots, known):
            registers[each] = self._register(each.value if each.kind == "number" else 0.0)
            if each.kind != "number":
                a, b = registers[each.arguments[0]], registers[each.arguments[-1]]
                if each.kind == "smooth":
                    b, self.smoothers = self.smoothers, self.smoothers + 1
                self.instructions.append((CODES.index(each.kind), registers[each], a, b))
        return Segment(start, len(self.instructions), registers)

    def _register(self, value: float) -> int:
        self.starts.append(value)
        return len(self.starts) - 1
