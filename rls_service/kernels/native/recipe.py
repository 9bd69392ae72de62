"""What a model and its options ask of the kernels: fields, constants, and stages in named phases."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from types import FunctionType
from typing import Any

from numpy.typing import ArrayLike

from ...language.tape import Tape
from .fields import FIELDS, Field

Stage = Callable[..., Any]


class Phase(IntEnum):
    """When a stage runs. Within a phase, stages don't depend on each other."""

    # Before the update. Each returns PROCEED, or ends the sample as TAKEN or MISSING.
    ARRIVE = auto()  # look at the sample with the θ that users see
    RELEASE = auto()  # swap that θ for the one that the recursion runs on
    BUILD = auto()  # form φ
    FILTER = auto()
    AGE = auto()  # read the clock
    OWN_UPDATE = auto()  # for a method that doesn't take a sample as one row of least squares
    # After every sample. `s.updated` tells whether it reached θ.
    STEP = auto()  # finish or measure θ's step, while the gain is still this sample's
    TRACK = auto()  # forget by other means than λ
    RESET = auto()
    # After the guard has held what is quiet, and before the verdict.
    REVISE = auto()  # bring what the method derives from θ up to date
    PUBLISH = auto()  # form the θ that users see


@dataclass
class Recipe:
    settings: dict[str, int]
    fields: list[Field] = field(default_factory=list)
    constants: dict[str, ArrayLike] = field(default_factory=dict)
    starts: dict[str, ArrayLike] = field(default_factory=dict)  # where a field's own start won't do
    # Functions that stages `call`, with their arguments after the state, by the setting for the address.
    called: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    commands: list[Stage] = field(default_factory=list)  # called from Python
    factored: bool = True  # False if a stage brings its own gain and there is no U
    tape: Tape = field(default_factory=Tape)  # whatever is computed from formulas
    phases: dict[Phase, list[Stage]] = field(default_factory=lambda: {phase: [] for phase in Phase})

    def add(self, phase: Phase, stage: Stage) -> None:
        self.phases[phase].append(stage)

    @property
    def stride(self) -> int:
        """The samples for each row of least squares."""
        return self.settings.get("skips", 0) + 1

    @property
    def stages(self) -> list[Stage]:
        return [stage for stages in self.phases.values() for stage in stages]

    @property
    def stage_lists(self) -> dict[str, list[Stage]]:
        """The three lists that the step runs through."""
        lists: dict[str, list[Stage]] = {"before": [], "after": [], "last": []}
        for phase, stages in self.phases.items():
            lists["before" if phase < Phase.STEP else "after" if phase < Phase.REVISE else "last"] += stages
        return lists


@functools.cache
def fields_used(function: Any) -> frozenset[str]:
    """The fields that a kernel names, itself or in the functions that it inlines."""
    names = set(function.__code__.co_names)
    used = names & FIELDS.keys()
    for name in names:
        callee = function.__globals__.get(name)
        callee = getattr(callee, "py_func", callee)
        if isinstance(callee, FunctionType) and getattr(callee, "is_inlined", False):
            used |= fields_used(callee)
    return frozenset(used)


def check_declared(functions: Iterable[Stage], declared: Mapping[str, Any]) -> None:
    """Compiled code checks no offset, so a field that was left out would alias another."""
    for function in functions:
        for name in sorted(fields_used(function) - declared.keys()):
            switch = FIELDS[name].only_if
            if switch is None or declared.get(switch):
                raise LookupError(f"{function.__name__} uses the field {name!r}, which the recipe leaves out")
