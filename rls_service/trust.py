"""What a controller acts on beside the status: the last confirmed estimate, and why the status is not `ok`.

An estimator and a client hand out the same objects.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rls_service.arrays import Array
from rls_service.quantities import Derived

if TYPE_CHECKING:
    from rls_service.model import Model

_MOST_NAMED = 8
_SENTENCES = {
    "too_few_samples": "There are too few samples to judge the estimate. Wait.",
    "settling": "The method is still leaving its rough start behind. Wait, and keep the plant moving.",
    "undetermined": "No sample has reached {}. Vary those regressors independently, or leave one out.",
    "at_rest": "The inputs are at rest, so nothing tests {}. Use the trusted estimate, or add dither.",
    "quiet": "Recent data don't excite {} independently. Use the trusted estimate, or add dither.",
    "no_variation": "The data vary too little to tell {} from noise on a constant. Move those signals.",
    "no_samples": "The recent samples were all missing. Check the sensors, and use the trusted estimate.",
    "too_noisy": (
        "The noise hides whether the estimate is within the tolerance."
        " Excite the plant more, lengthen the memory, or raise the tolerance."
    ),
    "noisy_derivative": "Noise in a derivative may shrink {} beyond the tolerance. Lower the bandwidth.",
    "too_vague": (
        "The data leave the formula's dependence on {} so open that the standard errors don't hold."
        " Move the signals further, lengthen the memory, or drop a term."
    ),
    "wrong_timing": (
        "The samples don't come sample_time apart, so their derivatives are wrong or can't be formed."
        " Check t and its unit, repeated samples, and gaps."
    ),
    "poor_fit": (
        "The best fit that was found misses the shape of the data by more than the tolerance."
        " Give a closer theta0, or mend the formula."
    ),
    "changed": "The errors have just risen: the plant, a load or a sensor changed. Use the trusted estimate.",
    "systematic_error": (
        "Recent data refute {} by more than the tolerance. Use the trusted estimate."
        " If this lasts, track faster, or choose other orders or a method that suits the noise."
    ),
    "wrong_delay": "The errors follow an input at a lag that the model lacks. Check nk and nb.",
    "uncertain_delay": (
        "The data don't single out a delay up to max_delay."
        " Use the trusted estimate, and move the input at irregular times or raise max_delay."
    ),
    "noise_above_stated": "The errors are larger than the stated noise. Check the sensors, or state more.",
    "against_bound": "The data put {} well outside the bounds. Check the plant, or widen them.",
    "frozen": "The estimator is frozen. Resume it to learn again.",
}


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a status is not `ok`. `code` is stable, and `str()` is a sentence that says what to do."""

    code: str
    parameters: tuple[str, ...] = ()

    def __str__(self) -> str:
        named = ", ".join(self.parameters[:_MOST_NAMED]) or "the parameters"
        more = len(self.parameters) - _MOST_NAMED
        return _SENTENCES.get(self.code, self.code).format(f"{named} and {more} more" if more > 0 else named)


def spread_reasons(groups: Iterable[tuple[Reason, Iterable[Any]]], count: int) -> list[tuple[Reason, ...]]:
    """Each member's reasons, from each reason's members."""
    reasons: list[tuple[Reason, ...]] = [()] * count
    for reason, members in groups:
        for member in members:
            reasons[member] += (reason,)
    return reasons


@dataclass(frozen=True, slots=True, eq=False)
class Trusted:
    """The last estimate that the data confirmed, as it was after `k` samples.

    A bank's values have its members along a first axis. One that has none yet has NaN, and a `k` of 0.
    """

    theta: Array
    stderr: Array
    k: Any
    derived: Derived
    _model: Callable[[Array], "Model"] | None = field(default=None, repr=False)

    def model(self) -> "Model":
        """A dynamic model's polynomials, poles and responses at this θ."""
        if self._model is None:
            raise TypeError(
                "only `get` of one dynamic model carries its orders: use client.get(name).trusted.model()"
            )
        return self._model(self.theta)
