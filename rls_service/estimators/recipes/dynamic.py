"""The recipe of a dynamic model: keeping its lags. ARX, FIR and AR need nothing more."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import Array, shaped
from ...kernels.core.fields import TIME_OPTIONAL
from ...kernels.dynamic import delay_search, lags, observing, polynomials, prefilter
from ...kernels.native.memory import Memory
from ...kernels.native.recipe import Phase, Recipe, Stage
from ...kernels.native.simd import TILE
from ...kernels.tracking import rest
from ...kernels.verdict import delay, hearing, simulation
from ...model import Model
from ...model.difference_equation import Factor
from ...spec.dynamic import DynamicSpec
from . import tracking
from .costs import Costs, costs_of
from .delay import add_search, oldest_lag, with_search
from .method import Method


class DynamicMethod(Method, spec=DynamicSpec):
    spec: DynamicSpec

    def assemble(self, recipe: Recipe) -> None:
        searches = self.spec.finds_delay
        self.add_lags(recipe, delay_search.build_delayed_regressor if searches else lags.build_regressor)
        recipe.settings["noisy_lags"] = self.spec.structure.na * self.spec.structure.outputs
        tracking.add_options(recipe, self.spec)
        if searches:
            add_search(recipe, self.spec)

    @cached_property
    def costs(self) -> Costs:
        costs = costs_of(self.spec, self.layout)
        return with_search(costs, self.layout, self.spec.count or 1) if self.spec.finds_delay else costs

    def derived_signals(self) -> dict[str, tuple[int, float]]:
        """Signals beyond y and u, each with its number of channels and its value before the first sample."""
        return {"delayed": (self.spec.structure.inputs, math.nan)} if self.spec.finds_delay else {}

    def reach(self) -> int:
        """The oldest lag that the method reads."""
        return oldest_lag(self.spec) + 1 if self.spec.finds_delay else self.spec.structure.max_lag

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

    def _built_from(self, factor: Factor) -> int:
        """The cell that the kernels read a factor from."""
        delayed = self.spec.finds_delay and factor.signal == "u"
        return self.cell(factor._replace(signal="delayed") if delayed else factor)

    def add_lags(self, recipe: Recipe, builder: Stage = lags.build_regressor) -> None:
        """`builder` is the stage that calls `lags.gather`."""
        structure, channels = self.spec.structure, len(self.channel_signals)
        rows = 1 + max(self.reach(), self._add_delay_test(recipe))
        size = 1 << (rows * channels - 1).bit_length()
        blanks = np.array([self._signals[signal][1] for signal in self.channel_signals])
        terms = structure.terms
        products = {position: term.factors for position, term in enumerate(terms) if len(term.factors) > 1}
        recipe.settings |= {"given_size": structure.inputs, "given_is_phi": False, "inputs": structure.inputs}
        recipe.settings |= {"channels": channels, "ring_size": size}
        recipe.settings |= {"product_count": len(products), "degree": structure.degree}
        recipe.constants |= {
            "blanks": blanks,
            "term_cells": [self._built_from(term.factors[0]) if term.factors else 0 for term in terms],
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
        recipe.constants |= {
            "delays": structure.nk,
            "input_positions": [min(structure.positions("b", i), default=0) for i in range(structure.inputs)],
            "of_plant": [term.group not in ("c", "d") for term in terms],
        }
        recipe.called["drop_sample"] = (lags.drop_sample, float)
        recipe.settings["judged_by_noise"] = not any(structure.nb)
        if any(structure.nb) and self.pole_sets():
            self._add_simulation(recipe)
        elif any(structure.nb):
            recipe.called["observe"] = (observing.observe_delay,)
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

    def pole_sets(self) -> list[list[int]]:
        """The positions in θ of each polynomial that holds the plant's poles: each output's own part of A."""
        structure = self.spec.structure
        return [structure.positions("a", output) for output in range(structure.outputs) if structure.na]

    def _add_simulation(self, recipe: Recipe) -> None:
        structure, poles = self.spec.structure, self.pole_sets()
        outputs, groups = structure.outputs, [term.group for term in structure.terms]
        recipe.settings |= {
            "simulates": True,
            "columns": -(-(structure.n + outputs) // TILE) * TILE,
            "filter_order": structure.na,
            "filter_rows": outputs * (structure.na + 1),
            "ways": simulation.WAYS,
            "way_rows": outputs * simulation.WAYS,
            "pole_sets": len(poles),
            "needed_ways": min(max(map(len, poles)) + max(structure.nb), simulation.WAYS - 1),
        }
        recipe.constants |= {
            "pole_starts": [min(positions, default=0) for positions in poles],
            "pole_orders": list(map(len, poles)),
            "of_input": np.isin(groups, ("b", "product")),
            "input_columns": np.pad(
                np.isin(groups, ("b", "product")), (0, recipe.settings["columns"] - structure.n)
            ),
            "column_numbers": np.arange(recipe.settings["columns"]),
            "offset_column": [group == "offset" for group in groups],
            "longest_response": max(structure.nb) + 16 + self.spec.finds_delay * self.spec.longest_delay,
        }
        recipe.starts["centring"] = 1 / 16
        recipe.fields += (*polynomials.FIELDS, *simulation.FIELDS, *rest.FIELDS)
        recipe.called |= {
            "observe": (observing.observe,),
            "test_simulation": (simulation.test_simulation,),
            "age_simulation": (simulation.age_simulation, float),
            "find_unvaried_inputs": (rest.find_unvaried_inputs,),
            "hear_refutation": (hearing.hear_refutation,),
            "review_inputs": (rest.review_inputs,),
            "follow_offset": (rest.follow_offset,),
        }

    def _add_delay_test(self, recipe: Recipe) -> int:
        """Returns the oldest lag tested."""
        structure = self.spec.structure
        if not any(structure.nb):
            return max(structure.nk, default=0)
        delays = (self.spec.longest_delay,) * structure.inputs if self.spec.finds_delay else structure.nk
        newest = [max(1, nk - delay.TESTED_BEYOND) for nk in delays]
        ends = zip(newest, delays, structure.nb, strict=True)
        count = max(nk + nb + delay.TESTED_BEYOND - first for first, nk, nb in ends)
        recipe.settings |= {"tested_lags": count, "tested_channel": structure.outputs}
        recipe.settings["tested_pairs"] = structure.inputs * structure.outputs
        recipe.constants["input_orders"] = structure.nb
        recipe.fields += delay.FIELDS
        recipe.called |= {
            "test_delay": (delay.test_delay, float),
            "listen_for_delay": (delay.listen_for_delay,),
        }
        return max(newest) + count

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

    def refitted(self, stored: dict[str, Array]) -> dict[str, Array]:
        """The ring's size depends on how far back the monitors look. Its newest cells are kept."""
        ring, rows, size = stored.get("ring"), stored.get("lag_rows"), self.layout.settings["ring_size"]
        if ring is None or rows is None or ring.shape[:-1] != rows.shape or ring.shape[-1:] in ((), (size,)):
            return stored
        channels, kept = len(self.channel_signals), ring.shape[-1]
        if kept < channels * self.reach() or not np.isfinite(rows).all():
            return stored
        cells = (rows[..., None].astype(int) + 1) * channels - 1 - np.arange(size)
        blanks = np.array(self.layout.recipe.constants["blanks"])[cells % channels]
        values = np.where(np.arange(size) < kept, np.take_along_axis(ring, cells % kept, axis=-1), blanks)
        np.put_along_axis(blanks, cells % size, values, axis=-1)
        return stored | {"ring": blanks}

    def set_input(self, memory: Memory, u: Any, members: Any) -> None:
        structure = self.spec.structure
        self.stands_in_for_input(())
        values = shaped(u, "u", (len(members), structure.inputs) if self.lead else (structure.inputs,))
        cells = self._ring_cells(memory, members, structure.outputs + np.arange(structure.inputs))
        memory.write_at("ring", members, cells, np.where(np.abs(values) < lags.LARGEST, values, np.nan))

    def has_input(self, memory: Memory, members: Any) -> bool:
        structure = self.spec.structure
        cells = self._ring_cells(memory, members, structure.outputs + np.arange(structure.inputs))
        held = np.take_along_axis(memory.read("ring", members), cells, axis=1)
        return not (self.has_direct_term or np.isnan(held).all())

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
        cells, used, signs = self._factors
        places = self._ring_cells(memory, None, cells, ahead=1)
        if self.spec.finds_delay:
            later = np.repeat(self.delays(memory) - 1, structure.nb, axis=1) * len(self.channel_signals)
            places[:, structure.positions("b"), 0] -= later
            places %= ring.shape[1]
        factors = np.take_along_axis(ring[:, None], places, axis=2)
        return signs * factors.prod(axis=2, where=used)

    @cached_property
    def _factors(self) -> tuple[Any, Any, Array]:
        """For each entry of φ: its factors' cells, padded to the degree; which are real; and its sign."""
        terms, degree = self.spec.structure.terms, self.spec.structure.degree
        cells = [[*map(self.cell, term.factors), *[0] * (degree - len(term.factors))] for term in terms]
        used = np.arange(degree) < np.array([len(term.factors) for term in terms])[:, None]
        return np.array(cells), used, np.array([term.sign for term in terms])

    def delays(self, memory: Memory, trusted: bool = False) -> Any:
        if self.spec.finds_delay:
            return memory.read("trusted_delays" if trusted else "found_delays").astype(int)
        return np.tile(np.array(self.spec.structure.nk, int), (memory.count, 1))

    def model(self, theta: Array, noise_variance: Any, delays: Any = None) -> Model:
        known = noise_variance if np.isfinite(noise_variance).all() else None
        return self.spec.structure_at(delays).model(theta, self.spec.sample_time, known)
