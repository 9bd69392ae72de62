"""Expressions as a table of instructions. Compiled code runs it, so a new formula compiles nothing."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .expression import Node, in_order, node
from .operations import OPERATIONS

CODES = (*OPERATIONS, "smooth", "sincos")


class Segment(NamedTuple):
    """Instructions `start` to `stop`, and the register of each node once they have run."""

    start: int
    stop: int
    registers: dict[Node, int]


class Tape:
    """An instruction is (code, target, a, b). Those are registers.

    But `smooth`'s b is its number, and `sincos` leaves the cosine in b.
    """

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
        needed = dict.fromkeys(in_order(roots, known))
        for each in needed:
            if each in registers:
                continue
            target = registers[each] = self._register(each.value if each.kind == "number" else 0.0)
            if each.kind == "number":
                continue
            kind, a, b = each.kind, registers[each.arguments[0]], registers[each.arguments[-1]]
            if kind == "smooth":
                b, self.smoothers = self.smoothers, self.smoothers + 1
            pair = [node(one, each.arguments) for one in ("sin", "cos") if kind in ("sin", "cos")]
            if pair and all(one in needed for one in pair):
                kind, b = "sincos", self._register(0.0)  # in little more time than one of them
                registers |= dict(zip(pair, (target, b), strict=True))
            self.instructions.append((CODES.index(kind), target, a, b))
        return Segment(start, len(self.instructions), registers)

    def _register(self, value: float) -> int:
        self.starts.append(value)
        return len(self.starts) - 1
