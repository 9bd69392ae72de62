"""The noise: its variance for the standard errors, and its usual level and colour for the alarms."""

from ..core.fields import TINY
from ..native.fields import Section, scratch, switches
from ..native.jit import inline
from ..native.simd import Value, least, most, square_root, total, where
from ..native.state import State

NOISE_KEEP = 1 - 1 / 80  # however short the memory, the variance rests on 80 samples, so is good to a tenth
ROUNDING = 1e-11  # a residual this small beside the terms of the prediction is not noise
USUAL_PERIODS = 32.0  # over which the usual level is a mean, so that it is good to 5%
COLOUR_PERIODS = 128.0  # and the colour, so that a correlation of 0.05 shows
MOST_RISE = 3.0  # the most that one review counts for in it, so that a transient doesn't pass for noise
ACCEPTED_AFTER = 16.0  # reviews for which a change may last, before its errors are the new noise level

switches("noise_is_known")

NOISE = Section("noise", 1)
FIELDS = (
    NOISE.state("usual_variance", "outputs"),
    NOISE.state("alarm_scale", "outputs"),  # 1 / σ, or 0 while σ is unknown
    NOISE.state("roughness", "outputs", start=1.0),  # 1 − the correlation of neighbouring residuals
    scratch("floor", "outputs"),  # the variance of rounding errors
)


@inline
def remember(s: State, count: Value) -> None:
    """Age the remembered samples by λ, and add `count` new ones."""
    s.worth = s.forgetting * s.worth + count
    s.weight_sum = s.forgetting * s.weight_sum + count
    s.weight_squares = s.forgetting * s.forgetting * s.weight_squares + count


@inline
def measure_noise(s: State) -> None:
    """we² times the damping has the mean σ², or under forgetting the share of it that `freedom` counts."""
    remember(s, 1.0)
    keep, share = most(s.forgetting, NOISE_KEEP), s.forgetting * s.weight_squares / s.weight_sum
    s.freedom = keep * s.freedom + (share + (1.0 - share) * s.damping)
    for output in range(s.outputs):
        square = s.weight * s.innovation[output] * (s.innovation[output] * s.damping)
        s.residual_squares[output] = keep * s.residual_squares[output] + (square + TINY)


@inline
def age_noise(s: State, keep: float) -> None:
    """For a method that forgets by other means than λ."""
    s.freedom *= max(keep, NOISE_KEEP)
    for output in range(s.outputs):
        s.residual_squares[output] *= max(keep, NOISE_KEEP)


@inline
def noise_variance(s: State, output: int) -> Value:
    return s.usual_variance[output] if s.noise_is_known else s.residual_squares[output] / s.freedom


@inline
def find_floor(s: State, output: int) -> None:
    v = s.tiled
    terms = v.zero
    for t in range(s.tiles):
        term = v.level[t] * v.theta[output, t]
        terms += term * term
    terms = total(terms) + s.last_y[output] * s.last_y[output]
    s.floor[output] = (ROUNDING * s.weight) * (ROUNDING * least(terms, 1e200)) + TINY


@inline
def is_noiseless(s: State, output: int) -> Value:
    """Whether the usual level is only rounding, as on a coarse sensor that has not moved yet."""
    rounding = 1e3 * ROUNDING * s.last_y[output]
    return s.usual_variance[output] < s.weight * rounding * rounding + 1e3 * TINY


@inline
def follow_usual_level(s: State, output: int, idle: Value) -> None:
    """`idle` keeps the level from falling: a coarse sensor at rest is not a quieter sensor."""
    usual, variance = s.usual_variance[output], s.fresh_errors[output] / s.pending + s.floor[output]
    afresh = (s.reviews == 0.0) | (s.changing > ACCEPTED_AFTER) | is_noiseless(s, output)
    periods = s.pending / s.review_every
    rate = periods * most(1.0 / (s.reviews + periods), 1.0 / USUAL_PERIODS)

    errors = s.errors[output] + s.span * s.floor[output]
    roughness = least((s.error_steps[output] + 2.0 * s.span * s.floor[output]) / (2.0 * errors), 2.0)
    # Colour that has suddenly gone was a transient's, and so is all that was measured along with it.
    passed = (roughness > s.roughness[output] + 0.5) & (s.roughness[output] < 0.4) & (s.span >= s.shortest)
    s.looks = where(passed, 0.0, s.looks)
    change = where(s.changing > 0.0, 0.0, periods * most(1.0 / (s.looks + periods), 1.0 / COLOUR_PERIODS))
    s.roughness[output] += where(afresh | passed, 1.0, change) * (roughness - s.roughness[output])

    if not s.noise_is_known:
        rate = where(variance * 30.0 < usual * s.roughness[output], 0.5, rate)  # a transient had set it
        rate = where(idle & (variance < usual), 0.0, rate)
        usual = where(afresh, variance, usual + rate * (least(variance, MOST_RISE * usual) - usual))
        s.usual_variance[output] = usual
        # A young level may be too low by chance.
        s.alarm_scale[output] = square_root((s.reviews + 1.0) / (usual * (s.reviews + 1.4)))
