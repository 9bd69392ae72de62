"""How much coloured residuals widen or narrow each standard error.

θ's error is the sum of its steps. White residuals make the steps uncorrelated, as σ²P assumes. Here
each parameter's steps are smoothed twice, and the power that remains is their long-run variance.
"""

from ..core.fields import TINY
from ..native.fields import Section
from ..native.jit import inline
from ..native.simd import Value
from ..native.state import State

KEEP = 0.95  # of the smoothers
WHITE_GAIN = (1 + KEEP**2) / (1 - KEEP**2) ** 3  # the power that they pass of uncorrelated steps
SPAN = 2.5 / (1 - KEEP)  # samples for each degree of freedom
LONGEST = 8192.0  # samples averaged
SKIPPED = 5.0  # samples per parameter whose steps are too wild to count
AWAKENING = 50.0  # a sample's leverage over the usual, that shows how little there was to learn before it

COLOUR = Section("colour", 1)
FIELDS = (
    COLOUR.state("colour_samples"),
    COLOUR.state("dormant_worth"),  # the part of `worth` from before much richer data came
    COLOUR.state("step_once", "outputs", "n"),
    COLOUR.state("step_twice", "outputs", "n"),
    COLOUR.state("step_power", "outputs", "n"),
    COLOUR.state("smoothed_power", "outputs", "n"),
)


@inline
def is_awakening(s: State) -> bool:
    leverage = 1.0 / s.damping - 1.0
    return leverage > 1.0 and leverage * s.worth > AWAKENING * s.n


@inline
def follow_richness(s: State) -> None:
    """Call after each update. The first steps after a poor start would outweigh all the others."""
    s.dormant_worth = min(s.forgetting * s.dormant_worth + TINY, s.worth)
    if is_awakening(s):
        s.colour_samples, s.dormant_worth = 0.0, s.worth


@inline
def count_step(s: State) -> float:
    """The share of this update in the averages."""
    s.colour_samples += 1.0
    counted = s.colour_samples - SKIPPED * s.n
    return 2.0 / (min(counted, LONGEST) + 1.0) if counted > 0.0 else 0.0


@inline
def note_step(s: State, output: int, t: int, rate: float, taken: Value, nominal: Value) -> None:
    """`taken` is a tile of θ's step, and `nominal` the step whose size the covariance stands for."""
    v = s.tiled
    # Steps shrink as information grows.
    keep, scale = (KEEP, s.worth - s.dormant_worth) if rate > 0.0 else (0.0, 0.0)
    once = keep * v.step_once[output, t] + (taken * scale + TINY)
    twice = keep * v.step_twice[output, t] + once
    v.step_once[output, t], v.step_twice[output, t] = once, twice
    nominal *= scale
    v.step_power[output, t] += rate * (nominal * nominal + TINY - v.step_power[output, t])
    v.smoothed_power[output, t] += rate * (twice * twice + TINY - v.smoothed_power[output, t])


def measure_colour(s: State) -> int:
    if s.updated:
        follow_richness(s)
        rate = count_step(s)
        for output in range(s.outputs):
            for t in range(s.tiles):
                step = s.tiled.gain[t] * (s.innovation[output] * s.damping)
                note_step(s, output, t, rate, step, step)
    return 0
