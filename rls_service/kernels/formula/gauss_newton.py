"""Recursive Gauss-Newton: the shared update, on a formula that is linearised in θ.

A row that was linearised about a poor θ misleads for ever after. So at first all rows are linearised about
one θ, and checks at growing intervals measure how far the formula *bends* between that θ and the estimate.
If it matters, a search fits the kept rows, and the recursion starts again from that fit. After calm checks
the estimate is *settled*, and each row is linearised about the latest θ.
"""

import math

from ...status import MISFIT, OK, SETTLING, TOO_NOISY, WARMING_UP
from ..core.fields import MISSING, TINY
from ..core.refitting import clear_factors, take_row
from ..core.update import LARGEST_VARIANCE, leverage, project
from ..native.fields import learned, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..tracking.discarding import discard
from ..tracking.resets import load_prior
from ..verdict.confirmation import SHORTEST, SHOWN
from ..verdict.noise import ROUNDING, noise_variance
from .kept import WEIGHT, choose_slot, freshness, leak, try_theta
from .rows import take_signals
from .search import copy_theta
from .tape import prepare_registers

STRAIGHT = 0.1  # a bend that is a third of a standard error, squared
CALM_TO_SETTLE = 2.0
GROWTH, SETTLED_GROWTH = 1.25, 2.0  # of the samples, from one check to the next
SCATTERED_STARTS = 6.0

settings("keep_sample", "check_fit", "search", "adopt_search", "misses_shape")

FIELDS = (
    learned("checked_theta", "outputs", "n"),
    learned("checked_at"),  # `offered`, at the last check
    learned("kept_leak"),
    learned("kept_changes"),  # those that had been detected when the rows were cleared
    learned("present_cost"),  # what the search must beat, or infinity
    learned("misshapen", only_if="feature_count"),  # 1 if the last search left a misfit
    scratch("tried_theta", "outputs", "n", only_if="feature_count"),
    scratch("shown_theta", "outputs", "n"),
    scratch("out_of_domain"),
    scratch("sample_phi", "n"),
)


def linearise(s: State) -> int:
    prepare_registers(s)
    for j in range(s.n):
        s.shown_theta[0, j] = s.free_theta[0, j] if s.bounded else s.theta[0, j]  # they are swapped
        theta = s.shown_theta[0, j] if s.settled or s.frozen else s.checked_theta[0, j]
        s.registers[s.first_parameter + j] = s.tried_theta[0, j] = theta
    outcome = take_signals(s)
    s.out_of_domain = outcome == MISSING
    for channel in range(s.channels if outcome == MISSING else 0):
        s.out_of_domain *= math.isfinite(s.given[channel])
    return outcome


@inline
def _bend(s: State) -> tuple[float, float]:
    """What a straight line from the checked θ to this one misses, in squared standard errors.

    Also returns by how much the kept rows are fewer than those that the estimate rests on.
    """
    count, missed, rounding, rows = int(s.kept_count), 0.0, TINY, TINY
    try_theta(s, s.checked_theta)
    for slot in range(count):
        straight = s.y[0] if call(s.evaluate_kept, s, slot) else math.nan
        for j in range(s.n):
            straight -= s.phi[j] * s.shown_theta[0, j]
        s.kept_residuals[slot] = straight
    try_theta(s, s.shown_theta)
    for slot in range(count):
        fresh = freshness(s, slot)
        computed, weight = call(s.evaluate_kept, s, slot), fresh * s.kept_samples[slot, WEIGHT]
        if not math.isnan(s.kept_residuals[slot]):
            missed += weight * (s.kept_residual - s.kept_residuals[slot]) ** 2 if computed else math.inf
            rounding, rows = rounding + weight * (ROUNDING * s.y[0]) ** 2, rows + fresh
    thinning = max(s.worth / rows, 1.0)
    return missed * thinning * s.news[0] / (noise_variance(s, 0) + rounding), thinning


@inline
def _set_calm(s: State, checks: float) -> None:
    s.epoch, s.settled = checks, checks >= CALM_TO_SETTLE
    if not s.settled and s.verdict == OK:
        s.verdict, s.findings = WARMING_UP, SETTLING


@inline
def _begin_search(s: State, must_adopt: bool, scatters: bool) -> None:
    s.search_rows, s.row_penalty, s.best_cost = s.kept_count, 0.0, math.inf
    s.starts_done, s.search_steps, s.starts_left = 0.0, 0.0, 2.0 + SCATTERED_STARTS * scatters
    s.prior_share = max(math.exp(-s.kept_leak * s.samples), 1e-12)
    for turn in range(2):
        for j in range(s.n):
            s.trial[0, j] = s.shown_theta[0, j] if turn else s.checked_theta[0, j]
        call(s.measure_trial, s)
        if not s.trial_cost > s.best_cost:
            copy_theta(s, s.best_theta, s.trial)
            s.best_cost = s.trial_cost
    s.present_cost = math.inf if must_adopt else s.trial_cost


def check_fit(s: State) -> int:
    s.checked_at, s.kept_leak = s.offered, leak(s)
    bend, thinning = 0.0, 1.0
    if not (s.settled and s.kept_leak):  # there θ moves with the plant, and the linearisation with it
        bend, thinning = _bend(s)
    straight = STRAIGHT * (1.0 + 3.0 * s.settled)
    bent = not bend < straight * thinning or (s.undetermined > 0.0 and not s.settled)
    if bent:
        try_theta(s, s.checked_theta)
    else:
        try_theta(s, s.shown_theta)
    misses = call(s.misses_shape, s) > 0
    if bent or misses:
        _begin_search(s, bent, misses)
        return 0
    s.misshapen = 0.0
    if bend > straight:  # a refit would lose more than this does
        discard(s, bend / straight)
    _set_calm(s, s.epoch + 1.0 if bend <= straight else min(s.epoch, CALM_TO_SETTLE))
    if s.settled or bend > straight:
        copy_theta(s, s.checked_theta, s.shown_theta)
    return 0


@inline
def _refit(s: State) -> None:
    """One Gauss-Newton step from the best θ, over all the kept rows."""
    discard(s, 2.0)  # for what it does to the monitors
    clear_factors(s)
    copy_theta(s, s.theta, s.best_theta)
    if s.has_prior:
        load_prior(s)
        copy_theta(s, s.theta, s.first_theta)
        s.undetermined = 0.0
        for j in range(s.n):
            s.d[j], s.diffuse[j] = min(s.d[j] / s.prior_share, LARGEST_VARIANCE), 0.0
    try_theta(s, s.best_theta)
    growth, s.growth = s.growth, 1.0
    s.worth = s.weight_squares = s.residual_squares[0] = 0.0
    for slot in range(int(s.kept_count)):
        fresh = freshness(s, slot)
        s.weight = fresh * s.kept_samples[slot, WEIGHT]
        s.root_weight = math.sqrt(s.weight)
        if fresh > 1e-9 and s.weight and call(s.evaluate_kept, s, slot) and project(s):
            take_row(s, leverage(s))
            s.worth, s.weight_squares = s.worth + fresh, s.weight_squares + fresh * fresh
            s.residual_squares[0] += s.weight * s.innovation[0] * s.innovation[0] * s.damping
    s.growth, s.weight_sum = growth, s.worth
    s.freedom = max(s.worth - (s.n - s.undetermined) * (not s.has_prior), 0.0)


@inline
def _restart_monitors(s: State) -> None:
    """What they hold was measured about another θ."""
    s.looks = s.wariness = s.last_samples = 0.0
    s.idle = -1.0 if s.reviews else 0.0
    for j in range(s.n):
        s.anchor[0, j] = s.last_theta[0, j] = s.theta[0, j]
        s.level[j] = s.level[j] if s.reviews else math.inf
        s.usual_power[j] = s.fresh_reach[j] = 0.0
    if s.reviews and s.freedom and not s.noise_is_known:
        s.usual_variance[0] = s.calm_variance[0] = noise_variance(s, 0) + TINY
        s.alarm_scale[0], s.suspect_square[0] = s.usual_variance[0] ** -0.5, math.inf
    s.fresh_errors[0] = s.pending * s.usual_variance[0]


def adopt_search(s: State) -> int:
    """If the search was not needed for a bend, it must have found what is better beyond chance."""
    chance = SHOWN * s.n * s.best_cost / (s.search_rows * s.news[0])
    if s.best_cost + chance < s.present_cost:
        weight, innovation, damping = s.weight, s.innovation[0], s.damping
        _refit(s)
        s.weight, s.innovation[0], s.damping, s.updated = weight, innovation, damping, 1.0
        _restart_monitors(s)
        _set_calm(s, 0.0)
        copy_theta(s, s.checked_theta, s.best_theta)
        if s.lowpass_delay:
            s.waiting_rows = s.longest_bridge + 1.0  # the filter holds rows that were linearised elsewhere
    else:
        s.misshapen = 1.0
        _set_calm(s, CALM_TO_SETTLE)
        copy_theta(s, s.checked_theta, s.shown_theta)
    return 0


@inline
def _is_due(s: State) -> bool:
    since = s.offered - s.checked_at
    if not s.settled:
        least = s.n * (not s.has_prior) + 3 * s.lowpass_delay * (s.checked_at == 0.0)
        spacing = min(
            (GROWTH - 1.0) * s.checked_at, max(0.5 * s.worth, SHORTEST) if s.kept_leak else math.inf
        )
        return since >= spacing + 3 * s.lowpass_delay and s.kept_count > least
    troubled = s.verdict == MISFIT or s.findings == TOO_NOISY or s.out_of_domain > 0.0
    spacing = (SETTLED_GROWTH - 1.0) * s.checked_at
    return since >= max(min(spacing, s.worth) if troubled else spacing, SHORTEST) and s.kept_count > s.n


def refine(s: State) -> int:
    if s.frozen or not (s.updated or s.out_of_domain or s.starts_left):
        return 0
    if s.changes > s.kept_changes and s.settled and not s.starts_left:
        s.kept_changes = s.changes
        if leak(s):  # the rows are those of another plant
            s.offered = s.kept_count = s.checked_at = 0.0
    slot = choose_slot(s, not s.starts_left) if s.updated or s.out_of_domain else -1
    if slot < 0 and not s.starts_left and not _is_due(s):
        return 0
    y = s.y[0]
    for j in range(s.n):
        s.sample_phi[j] = s.phi[j]
    if slot >= 0:
        call(s.keep_sample, s, slot)
    if not s.starts_left and _is_due(s):
        call(s.check_fit, s)
    if s.starts_left and call(s.search, s):
        call(s.adopt_search, s)
    s.y[0] = y
    for j in range(s.n):
        s.phi[j] = s.sample_phi[j]
    return 0
