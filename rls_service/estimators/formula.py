"""Physical parameters from an equation and named signals."""

from collections.abc import Sequence
from math import isinf
from operator import itemgetter
from typing import Any

from .block import Result
from .estimator import Estimator


class Formula(Estimator, model="formula"):
    """Estimates the `parameters` of an equation such as "force = M*d(q, 2) + Fv*d(q)".

    Every other name in it is a signal. docs/formulas.md has the language.
    """

    def __init__(self, formula: str, parameters: Sequence[str], **options: Any) -> None:
        super().__init__(formula=formula, parameters=parameters, **options)

    def _start(self, method: Any) -> None:
        super()._start(method)
        self.signals: tuple[str, ...] = method.spec.equation.signals
        self._in_order, self._signal_count = itemgetter(*self.signals), len(self.signals)

    def update(self, signals: Any, *, weight: Any = 1.0, t: Any = None) -> Any:  # type: ignore[override]
        """Take one value of each signal, by name. Returns the left side less the right, at the θ before."""
        if type(signals) is dict and len(signals) == self._signal_count:
            try:
                innovation = self._update(self._handle, self._in_order(signals), 0.0, weight, t)
            except KeyError:
                pass
            else:
                if not isinf(innovation):
                    return innovation
        return self._update_with(signals, None, weight, t, {})

    def run(  # type: ignore[override]
        self, signals: Any, *, weight: Any = None, t: Any = None, history: bool = False
    ) -> Result:
        """Take a table: a dict of arrays, or a data frame. Columns that the formula lacks are ignored."""
        return super().run(signals, None, weight, t, history)
