"""Safe forgetting: the textbook recursion while the data excite, and a hold where they don't.

While a parameter is excited, its *anchor* follows it. Once it is quiet and its variance has grown to a
ceiling, each review puts back what forgetting took, as a measurement that the parameter is at its anchor.
Such measurements commute, so the order of the columns doesn't matter.
"""

from ...status import OK
from ..core.update import correct
from ..native.fields import Section, scratch, switches
from ..native.jit import inline
from ..native.simd import Value, largest, most, where
from ..native.state import State, call
from ..verdict.confirmation import SHOWN, is_roughly_right
from ..verdict.excitation import is_rebuffed, is_stale
from .discarding import RESET_SAMPLES, discard

CEILING = 8.0  # times the usual variance: above what exciting data reach by chance
OUTWEIGHS = 16.0  # the faint data, which may be noise, and would drag θ by their share
# Where nothing is forgotten there is nothing to put back, so θ is pulled this share of the way to its anchor,
PULL = 0.25
WEIGHTLESS = 1e-6  # by a measurement that adds only this share to what is known
AT_ONCE = 32  # parameters held in one review, so that it stays O(n²)

switches("guarded", "adapts", "finish_anchor")

HOLDING = Section("holding", 1)
FIELDS = (
    HOLDING.state("anchor", "outputs", "n"),
    scratch("anchor_weight", "n"),
    scratch("kept_innovation", "outputs"),
)


@inline
def move_anchors(s: State) -> None:
    v = s.tiled
    sound = (s.changing == 0.0) & (is_roughly_right(s) | (s.trusted_samples == 0.0))
    was_right = s.astray == 0.0 if s.simulates else s.verdict == OK  # at the last review
    for t in range(s.tiles):
        precise = v.variance[t] * s.worth * v.usual_power[t] < 0.5 * CEILING
        follows = (((precise & sound) | is_rebuffed(s)) & (v.quiet_for[t] == 0.0)) | (s.reviews == 0.0)
        tested = precise & was_right & (v.quiet_for[t] <= 1.0)
        for output in range(s.outputs):
            anchor = where(tested, v.last_theta[output, t], v.anchor[output, t])
            v.anchor[output, t] = where(follows, v.theta[output, t], anchor)


@inline
def _is_outdated(s: State, t: int) -> Value:
    """Whether real data refute a stale parameter."""
    v = s.tiled
    evidence = v.zero
    for output in range(s.outputs):
        evidence = most(evidence, v.score[output, t] * v.score[output, t] * s.news[output] / s.errors[output])
    return is_stale(s, t) & (evidence * s.span > 0.5 * SHOWN * v.reach[t]) & (v.quiet_for[t] == 0.0)


@inline
def any_outdated(s: State) -> Value:
    found = s.tiled.zero
    for t in range(s.tiles):
        found = where(_is_outdated(s, t), 1.0, found)
    return (largest(found) > 0.0) & (s.span >= s.shortest)


@inline
def _forgets_nothing(s: State) -> bool:
    return s.forgetting == 1.0 and not s.keeps_time


@inline
def _measure_anchor(s: State, j: int) -> None:
    """The shared update, for the regressor that is 1 at j and 0 elsewhere."""
    for i in range(s.padded):
        s.f[i], s.aged[i] = s.U[j, i] if i >= j else 0.0, s.d[i]
    s.weight, lever = s.anchor_weight[j], PULL / WEIGHTLESS if _forgets_nothing(s) else 1.0
    for output in range(s.outputs):
        s.innovation[output] = (s.anchor[output, j] - s.theta[output, j]) * lever
    correct(s)
    if s.finish_anchor:
        call(s.finish_anchor, s, j)


def hold(s: State) -> int:
    growth = 1.0 if s.adapts else s.growth**s.review_every  # to come before the next review
    ceiling = max(CEILING / growth, 1.0)
    for j in range(s.n):
        wanted = s.usual_power[j] / ceiling
        if s.quiet_for[j] > 2.0 and not s.simulates:  # which sleeps instead
            wanted = max(wanted, min(OUTWEIGHS * s.power[j], s.usual_power[j]))
        lacking = s.worth * wanted - 1.0 / s.variance[j]
        if _forgets_nothing(s):  # a mere level, or a signal that is proven, leads nothing astray
            lacking = WEIGHTLESS / s.variance[j] * (abs(s.side[j]) < 0.9 and not s.proven[j])
        s.anchor_weight[j] = lacking if s.quiet_for[j] and s.variance[j] else 0.0

    weight, damping, held = s.weight, s.damping, 0
    for output in range(s.outputs):
        s.kept_innovation[output] = s.innovation[output]
    for turn in range(s.n):
        j = (int(s.reviews) * AT_ONCE + turn) % s.n
        if s.anchor_weight[j] > 0.0 and held < AT_ONCE:
            _measure_anchor(s, j)
            held += 1
    s.weight, s.damping = weight, damping
    for output in range(s.outputs):
        s.innovation[output] = s.kept_innovation[output]
    return 0


def let_go(s: State) -> int:
    """Leave each outdated parameter a reset's worth of its present power.

    A prior is left to fade as the textbook has it, until a first estimate is confirmed.
    """
    v, turns = s.tiled, 0
    for t in range(s.tiles):
        v.anchor_weight[t] = where(_is_outdated(s, t), v.variance[t] * v.variance[t] / v.reach[t], 0.0)
    for j in range(s.n if s.trusted_samples or not s.has_prior else 0):
        if s.anchor_weight[j] and turns < AT_ONCE:
            call(s.loosen, s, j, s.anchor_weight[j] * s.span / max(RESET_SAMPLES * s.n, 0.25 * s.span))
            turns += 1
    return 0


def shorten_memory(s: State) -> int:
    discard(s, s.worth / max(RESET_SAMPLES * s.n, 0.5 * s.span))
    return 0
