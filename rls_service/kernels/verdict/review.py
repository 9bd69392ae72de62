"""The periodic review: measure, hold what is quiet, test θ, set the status, and age the window.

The code has few branches, so that it also runs on a vector of estimators. What only some need runs for each
alone.
"""

from ...status import OK
from ..core.fields import rows_taken
from ..native.fields import Section, settings, switches
from ..native.jit import inline
from ..native.simd import Value, anywhere, in_lane, inverted, least, most, where
from ..native.state import State, call, member
from ..tracking.holding import any_outdated, move_anchors
from ..tracking.outliers import set_suspicion
from .changes import doubt_theta, review_changes
from .confirmation import FAINT, SHORTEST, age_window, explains_anything, kept_share
from .excitation import age_excitation, follow_rhythm, holds, is_rebuffed, measure_excitation
from .findings import has_enough, pronounce
from .noise import find_floor, follow_usual_level
from .regression import test_regression
from .trusted import trust
from .uncertainty import find_theta_variances, measure_steps

CALM_AFTER = 16.0  # periods, by when the usual levels are known

settings("review_every", "hear_faint_signals", "hold", "let_go", "loosen", "free_constant")
settings("shorten_memory", "restart_if_spoiled")
settings("test_simulation", "age_simulation", "review_inputs", "follow_offset", only_if="simulates")
settings("hear_refutation", "find_unvaried_inputs", only_if="simulates")
switches("own_review", "measure_quantities")

REVIEW = Section("review", 1)
FIELDS = (
    REVIEW.state("pending"),  # samples since the last review
    REVIEW.state("wait", limits=(1.0, 1024.0)),  # and until the next
    REVIEW.state("reviews"),  # periods reviewed so far
)


def period(n: int) -> int:
    """Samples between reviews, unless all is calm. A review costs about as much as eight small updates."""
    return 16 if n <= 8 else 32 if n <= 32 else 64


@inline
def for_each(s: State, chosen: Value, function: int) -> None:
    if anywhere(chosen):
        for lane in range(s.lanes):
            if in_lane(chosen, lane):
                call(function, member(s, lane))


def review_excitation(s: State) -> int:
    """The first half, which sees the θ and P that the recursion runs on."""
    s.span += s.pending
    for output in range(s.outputs):
        s.errors[output] += s.fresh_errors[output]
        s.variation[output] += s.fresh_variation[output]
        find_floor(s, output)
    if s.simulates:  # a window of eight time constants, and levels that follow within two
        s.shortest = most(SHORTEST, 8.0 * s.lag)
        s.centring = 1.0 / (0.25 * SHORTEST + 2.0 * s.lag)
    measure_excitation(s)
    awake = s.resting == 0.0
    for_each(s, (s.longest_quiet + 1.0 > s.patience) & awake, s.hear_faint_signals)
    if s.triangle:
        move_anchors(s)
        for_each(s, holds(s) & awake & (s.longest_quiet > 0.0), s.hold)
        for_each(s, holds(s) & awake & any_outdated(s), s.let_go)
    return 0


@inline
def _is_idle(s: State) -> Value:
    """Whether y has gone quiet, so that the window describes a time that is over."""
    idle = (s.varying > 0.0) & (s.exact_regressors == 0)
    for output in range(s.outputs):
        idle &= s.fresh_variation[output] * s.span < FAINT * s.variation[output] * s.pending
    return idle


@inline
def _test_theta(s: State) -> None:
    s.doubt = s.proof = s.chance = s.whole = s.upset = s.uneven = 0.0
    if s.simulates:
        call(s.test_simulation, s)
        call(s.review_inputs, s)
    still = s.idle + (where(s.wakeful <= 0.0, 1.0, 0.0) if s.simulates else s.longest_quiet) > 0.0
    still &= s.vouched > 0.0
    for output in range(s.outputs):
        if not s.simulates:
            test_regression(s, output)
        follow_usual_level(s, output, still & (s.usual_variance[output] < s.calm_variation[output]))
        set_suspicion(s, output)
    doubt_theta(s, s.upset > 0.0)


@inline
def _note_calm_levels(s: State) -> None:
    given = (s.has_prior > 0) | ((s.reviews == 0.0) & (rows_taken(s) > 2.0 * s.review_every))  # or restored
    s.vouched = where(given | (has_enough(s) & explains_anything(s)), 1.0, s.vouched)
    for output in range(s.outputs):
        usual, calm = s.usual_variance[output], (s.verdict == OK) | (s.trusted_samples == 0.0)
        s.calm_variance[output] = where(calm, usual, least(s.calm_variance[output], usual))
        loud = s.variation[output] / s.span
        s.calm_variation[output] = where(
            (s.longest_quiet + s.idle) * s.vouched > 0.0, s.calm_variation[output], loud
        )


@inline
def _respond(s: State, was_ok: Value) -> None:
    """Make room for a load step, and let "auto" forget a θ that is wrong by more than the tolerance."""
    awake = s.resting == 0.0
    load_step = (s.upset > 0.0) & (s.trusted_samples > 0.0) & inverted(is_rebuffed(s))
    for_each(s, awake & load_step & holds(s), s.free_constant)
    wrong = inverted(was_ok) & (s.doubt - s.chance > 1.0) & has_enough(s)
    excited = awake & (s.longest_quiet + s.idle < s.patience)
    for_each(s, wrong & excited & (s.take_jump > 0) & (s.worth > 2.0 * s.span), s.shorten_memory)
    if s.simulates:
        follows = (s.follows > 0.0) & (s.responds > 0.0) & (s.span >= s.shortest)
        for_each(s, wrong & awake & follows & (s.longest_quiet > s.patience), s.hear_refutation)
    if s.own_review:
        call(s.own_review, s)


@inline
def _next_wait(s: State, was_ok: Value) -> Value:
    """While all is calm a review comes after up to four periods, but before P can have doubled."""
    calm = was_ok & (s.verdict == OK) & (s.changing + s.longest_quiet + s.idle == 0.0)
    periods = where(calm & (s.reviews > CALM_AFTER), 0.7 * s.worth / s.review_every, 0.0)
    return s.review_every * where(periods > 4.0, 4.0, where(periods > 2.0, 2.0, 1.0))


def review_verdict(s: State) -> int:
    """The second half, which sees the θ that users do."""
    s.idle = where(s.idle < 0.0, s.patience, where(_is_idle(s), s.idle + 1.0, 0.0))
    find_theta_variances(s)
    _test_theta(s)
    was_ok, outdated = s.verdict == OK, s.idle >= s.patience
    confirmed = pronounce(s, outdated)
    _note_calm_levels(s)
    follow_rhythm(s, (s.longest_quiet >= s.patience) & (s.verdict > OK))
    if s.triangle:
        measure_steps(s)
        if s.measure_quantities:
            for_each(s, s.pending > 0.0, s.measure_quantities)
    trust(s, was_ok)
    _respond(s, was_ok)

    for output in range(s.outputs):
        s.y_level[output] = where(outdated & (s.centring > 0.0), s.last_y[output], s.y_level[output])
    s.idle = where(outdated, 0.0, s.idle)
    keep = where(outdated | (s.upset > 0.0) | ((s.upset < 0.0) & inverted(confirmed)), 0.0, kept_share(s))
    if s.simulates:
        call(s.age_simulation, s, keep)
    age_excitation(s, keep)
    age_window(s, keep)
    review_changes(s)
    s.reviews += s.pending / s.review_every
    s.pending, s.wait = 0.0, _next_wait(s, was_ok)
    return 0
