"""Expressions as graphs. Equal ones are one object, so what they share is computed once."""

import threading
import weakref
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .operations import OPERATIONS


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Node:
    """`kind` is an operation, or one of these, with its `value`:

    number      itself
    parameter   its position in θ
    signal      its name and its lag
    d           the order of a derivative in time
    smooth      none: its argument through the filter of equation.py
    """

    kind: str
    arguments: tuple["Node", ...]
    value: Any
    has_parameters: bool
    has_signals: bool

    def __add__(self, other: "Node | float") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return apply("subtract", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return apply("divide", self, other)

    def __pow__(self, other: "Node | float") -> "Node":
        return apply("power", self, other)

    def __neg__(self) -> "Node":
        return apply("negate", self)


_made: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_making = threading.Lock()


def node(kind: str, arguments: tuple[Node, ...] = (), value: Any = None) -> Node:
    has_parameters = kind == "parameter" or any(each.has_parameters for each in arguments)
    has_signals = kind == "signal" or any(each.has_signals for each in arguments)
    with _making:
        return _made.setdefault(
            (kind, arguments, value), Node(kind, arguments, value, has_parameters, has_signals)
        )


def number(value: float) -> Node:
    return node("number", value=float(value) + 0.0)


def parameter(position: int) -> Node:
    return node("parameter", value=position)


def signal(name: str, lag: int = 0) -> Node:
    return node("signal", value=(name, lag))


ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)


def apply(kind: str, *operands: Node | float) -> Node:
    """An operation, left out if it does nothing and done at once if its arguments are numbers."""
    arguments = tuple(each if isinstance(each, Node) else number(each) for each in operands)
    if all(each.kind == "number" for each in arguments):
        with np.errstate(all="ignore"):
            return number(OPERATIONS[kind](*(each.value for each in arguments)))
    return _simpler(kind, arguments[0], arguments[-1]) or node(kind, arguments)


def _simpler(kind: str, a: Node, b: Node) -> Node | None:
    match kind:
        case "negate" if a.kind == "negate":
            return a.arguments[0]
        case "add" | "subtract" if b is ZERO:
            return a
        case "add" | "subtract" if a is ZERO:
            return b if kind == "add" else -b
        case "add" | "subtract" if b.kind == "negate":
            return apply("subtract" if kind == "add" else "add", a, b.arguments[0])
        case "multiply" | "divide" if a.kind == "negate":  # signs move outwards, where they often cancel
            return -apply(kind, a.arguments[0], b)
        case "multiply" | "divide" if b.kind == "negate":
            return -apply(kind, a, b.arguments[0])
        case "multiply" | "divide" if a is ZERO or b is ONE:
            return a
        case "multiply" if b is ZERO or a is ONE:
            return b
        case "multiply" if MINUS_ONE in (a, b):
            return -(b if a is MINUS_ONE else a)
        case "power" if b.value in (1, 2, 3, 4) and b.kind == "number":
            return a if b is ONE else a * a ** (b.value - 1)
        case "power" if b is number(0.5):
            return apply("sqrt", a)
    return None


def in_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` need, each after its arguments. Those that are `known` are left out."""
    done: dict[Node, None] = {}
    waiting = list(roots)[::-1]
    while waiting:
        lacking = [each for each in waiting[-1].arguments if each not in done and each not in known]
        if waiting[-1] in known:
            waiting.pop()
        elif lacking:
            waiting += lacking[::-1]
        else:
            done[waiting.pop()] = None
    return list(done)


def rebuilt(original: Node, arguments: Iterable[Node]) -> Node:
    if original.kind in OPERATIONS:
        return apply(original.kind, *arguments)
    return node(original.kind, tuple(arguments), original.value)


def with_leaves(root: Node, change: Callable[[Node], Node]) -> Node:
    """The expression with each number, parameter and signal replaced by what `change` makes of it."""
    new: dict[Node, Node] = {}
    for each in in_order([root]):
        new[each] = rebuilt(each, (new[one] for one in each.arguments)) if each.arguments else change(each)
    return new[root]


def delayed(root: Node, lag: int) -> Node:
    def shift(leaf: Node) -> Node:
        return signal(leaf.value[0], leaf.value[1] + lag) if leaf.kind == "signal" else leaf

    return with_leaves(root, shift)


def signals_in(roots: Iterable[Node]) -> list[Node]:
    return [each for each in in_order(roots) if each.kind == "signal"]


def evaluate(
    roots: Iterable[Node], known: Mapping[Node, Any], smooth: Callable[[Any], Any] | None = None
) -> list[Any]:
    """With numpy, on numbers or arrays. `known` holds the leaves' values. A domain error gives NaN or ∞."""
    roots, values = list(roots), dict(known)
    operations: dict[str, Any] = OPERATIONS | {"smooth": smooth}
    with np.errstate(all="ignore"):
        for each in in_order(roots, known):
            arguments = (values[one] for one in each.arguments)
            values[each] = each.value if each.kind == "number" else operations[each.kind](*arguments)
    return [values[root] for root in roots]
