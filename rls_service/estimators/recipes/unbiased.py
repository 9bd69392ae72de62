"""A and B without a model of the noise: instrumental variables, correlation, and bias compensation."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Array, shaped
from ...kernels.dynamic import polynomials
from ...kernels.methods import compensation, instrumental, instruments
from ...kernels.native.memory import Memory
from ...kernels.native.recipe import Phase, Recipe
from ...kernels.verdict import derived
from ...model.difference_equation import Factor
from ...spec.dynamic import BclsSpec, CorlsSpec, PlantSpec
from . import tracking, uncertainty
from .dynamic import DynamicMethod


class InstrumentalMethod(DynamicMethod, spec=PlantSpec):
    @property
    def _source(self) -> str:
        return getattr(self.spec, "instruments", "correlation")

    def derived_signals(self) -> dict[str, tuple[int, float]]:
        channels = {"delayed": 0, "own": self.spec.structure.inputs}.get(self._source, 1)
        return {"x": (channels, math.nan)}

    def _instruments(self) -> list[Factor]:
        """What stands in for each lag in φ."""
        structure = self.spec.structure
        inputs = [term.factors[0] for term in structure.terms if term.group == "b"]
        if self._source not in ("delayed", "own"):
            return [Factor("x", 0, lag + 1) for lag in range(structure.na)] + inputs
        used = [i for i, nb in enumerate(structure.nb) if nb]
        older = (
            Factor("u", i, structure.nk[i] + structure.nb[i] + lag) for lag in itertools.count() for i in used
        )
        factors = [*itertools.islice(older, structure.na), *inputs]
        signal = "x" if self._source == "own" else "u"
        return [Factor(signal, factor.channel, factor.lag) for factor in factors]

    def reach(self) -> int:
        correlated = max(self.spec.structure.nk) + getattr(self.spec, "lags", 0)
        return max(super().reach(), correlated, *(factor.lag for factor in self._instruments()))

    def assemble(self, recipe: Recipe) -> None:
        spec, structure = self.spec, self.spec.structure
        self.add_lags(recipe, instruments.build_instruments)
        recipe.settings |= {"may_narrow": True, "always_sleeps": self.spec.guard and self.spec.drift is None}
        recipe.settings |= {"na": structure.na, "x_channel": 1 + structure.inputs, "square_rows": structure.n}
        recipe.constants["instrument_cells"] = [*map(self.cell, self._instruments())] + [0] * structure.offset
        recipe.fields += (*instruments.FIELDS, *instrumental.FIELDS)
        recipe.called |= {
            "solve_instrumental": (instrumental.solve_instrumental,),
            "adopt_theta": (instrumental.adopt_fallback,),
            "turn": (instrumental.turn,),
            "finish_anchor": (instrumental.turn_anchor, int),
            "own_variances": (instrumental.sandwich_variances,),
        }
        if self._source == "own":
            recipe.settings |= {"own_instruments": structure.inputs, "given_size": 2 * structure.inputs}
            # In closed loop the residuals do correlate with u, but must not with the instruments.
            recipe.settings["tested_channel"] = recipe.settings["x_channel"]
        elif self._source == "model":
            recipe.fields += (*instruments.MODEL_FIELDS, *polynomials.FIELDS)
            recipe.called["own_review"] = (instruments.refresh_auxiliary,)
            recipe.add(Phase.REVISE, instruments.simulate_auxiliary)
        elif isinstance(spec, CorlsSpec):
            recipe.settings["correlation_lags"] = spec.lags
            recipe.constants["first_correlation_lag"] = structure.nk
            recipe.fields += instruments.CORRELATION_FIELDS
            recipe.add(Phase.REVISE, instruments.correlate)
        recipe.add(Phase.STEP, instrumental.turn_step)
        tracking.add_options(recipe, spec)
        recipe.starts["reduced_inverse"] = np.eye(structure.n)
        if spec.P0 is not None:
            recipe.starts |= {"reduced_phi": np.eye(structure.n), "reduced_y": recipe.starts["theta"]}

    def given(self, first: Any, lead: tuple[int, ...], fields: dict[str, Any]) -> Array:
        u = super().given(first, lead, fields)
        if self._source != "own":
            return u
        if "instrument" not in fields:
            raise TypeError('instrument is missing: with instruments="own", every sample needs it')
        shape = (*lead, self.spec.structure.inputs)
        return np.concatenate([u.reshape(shape), shaped(fields["instrument"], "instrument", shape)], axis=-1)

    def covariance_root(self, memory: Memory) -> Array:
        """The sandwich (ZᵀΦ)⁻¹·ZᵀZ·(ΦᵀZ)⁻¹ is G·P·Gᵀ."""
        inverse = np.where(memory.read("singular")[:, None, None] > 0, 0.0, memory.read("reduced_inverse"))
        return inverse.transpose(0, 2, 1) @ uncertainty.finite_root(memory)

    def add_mixing(self, recipe: Recipe) -> None:
        recipe.settings["mixing_rows"] = self.spec.parameters
        recipe.called["find_mixing"] = (derived.mix_by_instruments,)

    def undetermined(self, memory: Memory) -> NDArray[np.bool_]:
        return super().undetermined(memory) | (memory.read("singular")[:, None] > 0)

    def set_theta(self, memory: Memory, theta: Array, members: Any) -> None:
        super().set_theta(memory, theta, members)
        memory.write("reduced_y", (theta @ memory.read("reduced_phi", members))[:, 0], members)


class CompensatedMethod(DynamicMethod, spec=BclsSpec):
    def assemble(self, recipe: Recipe) -> None:
        structure = self.spec.structure
        self.add_lags(recipe)
        recipe.settings |= {"may_narrow": True, "always_sleeps": self.spec.guard and self.spec.drift is None}
        recipe.settings["na"] = structure.na
        recipe.constants["noisy"] = np.arange(structure.n) < structure.na
        recipe.fields += compensation.FIELDS
        recipe.called["adopt_theta"] = (compensation.adopt_fallback,)
        tracking.add_options(recipe, self.spec)
        recipe.add(Phase.RELEASE, compensation.use_plain_theta)
        recipe.add(Phase.PUBLISH, compensation.compensate)
        recipe.starts["plain_theta"] = recipe.starts["theta"]

    def set_theta(self, memory: Memory, theta: Array, members: Any) -> None:
        bias = memory.read("theta", members)[:, 0] - memory.read("plain_theta", members)
        memory.write("plain_theta", theta[:, 0] - bias, members)
        super().set_theta(memory, theta, members)
