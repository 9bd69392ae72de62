"""The recipe of sensor fusion: whitening each measurement, and feeding its rows to the shared update."""

from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array
from ...kernels.methods import fusion
from ...kernels.native.recipe import Phase, Recipe
from ...spec import Spec, parse_spec
from ...spec.fusion import FusionSpec
from . import measurement, tracking
from .method import Method


class FusionMethod(Method, spec=FusionSpec):
    spec: FusionSpec

    @cached_property
    def _whitened(self) -> Spec:
        """The regression that the whitened rows make: its noise variance is 1, so P is absolute."""
        options = {name: value for name, value in self.spec_dict.items() if name not in ("noise", "robust")}
        return parse_spec(options | {"model": "rls", "noise_variance": 1.0})

    def assemble(self, recipe: Recipe) -> None:
        recipe.settings |= {"given_size": 0, "given_is_phi": False, "given_states_size": True}
        recipe.add(Phase.ARRIVE, fusion.predict_channels)
        tracking.add_options(recipe, self._whitened)
        recipe.add(Phase.OWN_UPDATE, fusion.fuse)
        recipe.settings |= {
            "exact_regressors": True,
            "judged_by_noise": True,
            "guarded": False,
            "always_tracks": False,
        }
        tracks = self.spec.chosen(("forgetting", "memory_seconds", "drift"))
        if self.spec.robust or (self.spec.guard and tracks):
            recipe.constants["spike"] = fusion.SPIKE if self.spec.robust else fusion.GLITCH
            recipe.settings["screens_channels"] = True
            recipe.fields += fusion.ROBUST_FIELDS

    def measured(self, y: Any, lead: tuple[int, ...], fields: dict[str, Any]) -> Array:
        """The channels travel in the record, beside Φ. The step's own y is only a place to count them."""
        by_default = "noise" not in fields and isinstance(self.spec.noise, tuple)
        fields["y"] = measurement.channel_values(y, lead, len(self.spec.noise) if by_default else None)
        return np.zeros(fields["y"].shape[:-1])

    def given(self, first: Any, lead: tuple[int, ...], fields: dict[str, Any]) -> Array:
        y, noise = fields["y"], fields.get("noise")
        if noise is None:
            noise = self._default_noise(y.shape)
        return measurement.records(first, y, noise, self.spec.n)

    def _default_noise(self, shape: tuple[int, ...]) -> Array:
        if self.spec.noise is None:
            raise TypeError("noise is missing: give it with the measurement, or as a default in the spec")
        noise = np.array(self.spec.noise)
        if noise.ndim and len(noise) != shape[-1]:
            raise ValueError(
                f"noise is missing: the spec's is for {len(noise)} channels, and y has {shape[-1]}"
            )
        return np.broadcast_to(noise, shape[:-1] + noise.shape) if noise.ndim == 2 else noise

    def innovations(self, given: Array, raw: Array) -> Array:
        return np.where(np.isnan(raw)[..., None], np.nan, measurement.channel_innovations(given, self.spec.n))

    def new_sample_noise(self) -> float:
        if not isinstance(self.spec.noise, float):
            raise ValueError("a prediction interval needs the spec's noise to be one variance")
        return self.spec.noise
