"""The verdict on a gradient method, in O(n).

The innovations go to the shared monitor. In place of P's pivots, each regressor is watched by itself.
"""

from ...status import MISFIT, OK, UNEXCITED, WARMING_UP
from ..core.fields import TINY
from ..native.fields import NONNEGATIVE, Section, learned, settings
from ..native.jit import inline
from ..native.simd import largest, most, total, where
from ..native.state import State, call
from .monitor import REVIEW, judge_residuals, measure_loudness, monitor, sound_alarm

SETTLED = 6.0  # time constants, after which a start's error is down to a quarter of a percent
WEAK = 1e-3  # a regressor's power, beside the usual mean of all, at which its parameter hardly moves
SILENT = 1e6 * TINY  # above what the leaky sums of a regressor that is always 0 come to
STEADY = 1e-4  # a regressor's variance, beside its power, at which it is a constant
EVIDENCE = 36.0  # squared z-score of Σφe
WORSE = 4.0  # squared errors, over those of θ = 0, that show divergence
LEAST_SPAN = 8.0  # reviews in the leaky sums, or 2n if that is more

settings("review_descent")

WATCH = Section("gradient watch", 1)
FIELDS = (
    learned("usual_energy", limits=NONNEGATIVE),  # the highest φᵀφ that has lasted
    WATCH.state("previous_energy"),
    WATCH.state("watched_count"),
    WATCH.state("watched_weight"),
    WATCH.state("watched_errors", "outputs"),
    WATCH.state("watched_outputs", "outputs"),
    WATCH.state("fresh_reach"),  # the shares of the error that the steps since the review removed
    WATCH.state("fresh_power", "n"),  # Σwφ² since the review
    WATCH.state("watched_power", "n"),
    WATCH.state("watched_sum", "n"),
    WATCH.state("watched_score", "outputs", "n"),
    WATCH.state("progress", "n"),  # how many of its own time constants each parameter has run
    WATCH.state("idle", "n", start=1.0),  # 1 where the data can't move a parameter
)


@inline
def watch(s: State) -> None:
    v = s.tiled
    for t in range(s.tiles):
        weighted = s.weight * v.phi[t]
        v.watched_sum[t] += weighted
        v.fresh_power[t] += weighted * v.phi[t]
        v.watched_score[0, t] += weighted * s.innovation[0]
    for output in range(1, s.outputs):
        for t in range(s.tiles):
            v.watched_score[output, t] += s.weight * s.innovation[output] * v.phi[t]
    s.watched_weight += s.weight
    for output in range(s.outputs):
        s.watched_errors[output] += s.weight * s.innovation[output] * s.innovation[output]
        s.watched_outputs[output] += s.weight * s.y[output] * s.y[output]
    s.updated = 1.0
    if monitor(s):
        call(s.review_descent, s)


@inline
def _is_diverging(s: State) -> bool:
    diverging = False
    for output in range(s.outputs):
        diverging |= s.watched_errors[output] > WORSE * s.watched_outputs[output]
    return diverging


@inline
def note_runaway(s: State) -> None:
    """Once θ has run so far that every sample overflows, no review comes to say so."""
    if _is_diverging(s):
        s.verdict = MISFIT


@inline
def _is_off_target(s: State) -> bool:
    """Whether some regressor still explains the errors."""
    v = s.tiled
    best = v.zero
    for output in range(s.outputs):
        errors = s.watched_errors[output] + s.rounding_variance[output] * s.watched_count
        for t in range(s.tiles):
            score = v.watched_score[output, t]
            best = most(best, score / (v.watched_power[t] + TINY) * score / errors)
    return largest(best) * s.watched_count > EVIDENCE


@inline
def _follow_energy(s: State, energy: float, off_target: bool) -> None:
    """At rest the level holds, so noise isn't normalised up into steps. Evidence of an error lowers it."""
    lasting = min(energy, s.previous_energy)
    s.usual_energy = max(s.usual_energy * (0.25 if off_target else 1.0), lasting)
    s.previous_energy = energy


@inline
def _judge_regressors(s: State) -> float:
    """Mark the idle parameters, and return the verdict that the regressors alone would give."""
    v = s.tiled
    weak = WEAK * s.usual_energy / s.n * s.watched_count + SILENT
    constants = v.zero
    for t in range(s.tiles):
        power, mean = v.watched_power[t], v.watched_sum[t] * (1.0 / s.watched_weight)
        steady = (power - mean * v.watched_sum[t] < STEADY * power) & (power > weak)
        v.idle[t] = where(steady, 1.0, 0.0)
        constants += v.idle[t]
    confounded = where(total(constants) > 1.0, 1.0, 0.0)  # one constant is an offset; two are confounded
    idle_count = settled_count = v.zero
    for t in range(s.tiles):
        v.idle[t] = where(v.watched_power[t] > weak, v.idle[t] * confounded, 1.0)
        idle_count += v.idle[t]
        settled_count += where(v.progress[t] >= SETTLED, 1.0, 0.0)
    idle, unsettled = total(idle_count) > s.padded - s.n, total(settled_count) < s.n
    if idle and s.reviews > 2.0:
        return UNEXCITED
    return WARMING_UP if idle or unsettled else OK


@inline
def _leak(s: State) -> None:
    v = s.tiled
    keep = 1.0 - 1.0 / max(LEAST_SPAN, 2.0 * s.n)
    s.watched_weight *= keep
    s.watched_count *= keep
    for t in range(s.tiles):
        v.watched_power[t] = keep * v.watched_power[t] + TINY
        v.watched_sum[t] = keep * v.watched_sum[t] + TINY
    for output in range(s.outputs):
        s.watched_errors[output] = keep * s.watched_errors[output] + TINY
        s.watched_outputs[output] = keep * s.watched_outputs[output] + TINY
        for t in range(s.tiles):
            v.watched_score[output, t] = keep * v.watched_score[output, t] + TINY


def review_descent(s: State) -> int:
    sound_alarm(s)
    if s.pending < REVIEW:
        return 0
    v = s.tiled
    energy = v.zero
    for t in range(s.tiles):
        energy += v.fresh_power[t]
        v.watched_power[t] += v.fresh_power[t]
    pace = s.fresh_reach / (total(energy) + TINY)
    for t in range(s.tiles):
        v.progress[t] += pace * v.fresh_power[t]
        v.fresh_power[t] = v.zero
    s.fresh_reach = 0.0
    s.watched_count += REVIEW
    measure_loudness(s)
    off_target = _is_off_target(s)
    _follow_energy(s, total(energy) / REVIEW, off_target)

    # Large steps colour the innovations as forgetting does. The noise level takes its shortest memory.
    s.pending_keep = 0.0
    judge_residuals(s, min(s.forgetting, max(2.0 * s.pending_damping / REVIEW - 1.0, 0.0)))

    verdict = _judge_regressors(s)
    misfit = verdict == OK and (off_target or s.misfitting > 0.0)
    s.verdict = MISFIT if misfit or _is_diverging(s) else verdict
    _leak(s)
    return 0
