"""Whether a nonlinear estimate needs a search, and whether to take what that found."""

import math

from ...status import OK, SETTLING, WARMING_UP
from ..core.fields import rows_taken
from ..native.fields import COUNT
from ..native.jit import inline
from ..native.state import State, call
from ..tracking.discarding import discard
from ..verdict.confirmation import SHORTEST, SHOWN, SUSPECT
from ..verdict.noise import noise_variance
from .kept import FITTING, leak, try_theta
from .refit import forget_usual_powers, refit_kept, restart_monitors
from .search import copy_theta
from .shape import FITS, MISSES

STRAIGHT = 0.1  # a bend that is a third of a standard error, squared
CALM_TO_SETTLE = 2.0
MOST_RESCALED = 6  # parameters that one search tries on other scales, with four starts for each
MOST_FRUITLESS = 5.0  # each doubles the wait for the next

FIELDS = (
    FITTING.state("checked_theta", "outputs", "n"),
    FITTING.state("checked_at", limits=COUNT),  # `offered`, at the last check
    FITTING.state("judged_at"),  # and at the last that judged the shape
    FITTING.state("kept_leak"),
    FITTING.state("reviewed_quiet", only_if="feature_count"),  # `longest_quiet` at the last review
    FITTING.state("kept_changes"),  # those that had been detected when the rows were cleared
    FITTING.state("present_cost"),  # what the search must beat, or infinity
    FITTING.state("shape_found"),  # at the last check
    FITTING.state("misshapen", only_if="feature_count"),  # 1 if the last search left a misfit
    FITTING.state("fruitless", limits=(0.0, MOST_FRUITLESS)),  # searches in a row that found nothing better
)


@inline
def tracks(s: State) -> bool:
    return s.settled > 0.0 and s.kept_leak > 0.0


@inline
def is_quiet(s: State) -> bool:
    """Then P holds what the kept rows lack. Or else θ has strayed to where the formula is flat."""
    return tracks(s) and s.reviewed_quiet > 1.0


@inline
def _set_calm(s: State, checks: float) -> None:
    if not (s.responds_at_all or s.misshapen or s.trusted_samples):  # θ has only fitted noise about a level
        checks = 0.0
    s.epoch, s.settled = checks, checks >= CALM_TO_SETTLE
    if not s.settled and s.verdict == OK:
        s.verdict, s.findings = WARMING_UP, SETTLING


@inline
def _begin_search(s: State, must_adopt: bool, scatters: bool) -> None:
    scattered = 4.0 * min(max(s.bending_count, 2), MOST_RESCALED)
    s.search_rows, s.row_penalty, s.best_cost = s.kept_count, 0.0, math.inf
    s.starts_done, s.search_steps, s.starts_left = 0.0, 0.0, 2.0 + scattered * scatters
    if tracks(s) and s.verdict == OK and not scatters:  # θ has only moved on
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
def allowed_bend(s: State) -> float:
    return STRAIGHT * (1.0 + 3.0 * s.settled)


def check_fit(s: State) -> int:
    s.checked_at, s.kept_leak = s.offered, leak(s)
    s.vague_respite = s.strayed = 0.0
    quiet = is_quiet(s)
    moves = call(s.signals_move, s, int(not quiet and (s.verdict == OK or not s.trusted_samples)))
    if tracks(s) and not (moves or s.out_of_domain):
        s.fruitless = min(s.fruitless + 1.0, MOST_FRUITLESS)
        copy_theta(s, s.checked_theta, s.shown_theta)
        return 0
    call(s.measure_bend, s, 1)
    excess = s.kept_bend / allowed_bend(s)
    bent = not excess < s.thinning or (s.undetermined > 0.0 and not s.settled)
    bent |= quiet or (s.rescaled > 0.0 and tracks(s))
    if bent:
        try_theta(s, s.checked_theta)
    was_judged_lately = s.verdict == OK and s.judged_at <= s.offered < 2.0 * s.judged_at
    s.shape_found = FITS
    if s.misshapen or not (tracks(s) and (bent or was_judged_lately)):
        s.shape_found, s.judged_at = call(s.judge_shape, s), s.offered
    if bent or s.shape_found != FITS:
        if tracks(s) and not s.kept_bend < SUSPECT * s.thinning:
            _set_calm(s, 0.0)
        _begin_search(s, bent, s.shape_found == MISSES or not bent)  # a bend can't wait for scattered starts
        return 0
    s.misshapen = s.fruitless = 0.0
    if excess > 1.0 and not tracks(s):  # a refit would lose more than this does
        discard(s, excess)
    _set_calm(s, s.epoch + 1.0 if excess <= 1.0 else min(s.epoch, CALM_TO_SETTLE))
    if s.settled or excess > 1.0:
        copy_theta(s, s.checked_theta, s.shown_theta)
    return 0


@inline
def _explains_anything(s: State) -> bool:
    try_theta(s, s.best_theta)
    call(s.signals_move, s, 0)
    return call(s.judge_shape, s) == MISSES or s.responds_at_all > 0.0 or s.kept_count < SHORTEST


def adopt_search(s: State) -> int:
    """If the search was not needed for a bend, it must have found what is better beyond chance."""
    if s.present_cost == math.inf and not (s.trusted_samples or _explains_anything(s)):
        copy_theta(s, s.best_theta, s.first_theta)  # the search has only followed noise
    chance = SHOWN * s.n * s.best_cost / (s.search_rows * s.news[0])
    is_better = s.best_cost + chance < s.present_cost
    s.fruitless = 0.0 if is_better and not is_quiet(s) else min(s.fruitless + 1.0, MOST_FRUITLESS)
    if is_better:
        weight, innovation, damping = s.weight, s.innovation[0], s.damping
        refit_kept(s)
        s.weight, s.innovation[0], s.damping, s.updated = weight, innovation, damping, 1.0
        forget_usual_powers(s)
        copy_theta(s, s.checked_theta, s.best_theta)
        was_lost = s.usual_variance[0] > SHOWN * noise_variance(s, 0)
        if was_lost or not (tracks(s) and s.present_cost == math.inf):
            restart_monitors(s)
            # Once a memory is full, more rows won't narrow θ, and so won't straighten the formula.
            _set_calm(s, CALM_TO_SETTLE * (s.kept_leak * s.offered > 1.0 and not s.undetermined))
            if s.lowpass_delay:
                s.waiting_rows = s.longest_bridge + 1.0  # its rows were linearised elsewhere
    else:
        s.misshapen = s.shape_found == MISSES
        _set_calm(s, max(s.epoch + 1.0, CALM_TO_SETTLE * s.misshapen))
    return 0
