"""The description of a formula: an equation in named parameters and signals."""

import functools
import weakref
from typing import Any, ClassVar

import msgspec

from ..checks import positive, whole_number
from ..language.equation import MAX_PARAMETERS, Equation
from .options import MAX_WINDOW, Spec, check_given, check_names

_equation = functools.lru_cache(maxsize=256)(Equation)
# Parsing is slow, so it is never repeated while a spec holds the result, however many others there are.
_in_use: weakref.WeakValueDictionary[tuple[Any, ...], Equation] = weakref.WeakValueDictionary()


class FormulaSpec(Spec, frozen=True, kw_only=True, dict=True, tag="formula"):
    formula: str
    unknowns: tuple[str, ...] = msgspec.field(name="parameters")
    sample_time: float | None = None
    bandwidth: float | None = None  # Hz

    input_field: ClassVar[str] = "signals"

    @functools.cached_property
    def equation(self) -> Equation:
        key = self.formula, self.unknowns, self.sample_time, self.bandwidth
        return _in_use.get(key) or _in_use.setdefault(key, _equation(*key))

    @property
    def parameters(self) -> int:
        return len(self.unknowns)

    @property
    def has_lags(self) -> bool:
        return self.equation.reach > 0 or self.equation.lowpass is not None

    @property
    def usual_start(self) -> float:
        """At 0, most nonlinear formulas have no slope to follow."""
        return 0.0 if self.equation.is_linear else 1.0

    def default_names(self) -> tuple[str, ...]:
        return self.unknowns

    def __post_init__(self) -> None:
        whole_number("the number of parameters", self.parameters, 1, MAX_PARAMETERS)
        check_names("parameters", self.unknowns, self.parameters)
        self.refuse("a formula", ("names",), "its parameters have theirs")
        check_given(self, positive, "sample_time")
        check_given(self, positive, "bandwidth")
        if not self.equation.is_linear:
            reason = "old samples can't be taken out of its estimate exactly; use forgetting"
            self.refuse("a formula that is not linear in its parameters", ("window",), reason)
        super().__post_init__()
        if self.window is not None and (lowpass := self.equation.lowpass) is not None:
            whole_number(
                "at this bandwidth, window", self.window, self.parameters * lowpass.stride, MAX_WINDOW
            )
