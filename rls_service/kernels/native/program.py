"""A layout joined with its compiled code."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike, NDArray

from ..core import drivers
from ..core.diffuse import begin
from ..core.overwhelming import correct_by_information
from ..core.step import assimilate_carefully, screen
from ..dynamic.lags import build_regressor
from ..tracking import discarding, first_samples, holding, outliers
from ..verdict import hearing, review
from . import jit
from .buffers import KNOWN_OBJECTS, Buffer, Object
from .fields import FIELDS
from .layout import Layout
from .recipe import Stage, check_declared
from .state import Form, State

# Up to these n, compiling the size in is worth a few seconds, once.
SIZED_UP_TO = 32
SIZED_LANES_UP_TO = SIZED_STAGES_UP_TO = 8

_UNUSED = tuple(
    (name, 0) for name in ("before_count", "after_count", "last_count", "needs_time", "given_states_size")
)
_NO_STAGES = (*_UNUSED, ("given_is_phi", 1))
_ONLY_LAGS = (*_UNUSED, ("given_is_phi", 0), ("gathers", 1))
_BLOCK = (types.NamedUniTuple(Buffer, len(drivers.Arrays._fields), drivers.Arrays), *[types.int64] * 5)
_OWN_CONSTANTS = ("known_objects", "before", "after", "last", "present")
_NOTHING = np.empty(0)
_SCALARS = {int: types.int64, float: types.float64}


class Program:
    """`sized` compiles for this n; otherwise every n shares one copy of the machine code."""

    def __init__(self, layout: Layout, *, sized: bool, single: bool) -> None:
        self.layout = layout
        recipe, interleaved = layout.recipe, layout.interleaved
        limit = SIZED_LANES_UP_TO if interleaved else SIZED_UP_TO
        sized = (
            sized and recipe.factored and layout.settings["n"] <= limit and layout.settings["outputs"] == 1
        )
        self._any_size = State(Form(interleaved, layout.pins(sized=False)))
        fitted = State(Form(interleaved, layout.pins(sized=sized)))
        # Stages are many, so they are compiled for a size only where their loops' overhead would show.
        small = sized and not interleaved and layout.settings["n"] <= SIZED_STAGES_UP_TO
        self._staged = (
            State(Form(False, layout.pins(sized=True) + layout.ring_pins())) if small else self._any_size
        )
        if not recipe.stages and sized:
            fitted = State(Form(interleaved, fitted.form.pins + _NO_STAGES))
        elif small and recipe.stages == [build_regressor]:
            fitted = State(Form(False, self._staged.form.pins + _ONLY_LAGS))
        reviewed = (
            State(Form(False, layout.pins(sized=True))) if sized and not interleaved else self._any_size
        )
        self._parts: dict[str, tuple[Any, ...]] = {
            "advance": (drivers.advance, self._any_size if interleaved else fitted, *_BLOCK),
            "review_excitation": (review.review_excitation, reviewed),
            "review_verdict": (review.review_verdict, reviewed),
            "hear_faint_signals": (hearing.hear_faint_signals, self._any_size),
            "hold": (holding.hold, self._any_size),
            "free_constant": (discarding.free_constant, self._any_size),
            "restart_if_spoiled": (first_samples.restart_if_spoiled, self._any_size),
            "shorten_memory": (holding.shorten_memory, self._any_size),
            "loosen": (discarding.loosen, self._any_size, types.int64, types.float64),
            "let_go": (holding.let_go, self._any_size),
            "screen_outlier": (outliers.screen_outlier, self._any_size, types.float64),
            "assimilate": (assimilate_carefully, self._any_size),
            "screen": (screen, self._any_size),
            "correct_by_information": (correct_by_information, self._any_size),
            "begin": (begin, self._any_size),
            "dispatch": (drivers.dispatch, self._any_size, *[types.int64] * 3, Buffer, types.int64),
        }
        for name, (stage, *arguments) in recipe.called.items():
            self._parts[name] = (stage, self._staged, *(_SCALARS[kind] for kind in arguments))
        if interleaved:
            self._parts["advance_lanes"] = (drivers.advance_lanes, fitted.viewed(alone=False), *_BLOCK)
            for half in (review.review_excitation, review.review_verdict):
                self._parts[f"{half.__name__}_lanes"] = (half, fitted.viewed(alone=False))
        # Reading Python's objects by address has no interpreted form, so Python then converts them itself.
        direct = single and not jit.INTERPRETED
        self._update = (drivers.update, self._any_size, *[Object] * 4) if direct else None
        provided = dict.fromkeys((*layout.offsets, *self._parts, *recipe.constants, *_OWN_CONSTANTS), 1)
        check_declared((part[0] for part in self._everything()), provided | layout.settings)

    def _everything(self) -> Iterator[tuple[Any, ...]]:
        recipe = self.layout.recipe
        yield from self._parts.values()
        yield from ((stage, self._staged) for stage in recipe.stages)
        yield from ((stage, self._any_size) for stage in recipe.commands)
        if self._update:
            yield self._update

    def is_loaded(self) -> bool:
        return all(jit.is_loaded(*part) for part in self._everything())

    def load(self) -> None:
        for part in self._everything():
            jit.load(*part, nogil=len(part) > len(_BLOCK))

    @cached_property
    def advance(self) -> Callable[..., int]:
        return jit.load(*self._parts["advance_lanes" if self.layout.interleaved else "advance"]).function

    @cached_property
    def update(self) -> Callable[..., float]:
        return jit.load(*self._update).function if self._update else lambda *_: drivers.UNREAD

    def command(self, stage: Stage, handle: Any, member: int) -> None:
        """Run one of the recipe's commands on one estimator."""
        self.bound_command(stage, handle, member)()

    def bound_command(
        self, stage: Stage, handle: Any, member: int, results: NDArray[np.float64] = _NOTHING
    ) -> Callable[[], int]:
        """`command` with the look-ups done, for one that a control loop calls."""
        return partial(
            self._dispatch, handle, jit.load(stage, self._any_size).address, member, member + 1, results, 0
        )

    def ask(
        self, stage: Stage, handle: Any, results: NDArray[np.float64], members: Any = None
    ) -> NDArray[np.float64]:
        """Run a command on every estimator, or on `members`, each filling its own row of `results`."""
        address = jit.load(stage, self._any_size).address
        if members is None:
            self._dispatch(handle, address, 0, len(results), results, results[0].size)
        else:
            for member, row in zip(members.tolist(), results, strict=True):
                self._dispatch(handle, address, member, member + 1, row, 0)
        return results

    @cached_property
    def _dispatch(self) -> Callable[..., int]:
        return jit.load(*self._parts["dispatch"]).function

    @cached_property
    def tables(self) -> tuple[dict[str, int], NDArray[np.int64]]:
        """Each field's offset or setting's value, and the *plan*: those by slot, then the constants."""
        self.load()
        recipe = self.layout.recipe
        entries = self.layout.settings | self.layout.offsets | {"fresh": self.layout.fresh.ctypes.data}
        entries |= {name: jit.load(*part).address for name, part in self._parts.items()}
        constants: dict[str, ArrayLike] = recipe.constants | {
            "known_objects": list(map(id, KNOWN_OBJECTS)),
            "present": 1.0,
        }
        for name, stages in recipe.stage_lists.items():
            constants[name] = [jit.load(stage, self._staged).address for stage in stages]
        parts = [np.zeros(len(FIELDS), np.int64)]
        for name, values in constants.items():
            array = np.asarray(values, np.int64 if FIELDS[name].integer else np.float64)
            if FIELDS[name].shape[-1:] == ("n",):
                shape = self.layout.stored_shape(FIELDS[name])
                array = np.broadcast_to(array, (*shape[:-1], self.layout.settings["n"]))
                array = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, shape[-1] - array.shape[-1])])
            entries[name] = sum(map(len, parts))
            parts.append(array.ravel().view(np.int64))
        for name, value in entries.items():
            parts[0][FIELDS[name].slot] = value
        return entries, np.concatenate(parts)

    @cached_property
    def plan_address(self) -> int:
        return self.tables[1].ctypes.data
