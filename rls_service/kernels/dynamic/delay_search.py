"""`nk="auto"`: choosing each input's delay by likelihood ratios over windows of the recent samples.

A delay is *settled* once the data have excluded every other that is not near it, and only then can θ be
confirmed. A rival that beats it only unsettles it: to replace it, the rival must win again on later samples.
So one event, such as a load step that looks like a late response, moves nothing, and θ is refitted to samples
that all came after the change.

The model reads its inputs from channels of their own, which hold them delayed, and so always has nk = 1.
"""

from ...status import OK, UNCERTAIN_DELAY, UNEXCITED
from ..native.fields import COUNT, learned, settings
from ..native.jit import inline
from ..native.state import State, call
from ..verdict.changes import note_change
from ..verdict.confirmation import upset_verdict
from ..verdict.delay import clear_delay_test
from ..verdict.trusted import TRUSTED
from .delay_fits import shape_noise, shape_slow_noise
from .delay_history import SEARCH, add_to_history
from .delay_scores import (
    FINE_ROWS,
    adopt_winning_noise,
    clear_scores,
    is_beaten,
    is_likelier,
    is_near,
    stands_out,
    strongest_rival,
)
from .lags import gather, present_delay
from .ring import lagged, rewrite

settings("refit_history", "search_input", "weigh_delays", "search_every", "shortest_window")

FIELDS = (
    learned("found_delays", "inputs", start=1.0, limits=(1.0, "delay_candidates"), only_if="finds_delay"),
    TRUSTED.state("trusted_delays", "inputs", start=1.0, limits=(1.0, "delay_candidates")),
    SEARCH.state("delay_settled", "inputs"),
    SEARCH.state("search_clock", limits=COUNT),  # rows kept
)


def build_delayed_regressor(s: State) -> int:
    for i in range(s.inputs):
        s.given_inputs[i] = lagged(s, 1 + i, 0)
        for lag in range(s.input_orders[i] + 1):
            rewrite(s, 1 + s.inputs + i, lag, lagged(s, 1 + i, lag + present_delay(s, i) - 1))
    s.given_weight = s.weight
    return gather(s)


@inline
def _switch(s: State, i: int, delay: int, rows: float) -> None:
    s.found_delays[i], s.relevant_rows = delay, rows
    call(s.refit_history, s)
    for j in range(s.n):
        s.anchor[0, j] = s.last_theta[0, j] = s.theta[0, j]
        if s.simulates:
            s.fallback[0, j] = s.theta[0, j]
    clear_delay_test(s)
    s.idle, s.wariness = -1.0, 0.0  # the outliers were the old delay's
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
        return is_beaten(s, present, best) or stands_out(s, best) or is_likelier(s, present, best)
    heard = s.searched_rows >= min(s.relevant_rows, FINE_ROWS) or not is_near(s, present, best)
    return heard and is_beaten(s, present, best)


def weigh_delays(s: State, best: int) -> int:
    """A wrong delay and a wrong noise model can prop each other up, so before any step the rivals get theirs.

    Returns the best delay.
    """
    i, first = int(s.searched_input), best
    call(s.hear_delay, s, first)
    shape_noise(s, 1.0, False)  # plain least squares
    best = call(s.score_delays, s)
    if s.output_order > 1:  # a fit at too long a delay can lose a pole, and so never suggest this model
        shape_slow_noise(s)
        best = call(s.score_delays, s)
    if best != first:
        adopt_winning_noise(s)
        best = call(s.hear_delay, s, best)
    if _is_challenged(s, i, best):
        rival = strongest_rival(s, best)
        best = call(s.hear_delay, s, rival)
        if best != present_delay(s, i) != rival:
            best = call(s.hear_delay, s, present_delay(s, i))
    adopt_winning_noise(s)
    return best


def search_input(s: State, i: int) -> int:
    s.searched_input = i
    clear_scores(s)
    best = call(s.score_delays, s)
    if not best or not (s.searched_rows >= s.relevant_rows or _is_challenged(s, i, best)):
        return 0
    best = call(s.weigh_delays, s, best)
    if not _is_challenged(s, i, best):
        return 0
    present, settled, allowed = present_delay(s, i), s.delay_settled[i] > 0.0, best < s.delay_candidates
    if settled and not (allowed and is_near(s, present, best)):
        _unsettle(s, i)
        return 0
    clear, chosen = allowed and stands_out(s, best), min(best, s.delay_candidates - 1)
    if chosen != present:
        # A neighbour that wins a long window has the newer half of it, and maybe no more.
        mixed = settled and s.searched_rows >= FINE_ROWS
        _switch(s, i, chosen, s.searched_rows // 2.0 if mixed else s.searched_rows)
    s.delay_settled[i] = clear
    return 0


def follow_delays(s: State) -> int:
    """Windows double in length and are searched half as often, so each length costs a sample the same.

    While the samples that are to settle a delay come in, every search takes them all.
    """
    if not add_to_history(s):
        return 0
    s.search_clock += 1.0
    searches, due = int(s.search_clock) // s.search_every, int(s.search_clock) % s.search_every == 0
    for i in range(s.inputs if due else 0):
        rows = min(s.shortest_window * (searches & -searches), s.history_rows)
        gathering = not s.delay_settled[i] and s.relevant_rows < s.history_rows
        s.searched_rows = s.relevant_rows if gathering else min(rows, s.relevant_rows)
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
