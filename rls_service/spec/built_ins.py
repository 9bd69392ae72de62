"""The derived quantities that a dynamic model comes with, as expressions of its parameters.

A pole z stands for the continuous one s = ln(z) / T. What doesn't exist comes out as NaN.
"""

import functools
import operator
from collections.abc import Iterable, Sequence

from ..language.expression import ONE, ZERO, Node, apply, number, parameter, signal
from ..model.structure import Structure

# Past these there are no built-ins, or only dead times. The trusted copy of P grows as n², and so does the
# test for stability in the poles.
MAX_PARAMETERS = 256
MAX_INPUTS = 16
MAX_POLES = 16

_CRITICAL = 1e-9  # how near to critical damping a tangent stands in for two curves whose slopes are 0/0


def found_delay(channel: int) -> Node:
    """An input's nk, where the estimator finds it."""
    return signal(f"nk_u{channel + 1}")


def built_ins(structure: Structure, sample_time: float | None, finds_delay: bool) -> dict[str, Node]:
    """With several inputs, what belongs to one ends in _u1, _u2 and so on, as its parameters do."""
    if structure.n > MAX_PARAMETERS or structure.inputs > MAX_INPUTS:
        return {}
    interval = sample_time or 1.0
    # Other models have no transfer function, or one whose error needs the covariance between outputs.
    is_scalar = structure.outputs == 1 and structure.degree == 1

    def coefficients(group: str, channel: int | None = None) -> list[Node]:
        return [parameter(position) for position in structure.positions(group, channel)]

    found = _of_poles(coefficients("a"), interval) if is_scalar else {}
    for channel, (nb, nk) in enumerate(zip(structure.nb, structure.nk, strict=True)):
        if not nb:
            continue
        b, f = coefficients("b", channel), coefficients("f", channel)
        poles, own = f or coefficients("a"), {}
        dead_time = (found_delay(channel) - 1 if finds_delay else number(max(nk - 1, 0))) * interval
        if is_scalar and len(poles) <= MAX_POLES:
            own = {"gain": _gain(b, poles)} | _of_poles(f, interval)
            if len(poles) not in (1, 2):
                # The response begins a sample after the dead time, and the hold accounts for half of that.
                own["residence_time"] = dead_time + (_centroid(b, poles) + 0.5 * (nk > 0)) * interval
        own["dead_time"] = dead_time
        suffix = f"_u{channel + 1}" * (structure.inputs > 1)
        found |= {name + suffix: expression for name, expression in own.items()}
    return dict(sorted(found.items(), key=lambda item: not item[0].startswith("gain")))


def _total(terms: Iterable[Node]) -> Node:
    return functools.reduce(operator.add, terms, ZERO)


def _if_positive(*margins: Node) -> Node:
    """A factor without a slope: 1 while all the margins are above 0, and otherwise NaN."""
    sign = apply("sign", apply("sqrt", functools.reduce(functools.partial(apply, "min"), margins, ONE)))
    return sign / sign


def _if_stable(a: Sequence[Node]) -> Node:
    """By Schur and Cohn's recursion, which lowers the order of 1 + a₁q⁻¹ + ... one step at a time."""
    margins = []
    while a:
        margins.append(ONE - a[-1] * a[-1])
        a = [(a[i] - a[-1] * a[-2 - i]) / margins[-1] for i in range(len(a) - 1)]
    return _if_positive(*margins)


def _gain(b: Sequence[Node], a: Sequence[Node]) -> Node:
    """B(1) / A(1). An unstable model settles nowhere, and this ratio may even have the wrong sign."""
    return _total(b) / (ONE + _total(a)) * _if_stable(a)


def _centroid(b: Sequence[Node], a: Sequence[Node]) -> Node:
    """That of the impulse response, in samples from its start."""
    of_b = _total(each * lag for lag, each in enumerate(b)) / _total(b)
    of_a = _total(each * lag for lag, each in enumerate(a, start=1)) / (ONE + _total(a))
    return (of_b - of_a) * _if_stable(a)


def _time_constant(pole: Node, interval: float) -> Node:
    return number(-interval) / apply("log", pole) * _if_positive(pole, ONE - pole)


def _of_poles(a: Sequence[Node], interval: float) -> dict[str, Node]:
    if len(a) == 1:
        return {"time_constant": _time_constant(-a[0], interval)}
    if len(a) != 2:
        return {}
    slow = (apply("sqrt", a[0] * a[0] - a[1] * 4) - a[0]) * 0.5
    # The poles are exp(−decay ± j·angle), and the product of their logarithms is (ωT)².
    decay = apply("log", a[1]) * -0.5
    turn = apply("sqrt", decay * decay + _squared_angle(a[0] * -0.5 / apply("sqrt", a[1])))
    return {
        # With a₁ > 0, a negative pole outlasts the positive one.
        "time_constant": _time_constant(slow, interval) * _if_positive(-a[0]),
        "fast_time_constant": _time_constant(a[1] / slow, interval),
        "frequency": turn / interval,
        "damping": decay / turn,
    }


def _squared_angle(cosine: Node) -> Node:
    """acos², which goes on smoothly as −acosh² above 1, where the poles are real."""
    below, above = apply("min", cosine, 1 - _CRITICAL), apply("max", cosine, 1 + _CRITICAL)
    acosh = apply("log", above + apply("sqrt", (above - 1) * (above + 1)))
    between = (cosine - below) - (above - 1)
    return apply("acos", below) ** 2 - acosh**2 - between * 2
