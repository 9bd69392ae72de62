"""`nk="auto"`: choosing each input's delay by likelihood ratios over windows of the recent samples.

A delay is *settled* once the data have excluded every other that is not near it, and only then can θ be
confirmed. A rival that beats it only unsettles it: to replace it, the rival must win again on later samples.
So one event, such as a load step that looks like a late response, moves nothing, and θ is refitted to samples
that all came after the change.

The model reads its inputs from channels of their own, which hold them delayed, and so always has nk = 1.
"""

import math

from ...status import OK, UNCERTAIN_DELAY, UNEXCITED
from ..native.fields import COUNT, constant, learned, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..verdict.changes import note_change
from ..verdict.confirmation import upset_verdict
from ..verdict.delay import clear_delay_test
from ..verdict.trusted import TRUSTED
from .delay_fits import fit_candidate
from .delay_history import SEARCH, add_to_history
from .lags import gather, present_delay
from .ring import lagged, rewrite

FALSE_ALARM = 1e-4  # bounds the chance that noise lets any wrong delay beat the right one in a search
SHORTEST_WINDOW = 4  # periods between searches
SPARE_ROWS = 16.0  # beyond two for each parameter, so that a window measures the noise
CLEARLY_NEARER = 1 / 3  # see `_lies_between`

settings("score_delays", "refit_history", "search_input")
constant("decisive")  # twice the log of the likelihood ratio that excludes a delay

FIELDS = (
    learned("found_delays", "inputs", start=1.0, limits=(1.0, "delay_candidates"), only_if="finds_delay"),
    TRUSTED.state("trusted_delays", "inputs", start=1.0, limits=(1.0, "delay_candidates")),
    SEARCH.state("delay_settled", "inputs"),
    SEARCH.state("search_clock", limits=COUNT),  # rows kept
    scratch("delay_scores", "delay_candidates"),  # −2·log likelihood, from a delay of 1 to one past the limit
)


def decisive_ratio(candidates: int) -> float:
    """A wrong model's likelihood is r times the right one's with a chance of at most 1 / r."""
    return 2.0 * math.log(candidates / FALSE_ALARM)


def build_delayed_regressor(s: State) -> int:
    for i in range(s.inputs):
        for lag in range(s.input_orders[i] + 1):
            rewrite(s, 1 + s.inputs + i, lag, lagged(s, 1 + i, lag + present_delay(s, i) - 1))
    return gather(s)


def score_delays(s: State) -> int:
    """Returns the best delay, or 0 if the window is too short.

    A B that is longer than the plant's fits as well with leading zeros. Those are dead time, so a delay pays
    for a first coefficient that the data don't show.
    """
    call(s.sum_window, s, s.one, s.delay_candidates)
    if s.summed_rows < 2.0 * s.fit_size + SPARE_ROWS:
        return 0
    freedom, best = s.summed_rows - s.fit_size, present_delay(s, int(s.searched_input))
    for candidate in range(s.delay_candidates):
        without_input, without_newest, errors = fit_candidate(s, candidate)
        shown = min(freedom * math.log(without_input / errors), 2.0 * s.decisive)
        unshown = max(shown - freedom * math.log(without_newest / errors), 0.0)
        s.delay_scores[candidate] = freedom * math.log(errors) + unshown
    for delay in range(1, s.delay_candidates + 1):
        best = delay if _lead(s, delay, best) > 0.0 else best
    return best


@inline
def _lead(s: State, delay: int, other: int) -> float:
    return s.delay_scores[other - 1] - s.delay_scores[delay - 1]


@inline
def _is_near(s: State, delay: int, other: int) -> bool:
    return abs(other - delay) <= max(1.0, s.tolerance * delay)


@inline
def _excludes_the_rest(s: State, delay: int) -> bool:
    excludes = True
    for other in range(1, s.delay_candidates + 1):
        excludes &= _is_near(s, delay, other) or _lead(s, delay, other) > s.decisive
    return excludes


@inline
def _lies_between(s: State, present: int, best: int) -> bool:
    """Whether a fraction of a sample makes these two about as good.

    If `best` were the delay, it would lead its two neighbours alike. A longer B takes up the fraction itself.
    """
    beyond = 2 * best - present
    if abs(best - present) != 1 or s.input_orders[int(s.searched_input)] > 1:
        return False
    inside = 1 <= beyond <= s.delay_candidates
    return inside and _lead(s, best, present) < CLEARLY_NEARER * _lead(s, best, beyond)


@inline
def _is_beaten(s: State, present: int, best: int, allowance: float) -> bool:
    return _lead(s, best, present) - allowance > s.decisive and not _lies_between(s, present, best)


@inline
def _switch(s: State, i: int, delay: int) -> None:
    s.found_delays[i], s.relevant_rows = delay, s.searched_rows
    call(s.refit_history, s)
    for j in range(s.n):
        s.anchor[0, j] = s.last_theta[0, j] = s.theta[0, j]
        if s.simulates:
            s.fallback[0, j] = s.theta[0, j]
    clear_delay_test(s)
    s.idle = -1.0
    if s.trusted_samples:
        upset_verdict(s)


@inline
def _unsettle(s: State, i: int) -> None:
    s.delay_settled[i] = s.relevant_rows = 0.0
    note_change(s, s.verdict == OK)
    if s.verdict == OK:
        s.verdict, s.findings = UNEXCITED, UNCERTAIN_DELAY


@inline
def _best_under_its_own_noise(s: State, best: int) -> int:
    for _ in range(2):
        call(s.tune_noise, s, best)
        earlier, best = best, call(s.score_delays, s)
        if best == earlier or s.noise_gain < 1.0:
            break
    return best


def search_input(s: State, i: int) -> int:
    s.searched_input = i
    present, settled, whole = (
        present_delay(s, i),
        s.delay_settled[i] > 0.0,
        s.searched_rows >= s.relevant_rows,
    )
    best = call(s.score_delays, s)
    if not best:
        return 0
    if not (whole or _is_beaten(s, present, best, 0.0) or (not settled and _excludes_the_rest(s, best))):
        return 0
    best = _best_under_its_own_noise(s, best)
    beaten = _is_beaten(s, present, best, 0.0)
    if beaten:  # the present delay gets the noise model that suits it, too
        call(s.tune_noise, s, present)
        beaten = _is_beaten(s, present, best, s.noise_gain)
    allowed = best < s.delay_candidates
    if settled and beaten and not (whole and allowed and _is_near(s, present, best)):
        _unsettle(s, i)
    elif beaten or not settled:
        clear = allowed and _excludes_the_rest(s, best)
        chosen = min(best, s.delay_candidates - 1)
        if chosen != present and (beaten or (clear and not _lies_between(s, present, best))):
            _switch(s, i, chosen)
        s.delay_settled[i] = clear
    return 0


def follow_delays(s: State) -> int:
    """Windows double in length and are searched half as often, so each length costs a sample the same."""
    if not add_to_history(s):
        return 0
    s.search_clock += 1.0
    searches, due = int(s.search_clock) // s.review_every, int(s.search_clock) % s.review_every == 0
    for i in range(s.inputs if due else 0):
        rows = min(SHORTEST_WINDOW * s.review_every * (searches & -searches), s.history_rows)
        s.searched_rows = min(rows, s.relevant_rows)
        call(s.search_input, s, i)
    return 0


def doubt_delays(s: State) -> int:
    settled = True
    for i in range(s.inputs):
        settled &= s.delay_settled[i] > 0.0
    return 0 if settled else int(UNCERTAIN_DELAY)


def trust_delays(s: State) -> int:
    """A switch ends `ok`, so the θ that a review has just trusted belongs to the present delays."""
    for i in range(s.inputs if s.verdict == OK else 0):
        s.trusted_delays[i] = s.found_delays[i]
    return 0
