"""What every estimator's description holds: its start, how it tracks, and its limits."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np

from ..arrays import Array, numbers, shaped
from ..checks import positive, whole_number
from ..language.derived import checked_definitions
from ..language.parsing import listed, suggestion
from .derived import Quantities, shared_quantities

MAX_PARAMETERS = 4096
MAX_OUTPUTS = 256
MAX_WINDOW = 10_000_000
MAX_COUNT = 10_000_000
MAX_NAME_LENGTH = 200
LEAST_FORGETTING = 1e-100

# The ways to follow a changing plant. An estimator has at most one.
TRACKING = ("forgetting", "window", "drift", "memory_seconds")
RESETS = ("reset_every", "reset_above_innovation", "reset_below_trace", "reset_on_change")


class Spec(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    cache_hash=True,
    tag_field="model",
):
    """The options that all models share. docs/estimators.md explains each."""

    forgetting: float | Literal["auto"] = 1.0
    guard: bool = True
    window: int | None = None
    drift: Any = None
    memory_seconds: float | None = None
    robust: bool = False
    tolerance: float = 0.1
    theta0: Any = None
    P0: Any = None
    noise_variance: float | None = None
    lower: Any = None
    upper: Any = None
    reset_every: int | None = None
    reset_above_innovation: float | None = None
    reset_below_trace: float | None = None
    reset_on_change: bool = False
    names: tuple[str, ...] | None = None
    derived: Any = None  # given as a map of names to expressions, and kept as pairs
    count: int | None = None

    input_field: ClassVar[str] = "phi"
    model_fields: ClassVar[tuple[str, ...]] = ()  # further arrays that each sample carries

    @property
    def parameters(self) -> int:
        """n, the length of φ."""
        raise NotImplementedError

    @property
    def output_count(self) -> int:
        return 1

    @property
    def model(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def theta_shape(self) -> tuple[int, ...]:
        return (self.parameters,) if self.output_count == 1 else (self.output_count, self.parameters)

    @property
    def sample_fields(self) -> tuple[str, ...]:
        return self.model_fields if self.count is None else (*self.model_fields, "members")

    @property
    def has_lags(self) -> bool:
        """Whether a sample builds on those before it, so that a gap matters."""
        return self.input_field == "u"

    @property
    def usual_start(self) -> float:
        """A parameter's value where `theta0` gives none."""
        return 0.0

    def default_names(self) -> tuple[str, ...]:
        return tuple(f"theta{index + 1}" for index in range(self.parameters))

    def to_dict(self) -> dict[str, Any]:
        """Plain values that `parse_spec` takes, with the defaults left out."""
        options = dict(msgspec.msgpack.decode(msgspec.msgpack.encode(self)))
        return options | {"derived": dict(self.derived)} if self.derived else options

    def quantities(self) -> Quantities:
        """Those of `derived`, and a dynamic model's own."""
        defaults = self.default_names() if self.derived else ()
        names = self.names if self.derived and self.names else defaults
        dynamics = (getattr(self, name, None) for name in ("structure", "sample_time", "finds_delay"))
        return shared_quantities(self.derived or (), names, defaults, *dynamics)

    def chosen(self, options: Iterable[str]) -> list[str]:
        """Those of `options` that differ from their defaults."""
        defaults = dict(zip(self.__struct_fields__[::-1], self.__struct_defaults__[::-1], strict=False))
        return [name for name in options if getattr(self, name) != defaults.get(name)]

    def refuse(self, subject: str, options: Iterable[str], reason: str) -> None:
        for name in self.chosen(options):
            raise ValueError(f"{subject} can't be combined with {name}: {reason}")

    def __post_init__(self) -> None:
        whole_number("n", self.parameters, 1, MAX_PARAMETERS)
        whole_number("outputs", self.output_count, 1, MAX_OUTPUTS)
        check_given(self, whole_number, "count", 1, MAX_COUNT)
        check_given(self, whole_number, "window", self.parameters, MAX_WINDOW)
        check_given(self, whole_number, "reset_every", 1, 2**53)
        if self.forgetting != "auto":
            check_forgetting(self.forgetting)
        for name in ("memory_seconds", "noise_variance", "reset_above_innovation", "reset_below_trace"):
            check_given(self, positive, name)
        if not 0 < self.tolerance < 1:
            raise ValueError(f"tolerance is a share of the response, between 0 and 1, not {self.tolerance}")
        if self.names is not None:
            check_names("names", self.names, self.parameters)
        self._check_arrays()
        self._check_combination()
        if self.derived is not None:
            msgspec.structs.force_setattr(self, "derived", checked_definitions(self.derived) or None)
            self.quantities()

    def _check_arrays(self) -> None:
        for name in ("lower", "upper", "theta0"):
            if (value := getattr(self, name)) is not None:
                open_end = {"lower": -math.inf, "upper": math.inf}.get(name, self.usual_start)
                if isinstance(value, Mapping):
                    value = self._in_order(name, value, open_end)
                array = self.per_parameter(name, value)
                if not (np.isfinite(array) | (array == open_end)).all():
                    raise ValueError(f"{name} must hold finite numbers")
                self.keep(name, array)
        if self.lower is not None or self.upper is not None:
            lower, upper = self.bounds()
            if (lower > upper).any():
                raise ValueError("lower must not exceed upper")
            if self.theta0 is not None and not ((lower <= self.theta0) & (self.theta0 <= upper)).all():
                raise ValueError("theta0 must lie between lower and upper")
        for name in ("P0", "drift"):
            if (value := getattr(self, name)) is not None:
                self.keep(name, checked_covariance(name, value, self.parameters, singular=name == "drift"))

    def _in_order(self, option: str, by_name: Mapping[str, Any], otherwise: float) -> list[Any]:
        """Values that were given for some parameters by name. The others start inside their bounds."""
        names = self.names or self.default_names()
        for name in by_name.keys() - set(names):
            raise ValueError(
                f"{option}: {name!r} is no parameter{suggestion(name, names)}; they are {listed(names)}"
            )
        others = (
            np.clip(otherwise, *self.bounds()).reshape(-1, len(names))[0]
            if option == "theta0"
            else [otherwise] * len(names)
        )
        return [by_name.get(name, other) for name, other in zip(names, others, strict=True)]

    def _check_combination(self) -> None:
        for first in self.chosen(TRACKING)[:1]:
            others = [name for name in TRACKING if name != first]
            self.refuse(first, others, "each is a way to track, so choose one")
        if self.window is not None:
            self.refuse("window", ("P0", *RESETS), "the estimate is the fit to the window's samples alone")
        if self.forgetting == "auto":
            self.refuse('forgetting="auto"', ("guard", *RESETS), "it guards and resets by itself")

    def per_parameter(self, name: str, value: Any) -> Array:
        """`value` in θ's shape. One number stands for all, and one row for every output."""
        array = numbers(value, name)
        if array.size != 1:
            array = shaped(
                value, name, self.theta_shape[-1:] if array.size == self.parameters else self.theta_shape
            )
        return np.broadcast_to(array.reshape(()) if array.size == 1 else array, self.theta_shape)

    def bounds(self) -> tuple[Array, Array]:
        lower = self.per_parameter("lower", -math.inf if self.lower is None else self.lower)
        return lower, self.per_parameter("upper", math.inf if self.upper is None else self.upper)

    def keep(self, name: str, array: Array) -> None:
        """Hold an array as nested tuples, so that specs compare and hash."""
        msgspec.structs.force_setattr(self, name, _tuples(array.tolist()))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def check_names(option: str, names: tuple[str, ...], count: int) -> None:
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"{option} must hold {count} different names")
    if not all(0 < len(name) <= MAX_NAME_LENGTH for name in names):
        raise ValueError(f"{option} must have 1 to {MAX_NAME_LENGTH} characters each")


def check_given(spec: Spec, check: Callable[..., Any], name: str, *limits: int) -> None:
    """Check an option, unless it was left out."""
    if (value := getattr(spec, name)) is not None:
        check(name, value, *limits)


def check_forgetting(value: float) -> None:
    if not LEAST_FORGETTING < value <= 1:
        raise ValueError(f'forgetting must be above 0 and at most 1, or "auto", not {value}')


def checked_covariance(name: str, value: Any, size: int, *, singular: bool = False) -> Array:
    """A diagonal as a vector, or a full symmetric matrix. `singular` admits directions of no variance."""
    array = numbers(value, name)
    if array.size == 1:
        array = np.full(size, array.item())
    else:
        array = shaped(value, name, (size,) if array.size == size else (size, size))
    diagonal = array if array.ndim == 1 else array.diagonal()
    if not (np.abs(array) < 1e150).all():
        raise ValueError(f"{name} must hold finite numbers below 1e150")
    kind = "positive semidefinite" if singular else "positive definite"
    if (diagonal < 0).any() or not (singular or diagonal.all()):
        raise ValueError(f"{name} must be {kind}, but its diagonal holds {diagonal.min()}")
    if array.ndim == 1:
        return array
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    correlation = array / np.outer(scale, scale)
    if np.abs(correlation - correlation.T).max() > 1e-8:
        raise ValueError(f"{name} must be symmetric")
    if np.linalg.eigvalsh(correlation)[0] <= (-1e-10 if singular else 1e-15):
        raise ValueError(f"{name} must be {kind}")
    return (array + array.T) / 2
