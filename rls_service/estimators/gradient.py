"""The gradient methods: cheap updates that keep no covariance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array
from ..kernels.core.fields import TIME_OPTIONAL, TIME_REQUIRED
from ..kernels.methods import gradient
from ..kernels.native.layout import Recipe
from ..kernels.native.memory import Memory
from ..kernels.verdict import gradient_watch
from ..spec.gradient import DEFAULT_DECAY, DEFAULT_GAINS, GradientArxSpec, GradientSpec
from . import tracking
from .dynamic import DynamicEstimator, DynamicMethod
from .estimator import Estimator
from .method import Method


class GradientMethod(Method, spec=GradientSpec):
    spec: GradientSpec | GradientArxSpec

    def assemble(self, recipe: Recipe) -> None:
        spec = self.spec
        recipe.factored = False
        tracking.add_start(recipe, spec)
        recipe.starts |= {"diffuse": 0.0, "undetermined": 0.0}
        recipe.settings |= {
            "descent_rule": gradient.RULES.index(spec.rule),
            "descent_is_continuous": spec.continuous,
            "descent_is_bounded": bool(spec.chosen(("lower", "upper"))),
            "epsilon_is_given": spec.epsilon is not None,
        }
        lower, upper = (limit.reshape(spec.output_count, -1) for limit in spec.bounds())
        recipe.constants |= {
            "descent_gain": spec.gain or DEFAULT_GAINS[spec.rule],
            "descent_epsilon": spec.epsilon or 0.0,
            "descent_decay": spec.decay or DEFAULT_DECAY,
            "usual_interval": spec.sample_time or 0.0,
            "fading_rate": 1 / (spec.memory_seconds or np.inf),
            "lower": lower,
            "upper": upper,
        }
        recipe.fields += (*gradient.FIELDS, *gradient_watch.FIELDS)
        recipe.called["review_descent"] = (gradient_watch.review_descent,)
        if spec.continuous or spec.memory_seconds:
            recipe.settings["needs_time"] = TIME_OPTIONAL if spec.sample_time else TIME_REQUIRED
            recipe.before.insert(0, gradient.measure_interval)
        if spec.rule == "integral":
            recipe.fields += gradient.INTEGRAL_FIELDS
            recipe.starts["forgetting"] = spec.forgetting
        recipe.before.append(gradient.descend_integral if spec.rule == "integral" else gradient.descend)

    def covariance_root(self, memory: Memory) -> Array:
        """There is no P, so it and the standard errors are NaN."""
        return np.full((memory.count, self.spec.parameters, 1), np.nan)

    def unexcited(self, memory: Memory) -> NDArray[np.bool_]:
        return memory.read("idle") > 0


class GradientArxMethod(GradientMethod, DynamicMethod, spec=GradientArxSpec):
    spec: GradientArxSpec

    def assemble(self, recipe: Recipe) -> None:
        self.add_lags(recipe)
        super().assemble(recipe)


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
