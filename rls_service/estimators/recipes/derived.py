"""The recipe of derived quantities, and reading them from the state."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Array
from ...kernels.native.memory import Memory
from ...kernels.native.recipe import Recipe
from ...kernels.verdict import derived, quantity_steps, trusted
from ...language.expression import evaluate, parameter
from ...packing import plain
from ...quantities import NO_QUANTITIES, Derived
from ...spec.built_ins import found_delay
from ...spec.derived import Quantities
from . import uncertainty

if TYPE_CHECKING:
    from .method import Method


def add_quantities(recipe: Recipe, quantities: Quantities) -> None:
    values, tape = list(quantities.expressions.values()), recipe.tape
    slopes = [slope for each in quantities.slopes for slope in each.values()]
    known = tape.reserve(map(parameter, range(recipe.settings["n"])))
    if recipe.settings.get("finds_delay"):
        known |= tape.reserve(map(found_delay, range(recipe.settings["inputs"])))
        recipe.called["load_delays"] = (derived.load_delays, int)
    start, stop, registers = tape.add([*values, *slopes], known)
    recipe.settings |= {
        "quantity_count": len(values),
        "quantity_ends": len(values) + 1,
        "slope_count": len(slopes),
        "quantities_start": start,
        "quantities_stop": stop,
        "first_theta_register": known[parameter(0)],
        "keeps_covariance": True,
        "mixing_rows": 0,
    }
    recipe.constants |= {
        "quantity_registers": [registers[each] for each in values],
        "first_slopes": [0, *itertools.accumulate(map(len, quantities.slopes))],
        "slope_registers": [registers[each] for each in slopes],
        "slope_positions": [position for each in quantities.slopes for position in each],
    }
    recipe.fields += (*derived.FIELDS, *trusted.COVARIANCE_FIELDS)
    recipe.commands.append(derived.report_quantities)
    if recipe.factored and any(len(each) > 1 for each in quantities.slopes):
        recipe.fields += quantity_steps.FIELDS
        recipe.called["measure_quantities"] = (quantity_steps.measure_quantities,)


def _question(method: "Method", count: int, of_trusted: bool) -> Array:
    """A row for each member, as `report_quantities` takes it."""
    rows = np.empty((count, 1 + 2 * method.spec.output_count * len(method.quantities.expressions)))
    rows[:, 0] = of_trusted
    return rows


def read_derived(method: "Method", memory: Memory, of_trusted: bool, members: Any = None) -> Derived:
    """At the present estimate, or at the trusted one. Only there can a bank's `members` be chosen."""
    if not method.quantities.expressions:
        return NO_QUANTITIES
    rows = _question(method, memory.count if members is None else len(members), of_trusted)
    method.program.ask(derived.report_quantities, memory.handle, rows, members)
    found = rows[:, 1:].reshape(len(rows), method.spec.output_count, -1, 2).transpose(2, 3, 0, 1).copy()
    if not of_trusted:
        _mark_undetermined(method, memory, found)
    numbers = found.reshape(2 * len(found), *(len(rows),) * len(method.lead), *method.y_shape)
    return Derived(_places(method, 0), list(numbers) if numbers.ndim > 1 else numbers.tolist())


def _places(method: "Method", first: int) -> dict[str, int]:
    return {name: first + 2 * index for index, name in enumerate(method.quantities.expressions)}


def plain_derived(quantities: Derived, binary: bool, bulk: bool) -> dict[str, list[Any]]:
    """As the protocol has them. Arrays are lists, or float64 bytes."""
    return {
        name: [each if type(each) is float else plain(each, binary, bulk) for each in pair]
        for name, pair in quantities.items()
    }


def _mark_undetermined(method: "Method", memory: Memory, found: Array) -> None:
    """The error is infinite along a diffuse direction. A sum of parameters may be known though none is.

    `found` is (quantities, value and error, members, outputs).
    """
    unknown = method.undetermined(memory)
    if not unknown.any():
        return
    theta = memory.read("theta").T  # (n, outputs, members)
    known = {parameter(position): values for position, values in enumerate(theta)}
    known |= {found_delay(channel): nk for channel, nk in enumerate(method.delays(memory).T)}
    for (value, stderr), slopes in zip(found, method.quantities.slopes, strict=True):
        direction = np.zeros(theta.shape)
        for position, slope in zip(slopes, evaluate(slopes.values(), known), strict=True):
            direction[position] = np.where(slope == 0, 1.0, slope)  # a·b is flat at an unknown (0, 0)
        direction = np.where(unknown, direction.transpose(1, 2, 0), 0.0)
        if method.layout.settings["mixing_rows"]:  # its directions are not those of U
            reaches = direction.any(axis=-1)
        else:
            reaches = uncertainty.reaches_diffuse(memory, np.nan_to_num(direction, nan=1, posinf=1, neginf=1))
        stderr[reaches.T & ~np.isnan(value)] = np.inf


def reader(method: "Method", memory: Memory) -> Callable[[], Derived]:
    """`read_derived` at the present estimate, with the look-ups done for a control loop."""
    in_general = partial(read_derived, method, memory, False)
    if method.lead or method.y_shape or not method.quantities.expressions:
        return in_general
    (row,) = _question(method, 1, False)
    report = method.program.bound_command(derived.report_quantities, memory.handle, 0, row)
    places, numbers, cells = _places(method, 1), row.tolist, memory.cells.data
    diffuse = method.layout.offsets["undetermined"]
    singular = method.layout.offsets.get("singular", diffuse)

    def read() -> Derived:
        if cells[diffuse] or cells[singular]:
            return in_general()
        report()
        return Derived(places, numbers())

    return read
