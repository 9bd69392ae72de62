"""The delays' scores on one window, and what they show of one delay beside another."""

import math

from ...status import OK
from ..native.fields import constant, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from .delay_fits import fit_candidate
from .lags import present_delay

FALSE_ALARM = 1e-4  # bounds the chance that noise lets any wrong delay beat the right one in a search
SPARE_ROWS = 16.0  # beyond two for each parameter, so that a window measures the noise
FEWEST_CHANGES = 4.0  # of y: more than a gain, a pole and a delay can match exactly
ROWS_A_CHANGE = 4.0  # see `_freedom`
FINE_ROWS = 256.0  # tell neighbouring delays apart: fewer may hold a single move, or only its start
WORTH_A_LAG = 10.8  # the gain in −2·log likelihood that one in a thousand needless lags of B gives
SHARP = 100.0  # and that of a coefficient which is known to a tenth
LIKELIER = 6.0  # twice the log of a likelihood ratio of 20
ADJACENT_LEAD = 13.8  # 3.7 standard deviations: noise gives a wrong neighbour this lead once in 10⁴
UNSCORED = 1e300
CLEARLY_NEARER = 0.5  # see `lies_between`

settings("score_delays", "hear_delay")
constant("decisive")  # twice the log of the likelihood ratio that excludes a delay

FIELDS = (
    scratch("delay_scores", "delay_candidates"),  # −2·log likelihood, from a delay of 1 to one past the limit
    scratch("lean_scores", "delay_candidates"),  # the same with only those lags of B that are worth it
    scratch("winning_shape", "noise_size"),  # the noise model of the best score
)


def decisive_ratio(candidates: int) -> float:
    """A wrong model's likelihood is r times the right one's with a chance of at most 1 / r."""
    return 2.0 * math.log(candidates / FALSE_ALARM)


@inline
def clear_scores(s: State) -> None:
    for candidate in range(s.delay_candidates):
        s.delay_scores[candidate] = s.lean_scores[candidate] = UNSCORED
    for j in range(s.noise_size):
        s.winning_shape[j] = s.noise_shape[j]


@inline
def _freedom(s: State) -> float:
    """The rows that count as evidence, or 0 if they are too few.

    A coarse sensor repeats its reading, and its error with it, so a few changes of y can fit a wrong delay
    exactly. They may cast doubt on a delay, but not choose one.
    """
    freedom = s.summed_rows - s.fit_size
    if freedom < s.fit_size + SPARE_ROWS:
        return 0.0
    if s.delay_settled[int(s.searched_input)]:
        return freedom
    return min(freedom, ROWS_A_CHANGE * s.output_changes) if s.output_changes >= FEWEST_CHANGES else 0.0


def score_delays(s: State) -> int:
    """Score the delays under the present noise model. Each keeps its best score of this search.

    Returns the best delay so far, or 0 if the window is too short. A B that is longer than the plant's fits
    as well with leading zeros. Those are dead time, so the best delay is the one that needs the fewest lags.
    """
    call(s.sum_window, s, s.one, s.delay_candidates)
    freedom, best = _freedom(s), present_delay(s, int(s.searched_input))
    if not freedom:
        return 0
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
def is_near(s: State, delay: int, other: int) -> bool:
    return abs(other - delay) <= max(1.0, s.tolerance * delay)


@inline
def _covers(s: State, earlier: int, delay: int) -> bool:
    """Whether B at the earlier delay reaches the later one."""
    return 0 < delay - earlier < s.input_orders[int(s.searched_input)]


@inline
def strongest_rival(s: State, delay: int) -> int:
    """Of the delays that would make another model of it. Returns `delay` if there is none."""
    rival = delay
    for other in range(1, s.delay_candidates + 1):
        alike = is_near(s, delay, other) or _covers(s, other + 1, delay)
        rival = other if not alike and (rival == delay or _lead(s, other, rival) > 0.0) else rival
    return rival


@inline
def stands_out(s: State, delay: int) -> bool:
    """Whether its rivals are excluded, and its neighbours unlikely or as good even in the longest window."""
    rival, likeliest = strongest_rival(s, delay), True
    for other in range(1, s.delay_candidates + 1 if s.searched_rows < s.history_rows else 0):
        likeliest &= other == delay or s.lean_scores[other - 1] - s.lean_scores[delay - 1] > LIKELIER
    return likeliest and (rival == delay or _lead(s, delay, rival) > s.decisive)


@inline
def lies_between(s: State, present: int, best: int) -> bool:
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
def is_likelier(s: State, present: int, best: int) -> bool:
    """Whether `best` is a neighbour that makes the better guess while neither is settled."""
    adjacent = abs(best - present) == 1 and not lies_between(s, present, best)
    return adjacent and _lead(s, best, present) > LIKELIER


@inline
def _starts_with_zeros(s: State, present: int, best: int) -> bool:
    """Whether the response starts sharply at `best`. One small coefficient shows only in many samples."""
    if not (_covers(s, present, best) and best < s.delay_candidates):
        return False
    long_enough = best > present + 1 or s.searched_rows >= s.history_rows
    return long_enough and _lead(s, best, best + 1) > SHARP and _lead(s, present, best) < 0.5 * s.decisive


@inline
def is_beaten(s: State, present: int, best: int) -> bool:
    adjacent = abs(best - present) == 1 and s.searched_rows >= FINE_ROWS
    needed = ADJACENT_LEAD if adjacent else s.decisive
    refuted = _lead(s, best, present) > needed and not lies_between(s, present, best)
    return refuted or _starts_with_zeros(s, present, best)


@inline
def adopt_winning_noise(s: State) -> None:
    for j in range(s.noise_size):
        s.noise_shape[j] = s.winning_shape[j]


def hear_delay(s: State, delay: int) -> int:
    """Add the scores under the noise model that suits this delay. Returns the best delay."""
    call(s.tune_noise, s, delay)
    if s.noise_gain > 0.0:
        call(s.score_delays, s)
    adopt_winning_noise(s)
    return _leanest(s, present_delay(s, int(s.searched_input)))
