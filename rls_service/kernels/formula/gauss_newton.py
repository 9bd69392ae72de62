"""Recursive Gauss-Newton: the shared update, on a formula that is linearised in θ.

A row that was linearised about a poor θ misleads for ever after. So at first all rows are linearised about
one θ, and checks at growing intervals measure how far the formula *bends* between that θ and the estimate.
If it matters, a search fits the kept rows, and the recursion starts again from that fit. After calm checks
the estimate is *settled*, and each row is linearised about the latest θ. An estimator that forgets never
comes to rest, so before each review it also glances at the bend on a few rows.
"""

import math

from ...status import MISFIT, OK, SETTLING, TOO_NOISY, WARMING_UP
from ..core.fields import TINY, rows_taken
from ..core.refitting import clear_factors, take_row
from ..core.update import LARGEST_VARIANCE, leverage, project
from ..dynamic.lags import LARGEST
from ..native.fields import scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..tracking.discarding import discard
from ..tracking.resets import load_prior
from ..verdict.confirmation import SHORTEST, SHOWN, SUSPECT
from ..verdict.noise import noise_variance
from .bending import GLANCE, review_vagueness, spacing_for
from .kept import FITTING, KEPT, WEIGHT, choose_slot, freshness, leak, try_theta
from .rows import take_signals
from .search import copy_theta
from .shape import FITS, MISSES
from .tape import prepare_registers

STRAIGHT = 0.1  # a bend that is a third of a standard error, squared
CALM_TO_SETTLE = 2.0
GROWTH, SETTLED_GROWTH = 1.25, 2.0  # of the samples, from one check to the next
SCATTERED_STARTS = 6.0
MOST_FRUITLESS = 5.0  # each doubles the wait for the next

settings("keep_sample", "check_fit", "search", "adopt_search")

FIELDS = (
    FITTING.state("checked_theta", "outputs", "n"),
    FITTING.state("checked_at"),  # `offered`, at the last check
    FITTING.state("kept_leak"),
    FITTING.state("kept_changes"),  # those that had been detected when the rows were cleared
    FITTING.state("present_cost"),  # what the search must beat, or infinity
    FITTING.state("shape_found"),  # at the last check
    FITTING.state("misshapen", only_if="feature_count"),  # 1 if the last search left a misfit
    scratch("tried_theta", "outputs", "n", only_if="feature_count"),
    scratch("shown_theta", "outputs", "n"),
    FITTING.state("fruitless", limits=(0.0, MOST_FRUITLESS)),  # searches in a row that found nothing better
    FITTING.state("strayed"),  # the squares of θ's steps since the last check or glance, in standard errors
    scratch("rejected_before"),
    scratch("out_of_domain"),  # 1 if the signals are real, and this θ can't compute them
    scratch("sample_phi", "n"),
)


def linearise(s: State) -> int:
    prepare_registers(s)
    for j in range(s.n):
        s.shown_theta[0, j] = s.free_theta[0, j] if s.bounded else s.theta[0, j]  # they are swapped
        theta = s.shown_theta[0, j] if s.settled or s.frozen else s.checked_theta[0, j]
        s.registers[s.first_parameter + j] = s.tried_theta[0, j] = theta
    s.rejected_before = s.rejected
    return take_signals(s)


@inline
def _tracks(s: State) -> bool:
    return s.settled > 0.0 and s.kept_leak > 0.0


@inline
def _is_quiet(s: State) -> bool:
    """Then P holds what the kept rows lack. Or else θ has strayed to where the formula is flat."""
    return _tracks(s) and s.longest_quiet > 1.0


@inline
def _set_calm(s: State, checks: float) -> None:
    if not (s.responds_at_all or s.misshapen or s.trusted_samples):  # θ has only fitted noise about a level
        checks = 0.0
    s.epoch, s.settled = checks, checks >= CALM_TO_SETTLE
    if not s.settled and s.verdict == OK:
        s.verdict, s.findings = WARMING_UP, SETTLING


@inline
def _begin_search(s: State, must_adopt: bool, scatters: bool) -> None:
    s.search_rows, s.row_penalty, s.best_cost = s.kept_count, 0.0, math.inf
    s.starts_done, s.search_steps, s.starts_left = 0.0, 0.0, 2.0 + SCATTERED_STARTS * scatters
    if _tracks(s) and s.verdict == OK and not scatters:  # θ has only moved on
        s.starts_left = 1.0
    s.prior_share = max(math.exp(-s.kept_leak * rows_taken(s)), 1e-12)
    for turn in range(2):
        for j in range(s.n):
            s.trial[0, j] = s.shown_theta[0, j] if turn else s.checked_theta[0, j]
        call(s.measure_trial, s)
        if not s.trial_cost > s.best_cost:
            copy_theta(s, s.best_theta, s.trial)
            s.best_cost = s.trial_cost
    s.present_cost = math.inf if must_adopt else s.trial_cost


@inline
def _straight(s: State) -> float:
    return STRAIGHT * (1.0 + 3.0 * s.settled)


@inline
def _forget_usual_powers(s: State) -> None:
    """φ scales with θ, and must not pass for quiet because of that."""
    for j in range(s.n):
        s.usual_power[j] = s.fresh_reach[j] = 0.0


def check_fit(s: State) -> int:
    s.checked_at, s.kept_leak = s.offered, leak(s)
    s.vague_respite = s.strayed = 0.0
    quiet = _is_quiet(s)
    moves = call(s.signals_move, s, int(not quiet and (s.verdict == OK or not s.trusted_samples)))
    if _tracks(s) and not (moves or s.out_of_domain):
        s.fruitless = min(s.fruitless + 1.0, MOST_FRUITLESS)
        copy_theta(s, s.checked_theta, s.shown_theta)
        return 0
    call(s.measure_bend, s, 1)
    excess = s.kept_bend / _straight(s)
    bent = not excess < s.thinning or (s.undetermined > 0.0 and not s.settled)
    bent |= quiet or (s.rescaled > 0.0 and _tracks(s))
    if bent:
        try_theta(s, s.checked_theta)
    s.shape_found = call(s.judge_shape, s) if not (bent and _tracks(s)) or s.misshapen else FITS
    if bent or s.shape_found != FITS:
        if _tracks(s) and not s.kept_bend < SUSPECT * s.thinning:
            _set_calm(s, 0.0)
        _begin_search(s, bent, s.shape_found != FITS)
        return 0
    s.misshapen = s.fruitless = 0.0
    if excess > 1.0 and not _tracks(s):  # a refit would lose more than this does
        discard(s, excess)
    _set_calm(s, s.epoch + 1.0 if excess <= 1.0 else min(s.epoch, CALM_TO_SETTLE))
    if s.settled or excess > 1.0:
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
    if s.reviews and s.freedom and not s.noise_is_known:
        s.usual_variance[0] = s.calm_variance[0] = noise_variance(s, 0) + TINY
        s.alarm_scale[0] = s.usual_variance[0] ** -0.5
    s.fresh_errors[0] = s.pending * s.usual_variance[0]


def adopt_search(s: State) -> int:
    """If the search was not needed for a bend, it must have found what is better beyond chance."""
    chance = SHOWN * s.n * s.best_cost / (s.search_rows * s.news[0])
    is_better = s.best_cost + chance < s.present_cost
    s.fruitless = 0.0 if is_better and not _is_quiet(s) else min(s.fruitless + 1.0, MOST_FRUITLESS)
    if is_better:
        weight, innovation, damping = s.weight, s.innovation[0], s.damping
        _refit(s)
        s.weight, s.innovation[0], s.damping, s.updated = weight, innovation, damping, 1.0
        _forget_usual_powers(s)
        copy_theta(s, s.checked_theta, s.best_theta)
        if not (_tracks(s) and s.present_cost == math.inf):
            _restart_monitors(s)
            # Once a memory is full, more rows won't narrow θ, and so won't straighten the formula.
            _set_calm(s, CALM_TO_SETTLE * (s.kept_leak * s.offered > 1.0 and not s.undetermined))
            if s.lowpass_delay:
                s.waiting_rows = (
                    s.longest_bridge + 1.0
                )  # the filter holds rows that were linearised elsewhere
    else:
        s.misshapen = s.shape_found == MISSES
        _set_calm(s, max(s.epoch + 1.0, CALM_TO_SETTLE * s.misshapen))
        copy_theta(s, s.checked_theta, s.shown_theta)
    return 0


@inline
def _is_due(s: State) -> bool:
    since = s.offered - s.checked_at
    if not s.settled:
        least = s.n * (not s.has_prior)
        spacing = min(
            (GROWTH - 1.0) * s.checked_at, max(0.5 * s.worth, SHORTEST) if s.kept_leak else math.inf
        )
        return since >= spacing + 3 * (s.skips > 0) and s.kept_count > least
    if (
        not s.kept_leak and s.strayed > SHOWN + 2.0 * s.n and 16.0 * since > s.checked_at
    ):  # chance gives n·ln 2
        return s.kept_count > s.n
    troubled = s.verdict == MISFIT or s.findings == TOO_NOISY or s.out_of_domain + s.misshapen > 0.0
    spacing = (SETTLED_GROWTH - 1.0) * s.checked_at
    if (troubled or _is_quiet(s)) and since >= SHORTEST:
        spacing = min(spacing, s.worth * (1 << int(s.fruitless)))
    return since >= max(spacing, SHORTEST) and s.kept_count > s.n


@inline
def _glances(s: State) -> bool:
    return (s.pending >= s.wait or s.strayed > 1.0) and _tracks(s) and not _is_quiet(s) and s.kept_count > s.n


@inline
def _looks_bent(s: State) -> bool:
    s.strayed = 0.0
    call(s.measure_bend, s, spacing_for(s, GLANCE))
    return s.rescaled > 0.0 or not s.kept_bend < _straight(s)


def refine(s: State) -> int:
    s.out_of_domain = s.rejected > s.rejected_before and s.weight < math.inf
    for channel in range(s.channels if s.out_of_domain else 0):
        s.out_of_domain *= abs(s.given[channel]) < LARGEST
    if s.frozen or not (s.updated or s.out_of_domain or s.starts_left):
        return 0
    if s.updated:
        s.strayed += s.weight * (s.innovation[0] * s.alarm_scale[0]) ** 2 * s.damping * (1.0 - s.damping)
    if s.changes > s.kept_changes and s.settled and not s.starts_left:
        s.kept_changes = s.changes
        if leak(s):  # the rows are those of another plant
            s.offered = s.kept_count = s.checked_at = 0.0
    if s.kept_count == KEPT and not (s.responds_at_all or s.settled or s.trusted_samples or s.starts_left):
        s.offered = s.kept_count = s.checked_at = 0.0  # so that a rest doesn't crowd out what follows it
    if s.settled and not s.offered:
        copy_theta(s, s.checked_theta, s.shown_theta)
    slot = choose_slot(s, not s.starts_left) if s.updated or s.out_of_domain else -1
    reviews = s.pending >= s.wait and s.settled > 0.0 and not s.undetermined
    s.vague_respite -= reviews
    measures = reviews and (s.vague_respite < 1.0 or s.verdict == MISFIT)
    if slot < 0 and not (s.starts_left or measures or _is_due(s) or _glances(s)):
        return 0
    y = s.y[0]
    for j in range(s.n):
        s.sample_phi[j] = s.phi[j]
    if slot >= 0:
        call(s.keep_sample, s, slot)
    if measures:
        review_vagueness(s)
    if not s.starts_left and (_is_due(s) or (_glances(s) and _looks_bent(s))):
        call(s.check_fit, s)
    if s.starts_left and call(s.search, s):
        call(s.adopt_search, s)
    s.y[0] = y
    for j in range(s.n):
        s.phi[j] = s.sample_phi[j]
    return 0
