"""An equation in parameters and signals, made ready for least squares.

A derivative becomes a central difference, so the equation is about a moment a little in the past. Then every
term passes the same low-pass filter, which keeps the equation true and takes out the differences' noise.
Inside a function or a product of signals, that would come too late: the sign of a noisy difference is noise.
Such a derivative passes the filter first as well, and all else is delayed to match.
"""

import functools
from collections.abc import Sequence

from .expression import ONE, ZERO, Node, delayed, in_order, node, parameter, rebuilt, signals_in, with_leaves
from .gradient import gradient, is_linear
from .lowpass import NARROWEST, USUAL, WIDEST, Lowpass
from .parsing import derivative_order, listed, parse_equation, suggestion

MAX_PARAMETERS = 64
MAX_SIGNALS = 256
MAX_NODES = 5000  # once derivatives are written out


class Equation:
    """`residual` is the left side less the right, in lags alone. `slopes` are its derivatives by θ, negated.

    `measured` is the part of it that holds no parameter, and `prediction` the side that has them, if the
    other has none.
    """

    def __init__(
        self, text: str, parameters: Sequence[str], sample_time: float | None, bandwidth: float | None
    ) -> None:
        self.parameters = [parameter(position) for position in range(len(parameters))]
        left, right = parse_equation(text, dict(zip(parameters, self.parameters, strict=True)), "formula")
        written = left - right
        self.signals = tuple(sorted({each.value[0] for each in signals_in([written])}))
        self.order = derivative_order(written)
        self.lowpass = _lowpass(self.order, sample_time, bandwidth)
        self._sample_time, self._differenced = sample_time or 1.0, functools.cache(self._without_derivatives)

        residual = self._differenced(written, True) if self.order else written
        lags = [each.value[1] for each in signals_in([residual])]
        self.residual = delayed(residual, -min([0, *lags]))
        self.reach = max(lags, default=0) - min([0, *lags])
        self.is_linear = is_linear(self.residual)
        if self.is_linear:
            self.measured = with_leaves(self.residual, lambda leaf: ZERO if leaf.has_parameters else leaf)
        else:
            self.measured, rest = _split(self.residual)
            self.residual = self.measured + _with_signals_gathered(rest)
        self.slopes = [-slope for slope in gradient(self.residual, self.parameters)]
        self.prediction = (
            None if left.has_parameters == right.has_parameters else left if left.has_parameters else right
        )
        self.slope_orders = _slope_orders(written, self.parameters)
        self._check(parameters)

    def _check(self, names: Sequence[str]) -> None:
        if len(in_order([self.residual])) > MAX_NODES or len(self.signals) > MAX_SIGNALS:
            raise ValueError(f"formula: the limits are {MAX_SIGNALS} signals and {MAX_NODES:,} operations")
        for name, slope in zip(names, self.slopes, strict=True):
            if slope is ZERO:
                others = f"{suggestion(name, self.signals)}; its signals are {listed(self.signals)}"
                raise ValueError(f"the parameter {name!r} has no effect in the formula{others}")
            if self.is_linear and self.measured in (slope, -slope):
                raise ValueError(f"{name} = ±1 makes the formula true whatever the data: is a [-1] missing?")
        if not self.signals:
            raise ValueError("the formula has no signal: every name in it is a parameter")
        if self.is_linear and self.measured is ZERO:
            raise ValueError(
                "every term of the formula has a parameter, so all of them being 0 fits: drop one"
            )

    @property
    def features(self) -> list[Node]:
        """`measured`, then the largest other parts that hold signals and no parameter. None is negated."""
        parts = (one for each in in_order([self.residual]) if each.has_parameters for one in each.arguments)
        plain = [one for one in (self.measured, *parts) if one.has_signals and not one.has_parameters]
        return list(dict.fromkeys(one.arguments[0] if one.kind == "negate" else one for one in plain))

    @property
    def curves_signals(self) -> bool:
        """Whether it is more than a sum of features, each times what holds no signal."""
        return any(slope.has_signals for slope in gradient(self.residual, self.features))

    @property
    def bending(self) -> list[int]:
        """The positions of the parameters that it is not linear in, each taken alone. Failing that, all."""
        pairs = enumerate(zip(self.parameters, self.slopes, strict=True))
        found = [position for position, (each, slope) in pairs if each in in_order([slope])]
        return found or list(range(len(self.parameters)))

    @property
    def settling(self) -> int:
        """The rows that pass the filter before the first that counts."""
        if self.lowpass is None:
            return 0
        smooths = any(each.kind == "smooth" for each in in_order([self.residual]))
        return self.lowpass.settling(self.order) * (1 + smooths)

    def _without_derivatives(self, root: Node, is_term: bool) -> Node:
        """`is_term`: only sums and constant factors lie between it and the filter."""
        if root.kind != "d":
            holding = [each.has_signals for each in root.arguments]
            scales = holding == [True, False] or (root.kind == "multiply" and not all(holding))
            passes = root.kind in ("add", "subtract", "negate") or (
                root.kind in ("multiply", "divide") and scales
            )
            return rebuilt(root, [self._differenced(each, is_term and passes) for each in root.arguments])
        value = self._differenced(root.arguments[0], True)
        for _ in range(root.value // 2):
            value = (delayed(value, -1) - value) - (value - delayed(value, 1))
        if root.value % 2:
            value = delayed(value, -1) - delayed(value, 1)
        value = value * (self._sample_time**-root.value / (1 + root.value % 2))
        if is_term or self.lowpass is None:
            return value
        if value.has_parameters:
            raise ValueError(
                "formula: take the parameter out of a d() that is inside a function or a product"
            )
        return node("smooth", (delayed(value, -self.lowpass.delay),))


def _lowpass(order: int, sample_time: float | None, bandwidth: float | None) -> Lowpass | None:
    if not order and bandwidth is None:
        return None
    if sample_time is None:
        raise ValueError(f"sample_time is missing: {'d()' if order else 'bandwidth'} needs it, in seconds")
    if not 1e-30 < sample_time < 1e30:
        raise ValueError(f"sample_time must be from 1e-30 to 1e30 seconds, not {sample_time}")
    share = USUAL if bandwidth is None else bandwidth * sample_time
    if not NARROWEST <= round(share, 12) <= WIDEST:
        span = f"{NARROWEST / sample_time:.3g} to {WIDEST / sample_time:.3g} Hz"
        raise ValueError(f"bandwidth must be from {span} at this sample_time, not {bandwidth}")
    return Lowpass.nearest(share)


def _split(root: Node) -> tuple[Node, Node]:
    """The sum of its terms without parameters, and that of the others."""
    if not root.has_parameters:
        return root, ZERO
    if root.kind not in ("add", "subtract", "negate"):
        return ZERO, root
    plain, others = zip(*map(_split, root.arguments), strict=True)
    return rebuilt(root, plain), rebuilt(root, others)


def _with_signals_gathered(root: Node) -> Node:
    """c·v·|v| as c·(v·|v|), so that a product of signals is one feature, and is filtered as one."""
    factors: dict[Node, tuple[Node, Node]] = {}  # the one with the parameters, and the one without
    for each in in_order([root]):
        if not each.has_parameters:
            factors[each] = ONE, each
        elif each.kind in ("multiply", "divide"):
            holding, plain = zip(*(factors[one] for one in each.arguments), strict=True)
            factors[each] = rebuilt(each, holding), rebuilt(each, plain)
        else:
            factors[each] = rebuilt(each, [factors[one][0] * factors[one][1] for one in each.arguments]), ONE
    return factors[root][0] * factors[root][1]


def _slope_orders(written: Node, parameters: Sequence[Node]) -> list[int]:
    """For each parameter, the order of the highest derivative among the terms that it is in."""
    orders, waiting = dict.fromkeys(parameters, 0), [written]
    while waiting:
        term = waiting.pop()
        if term.kind in ("add", "subtract", "negate"):
            waiting += term.arguments
        else:
            for each in orders.keys() & in_order([term]):
                orders[each] = max(orders[each], derivative_order(term))
    return list(orders.values())
