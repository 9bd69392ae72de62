"""The recipe of a formula: its tape, its ring of signals, its filter and, if it is nonlinear, its search."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ...arrays import PACKED, Array, numbers, shaped
from ...kernels.core.fields import TIME_OPTIONAL
from ...kernels.dynamic import lags, settling
from ...kernels.formula import (
    bending,
    checks,
    findings,
    gauss_newton,
    kept,
    lowpass,
    rows,
    search,
    shape,
    slow_band,
    timing,
    unfiltered,
)
from ...kernels.native.memory import Memory
from ...kernels.native.recipe import Phase, Recipe
from ...kernels.native.simd import TILE
from ...language.expression import ZERO, Node, evaluate, signals_in
from ...language.gradient import gradient
from ...language.lowpass import LONGEST_BRIDGE, Lowpass
from ...language.tables import signals_of
from ...spec.formula import FormulaSpec
from . import tracking
from .costs import Costs, costs_of
from .method import Method

_SECONDS_AN_INSTRUCTION = 4e-9


def _in_tiles(registers: list[int], filler: int) -> list[int]:
    return registers + [filler] * (-len(registers) % TILE)


class FormulaMethod(Method, spec=FormulaSpec):
    spec: FormulaSpec

    def assemble(self, recipe: Recipe) -> None:
        equation = self.spec.equation
        self._add_tape(recipe)
        self._add_ring(recipe)
        if equation.lowpass is not None:
            self._add_lowpass(recipe, equation.lowpass)
        if equation.lowpass is not None or not equation.is_linear:
            recipe.called["own_findings"] = (findings.find_formula_faults,)
        tracking.add_options(recipe, self.spec)
        if equation.is_linear:
            recipe.add(Phase.BUILD, rows.build_row)
        else:
            self._add_gauss_newton(recipe)

    def _add_tape(self, recipe: Recipe) -> None:
        """A nonlinear formula's has two parts, so that the second can run alone on kept features."""
        equation, tape = self.spec.equation, recipe.tape
        results = [equation.measured, *equation.slopes, ZERO]
        features: list[Node] = [] if equation.is_linear else equation.features
        known = loads = tape.reserve(signals_in([*results, *features]))
        if not equation.is_linear:
            results.append(equation.residual)
            found = tape.add(features, loads).registers
            known = {each: found[each] for each in features} | tape.reserve(equation.parameters)
            recipe.settings["first_parameter"] = known[equation.parameters[0]]
            recipe.constants["feature_registers"] = [found[each] for each in features]
        start, stop, registers = tape.add(results, known)
        filtered = [known[each] for each in features if equation.lowpass]
        parts = [registers[each] for each in equation.slopes], [registers[ZERO]], filtered
        row = [register for part in parts for register in _in_tiles(part, registers[ZERO])]
        channels = len(equation.signals)
        recipe.constants["row_registers"] = row
        recipe.constants["load_cells"] = [
            equation.signals.index(each.value[0]) - each.value[1] * channels for each in loads
        ]
        recipe.settings |= {
            "load_count": len(loads),
            "first_load": min(loads.values()),
            "model_start": start,
            "row_stop": stop,
            "row_size": len(row),
            "feature_count": len(features),
            "measured_register": registers[equation.measured],
            "residual_register": registers.get(equation.residual, 0),
            "shifts_y": not equation.is_linear and equation.measured.has_signals,
        }
        recipe.fields += rows.FIELDS

    def _add_ring(self, recipe: Recipe) -> None:
        equation = self.spec.equation
        channels = len(equation.signals)
        bridge = equation.lowpass.longest_bridge if equation.lowpass else 0
        depth = equation.reach + 1 + (bridge + 1 if bridge else 0)
        recipe.settings |= {"given_size": channels, "given_is_phi": False, "channels": channels}
        recipe.settings |= {"ring_size": 1 << (depth * channels - 1).bit_length(), "longest_bridge": bridge}
        recipe.constants["blanks"] = np.full(channels, math.nan)
        recipe.starts["ring"] = math.nan
        recipe.fields += lags.FIELDS
        recipe.commands.append(lags.forget_lags)
        if equation.reach and equation.lowpass is None:
            recipe.called["drop_sample"] = (rows.drop_signals, float)
        if self.spec.sample_time is not None and self.spec.has_lags:
            recipe.settings["needs_time"] = TIME_OPTIONAL
            recipe.constants["sample_time"] = self.spec.sample_time
            recipe.called["check_timing"] = (lags.check_timing,)
            recipe.called["note_skipped"] = (timing.note_skipped,)

    def _add_lowpass(self, recipe: Recipe, design: Lowpass) -> None:
        equation = self.spec.equation
        fixed = np.array([slope.value if slope.kind == "number" else 0.0 for slope in equation.slopes])
        noisiest = np.array(equation.slope_orders) == (equation.order or -1)
        recipe.settings |= {
            "lowpass_delay": design.delay,
            "skips": design.stride - 1,
            "lowpass_size": 6,
            "lowpass_cells": lowpass.DELAYS * recipe.settings["row_size"],
            "smoother_cells": (lowpass.DELAYS + 1) * recipe.tape.smoothers,
            "lowpass_settling": equation.settling,
            "formula_reach": equation.reach + 1,
        }
        recipe.constants |= {
            "lowpass": design.sections[:, [0, 4, 5]],
            "row_weight_gain": 1 / design.noise_share(0),
            "constant_slopes": fixed,
            "varying_slopes": fixed == 0,
            "differenced": np.array(equation.slope_orders) > 0,
            "noise_shares": noisiest * design.noise_share(equation.order),
        }
        recipe.fields += (
            *lowpass.FIELDS,
            *rows.FILTER_FIELDS,
            *unfiltered.FIELDS,
            *slow_band.FIELDS,
            *timing.FIELDS,
        )
        if equation.order:
            recipe.add(Phase.STEP, slow_band.follow_slow_band)
        recipe.called["bridge_gap"] = (rows.bridge_gap,)

    def _add_gauss_newton(self, recipe: Recipe) -> None:
        spec, n = self.spec, self.spec.parameters
        prior = np.empty((0, n)) if spec.P0 is None else tracking.in_noise_units(spec, spec.P0)
        recipe.settings |= {"settles": True, "normal_rows": n + 1, "search_prior_size": len(prior)}
        recipe.constants["bending_parameters"] = bending_parameters = spec.equation.bending
        recipe.settings["bending_count"] = len(bending_parameters)
        recipe.settings |= {"kept_capacity": kept.KEPT, "curves_signals": spec.equation.curves_signals}
        recipe.settings["kept_width"] = kept.FEATURES + recipe.settings["feature_count"]
        recipe.constants |= dict(zip(("search_lower", "search_upper"), spec.bounds(), strict=True))
        recipe.constants["first_theta"] = recipe.starts["checked_theta"] = recipe.starts["theta"]
        if len(prior):
            prior = np.asarray(np.linalg.inv(prior) if prior.ndim == 2 else np.diag(1 / prior), float)
        recipe.constants["prior_information"] = prior
        recipe.fields += (
            *kept.FIELDS,
            *search.FIELDS,
            *shape.FIELDS,
            *bending.FIELDS,
            *checks.FIELDS,
            *gauss_newton.FIELDS,
            *settling.PROGRESS,
        )
        recipe.called |= {
            "evaluate_kept": (kept.evaluate_kept, int),
            "keep_sample": (kept.keep_sample, int),
            "measure_trial": (search.measure_trial,),
            "propose_trial": (search.propose_trial,),
            "search": (search.search,),
            "judge_shape": (shape.judge_shape,),
            "signals_move": (shape.signals_move, int),
            "measure_bend": (bending.measure_bend, int),
            "measure_vagueness": (bending.measure_vagueness, int),
            "check_fit": (checks.check_fit,),
            "adopt_search": (checks.adopt_search,),
        }
        recipe.add(Phase.BUILD, gauss_newton.linearise)
        recipe.add(Phase.REVISE, gauss_newton.refine)

    @cached_property
    def costs(self) -> Costs:
        costs, count, settings = costs_of(self.spec, self.layout), self.spec.count or 1, self.layout.settings
        row = count * _SECONDS_AN_INSTRUCTION * (settings["row_stop"] + settings["row_size"])
        worst = (settings["longest_bridge"] + 1) * row
        if not self.spec.equation.is_linear:  # a check, a share of the search, and a refit
            worst += (search.ROWS_A_SAMPLE + 6 * kept.KEPT) * (row + 0.3 * costs.row) + kept.KEPT * costs.row
        return costs._replace(row=costs.row + row, sample=costs.sample + worst)

    def sample_arrays(
        self, first: Any, y: Any, lead: tuple[int, ...], fields: dict[str, Any]
    ) -> tuple[Array, Array]:
        if y is not None:
            raise TypeError("a formula takes no y: give every signal by its name")
        names = self.spec.equation.signals
        columns = _columns(names, signals_of(first, names, only=lead[:1] != (-1,)), lead)
        return np.stack(columns, axis=-1), np.zeros(columns[0].shape)

    def set_theta(self, memory: Memory, theta: Array, members: Any) -> None:
        super().set_theta(memory, theta, members)
        if not self.spec.equation.is_linear:
            memory.write("checked_theta", theta, members)
            memory.write("starts_left", 0.0, members)

    def mark_gap(self, memory: Memory, members: Any) -> None:
        for member in members.tolist():
            self.program.command(lags.forget_lags, memory.handle, member)
        if self.spec.equation.lowpass is not None:
            memory.write("waiting_rows", LONGEST_BRIDGE + 1.0, members)

    def prediction(self, memory: Memory, first: Any) -> tuple[Array, Array]:
        equation = self.spec.equation
        if equation.prediction is None or equation.order:
            raise TypeError("predict needs a formula without d(), and with all its parameters on one side")
        leaves = signals_in([equation.prediction])
        names = list(dict.fromkeys(each.value[0] for each in leaves if not each.value[1]))
        values = signals_of({} if first is None else first, names, only=False)
        values = [math.nan if each is None else each for each in values]
        arrays = map(numbers, values, names)
        is_table = any(each.size not in (1, memory.count) for each in arrays)
        if is_table and any(each.value[1] for each in leaves):
            raise ValueError("with lags, predict takes the signals of the next sample alone")
        now = dict(zip(names, _columns(names, values, (-1,) * is_table + self.lead), strict=True))
        known: dict[Node, Any] = dict(zip(equation.parameters, memory.read("theta")[:, 0].T, strict=True))
        ring, next_row = memory.read("ring"), memory.read("lag_rows").astype(int) + 1
        for leaf in leaves:
            name, lag = leaf.value
            cells = ((next_row - lag) * len(equation.signals) + equation.signals.index(name)) % ring.shape[1]
            known[leaf] = (
                ring[np.arange(len(ring)), cells] if lag else now[name].reshape(*(-1,) * is_table, len(ring))
            )
        value, *slopes = np.broadcast_arrays(*evaluate(self._predicting, known), next_row)[:-1]
        return value[..., None], np.stack(slopes, axis=-1)

    @cached_property
    def _predicting(self) -> list[Node]:
        prediction = self.spec.equation.prediction
        assert prediction is not None
        return [prediction, *gradient(prediction, self.spec.equation.parameters)]


def _columns(names: Any, values: list[Any], lead: tuple[int, ...]) -> list[Array]:
    """Each signal shaped as `lead`. A bank's members may share one, such as the current through its cells."""
    columns, times = [], lead[:1] == (-1,)
    for name, value in zip(names, values, strict=True):
        label, is_packed = f"the signal {name!r}", isinstance(value, PACKED)
        array = numbers(math.nan if value is None else value, label, True)
        is_shared = len(lead) > times and not is_packed and array.ndim == times
        columns.append(array[..., None] if is_shared else shaped(value if is_packed else array, label, lead))
        if times and len(columns[-1]) != len(columns[0]):
            raise ValueError(
                f"{label} has {len(columns[-1]):,} rows, and {names[0]!r} has {len(columns[0]):,}"
            )
    full = (len(columns[0]), *lead[1:]) if times and columns else lead
    return [np.broadcast_to(column, full) for column in columns]
