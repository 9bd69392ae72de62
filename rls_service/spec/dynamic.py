"""Descriptions of dynamic models, whose φ is built from past inputs and outputs."""

import functools
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np

from ..arrays import Array, numbers
from ..checks import positive, whole_number
from ..model.structure import Structure
from .options import RESETS, Spec, check_given

Orders = int | tuple[int, ...]  # one for all inputs, or one for each
Delays = Orders | Literal["auto"]

DEFAULT_MAX_DELAY, MAX_DELAY = 30, 256  # the largest nk that "auto" considers
MAX_SEARCHED_PARAMETERS = 64
MAX_PREFILTER = 1024  # coefficients
MAX_CORRELATION_LAGS = 10_000

_STRUCTURE = ("na", "nb", "nk", "nc", "nd", "nf", "offset", "outputs", "degree")
_structure = functools.lru_cache(maxsize=1024)(Structure)


class DynamicSpec(Spec, frozen=True, kw_only=True):
    """A subclass declares those of `Structure`'s orders that it has."""

    offset: bool = False
    sample_time: float | None = None
    prefilter: Any = None  # (numerator, denominator) in powers of q⁻¹, or a numerator alone

    input_field: ClassVar[str] = "u"
    refused: ClassVar[dict[str, str]] = {}  # options that make no sense for the model, and why

    @property
    def finds_delay(self) -> bool:
        return getattr(self, "nk", None) == "auto"

    @property
    def longest_delay(self) -> int:
        """The largest nk that "auto" considers."""
        return getattr(self, "max_delay", None) or DEFAULT_MAX_DELAY

    @property
    def structure(self) -> Structure:
        """With nk="auto" it has the delay that the search starts from, which is 1."""
        return self.structure_at(None)

    def structure_at(self, delays: Any) -> Structure:
        """The structure once nk="auto" has found these delays, one for each input. Any other nk stays."""
        orders = {name: getattr(self, name) for name in _STRUCTURE if hasattr(self, name)}
        if self.finds_delay:
            orders["nk"] = 1 if delays is None else tuple(map(int, np.ravel(delays)))
        return _structure(**orders)

    @property
    def parameters(self) -> int:
        return self.structure.n

    @property
    def output_count(self) -> int:
        return self.structure.outputs

    def default_names(self) -> tuple[str, ...]:
        return self.structure.names

    def __post_init__(self) -> None:
        if self.finds_delay and not isinstance(self, SearchingSpec):
            raise ValueError(f'the model {self.model!r} needs a number for nk: only arx and fir take "auto"')
        for name in ("nb", "nk", "nf"):
            orders = getattr(self, name, None)
            if isinstance(orders, tuple) and len(orders) == self.structure.inputs == 1:
                msgspec.structs.force_setattr(self, name, orders[0])
        check_given(self, positive, "sample_time")
        for name, reason in self.refused.items():
            self.refuse(f"the model {self.model!r}", [name], reason)
        if self.prefilter is not None:
            self.keep("prefilter", _checked_prefilter(self.prefilter))
        super().__post_init__()

    def require(self, **orders: int) -> None:
        for name, order in orders.items():
            if not order:
                raise ValueError(f"the model {self.model!r} needs {name} of at least 1")


def _checked_prefilter(value: Any) -> Array:
    """The numerator and the monic denominator, as rows of one length."""
    is_pair = isinstance(value, list | tuple) and any(isinstance(part, list | tuple) for part in value)
    parts = [numbers(part, "prefilter").ravel() for part in (value if is_pair else (value, 1.0))]
    if (
        len(parts) != 2
        or not all(part.any() and (abs(part) < 1e100).all() for part in parts)
        or not parts[1][0]
    ):
        raise ValueError("prefilter must be (numerator, denominator): finite, not zero, in powers of 1/q")
    size = max(map(len, parts))
    whole_number("the length of prefilter", size, 1, MAX_PREFILTER)
    if (abs(np.roots(parts[1])) >= 1).any():
        raise ValueError("prefilter must be stable, but its denominator has a root outside the unit circle")
    return np.array([np.pad(part / parts[1][0], (0, size - len(part))) for part in parts])


class SearchingSpec(DynamicSpec, frozen=True, kw_only=True):
    """A model that can find its own delay. A subclass declares `nk`, `max_delay`, `outputs` and `degree`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.finds_delay:
            self.refuse("a fixed nk", ["max_delay"], 'it limits the search of nk="auto"')
            return
        check_given(self, whole_number, "max_delay", 1, MAX_DELAY)
        if not min(self.structure.nb, default=0):
            raise ValueError('nk="auto" needs nb of at least 1 for every input')
        whole_number('with nk="auto", the number of parameters', self.parameters, 1, MAX_SEARCHED_PARAMETERS)
        self.refuse('nk="auto"', ["window"], "its samples hold the old delay; use forgetting")
        self.refuse('nk="auto"', ["prefilter"], "the search fits the signals as they come; filter them first")
        self.refuse('nk="auto"', ["outputs"], "each output has its own delay, so give each an estimator")
        self.refuse('nk="auto"', ["degree"], "the search fits linear models")


class ArxSpec(SearchingSpec, frozen=True, kw_only=True, tag="arx"):
    na: int
    nb: Orders
    nk: Delays = 1
    max_delay: int | None = None
    outputs: int = 1
    degree: int = 1


class FirSpec(SearchingSpec, frozen=True, kw_only=True, tag="fir"):
    nb: Orders
    nk: Delays = 1
    max_delay: int | None = None
    outputs: int = 1
    degree: int = 1


class ArSpec(DynamicSpec, frozen=True, kw_only=True, tag="ar"):
    na: int
    outputs: int = 1
    degree: int = 1


_NO_WINDOW = {"window": "old samples can't be taken out of its estimate exactly; use forgetting"}
_NO_BOUNDS = dict.fromkeys(("lower", "upper"), "its estimate minimises no criterion that bounds could limit")


class ElsSpec(DynamicSpec, frozen=True, kw_only=True, tag="els"):
    na: int
    nb: Orders
    nc: int
    nk: Delays = 1
    outputs: int = 1
    degree: int = 1

    refused: ClassVar[dict[str, str]] = _NO_WINDOW


class PredictionErrorSpec(DynamicSpec, frozen=True, kw_only=True):
    nb: Orders
    nk: Delays = 1

    refused: ClassVar[dict[str, str]] = _NO_WINDOW


class ArmaxSpec(PredictionErrorSpec, frozen=True, kw_only=True, tag="armax"):
    na: int
    nc: int
    degree: int = 1


class GlsSpec(PredictionErrorSpec, frozen=True, kw_only=True, tag="gls"):
    na: int
    nd: int


class OeSpec(PredictionErrorSpec, frozen=True, kw_only=True, tag="oe"):
    nf: Orders


class BjSpec(PredictionErrorSpec, frozen=True, kw_only=True, tag="bj"):
    nc: int
    nd: int
    nf: Orders

    refused: ClassVar[dict[str, str]] = _NO_WINDOW | {"prefilter": "C and D would only learn to undo it"}


class PlantSpec(DynamicSpec, frozen=True, kw_only=True):
    """A and B alone, by a method that needs no model of the noise."""

    na: int
    nb: Orders
    nk: Delays = 1

    refused: ClassVar[dict[str, str]] = _NO_WINDOW | _NO_BOUNDS

    def __post_init__(self) -> None:
        self.require(na=self.structure.na)
        if self.forgetting == "auto":
            raise ValueError(f'the model {self.model!r} needs a number for forgetting, not "auto"')
        super().__post_init__()


class IvSpec(PlantSpec, frozen=True, kw_only=True, tag="iv"):
    instruments: Literal["model", "delayed", "own"] = "model"

    @property
    def sample_fields(self) -> tuple[str, ...]:
        return ("instrument",) * (self.instruments == "own") + super().sample_fields

    def __post_init__(self) -> None:
        self.require(nb=sum(self.structure.nb))
        super().__post_init__()


class CorlsSpec(PlantSpec, frozen=True, kw_only=True, tag="corls"):
    lags: int = 20

    def __post_init__(self) -> None:
        self.require(nb=sum(self.structure.nb))
        whole_number("lags", self.lags, self.structure.na + max(self.structure.nb), MAX_CORRELATION_LAGS)
        super().__post_init__()


class BclsSpec(PlantSpec, frozen=True, kw_only=True, tag="bcls"):
    refused: ClassVar[dict[str, str]] = (
        PlantSpec.refused
        | {"prefilter": "the sensor noise must stay white"}
        | dict.fromkeys(("drift", "P0", *RESETS), "the correction needs a P made of samples alone")
    )


DYNAMIC_SPECS = (
    *(ArxSpec, FirSpec, ArSpec, ElsSpec, ArmaxSpec, GlsSpec, OeSpec, BjSpec),
    *(IvSpec, CorlsSpec, BclsSpec),
)
