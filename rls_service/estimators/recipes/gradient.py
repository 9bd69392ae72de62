"""The recipes of the gradient methods, which bring their own update."""

import numpy as np

from ...arrays import Array
from ...kernels.methods import gradient
from ...kernels.native.memory import Memory
from ...kernels.native.recipe import Phase, Recipe
from ...spec.gradient import DEFAULT_DECAY, DEFAULT_GAINS, GradientArxSpec, GradientSpec
from . import tracking
from .dynamic import DynamicMethod
from .method import Method


class GradientMethod(Method, spec=GradientSpec):
    spec: GradientSpec | GradientArxSpec

    def assemble(self, recipe: Recipe) -> None:
        spec = self.spec
        recipe.factored = False
        tracking.add_start(recipe, spec)
        recipe.starts |= {"diffuse": 0.0, "undetermined": 0.0}
        recipe.settings |= {
            "always_tracks": True,
            "always_sleeps": True,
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
            "lower": lower,
            "upper": upper,
        }
        recipe.fields += gradient.FIELDS
        recipe.called["own_review"] = (gradient.follow_energy,)
        if spec.continuous or spec.memory_seconds:
            tracking.add_clock(recipe, spec.memory_seconds, spec.sample_time)
        if spec.rule == "integral":
            recipe.fields += gradient.INTEGRAL_FIELDS
            recipe.starts["forgetting"] = spec.forgetting
        recipe.add(
            Phase.OWN_UPDATE, gradient.descend_integral if spec.rule == "integral" else gradient.descend
        )

    def covariance_root(self, memory: Memory) -> Array:
        """There is no P, so it and the standard errors are NaN."""
        return np.full((memory.count, self.spec.parameters, 1), np.nan)


class GradientArxMethod(GradientMethod, DynamicMethod, spec=GradientArxSpec):
    spec: GradientArxSpec

    def assemble(self, recipe: Recipe) -> None:
        self.add_lags(recipe)
        super().assemble(recipe)
