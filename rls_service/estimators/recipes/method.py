"""What differs from model to model. `Estimator` and `Bank` are the same for all of them."""

import collections
import copy
import functools
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...arrays import Array, shaped
from ...kernels.formula import tape
from ...kernels.native.layout import Layout
from ...kernels.native.memory import Memory
from ...kernels.native.program import Program
from ...kernels.native.recipe import Recipe
from ...kernels.native.simd import LANES
from ...kernels.verdict.uncertainty import report_widening
from ...snapshot import StoredSection
from ...spec import Spec
from ...status import OK, TOO_FEW, WARMING_UP
from . import derived, tracking, uncertainty
from .costs import Costs, costs_of

if TYPE_CHECKING:
    from ...model import Model

# Past this n an estimator fills the SIMD vectors by itself.
_INTERLEAVED_UP_TO = 12
_SMALL_STATE = 50_000  # cells, as for n = 300


class Method:
    """Plain regression, and the base of the other models. One is shared by all estimators of a spec."""

    registry: ClassVar[dict[type[Spec], type["Method"]]] = {}

    def __init_subclass__(cls, *, spec: type[Spec] | None = None) -> None:
        if spec is not None:
            Method.registry[spec] = cls

    def __init__(self, spec: Spec, *, sized: bool) -> None:
        self.spec, self.sized = spec, sized
        settings = {"n": spec.parameters, "outputs": spec.output_count}
        recipe = Recipe(settings | {"given_size": spec.parameters, "given_is_phi": True})
        self.assemble(recipe)
        self.quantities = spec.quantities()
        if self.quantities.expressions:
            derived.add_quantities(recipe, self.quantities)
            self.add_mixing(recipe)
        if recipe.tape.starts:
            _add_tape(recipe)
        recipe.constants["tolerance"] = spec.tolerance
        recipe.commands.append(report_widening)
        interleaved = (spec.count or 1) >= LANES and spec.parameters <= _INTERLEAVED_UP_TO
        self.layout = Layout(recipe, interleaved=interleaved and not recipe.stages)
        self.program = Program(self.layout, sized=sized, single=spec.count is None)
        self.lead = () if spec.count is None else (spec.count,)
        self.y_shape = spec.theta_shape[:-1]

    def for_count(self, count: int) -> Self:
        """For a bank of another size, with this one's layout, so that nothing has to be compiled."""
        other = copy.copy(self)
        other.spec, other.lead = msgspec.structs.replace(self.spec, count=count), (count,)
        for cached in ("spec_dict", "sections", "costs"):
            vars(other).pop(cached, None)
        return other

    def assemble(self, recipe: Recipe) -> None:
        tracking.add_options(recipe, self.spec)

    def sample_arrays(
        self, first: Any, y: Any, lead: tuple[int, ...], fields: dict[str, Any]
    ) -> tuple[Array, Array]:
        """What `given` and `measured` make of the samples. A block's `lead` starts with -1."""
        if y is None:
            raise TypeError("y is missing: y must hold numbers, or NaN for a lost one")
        y = self.measured(y, lead, fields)
        if lead[:1] == (-1,):
            return self.given(first, (len(y), *lead[1:]), fields), y
        return self.given(self.stands_in_for_input(lead) if first is None else first, lead, fields), y

    def measured(self, y: Any, lead: tuple[int, ...], fields: dict[str, Any]) -> Array:
        """The samples' y. `lead` may start with -1, and what is left in `fields` reaches `given`."""
        return shaped(y, "y", lead + self.y_shape)

    def innovations(self, given: Array, raw: Array) -> Array:
        """What users get of the innovations that the step wrote."""
        return raw

    def given(self, first: Any, lead: tuple[int, ...], fields: dict[str, Any]) -> Array:
        """The samples' φ or u, followed by their `fields`, shaped (*lead, given_size)."""
        return shaped(first, self.spec.input_field, (*lead, self.layout.settings["given_size"]))

    def regressors(self, memory: Memory, first: Any) -> Array:
        """φ for `predict`, shaped (..., members, n)."""
        if first is None:
            raise TypeError("predict needs phi")
        shape = (*self.lead, self.spec.parameters)
        phi = shaped(first, "phi", (-1, *shape))
        one_sample = len(phi) == 1 and np.ndim(first) <= len(shape)
        return phi.reshape(*(() if one_sample else (len(phi),)), memory.count, -1)

    def prediction(self, memory: Memory, first: Any) -> tuple[Array, Array]:
        """The predicted y, shaped (..., members, outputs), and its `regressors`."""
        rows = self.regressors(memory, first)
        return np.einsum("...kj,koj->...ko", rows, memory.read("theta")), rows

    def covariance_root(self, memory: Memory) -> Array:
        """S with P = S·Sᵀ, apart from the directions that are still diffuse."""
        return uncertainty.finite_root(memory)

    def add_mixing(self, recipe: Recipe) -> None:
        """A method with a `covariance_root` of its own tells the kernels of derived quantities the same."""

    def undetermined(self, memory: Memory) -> NDArray[np.bool_]:
        return uncertainty.undetermined(memory)

    def noise_variance(self, memory: Memory) -> Array:
        return uncertainty.noise_variance(self.layout, memory)

    def new_sample_noise(self) -> float:
        """The variance of a new y, over `noise_variance`."""
        return 1.0

    def widening(self, memory: Memory) -> tuple[Array, Array]:
        """Each variance over what white noise gives, (members, outputs, n), and its degrees of freedom."""
        found = np.empty((memory.count, self.spec.output_count * self.spec.parameters + 1))
        self.program.ask(report_widening, memory.handle, found)
        return found[:, :-1].reshape(memory.count, -1, self.spec.parameters), found[:, -1]

    def degrees_of_freedom(self, memory: Memory) -> Array:
        known = self.layout.settings.get("noise_is_known")
        return np.minimum(np.inf if known else memory.read("freedom"), self.widening(memory)[1])

    def set_theta(self, memory: Memory, theta: Array, members: Any) -> None:
        if self.spec.window is not None:
            raise ValueError(
                "theta can't be set with window: the estimate is the fit to the window's samples"
            )
        for name in {"theta", "free_theta", "anchor", "last_theta"} & self.layout.saved.keys():
            memory.write(name, theta, members)
        # No data have confirmed this θ, and those in the window tested another.
        confirmed = members[memory.read("verdict", members) == OK]
        memory.write("verdict", WARMING_UP, confirmed)
        memory.write("findings", TOO_FEW, confirmed)
        memory.write("idle", -1.0, members)

    def refitted(self, stored: dict[str, Array]) -> dict[str, Array]:
        """A snapshot's arrays, with any that another release sized differently brought to size."""
        return stored

    def mark_gap(self, memory: Memory, members: Any) -> None:
        """Samples were lost. That matters only to a model with lags."""

    def set_input(self, memory: Memory, u: Any, members: Any) -> None:
        raise TypeError(f"the model {self.spec.model!r} has no input u")

    def has_input(self, memory: Memory, members: Any) -> bool:
        """Whether any of these members holds a u for its latest sample."""
        return False

    def stands_in_for_input(self, lead: tuple[int, ...]) -> Array:
        """What `update(None, y)` gives in place of the input that comes later."""
        raise TypeError(f"{self.spec.input_field} is missing")

    def delays(self, memory: Memory, trusted: bool = False) -> Any:
        """Each input's nk, now or at the trusted estimate: (members, inputs)."""
        return np.empty((memory.count, 0), int)

    def model(self, theta: Array, noise_variance: Any, delays: Any = None) -> "Model":
        raise TypeError(f"the model {self.spec.model!r} is a regression, and has no transfer function")

    @functools.cached_property
    def costs(self) -> Costs:
        return costs_of(self.spec, self.layout)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.spec.names or self.spec.default_names()

    @functools.cached_property
    def spec_dict(self) -> dict[str, Any]:
        return self.spec.to_dict()

    @functools.cached_property
    def sections(self) -> tuple[StoredSection, ...]:
        shapes = {name: (*self.lead, *cells.shape) for name, cells in self.layout.saved.items()}
        return tuple(
            StoredSection(
                section.name, section.version, tuple((each.name, shapes[each.name]) for each in fields)
            )
            for section, fields in self.layout.sections.items()
        )

    @functools.cached_property
    def blame_cells(self) -> NDArray[np.intp]:
        """A single estimator's cells that say which parameters its reasons are about."""
        names = {"blamed", "diffuse", "binding", "singular"} & self.layout.saved.keys()
        return np.concatenate([self.layout.saved[name].ravel() for name in names])

    @functools.cached_property
    def saved_cells(self) -> NDArray[np.intp]:
        """A single estimator's cells in a snapshot's order."""
        return np.concatenate([cells.ravel() for cells in self.layout.saved.values()])


def _add_tape(recipe: Recipe) -> None:
    instructions, starts = recipe.tape.instructions, recipe.tape.starts
    recipe.settings |= {"tape_size": 4 * len(instructions), "register_count": len(starts)}
    recipe.constants |= {"tape": instructions, "register_starts": starts}
    recipe.fields += tape.FIELDS
    recipe.called["run_function"] = (tape.run_function, int)


_in_use: weakref.WeakValueDictionary[tuple[Spec, bool], Method] = weakref.WeakValueDictionary()
_recent: collections.deque[Method] = collections.deque(maxlen=64)


def method_for(spec: Spec, sized: bool) -> Method:
    method = _in_use.get((spec, sized))
    if method is None:
        kinds = (Method.registry[kind] for kind in type(spec).__mro__ if kind in Method.registry)
        method = _in_use[spec, sized] = next(kinds, Method)(spec, sized=sized)
        # A large one's tables go with its last estimator.
        if method.layout.state_size <= _SMALL_STATE:
            _recent.append(method)
    return method
