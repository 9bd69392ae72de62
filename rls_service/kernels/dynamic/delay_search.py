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
from .delay_fits import fit_candidate, shape_noise
from .delay_history import SEARCH, add_to_history
from .lags import gather, present_delay
from .ring import lagged, rewrite

FALSE_ALARM = 1e-4  # bounds the chance that noise lets any wrong delay beat the right one in a search
SHORTEST_WINDOW = 4  # periods between searches
SPARE_ROWS = 16.0  # beyond two for each parameter, so that a window measures the noise
FINE_ROWS = 256.0  # tell neighbouring delays apart: fewer may hold a single move, or only its start
WORTH_A_LAG = 10.8  # the gain in −2·log likelihood that one in a thousand needless lags of B gives
SHARP = 100.0  # and that of a coefficient which is known to a tenth
LIKELIER = 6.0  # twice the log of a likelihood ratio of 20
UNSCORED = 1e300
CLEARLY_NEARER = 0.5  # see `_lies_between`

settings("score_delays", "refit_history", "search_input", "hear_delay", "weigh_delays")
constant("decisive")  # twice the log of the likelihood ratio that excludes a delay

FIELDS = (
    learned("found_delays", "inputs", start=1.0, limits=(1.0, "delay_candidates"), only_if="finds_delay"),
    TRUSTED.state("trusted_delays", "inputs", start=1.0, limits=(1.0, "delay_candidates")),
    SEARCH.state("delay_settled", "inputs"),
    SEARCH.state("search_clock", limits=COUNT),  # rows kept
    scratch("winning_shape", "noise_size"),
    scratch("lean_scores", "delay_candidates"),  # as `delay_scores`, with only the lags that are worth it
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
    """Score the delays under the present noise model. Each keeps its best score of this search.

    Returns the best delay so far, or 0 if the window is too short. A B that is longer than the plant's fits as
    well with leading zeros. Those are dead time, so the best delay is the one that needs the fewest lags.
    """
    call(s.sum_window, s, s.one, s.delay_candidates)
    if s.summed_rows < 2.0 * s.fit_size + SPARE_ROWS:
        return 0
    freedom, best = s.summed_rows - s.fit_size, present_delay(s, int(s.searched_input))
    toll, spread = math.exp(WORTH_A_LAG / freedom), s.log_determinant / s.summed_rows
    record = s.lean_scores[_leanest(s, best) - 1]
    for candidate in range(s.delay_candidates):
        errors, leanest = fit_candidate(s, candidate, toll)
        s.delay_scores[candidate] = min(s.delay_scores[candidate], freedom * (math.log(errors) + spread))
        s.lean_scores[candidate] = min(s.lean_scores[candidate], freedom * (math.log(leanest) + spread))
    best = _leanest(s, best)
    for j in range(s.noise_size if s.lean_scores[best - 1] < record else 0):
        s.winning_shape[j] = s.noise_shape[j]
    return best


@inline
def _leanest(s: State, best: int) -> int:
    for delay in range(1, s.delay_candidates + 1):
        best = delay if s.lean_scores[delay - 1] < s.lean_scores[best - 1] else best
    return best


@inline
def _lead(s: State, delay: int, other: int) -> float:
    return s.delay_scores[other - 1] - s.delay_scores[delay - 1]


@inline
def _is_near(s: State, delay: int, other: int) -> bool:
    return abs(other - delay) <= max(1.0, s.tolerance * delay)


@inline
def _covers(s: State, earlier: int, delay: int) -> bool:
    """Whether B at the earlier delay reaches the later one."""
    return 0 < delay - earlier < s.input_orders[int(s.searched_input)]


@inline
def _strongest_rival(s: State, delay: int) -> int:
    """Of the delays that would make another model of it. Returns `delay` if there is none."""
    rival = delay
    for other in range(1, s.delay_candidates + 1):
        alike = _is_near(s, delay, other) or _covers(s, other + 1, delay)
        rival = other if not alike and (rival == delay or _lead(s, other, rival) > 0.0) else rival
    return rival


@inline
def _stands_out(s: State, delay: int) -> bool:
    """Whether its rivals are excluded, and its neighbours unlikely or as good even in a long window."""
    rival, likeliest = _strongest_rival(s, delay), True
    for other in range(1, s.delay_candidates + 1 if s.searched_rows < FINE_ROWS else 0):
        likeliest &= other == delay or s.lean_scores[other - 1] - s.lean_scores[delay - 1] > LIKELIER
    return likeliest and (rival == delay or _lead(s, delay, rival) > s.decisive)


@inline
def _lies_between(s: State, present: int, best: int) -> bool:
    """Whether `best` is a neighbour that only a fraction of a sample speaks for.

    If it were the delay, it would lead its two neighbours alike. A longer B takes up the fraction itself, and
    while θ is confirmed it needs no first coefficient that is small beside the next.
    """
    beyond = 2 * best - present
    if abs(best - present) != 1:
        return False
    if s.input_orders[int(s.searched_input)] > 1:
        small = _lead(s, best, present) < s.tolerance * _lead(s, present, present + 1)
        return best < present and small and s.verdict == OK
    inside = 1 <= beyond <= s.delay_candidates
    return inside and _lead(s, best, present) < CLEARLY_NEARER * _lead(s, best, beyond)


@inline
def _starts_with_zeros(s: State, present: int, best: int) -> bool:
    """Whether the response starts sharply at `best`. A single small coefficient shows only in many samples."""
    if not (_covers(s, present, best) and best < s.delay_candidates):
        return False
    long_enough = best > present + 1 or s.searched_rows >= s.history_rows
    return long_enough and _lead(s, best, best + 1) > SHARP and _lead(s, present, best) < 0.5 * s.decisive


@inline
def _is_beaten(s: State, present: int, best: int) -> bool:
    refuted = _lead(s, best, present) > s.decisive and not _lies_between(s, present, best)
    return refuted or _starts_with_zeros(s, present, best)


@inline
def _switch(s: State, i: int, delay: int, rows: float) -> None:
    s.found_delays[i], s.relevant_rows = delay, rows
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
def _is_challenged(s: State, i: int, best: int) -> bool:
    """Whether the scores call for any step. A settled delay's neighbours are heard only in a long window."""
    present = present_delay(s, i)
    if not s.delay_settled[i]:
        return _is_beaten(s, present, best) or _stands_out(s, best)
    heard = s.searched_rows >= min(s.relevant_rows, FINE_ROWS) or not _is_near(s, present, best)
    return heard and _is_beaten(s, present, best)


@inline
def _adopt_winning_noise(s: State) -> None:
    for j in range(s.noise_size):
        s.noise_shape[j] = s.winning_shape[j]


def hear_delay(s: State, delay: int) -> int:
    """Add the scores under the noise model that suits this delay. Returns the best delay."""
    call(s.tune_noise, s, delay)
    if s.noise_gain > 0.0:
        call(s.score_delays, s)
    _adopt_winning_noise(s)
    return _leanest(s, present_delay(s, int(s.searched_input)))


def weigh_delays(s: State, best: int) -> int:
    """A wrong delay and a wrong noise model can prop each other up, so before any step the rivals get theirs.

    Returns the best delay.
    """
    i, first = int(s.searched_input), best
    call(s.hear_delay, s, first)
    shape_noise(s, 1.0, False)  # plain least squares
    best = call(s.score_delays, s)
    if best != first:
        _adopt_winning_noise(s)
        best = call(s.hear_delay, s, best)
    if _is_challenged(s, i, best):
        rival = _strongest_rival(s, best)
        best = call(s.hear_delay, s, rival)
        if best != present_delay(s, i) != rival:
            best = call(s.hear_delay, s, present_delay(s, i))
    _adopt_winning_noise(s)
    return best


def search_input(s: State, i: int) -> int:
    s.searched_input = i
    for candidate in range(s.delay_candidates):
        s.delay_scores[candidate] = s.lean_scores[candidate] = UNSCORED
    for j in range(s.noise_size):
        s.winning_shape[j] = s.noise_shape[j]
    best = call(s.score_delays, s)
    if not best or not (s.searched_rows >= s.relevant_rows or _is_challenged(s, i, best)):
        return 0
    best = call(s.weigh_delays, s, best)
    if not _is_challenged(s, i, best):
        return 0
    present, settled, allowed = present_delay(s, i), s.delay_settled[i] > 0.0, best < s.delay_candidates
    if settled and not (allowed and _is_near(s, present, best)):
        _unsettle(s, i)
        return 0
    clear, chosen = allowed and _stands_out(s, best), min(best, s.delay_candidates - 1)
    if chosen != present and (_is_beaten(s, present, best) or not _lies_between(s, present, best)):
        # A neighbour that wins a long window has the newer half of it, and maybe no more.
        mixed = settled and s.searched_rows >= FINE_ROWS
        _switch(s, i, chosen, s.searched_rows // 2.0 if mixed else s.searched_rows)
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
