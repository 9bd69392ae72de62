"""Watching the innovations: the noise level, changes of the plant, and misfit.

A sample only adds to a few sums. They are judged every REVIEW samples, without branches, so that
the same code runs on a vector of estimators.
"""

from ...status import MISFIT, OK
from ..core.fields import TINY
from ..native.fields import Section, constant, scratch, switches
from ..native.jit import inline
from ..native.simd import Value, anywhere, inverted, least, magnitude, most, square_root, total, where
from ..native.state import State

REVIEW = 16
LEAK = 0.5  # what a review keeps of the sums that describe the last few dozen samples

ROUNDING = 1e-11  # a residual this small beside the terms of the prediction is not noise
NOISE_KEEP = 0.8  # however short the memory, the noise variance rests on about 80 samples
USUAL_RATE = 0.03
DOUBT = 6.0  # alarms allow for the error of a young noise level: usual · (1 + DOUBT / samples)
LOUD = 2.0  # residual variance over its usual level
HOT, HEAT_STEP = 8.0, 3.0  # the excess over LOUD that adds up to a lasting rise, and the most in a review
ACCEPT = 16.0  # loud reviews with no sign of a moved parameter, after which that is the noise level

# Page's cumulative sums, of the squared and of the signed normalised residual.
BURST_CLIP, BURST_SLACK, BURST_ALARM = 16.0, 3.0, 32.0
SHIFT_CLIP, SHIFT_SLACK, SHIFT_ALARM = 3.0, 0.5, 11.5
COLOURED_SHIFT_SLACK = 2.0  # residuals that are coloured by design wander further

# Correlation of the residual with its own past, or with an input.
COLOUR_RATE, COLOUR_ON, COLOUR_OFF, COLOUR_CAP = 0.0625, 0.22, 0.1, 0.3
PASSING_CAP = 0.15  # during a change's transient, so that the misfit ends soon after it
CHANCE_OF_MANY = 0.05  # the largest of many lags' correlations is this much higher by chance

switches("noise_is_known", "colour_is_expected")
constant("burst_alarm")
constant("shift_slack")

MONITOR = Section("monitor", 1)
FIELDS = (
    MONITOR.state("pending"),  # samples since the review
    MONITOR.state("pending_keep", start=1.0),
    MONITOR.state("pending_damping"),
    MONITOR.state("changing", limits=(0.0, 1.0)),
    MONITOR.state("pending_squares", "outputs"),
    MONITOR.state("pending_lagged", "outputs"),
    MONITOR.state("last_residual", "outputs"),  # √w·e
    MONITOR.state("last_fitted_residual", "outputs"),  # the same after the update
    MONITOR.state("alarm_scale", "outputs"),  # 1 / σ, or 0 while σ is unknown
    MONITOR.state("burst", "outputs"),
    MONITOR.state("shift_up", "outputs"),
    MONITOR.state("shift_down", "outputs"),
    MONITOR.state("reviews"),
    MONITOR.state("misfitting"),
    MONITOR.state("strained"),  # 1 while a bound keeps θ from where the data put it
    MONITOR.state("idle_reviews"),  # how long some direction has been quiet
    MONITOR.state("input_colour"),  # kept by dynamic models: the largest correlation with a past input
    MONITOR.state("recent_variance", "outputs"),
    MONITOR.state("usual_variance", "outputs"),
    MONITOR.state("usual_reviews", "outputs"),
    MONITOR.state("loud_reviews", "outputs"),
    MONITOR.state("heat", "outputs"),
    MONITOR.state("rounding_variance", "outputs"),
    MONITOR.state("colour", "outputs"),
    scratch("loud", "outputs"),
    scratch("explained", "outputs"),  # the guard found a direction that explains a loud residual
)


def limits(echoes: int, colour_is_expected: bool) -> dict[str, float]:
    """The alarms' constants, where one bad y also spoils the next `echoes` samples as a lag."""
    return {
        "burst_alarm": BURST_ALARM + (BURST_CLIP - BURST_SLACK) * max(echoes - 1, 0),
        "shift_slack": COLOURED_SHIFT_SLACK if colour_is_expected else SHIFT_SLACK,
    }


@inline
def remember(s: State, count: Value) -> None:
    """Age the remembered samples by λ, and add `count` new ones."""
    s.worth = s.forgetting * s.worth + count
    s.weight_sum = s.forgetting * s.weight_sum + count
    s.weight_squares = s.forgetting * s.forgetting * s.weight_squares + count
    s.pending_keep *= s.forgetting


@inline
def _is_alarming(s: State, output: int) -> Value:
    return (s.burst[output] > s.burst_alarm) | (most(s.shift_up[output], s.shift_down[output]) > SHIFT_ALARM)


@inline
def monitor(s: State) -> Value:
    """Add an update's innovations to the sums. Returns whether a review is due."""
    remember(s, 1.0)
    s.pending += 1.0
    s.pending_damping += s.damping
    due = s.pending >= REVIEW
    for output in range(s.outputs):
        before = s.root_weight * s.innovation[output]
        after = before * s.damping  # before · after has mean σ²
        s.pending_squares[output] += before * after
        s.pending_lagged[output] += after * s.last_fitted_residual[output]
        s.last_residual[output], s.last_fitted_residual[output] = before, after

        scale = s.alarm_scale[output]
        z = after * scale
        s.burst[output] = most(s.burst[output] - BURST_SLACK + least(z * (before * scale), BURST_CLIP), 0.0)
        z = least(most(z, -SHIFT_CLIP), SHIFT_CLIP)
        s.shift_up[output] = most(s.shift_up[output] - s.shift_slack + z, 0.0)
        s.shift_down[output] = most(s.shift_down[output] - s.shift_slack - z, 0.0)
        if anywhere(_is_alarming(s, output)):
            due |= _is_alarming(s, output) & (s.changing == 0.0)
    return due


@inline
def note_change(s: State, changing: Value) -> None:
    """θ is in doubt from this sample on, not only from the next review."""
    s.changes += changing - s.changing
    s.verdict = where((changing > s.changing) & (s.verdict == OK), MISFIT, s.verdict)
    s.changing = changing


@inline
def sound_alarm(s: State) -> None:
    """Count a change once, when a cumulative sum first passes its limit."""
    alarmed = s.changing
    for output in range(s.outputs):
        alarmed = where(_is_alarming(s, output), 1.0, alarmed)
    note_change(s, alarmed)


@inline
def measure_loudness(s: State) -> None:
    v = s.tiled
    for output in range(s.outputs):
        terms = v.zero
        for t in range(s.tiles):
            term = v.phi[t] * v.theta[output, t]
            terms += term * term
        rounding = (ROUNDING * s.weight) * (ROUNDING * total(terms))
        s.rounding_variance[output] = most(rounding, LEAK * s.rounding_variance[output] + TINY)
        variance = s.pending_squares[output] * (1 / REVIEW)
        recent = s.recent_variance[output] = LEAK * s.recent_variance[output] + (1 - LEAK) * variance + TINY
        precision = s.alarm_scale[output] * s.alarm_scale[output]
        s.loud[output] = where(least(variance, recent) * precision > LOUD, 1.0, 0.0)
        s.heat[output] = least(
            most(s.heat[output] + least(variance * precision - LOUD, HEAT_STEP), 0.0), HOT + 1
        )
        s.explained[output] = 0.0


@inline
def _follow_usual_level(s: State, output: int) -> None:
    """The noise level that alarms compare with. It ignores transients and stretches of exact fit."""
    variance, floor = s.pending_squares[output] * (1 / REVIEW), s.rounding_variance[output]
    usual, reviews, loud_reviews = s.usual_variance[output], s.usual_reviews[output], s.loud_reviews[output]
    explained, noisy = s.explained[output] > 0.0, variance > floor
    # With endless memory, a moved parameter stays wrong, and its error must never pass for noise.
    patience = where(explained, where(s.pending_keep < 1.0, least(0.25, REVIEW / s.worth), 0.0), 1.0)
    loud_reviews = where(s.loud[output] > 0.0, loud_reviews + patience, where(noisy, 0.0, loud_reviews))
    afresh = (reviews == 0.0) | (loud_reviews > ACCEPT)

    shifting = most(s.shift_up[output], s.shift_down[output]) * (1.0 - s.changing) > 0.4 * SHIFT_ALARM
    counts = where(noisy & inverted(explained | shifting), 1.0, 0.0)
    informative = where(most(variance, floor) > 4 * TINY, 1.0, 0.0)  # rows of zeros teach nothing
    reviews = where(afresh, informative, reviews + counts)
    rate = where(s.recent_variance[output] < 0.1 * usual, 0.5, most(1.0 / most(reviews, 1.0), USUAL_RATE))
    # A quantised sensor at rest is not a quieter sensor.
    resting = (s.idle_reviews > 0.0) & (variance < usual) & (magnitude(s.colour[output]) > COLOUR_OFF)
    rate = where(resting, 0.0, counts * rate)
    usual = where(afresh, variance, usual + rate * (least(variance, 3.0 * usual) - usual))

    s.usual_variance[output], s.usual_reviews[output] = usual, reviews
    s.loud_reviews[output] = where(afresh, 0.0, loud_reviews)
    s.alarm_scale[output] = square_root(reviews / ((usual + floor) * (reviews + DOUBT / REVIEW)))


@inline
def judge_residuals(s: State, forgetting: Value) -> None:
    """`forgetting` is the λ that would colour the innovations as much as the method's own gain does."""
    keep = most(s.pending_keep, NOISE_KEEP)
    share = s.forgetting * s.weight_squares / s.weight_sum
    s.freedom = keep * s.freedom + share * REVIEW + (1.0 - share) * s.pending_damping

    own_colour = (1.0 - forgetting) * (0.5 if s.n == 1 else 1.0)  # forgetting makes it this negative
    colour, loud, alert = s.input_colour - CHANCE_OF_MANY * s.misfitting, s.zero, s.zero
    for output in range(s.outputs):
        squares = s.pending_squares[output]
        s.residual_squares[output] = keep * s.residual_squares[output] + squares + TINY
        if not s.noise_is_known:
            _follow_usual_level(s, output)
        # Each review's correlation is bounded, so no outlier or transient outweighs the rest.
        correlation = s.pending_lagged[output] / (squares + REVIEW * s.rounding_variance[output])
        average = s.colour[output] + COLOUR_RATE * (least(most(correlation, -1.0), 1.0) - s.colour[output])
        cap = where(s.loud[output] * s.changing > 0.0, PASSING_CAP, COLOUR_CAP)
        if s.colour_is_expected:  # such residuals stray for longer, so alarms allow a wider swing
            s.colour[output] = kept = least(average + TINY, 0.95)
            if not s.noise_is_known:
                s.alarm_scale[output] *= square_root(least((1.0 - kept) / (1.0 + kept), 1.0))
        else:
            s.colour[output] = least(most(average + TINY, -cap - own_colour), cap)
            colour = most(colour, most(average, -average - own_colour))
        loud = most(loud, s.loud[output])
        s.burst[output] = least(s.burst[output], s.burst_alarm)
        s.shift_up[output] = least(s.shift_up[output], SHIFT_ALARM)
        s.shift_down[output] = least(s.shift_down[output], SHIFT_ALARM)
        alert = most(alert, most(s.burst[output], most(s.shift_up[output], s.shift_down[output])))
        s.pending_squares[output] = s.pending_lagged[output] = 0.0

    coloured = colour > where(s.misfitting > 0.0, COLOUR_OFF, COLOUR_ON)
    relearning = (s.changing > 0.0) & (s.worth < s.n + REVIEW) & (s.worth * (1.0 - s.forgetting) < 0.5)
    misfit = coloured | relearning | (loud * (s.changing + s.misfitting) > 0.0)
    s.misfitting = where(misfit, 1.0, 0.0)
    s.changing = where(inverted(misfit) & (alert < 0.25 * SHIFT_ALARM), 0.0, s.changing)
    s.pending = s.pending_damping = 0.0
    s.pending_keep = 1.0
    s.reviews += 1.0
