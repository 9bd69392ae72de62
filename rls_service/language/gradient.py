"""Derivatives with respect to the parameters, as further expressions."""

import math
from collections.abc import Callable, Sequence

from .expression import ONE, ZERO, Node, apply, in_order


def _choice(a: Node, b: Node) -> tuple[Node, Node]:
    above = apply("sign", a - b) * 0.5
    return above + 0.5, -above + 0.5


def _by_base(power: Node, base: Node, exponent: Node) -> Node:
    return apply("over", exponent * power, base)


# For each operation, its derivatives by its arguments, from its value v and those arguments.
_RULES: dict[str, Callable[..., tuple[Node, ...]]] = {
    "add": lambda v, a, b: (ONE, ONE),
    "subtract": lambda v, a, b: (ONE, -ONE),
    "multiply": lambda v, a, b: (b, a),
    "divide": lambda v, a, b: (ONE / b, -(v / b)),
    "negate": lambda v, a: (-ONE,),
    "power": lambda v, a, b: (_by_base(v, a, b), apply("times_log", v, a)),
    "abs": lambda v, a: (apply("sign", a),),
    "sign": lambda v, a: (ZERO,),
    "sqrt": lambda v, a: (apply("over", 0.5, v),),
    "exp": lambda v, a: (v,),
    "log": lambda v, a: (ONE / a,),
    "log10": lambda v, a: (ONE / (a * math.log(10)),),
    "sin": lambda v, a: (apply("cos", a),),
    "cos": lambda v, a: (-apply("sin", a),),
    "tan": lambda v, a: (v * v + 1,),
    "asin": lambda v, a: (ONE / apply("sqrt", ONE - a * a),),
    "acos": lambda v, a: (-ONE / apply("sqrt", ONE - a * a),),
    "atan": lambda v, a: (ONE / (a * a + 1),),
    "sinh": lambda v, a: (apply("cosh", a),),
    "cosh": lambda v, a: (apply("sinh", a),),
    "tanh": lambda v, a: (ONE - v * v,),
    "atan2": lambda v, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "hypot": lambda v, a, b: (apply("over", a, v), apply("over", b, v)),
    "min": lambda v, a, b: _choice(b, a),
    "max": lambda v, a, b: _choice(a, b),
}


def gradient(root: Node, leaves: Sequence[Node]) -> list[Node]:
    """By the chain rule from the root down, so all the derivatives cost a few times the expression."""
    nodes, varying = in_order([root]), set(leaves)
    for each in nodes:
        if not varying.isdisjoint(each.arguments):
            varying.add(each)
    slopes = {root: ONE}
    for each in reversed(nodes):
        if each in varying and each.arguments:
            for argument, slope in zip(each.arguments, _RULES[each.kind](each, *each.arguments), strict=True):
                if argument in varying:
                    slopes[argument] = slopes.get(argument, ZERO) + slopes[each] * slope
    return [slopes.get(leaf, ZERO) for leaf in leaves]


def is_linear(root: Node) -> bool:
    """Whether it is a sum of parameters, each times what holds none, and of what holds none."""
    for each in in_order([root]):
        holding = [argument.has_parameters for argument in each.arguments]
        scales = (
            holding == [True, False]
            if each.kind == "divide"
            else each.kind == "multiply" and not all(holding)
        )
        if any(holding) and not scales and each.kind not in ("add", "subtract", "negate"):
            return False
    return True
