"""The gradient methods: cheap updates that keep no covariance."""

from typing import Any

from .dynamic import DynamicEstimator
from .estimator import Estimator


class Gradient(Estimator, model="gradient"):
    """Estimates θ in y(k) = φ(k)ᵀθ + e(k) by steps down a criterion's slope, without a covariance.

    `rule` is "normalised", "plain", "falling", "absolute" or "integral". With `continuous=True`,
    `gain` is a rate per second. docs/gradient.md gives each law.
    """

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(n=n, **options)


class GradientARX(DynamicEstimator, model="gradient_arx"):
    """The rules of `Gradient` on the lags of `ARX`. With na = 0 it is an adaptive FIR filter."""

    def __init__(self, na: int, nb: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nk=nk, **options)
