"""Estimators: thin owners of the state that the kernels update."""

from ..spec import Spec
from .bank import Bank
from .dynamic import AR, ARX, FIR
from .estimator import Estimator, restore
from .formula import Formula
from .fusion import Fusion
from .gradient import Gradient, GradientARX
from .noise_models import ARMAX, BJ, ELS, GLS, OE
from .recipes import method_for
from .recipes.costs import Costs
from .regression import RLS
from .unbiased import BCLS, CORLS, IV

__all__ = [
    "AR",
    "ARMAX",
    "ARX",
    "BCLS",
    "BJ",
    "CORLS",
    "ELS",
    "FIR",
    "GLS",
    "IV",
    "OE",
    "RLS",
    "Bank",
    "Costs",
    "Estimator",
    "Formula",
    "Fusion",
    "Gradient",
    "GradientARX",
    "build",
    "costs",
    "is_prepared",
    "load",
    "memory_needed",
    "prepare",
    "restore",
]

load = Estimator.load


def build(spec: Spec) -> Estimator:
    """An estimator on the code that all sizes share, so that a new n compiles nothing."""
    return Estimator.from_spec(spec, sized=False)


def is_prepared(spec: Spec) -> bool:
    """Whether `build` would return without compiling or loading code."""
    return method_for(spec, False).program.is_loaded()


def prepare(spec: Spec) -> None:
    """Compile what `build` needs into the disk cache, or load it from there."""
    method_for(spec, False).program.load()


def memory_needed(spec: Spec) -> int:
    """The bytes that `build` would allocate."""
    return method_for(spec, False).layout.bytes_for(spec.count or 1)


def costs(spec: Spec) -> Costs:
    """Roughly how long the work of such an estimator takes."""
    return method_for(spec, False).costs
