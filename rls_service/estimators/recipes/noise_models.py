"""Models whose φ holds signals that θ itself derives: extended least squares and maximum likelihood."""

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...kernels.dynamic import polynomials, prediction_error, prefilter, residuals, settling
from ...kernels.native.memory import Memory
from ...kernels.native.recipe import Phase, Recipe, Stage
from ...kernels.verdict import derived
from ...spec.dynamic import ElsSpec, OeSpec, PredictionErrorSpec
from . import tracking
from .dynamic import DynamicMethod

# In a Box-Jenkins model the noise is unknown until the plant is, and C and D can't be told apart at 0.
_LATE = {"d": settling.EXACT, "c": settling.EXACT + 1}


class ExtendedMethod(DynamicMethod, spec=ElsSpec):
    def derived_signals(self) -> dict[str, tuple[int, float]]:
        return {"e": (self.spec.output_count, 0.0)}

    def assemble(self, recipe: Recipe) -> None:
        recipe.settings |= {
            "noise_filters": len(self.filters()),
            "e_channel": self.channel_signals.index("e"),
            "first_epoch": int(settling.FILTERED_EQUATION_ERROR),
        }
        self.add_stages(recipe, residuals.extend_regressor, residuals.record_residuals)

    def filters(self) -> list[list[int]]:
        """The positions in θ of each polynomial that must be stable."""
        structure = self.spec.structure
        return [structure.positions("c")] if structure.nc and structure.outputs == 1 else []

    def add_stages(self, recipe: Recipe, before: Stage, after: Stage) -> None:
        spec, filters = self.spec, self.filters()
        if spec.theta0 is not None:
            self._check_stable("theta0", np.array(spec.theta0))
        self.add_lags(recipe, before)
        recipe.fields += (
            *polynomials.FIELDS,
            *residuals.FIELDS,
            *settling.FIELDS,
        )
        recipe.settings["filter_count"] = len(filters)
        recipe.constants["filter_starts"] = [min(positions, default=0) for positions in filters]
        recipe.constants["filter_orders"] = list(map(len, filters))
        recipe.settings |= {"settles": True, "always_sleeps": spec.guard and spec.drift is None}
        recipe.constants["bending"] = [term.group in ("c", "d", "f") for term in spec.structure.terms]
        recipe.called |= {"note_gap": (residuals.note_gap, int), "judge_epoch": (settling.judge_epoch,)}
        tracking.add_options(recipe, spec)
        recipe.add(Phase.REVISE, after)
        recipe.starts |= {"epoch": recipe.settings["first_epoch"], "epoch_undetermined": spec.parameters + 1}
        if spec.P0 is not None:
            recipe.starts["epoch_undetermined"] = 0
            if spec.theta0 is not None:  # a guess that is worth refining rather than replacing
                recipe.starts["epoch"] = settling.EXACT

    def _check_stable(self, name: str, theta: Array) -> None:
        for positions in self.filters():
            for row in theta.reshape(-1, self.spec.parameters):
                if (np.abs(np.roots([1.0, *row[positions]])) >= 1).any():
                    group = self.spec.structure.terms[positions[0]].group.upper()
                    raise ValueError(f"{name} must make the polynomial {group} stable")

    def set_theta(self, memory: Memory, theta: Array, members: Any) -> None:
        self._check_stable("theta", theta)
        super().set_theta(memory, theta, members)
        memory.write("epoch_theta", theta, members)


class PredictionErrorMethod(ExtendedMethod, spec=PredictionErrorSpec):
    @property
    def _responses(self) -> range:
        structure = self.spec.structure
        return range(structure.inputs if any(structure.nf) or isinstance(self.spec, OeSpec) else 0)

    def derived_signals(self) -> dict[str, tuple[int, float]]:
        return {"x": (len(self._responses), math.nan), "v": (1, math.nan), "e": (1, 0.0)}

    def filters(self) -> list[list[int]]:
        return super().filters() + [self.spec.structure.positions("f", i) for i in self._responses]

    def pole_sets(self) -> list[list[int]]:
        return [self.spec.structure.positions("f", i) for i in self._responses] or super().pole_sets()

    def assemble(self, recipe: Recipe) -> None:
        structure, responses = self.spec.structure, len(self._responses)
        used_lags = [*structure.nf[:responses], structure.nd, structure.nc]
        depth = 1 << max(used_lags).bit_length()
        owners = np.full(structure.n, responses)
        owners[structure.positions("c") + structure.positions("d")] = responses + 1
        for i in self._responses:
            owners[structure.positions("b", i) + structure.positions("f", i)] = i
        recipe.settings |= {
            "responses": responses,
            "derived": len(used_lags),
            "first_derived": 1 + structure.inputs,
            "depth": depth,
            "gradient_rows": depth * len(used_lags),
            "noise_filters": min(structure.nc, 1),
            "nc": structure.nc,
            "nd": structure.nd,
            "d_start": min(structure.positions("d"), default=0),
            "centred": bool(responses and structure.offset),
            # Several responses can't each be taken for y.
            "first_epoch": int(
                settling.FILTERED_EQUATION_ERROR if responses > 1 else settling.EQUATION_ERROR
            ),
        }
        recipe.constants |= {
            "derived_lags": used_lags,
            "owners": owners,
            "first_epochs": [_LATE.get(term.group, 0.0) * bool(responses) for term in structure.terms],
            "b_starts": [min(structure.positions("b", i), default=0) for i in self._responses],
            "b_orders": structure.nb[:responses],
        }
        recipe.fields += prediction_error.FIELDS
        recipe.called["keep_stable"] = (prediction_error.keep_stable, int)
        recipe.called["restart_responses"] = (prediction_error.restart_responses,)
        self.add_stages(recipe, prediction_error.linearise, prediction_error.revise)
        recipe.called["drop_sample"] = (prediction_error.drop_linearised, float)
        if responses:
            recipe.settings["response_channel"] = self.channel_signals.index("x")
            recipe.constants["input_columns"] = np.eye(1, recipe.settings["columns"])
        if recipe.settings["centred"]:
            recipe.called["own_variances"] = (prediction_error.offset_variance,)
        if responses and self.spec.prefilter is not None:
            recipe.add(Phase.FILTER, prefilter.prefilter)

    def _levels(self, memory: Memory) -> tuple[Array, Array]:
        """Each response to its input's origin, and its gradient summed over the inputs."""
        structure, theta = self.spec.structure, memory.read("theta")[:, 0]
        origins = np.nan_to_num(memory.read("origin_u"))
        levels, gradient = np.zeros_like(origins), np.zeros_like(theta)
        for i in self._responses:
            b, f = structure.positions("b", i), structure.positions("f", i)
            denominator = np.maximum(1 + theta[:, f].sum(axis=1), prediction_error.SMALLEST_SUM)
            levels[:, i] = origins[:, i] * theta[:, b].sum(axis=1) / denominator
            gradient[:, b] = (origins[:, i] / denominator)[:, None]
            gradient[:, f] = (-levels[:, i] / denominator)[:, None]
        return levels, gradient

    def covariance_root(self, memory: Memory) -> Array:
        root = super().covariance_root(memory)
        if self.layout.settings["centred"]:  # P is that of the offset about the origin
            root[:, -1] -= np.einsum("kj,kji->ki", self._levels(memory)[1], root)
        return root

    def add_mixing(self, recipe: Recipe) -> None:
        if recipe.settings["centred"]:
            recipe.settings["mixing_rows"] = 1
            recipe.called["find_mixing"] = (derived.mix_into_offset,)

    def regressors(self, memory: Memory, first: Any) -> Array:
        phi = super().regressors(memory, first)
        if self.layout.settings["centred"]:
            for i, level in enumerate(self._levels(memory)[0].T):
                phi[:, self.spec.structure.positions("f", i)] -= level[:, None]
        return phi
