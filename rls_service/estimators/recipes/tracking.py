"""Turning a spec's start and tracking options into the kernels' stages and constants."""

import math

import numpy as np

from ...arrays import Array
from ...kernels.core.fields import TIME_OPTIONAL, TIME_REQUIRED
from ...kernels.native.recipe import Phase, Recipe
from ...kernels.tracking import auto, bounds, clock, drift, resets, window
from ...spec.options import LEAST_FORGETTING, RESETS, Spec


def add_options(recipe: Recipe, spec: Spec) -> None:
    add_start(recipe, spec)
    _add_forgetting(recipe, spec)
    if spec.window is not None:
        recipe.settings["window"] = round(spec.window / recipe.stride)
        recipe.fields += window.FIELDS
        recipe.called["absorb"] = (window.absorb, int, float)
        recipe.add(Phase.TRACK, window.slide)
    if spec.drift is not None:
        _add_drift(recipe, spec)
    _add_resets(recipe, spec)
    if spec.chosen(("lower", "upper")):
        lower, upper = (limit.reshape(spec.output_count, -1) for limit in spec.bounds())
        recipe.constants |= {"lower": lower, "upper": upper}
        recipe.fields += bounds.FIELDS
        recipe.called["adopt_theta"] = (bounds.adopt_fallback,)
        recipe.settings["bounded"] = True
        recipe.starts["free_theta"] = recipe.starts["theta"]
        recipe.add(Phase.RELEASE, bounds.release_bounds)
        recipe.add(Phase.PUBLISH, bounds.enforce_bounds)


def in_noise_units(spec: Spec, covariance: object) -> Array:
    """P0 and drift are in units of the noise variance, unless that is given."""
    return np.array(covariance, float) / (spec.noise_variance or 1.0)


def add_start(recipe: Recipe, spec: Spec) -> None:
    recipe.starts["theta"] = np.clip(spec.theta0 or spec.usual_start, *spec.bounds())
    if spec.noise_variance is not None:
        recipe.settings["noise_is_known"] = True
        recipe.starts |= {"alarm_scale": spec.noise_variance**-0.5, "usual_variance": spec.noise_variance}
    if spec.P0 is None:
        recipe.starts |= {"diffuse": 1.0, "undetermined": spec.parameters}
        return
    prior = in_noise_units(spec, spec.P0)
    if prior.ndim == 2:
        # Cholesky's factor of the reversed matrix, reversed again, is upper triangular.
        root = np.linalg.cholesky(prior[::-1, ::-1])[::-1, ::-1]
        prior, unit = root.diagonal() ** 2, root / root.diagonal()
        recipe.settings["prior_size"] = spec.parameters
        recipe.constants["prior_U"] = unit
        recipe.starts["U"] = unit[np.triu_indices(spec.parameters, 1)]
    recipe.settings["has_prior"] = True
    recipe.starts["d"] = recipe.constants["prior_d"] = prior


def _add_forgetting(recipe: Recipe, spec: Spec) -> None:
    adapts = spec.forgetting == "auto" or bool(spec.chosen(("memory_seconds", *RESETS)))
    recipe.settings |= {"guarded": spec.guard, "adapts": adapts, "robust": spec.robust}
    recipe.settings["always_tracks"] = spec.guard and spec.drift is not None
    if spec.forgetting == "auto":
        shadows = auto.SHADOWS
        recipe.settings |= {"robust": True, "shadows": shadows, "shadow_rows": shadows * spec.output_count}
        recipe.fields += auto.FIELDS
        recipe.called["take_jump"] = (auto.take_jump, float)
        recipe.add(Phase.TRACK, auto.adapt_memory)
    else:
        recipe.starts |= forgetting_cells(recipe, spec.forgetting)
    if spec.memory_seconds is not None:
        add_clock(recipe, spec.memory_seconds, None)


def forgetting_cells(recipe: Recipe, forgetting: float) -> dict[str, float]:
    """Users' λ is for each sample, and the step's for each row."""
    for_a_row = max(forgetting**recipe.stride, LEAST_FORGETTING)
    return {"forgetting": for_a_row, "growth": 1 / for_a_row}


def add_clock(recipe: Recipe, memory_seconds: float | None, usual_interval: float | None) -> None:
    recipe.settings |= {"keeps_time": True, "needs_time": TIME_OPTIONAL if usual_interval else TIME_REQUIRED}
    recipe.constants |= {"memory_seconds": memory_seconds or 0.0, "usual_interval": usual_interval or 0.0}
    # A late sample still informs least squares, but gives a gradient law no time to move.
    recipe.constants["straggling"] = (memory_seconds or 0.0) * recipe.factored
    recipe.fields += clock.FIELDS
    recipe.add(Phase.AGE, clock.read_clock)
    recipe.add(Phase.TRACK, clock.set_clock)


def _add_drift(recipe: Recipe, spec: Spec) -> None:
    variances = in_noise_units(spec, spec.drift) * recipe.stride
    if variances.ndim == 2:
        scale = np.sqrt(np.where(variances.diagonal() > 0, variances.diagonal(), 1.0))
        variances, directions = np.linalg.eigh(variances / np.outer(scale, scale))
        variances[variances < 1e-14] = 0.0
        recipe.settings["drift_rows"] = spec.parameters
        recipe.constants["drift_directions"] = directions.T * scale
    recipe.constants["drift_variances"] = variances
    recipe.add(Phase.TRACK, drift.add_drift)


def _add_resets(recipe: Recipe, spec: Spec) -> None:
    recipe.commands.append(resets.reset_on_command)
    if spec.chosen(RESETS):
        recipe.settings |= {"reset_every": spec.reset_every or 0, "reset_on_change": spec.reset_on_change}
        recipe.constants["reset_above_innovation"] = spec.reset_above_innovation or math.inf
        recipe.constants["reset_below_trace"] = spec.reset_below_trace or 0.0
        recipe.fields += resets.FIELDS
        recipe.add(Phase.RESET, resets.reset_when_due)
