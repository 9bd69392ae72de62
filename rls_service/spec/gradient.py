"""Descriptions of the gradient methods, on a user's φ or on a dynamic model's lags."""

from typing import Literal

from ..checks import positive
from .dynamic import Delays, DynamicSpec, Orders
from .options import RESETS, check_given
from .regression import RegressionSpec

Rule = Literal["normalised", "plain", "falling", "absolute", "integral"]

# Only these gains have no units, so only they can have a default.
DEFAULT_GAINS = {"normalised": 0.1, "falling": 1.0, "integral": 1.0}
DEFAULT_DECAY = 0.75


class GradientSpec(RegressionSpec, frozen=True, kw_only=True, tag="gradient"):
    rule: Rule = "normalised"
    gain: float | None = None
    epsilon: float | None = None
    decay: float | None = None
    continuous: bool = False
    sample_time: float | None = None

    def __post_init__(self) -> None:
        _check_rule(self)
        if self.sample_time is not None and not self.continuous:
            raise ValueError("sample_time is used only with continuous=True")
        check_given(self, positive, "sample_time")
        super().__post_init__()


class GradientArxSpec(DynamicSpec, frozen=True, kw_only=True, tag="gradient_arx"):
    na: int
    nb: Orders
    nk: Delays = 1
    outputs: int = 1
    degree: int = 1
    rule: Rule = "normalised"
    gain: float | None = None
    epsilon: float | None = None
    decay: float | None = None
    continuous: bool = False

    def __post_init__(self) -> None:
        _check_rule(self)
        super().__post_init__()


def _check_rule(spec: GradientSpec | GradientArxSpec) -> None:
    subject = f"rule={spec.rule!r}"
    spec.refuse("a gradient method", ("P0", "drift", "window", "guard", *RESETS), "it keeps no covariance")
    spec.refuse("a gradient method", ("robust",), 'use rule="absolute", which bounds every step')
    if spec.rule != "integral":
        spec.refuse(subject, ("forgetting", "memory_seconds"), "its gain sets its memory")
    elif spec.forgetting == "auto":
        raise ValueError(f'{subject} needs a number for forgetting, not "auto"')
    if spec.rule == "falling":
        spec.refuse(subject, ("continuous",), "its gain falls with the count of samples")
    else:
        spec.refuse(subject, ("decay",), 'only rule="falling" has one')
    if spec.rule != "normalised":
        spec.refuse(subject, ("epsilon",), 'only rule="normalised" has one')

    check_given(spec, positive, "gain")
    if spec.gain is None and (spec.continuous or spec.rule not in DEFAULT_GAINS):
        units = "is a rate per second" if spec.continuous else "depends on the units of the data"
        raise ValueError(f"gain is missing: with {subject} it {units}")
    if spec.rule in ("normalised", "integral") and not spec.continuous and (spec.gain or 0) >= 2:
        raise ValueError(f"gain must be below 2 with {subject}, or θ diverges")
    if spec.epsilon is not None and not 0 <= spec.epsilon < 1e150:
        raise ValueError(f"epsilon must be 0 or a positive number, not {spec.epsilon}")
    if spec.decay is not None and not 0.5 < spec.decay <= 1:
        raise ValueError(f"decay must be above 0.5 and at most 1 for θ to converge, not {spec.decay}")
