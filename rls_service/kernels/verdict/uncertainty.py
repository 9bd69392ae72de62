"""Honest standard errors: by how much θ's variances exceed σ²P.

σ²P holds if θ's steps are uncorrelated, and no larger where the gain is. Here the steps are added up over a
review and over an eighth of the samples, and their variance is compared with what σ²P expects. The *fast*
ratio shows uneven noise and short colour, the *slow* one disturbances and drift. Both are noisy, so they are
used only once they or the residuals show that the noise is not white.
"""

import math

from ...status import OK
from ..core.fields import TINY
from ..native.fields import COUNT, Section, scratch, switches
from ..native.jit import inline
from ..native.simd import Value, least, most, square_root, where
from ..native.state import State, call
from .confirmation import UPSET
from .excitation import find_variances
from .noise import COLOUR_PERIODS, noise_variance

HORIZON = 8192.0  # the fewest samples that the ratios rest on, once there are so many
SLOW_SHARE = 1 / 8  # of those, so that the slow ratio has eight degrees of freedom
FEWEST_LOOKS = 3.0  # before them, the steps are mostly those of the start
AFTERMATH = 7.0  # memories in which θ comes within a thousandth of a jump, so that its steps are noise again
CLIP = 25.0  # the most that one review counts for in a ratio, so that a passing event doesn't stay in it
EVIDENT = 3.1  # standard deviations: white noise is taken for another kind once in a thousand times
TRENDING = 8.0  # the slow ratio over the fast one, from which θ is taken to lag behind a drift

switches("may_narrow", "noisy_lags", "own_variances")

UNCERTAINTY = Section("uncertainty", 1)
FIELDS = (
    UNCERTAINTY.state("looks"),  # periods in the ratios
    UNCERTAINTY.state("aftermath"),  # memories still to wait
    UNCERTAINTY.state("last_samples", limits=COUNT),  # k and θ at the last review
    UNCERTAINTY.state("last_theta", "outputs", "n"),
    UNCERTAINTY.state("unevenness", "outputs", start=1.0),  # e² where the leverage is, over its mean
    UNCERTAINTY.state("fast_ratio", "outputs", "n", start=1.0),
    UNCERTAINTY.state("slow_ratio", "outputs", "n", start=1.0),
    UNCERTAINTY.state("wander", "outputs", "n"),  # θ less its recent mean, in the steps of one usual sample
    scratch("theta_variance", "n"),  # `variance`, for the θ that users see
    # What `follow_step` needs of the present review.
    *map(scratch, ("calm_look", "look_rate", "slow_length", "fast_share", "slow_share")),
)


@inline
def find_theta_variances(s: State) -> None:
    for t in range(s.tiles):
        s.tiled.theta_variance[t] = s.tiled.variance[t]
    if s.own_variances:
        call(s.own_variances, s)


@inline
def _slow_length(s: State) -> Value:
    memory = s.zero + s.window if s.window else 1.0 / (1.0 - s.forgetting)
    return most(least(SLOW_SHARE * s.looks * s.review_every, 2.0 * memory), 2.0 * s.wait)


@inline
def _shares(s: State, length: Value) -> tuple[Value, Value]:
    """The variances of a step and of `wander` under white noise, over what independent steps would give.

    Forgetting pulls θ back. In a window, samples move it both as they enter and as they leave.
    """
    if s.window:
        return 2.0 * least(s.worth / s.pending, 1.0), 2.0 / (1.0 + length / s.worth)
    leak = 1.0 - s.forgetting
    return 1.0 / (1.0 + 0.5 * s.pending * leak), 1.0 / (1.0 + length * leak)


@inline
def _count_look(s: State, calm: Value) -> Value:
    """Returns this review's weight in the ratios, which is 0 while θ follows a change."""
    s.aftermath = most(s.aftermath - s.pending * (1.0 - s.forgetting), 0.0)
    for output in range(s.outputs):
        jumped = (s.changing > 0.0) & (s.fresh_errors[output] > UPSET * s.pending * s.usual_variance[output])
        s.aftermath = where(s.forgetting < 1.0, where(jumped, AFTERMATH, s.aftermath), 0.0)
    periods = where(s.aftermath > 0.0, 0.0, calm) * s.pending / s.review_every
    s.looks = least(s.looks + periods, most(s.worth, HORIZON) / s.review_every)
    return periods / most(s.looks, 1.0)


@inline
def follow_step(
    s: State, step: Value, usual: Value, renewed: Value, wander: Value, fast: Value, slow: Value
) -> tuple[Value, Value, Value]:
    """The next `wander` and ratios along one direction.

    `usual` is the squared step of one usual sample, and `renewed` is how many of those the review brought.
    """
    length, share = s.slow_length, renewed / s.pending
    wander = wander * (1.0 - s.pending / length) + step / square_root(usual * most(0.5 * share, 1.0))
    now_fast = least(step * step / (usual * renewed * s.fast_share + TINY), CLIP * most(fast, 1.0))
    now_slow = least(wander * wander / s.slow_share, CLIP * most(slow, 4.0))
    # Each review counts by the information that it brought.
    fast += least(s.look_rate * least(share, 0.5 * CLIP), 1.0) * (now_fast - fast)
    slow += s.look_rate * least(4.0 * share, 1.0) * (now_slow - slow)
    return wander * s.calm_look + TINY, fast, slow


@inline
def measure_steps(s: State) -> None:
    v = s.tiled
    s.calm_look = where(((s.changing == 0.0) | (s.verdict == OK)) & (s.last_samples > 0.0), 1.0, 0.0)
    pace, length = _count_look(s, s.calm_look), _slow_length(s)
    s.look_rate, s.slow_length = pace * where(s.looks > FEWEST_LOOKS, 1.0, 0.25), length
    s.fast_share, slow_share = _shares(s, length)
    s.slow_share = slow_share * (length / (2.0 - s.pending / length))
    for output in range(s.outputs):
        noise = noise_variance(s, output) + s.floor[output]
        levered = s.levered_errors[output] * s.span / (s.leverages * s.errors[output] + TINY)
        s.unevenness[output] += pace * (least(levered, CLIP) - s.unevenness[output])
        for t in range(s.tiles):
            renewed = s.worth * v.fresh_reach[t] / (v.variance[t] + TINY)
            usual = noise * v.theta_variance[t] / s.worth + TINY
            step = v.theta[output, t] - v.last_theta[output, t]
            v.wander[output, t], v.fast_ratio[output, t], v.slow_ratio[output, t] = follow_step(
                s, step, usual, renewed, v.wander[output, t], v.fast_ratio[output, t], v.slow_ratio[output, t]
            )


@inline
def _is_evident(ratio: Value, freedom: Value) -> Value:
    """By Wilson and Hilferty's normal approximation to χ², without its cube root."""
    spread = 1.0 + EVIDENT * square_root(2.0 / (9.0 * freedom))
    return ratio > spread * spread * spread


@inline
def _fast_freedom(s: State) -> Value:
    return most(least(s.looks, 12.0 + 0.25 * s.looks), 1.0)  # later, a review stands for four periods


@inline
def _slow_freedom(s: State) -> Value:
    return most(s.looks, 1.0) * s.review_every / _slow_length(s)


@inline
def _least_colour(s: State) -> Value:
    """The correlation of neighbouring residuals that white noise doesn't reach."""
    return 1.1 * EVIDENT / square_root(least(s.looks + 1.0, 2.0 * COLOUR_PERIODS) * s.review_every + 1.0)


@inline
def is_coloured(s: State, output: int) -> Value:
    return 1.0 - s.roughness[output] > _least_colour(s)


@inline
def over_the_memory(fast: Value, slow: Value) -> Value:
    """A ratio that still grows from the one length to the other is larger again over the whole memory."""
    return slow * least(square_root(most(slow / most(fast, 1.0), 1.0)), 2.0)


@inline
def _measured_ratio(s: State, output: int, t: int) -> Value:
    v = s.tiled
    fast, slow, known = v.fast_ratio[output, t], v.slow_ratio[output, t], s.looks > FEWEST_LOOKS
    coloured = known & (is_coloured(s, output) | (s.may_narrow > 0))
    levered = known & _is_evident(s.unevenness[output], most(s.looks, 1.0) * s.review_every)
    not_white = coloured | levered | _is_evident(fast, _fast_freedom(s))
    # `unevenness` is a mean over the parameters, so the worst of them has more.
    fast = most(fast, where(levered, 1.5 * s.unevenness[output] - 0.5, 0.0))
    slowly = not_white | _is_evident(slow, least(_slow_freedom(s), _fast_freedom(s)))
    ratio = most(where(not_white, fast, 1.0), where(slowly, over_the_memory(fast, slow), 0.0))

    # Under a drift, θ lags by its speed times its memory.
    speed = v.wander[output, t] / _slow_length(s)
    follows_jump = (s.aftermath > 0.0) & (speed * speed * _slow_length(s) > TRENDING)
    lags = follows_jump | (slow > TRENDING * most(fast, 1.0))
    ratio = most(ratio, where(lags, least(0.5 * speed * speed * s.worth, 1e16), 0.0))
    return where(coloured, ratio, 1.0) if s.exact_regressors else ratio  # there, the noise is stated


@inline
def _bias_share(s: State, output: int) -> Value:
    """Sensor noise is in both the residual and the lags of y, and more samples don't shrink its bias.

    It shows as negative colour. Returns about how much of the residual those lags explain for that reason.
    """
    noise, squares, share = noise_variance(s, output) * s.worth, s.zero + 1.0, s.zero
    for j in range(s.noisy_lags):
        square = s.theta[output, j] * s.theta[output, j]
        squares, share = squares + square, share + noise * s.variance[j] * square
    share = least(4.0 * share / (squares * squares), 1.0)
    shown = s.roughness[output] - 1.0 > _least_colour(s)
    if s.simulates:  # only that noise leaves so little signal in the lags of a slow plant
        shown |= (share > 0.4) & (s.lag > 16.0)
    return where(shown, share, 0.0)


@inline
def widening(s: State, output: int, t: int) -> Value:
    """A tile of θ's variances over what white noise would give."""
    ratio = _measured_ratio(s, output, t)
    if s.noisy_lags:
        ratio = most(ratio, s.worth * _bias_share(s, output))
    # Instruments may truly gain from colour, but a gain that was only measured is taken with a margin.
    ratio = most(ratio, least(1.3 * ratio, 1.0) if s.may_narrow else s.tiled.zero + 1.0)
    # A coarse sensor at rest shows no noise, but a held parameter still has the error that noise gave it.
    hushed = s.usual_variance[output] / (noise_variance(s, output) + TINY)
    return ratio * where((s.tiled.quiet_for[t] > 0.0) & (hushed > UPSET), least(hushed, 1e100), 1.0)


@inline
def usual_scale(s: State, output: int) -> Value:
    """What turns P into θ's covariance under white noise."""
    share = where(s.weight_sum > 0.0, most(s.weight_squares / s.weight_sum, 0.5), 1.0)
    return noise_variance(s, output) * share


@inline
def variance_scale(s: State, output: int, t: int) -> Value:
    """What turns a tile of P's diagonal into θ's variances."""
    return usual_scale(s, output) * widening(s, output, t)


def report_widening(s: State) -> int:
    """Leave each parameter's `widening` in s.given, output by output, and then its degrees of freedom."""
    find_variances(s)
    find_theta_variances(s)
    freedom = math.inf
    for output in range(s.outputs):
        for t in range(s.tiles):
            s.tiled.solved[t] = widening(s, output, t)
        for j in range(s.n):
            ratio = s.given[output * s.n + j] = s.solved[j]
            if ratio != 1.0:
                slow = ratio >= s.slow_ratio[output, j] > s.fast_ratio[output, j]
                # Fewer than the slow ratio's own, which is low until the noise's colour has been seen.
                freedom = min(freedom, 0.6 * _slow_freedom(s) if slow else _fast_freedom(s))
    s.given[s.outputs * s.n] = freedom
    return 0
