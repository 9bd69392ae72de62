"""The recipe of a dynamic model: keeping its lags. ARX, FIR and AR need nothing more."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array, shaped
from ...kernels.core.fields import TIME_OPTIONAL
from ...kernels.dynamic import lags, prefilter
from ...kernels.native.memory import Memory
from ...kernels.native.recipe import Phase, Recipe, Stage
from ...kernels.native.simd import TILE
from ...kernels.verdict import colour, input_test
from ...kernels.verdict.monitor import REVIEW
from ...model import Model
from ...model.difference_equation import Factor
from ...spec.dynamic import DynamicSpec
from . import tracking, uncertainty
from .method import Method

_TESTED_BEYOND = 8  # lags of an input, on either side of those in the model
_UNMEASURED = 1e-250
_EVIDENT = 3.0  # standard deviations
_WHITE = 0.12  # correlation of neighbouring residuals


class DynamicMethod(Method, spec=DynamicSpec):
    spec: DynamicSpec

    def assemble(self, recipe: Recipe) -> None:
        self.add_lags(recipe)
        if self.spec.prefilter is not None:
            recipe.add(Phase.STEP, colour.measure_colour)
            self.allow_colour(recipe)
        tracking.add_options(recipe, self.spec)

    def allow_colour(self, recipe: Recipe) -> None:
        """The residuals needn't be white: that is no misfit, and the standard errors allow for it."""
        recipe.settings["colour_is_expected"] = True
        recipe.starts["colour"] = 0.8  # assumed until it is measured
        recipe.fields += colour.FIELDS

    def colour_widening(self, memory: Memory) -> Array:
        """Each parameter's variance over what white residuals would give: (members, n)."""
        white, found = colour.WHITE_GAIN * memory.read("step_power"), memory.read("smoothed_power")
        freedom = self._colour_freedom(memory)[:, None]
        measured = (white > _UNMEASURED) & (freedom > 0.5)[:, None]
        ratio = np.divide(found, white, out=np.ones_like(white), where=measured).max(axis=1)
        # The ratio is noisy, so residuals that look white are taken to be.
        evident = np.log(ratio) ** 2 * freedom > 2 * _EVIDENT**2
        coloured = (np.abs(memory.read("colour")) > _WHITE).any(axis=1, keepdims=True)
        return np.where(evident | coloured, ratio, 1.0)

    def _colour_freedom(self, memory: Memory) -> Array:
        counted = memory.read("colour_samples") - colour.SKIPPED * self.spec.parameters
        return np.clip(0.75 * counted, 0, colour.LONGEST) / colour.SPAN

    def white_root(self, memory: Memory) -> Array:
        """`covariance_root` if the residuals were white."""
        return uncertainty.finite_root(memory)

    def covariance_root(self, memory: Memory) -> Array:
        if not self.layout.settings.get("colour_is_expected"):
            return self.white_root(memory)
        return self.white_root(memory) * np.sqrt(self.colour_widening(memory))[:, :, None]

    def degrees_of_freedom(self, memory: Memory) -> Array:
        freedom = super().degrees_of_freedom(memory)
        if not self.layout.settings.get("colour_is_expected"):
            return freedom
        return np.minimum(freedom, 2 + self._colour_freedom(memory))

    def derived_signals(self) -> dict[str, tuple[int, float]]:
        """Signals beyond y and u, each with its number of channels and its value before the first sample."""
        return {}

    def reach(self) -> int:
        """The oldest lag that the method reads."""
        return self.spec.structure.max_lag

    @cached_property
    def _signals(self) -> dict[str, tuple[int, float]]:
        structure = self.spec.structure
        return {
            "y": (structure.outputs, math.nan),
            "u": (structure.inputs, math.nan),
        } | self.derived_signals()

    @cached_property
    def channel_signals(self) -> list[str]:
        """The signal of each channel of the ring."""
        return [signal for signal, (count, _) in self._signals.items() for _ in range(count)]

    def cell(self, factor: Factor) -> int:
        """Where a lagged signal is in the ring, relative to the newest row."""
        return (
            self.channel_signals.index(factor.signal)
            + factor.channel
            - factor.lag * len(self.channel_signals)
        )

    def add_lags(self, recipe: Recipe, builder: Stage = lags.build_regressor) -> None:
        """`builder` is the stage that calls `lags.gather`."""
        structure, channels = self.spec.structure, len(self.channel_signals)
        rows = 1 + max(self.reach(), self._add_input_test(recipe))
        size = 1 << (rows * channels - 1).bit_length()
        blanks = np.array([self._signals[signal][1] for signal in self.channel_signals])
        terms = structure.terms
        products = {position: term.factors for position, term in enumerate(terms) if len(term.factors) > 1}
        recipe.settings |= {"given_size": structure.inputs, "given_is_phi": False, "inputs": structure.inputs}
        recipe.settings |= {"channels": channels, "ring_size": size}
        recipe.settings |= {"product_count": len(products), "degree": structure.degree}
        recipe.constants |= {
            "blanks": blanks,
            "term_cells": [self.cell(term.factors[0]) if term.factors else 0 for term in terms],
            "term_signs": [term.sign * bool(term.factors) for term in terms],
            "term_constants": [not term.factors for term in terms],
            "product_positions": list(products),
            "product_sizes": list(map(len, products.values())),
            "product_cells": [
                np.resize(list(map(self.cell, each)), structure.degree) for each in products.values()
            ],
        }
        recipe.fields += lags.FIELDS
        recipe.starts["ring"] = np.roll(blanks[np.arange(-size, 0) % channels], channels)
        recipe.commands.append(lags.forget_lags)
        if self.spec.sample_time is not None:
            recipe.settings["needs_time"] = TIME_OPTIONAL
            recipe.constants["sample_time"] = self.spec.sample_time
            recipe.add(Phase.ARRIVE, lags.check_timing)
        recipe.add(Phase.BUILD, builder)
        if self.spec.prefilter is not None:
            numerator, denominator = self.spec.prefilter
            recipe.settings["prefilter_size"] = len(numerator)
            recipe.constants |= {"numerator": numerator, "denominator": denominator}
            recipe.constants["prefiltered"] = [term.group not in ("c", "d") for term in terms]
            recipe.fields += prefilter.FIELDS
            recipe.called["prefilter"] = (prefilter.prefilter,)
            if builder is lags.build_regressor:  # other builders call it themselves
                recipe.add(Phase.FILTER, prefilter.prefilter)

    def _add_input_test(self, recipe: Recipe) -> int:
        """Returns the oldest lag tested. Lag 0 is left out: a controller makes u(k) from y(k)."""
        structure = self.spec.structure
        newest = [max(1, nk - _TESTED_BEYOND) for nk in structure.nk]
        ends = zip(newest, structure.nk, structure.nb, strict=True)
        count = max((nk + nb + _TESTED_BEYOND - first for first, nk, nb in ends), default=0)
        count += -count % TILE
        recipe.settings |= {"tested_lags": count, "tested_span": count + REVIEW - 1, "review_size": REVIEW}
        recipe.settings["tested_channel"] = structure.outputs
        recipe.settings["tested_pairs"] = structure.inputs * structure.outputs
        recipe.constants["oldest_tested_lag"] = [first + count - 1 for first in newest]
        recipe.fields += input_test.FIELDS
        recipe.called["test_inputs"] = (input_test.test_inputs,)
        return max(newest) + count + REVIEW - 2 if newest else 0

    @cached_property
    def has_direct_term(self) -> bool:
        structure = self.spec.structure
        return any(nb and not nk for nb, nk in zip(structure.nb, structure.nk, strict=True))

    def given(self, first: Any, lead: tuple[int, ...], fields: dict[str, Any]) -> Array:
        inputs = self.spec.structure.inputs
        if first is None and not inputs:
            return np.empty((*lead, 0))
        if first is None:
            raise TypeError("u is missing: only a single update can leave it for set_input")
        return shaped(first, "u", (*lead, inputs) if inputs != 1 else lead)

    def stands_in_for_input(self, lead: tuple[int, ...]) -> Array:
        if self.has_direct_term:
            raise ValueError("u is missing: with nk = 0, y(k) depends on u(k), so both must come together")
        return np.full((*lead, self.spec.structure.inputs), lags.DEFERRED)

    def _ring_cells(self, memory: Memory, members: Any, cells: Any, ahead: int = 0) -> Any:
        rows = memory.read("lag_rows", members).astype(int) + ahead
        return np.add.outer(rows * len(self.channel_signals), cells) % self.layout.settings["ring_size"]

    def set_input(self, memory: Memory, u: Any, members: Any) -> None:
        structure = self.spec.structure
        self.stands_in_for_input(())
        values = shaped(u, "u", (len(members), structure.inputs) if self.lead else (structure.inputs,))
        cells = self._ring_cells(memory, members, structure.outputs + np.arange(structure.inputs))
        memory.write_at("ring", members, cells, np.where(np.abs(values) < lags.LARGEST, values, np.nan))

    def mark_gap(self, memory: Memory, members: Any) -> None:
        for member in members.tolist():
            self.program.command(lags.forget_lags, memory.handle, member)

    def regressors(self, memory: Memory, first: Any) -> Array:
        structure, ring = self.spec.structure, memory.read("ring")
        if first is None and self.has_direct_term:
            raise TypeError("predict needs u: with nk = 0, y(k) depends on u(k)")
        u = (
            np.nan
            if first is None
            else DynamicMethod.given(self, first, self.lead, {}).reshape(memory.count, -1)
        )
        now = self._ring_cells(memory, None, structure.outputs + np.arange(structure.inputs), ahead=1)
        np.put_along_axis(ring, now, u, axis=1)
        phi = np.empty((memory.count, structure.n))
        for position, term in enumerate(structure.terms):
            cells = self._ring_cells(memory, None, np.array(list(map(self.cell, term.factors)), int), ahead=1)
            phi[:, position] = term.sign * np.take_along_axis(ring, cells, axis=1).prod(axis=1)
        return phi

    def model(self, theta: Array, noise_variance: Array) -> Model:
        known = noise_variance if np.isfinite(noise_variance).all() else None
        return self.spec.structure.model(theta, self.spec.sample_time, known)
