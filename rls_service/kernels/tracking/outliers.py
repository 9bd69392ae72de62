"""Keeping a wild sample out, and telling it from the first of a lasting change.

Each sample that is left out raises the threshold for the next, so a run of them soon gets through, and the
sooner the less wild it is. The threshold falls again as ordinary samples come.
"""

import math

from ...status import OK
from ..core.fields import PROCEED, TAKEN
from ..native.fields import Section, switches
from ..native.jit import inline
from ..native.simd import Value, most
from ..native.state import State, call
from ..verdict.changes import doubt_theta, note_change
from ..verdict.confirmation import SHOWN, upset_verdict
from ..verdict.excitation import holds
from ..verdict.noise import is_noiseless

OUTLIER = 16.0  # the squared normalised innovation from which `robust` leaves a sample out
GLITCH_SHARE = 0.1  # tracking leaves one out from SHOWN, if it is also this share of y's variance
RISE, FALL = 8.0, 0.7  # of the threshold, with each sample that is left out or is ordinary
MOST_LEVERAGE = 20.0  # e³: no sample counts for more than three memories can forget
IMPLAUSIBLE = 1e3  # a leverage that no rare regressor has

switches("robust", "always_tracks", "drop_sample", "take_jump")

OUTLIERS = Section("outliers", 2)
FIELDS = (
    OUTLIERS.state("wariness"),  # the threshold is 1 + this times its base
    OUTLIERS.state("suspect_leverage"),  # that of the last sample left out
    OUTLIERS.state("suspect_square", "outputs", start=math.inf),  # the we² from which a sample is looked at
)


@inline
def keeps_glitches_out(s: State) -> Value:
    return holds(s) | (s.always_tracks > 0) | (s.robust > 0)


@inline
def set_suspicion(s: State, output: int) -> None:
    variance = 1.0 / (s.alarm_scale[output] * s.alarm_scale[output])
    glitch = most(SHOWN * variance, GLITCH_SHARE * s.variation[output] / s.span)
    s.suspect_square[output] = OUTLIER * variance if s.robust else glitch


@inline
def is_unsuspected(s: State) -> Value:
    usual = s.weight * s.innovation[0] * s.innovation[0] < s.suspect_square[0]
    for output in range(1, s.outputs):
        usual &= s.weight * s.innovation[output] * s.innovation[output] < s.suspect_square[output]
    return usual


@inline
def _surprise(s: State, known_leverage: float) -> float:
    """The squared innovation over its base threshold, in the output where that is largest."""
    worst = 0.0
    for output in range(s.outputs):
        square = s.weight * s.innovation[output] * s.innovation[output]
        expected = square * s.alarm_scale[output] ** 2 / (OUTLIER * (1.0 + known_leverage))
        worst = max(worst, min(square / s.suspect_square[output], expected))
    return worst


@inline
def _let_through(s: State, known_leverage: float) -> int:
    """A sample that by itself moves θ by a third of the tolerance leaves it unconfirmed at once."""
    for output in range(s.outputs if s.verdict == OK else 0):
        moved = s.weight * s.innovation[output] ** 2 * known_leverage / (1.0 + known_leverage) / s.worth
        response = max(s.variation[output] / s.span, s.suspect_square[output])
        if moved > GLITCH_SHARE * s.tolerance**2 * response:
            upset_verdict(s)
    return PROCEED


@inline
def _leave_out(s: State, surprise: float, known_leverage: float) -> None:
    s.outliers += 1.0
    doubt_theta(s, s.wariness > 0.0 and not s.robust)
    # With no noise to compare it to, a second suspect is taken at its word.
    exact = s.wariness > 0.0 and is_noiseless(s, 0) and s.variation[0] < s.span * s.suspect_square[0]
    s.wariness = min(RISE * (surprise if exact else 1.0 + s.wariness), 1e250) - 1.0
    s.suspect_leverage = known_leverage if known_leverage < IMPLAUSIBLE else 0.0
    if s.drop_sample:
        call(s.drop_sample, s, known_leverage)


@inline
def _relax(s: State, known_leverage: float) -> None:
    """Only a sample that says as much as the suspect did vouches against it, or a rare regressor is stuck."""
    vouches = 4.0 * known_leverage >= s.suspect_leverage or s.suspect_leverage * s.worth < RISE * s.n
    s.wariness = max((FALL if vouches else 1.0 - 0.1 / s.worth) * (1.0 + s.wariness) - 1.0, 0.0)


def screen_outlier(s: State, known_leverage: float) -> int:
    """Returns TAKEN for a sample that is left out."""
    if not keeps_glitches_out(s):
        return _let_through(s, known_leverage)
    surprise = _surprise(s, known_leverage)
    if surprise > 1.0 + s.wariness:
        _leave_out(s, surprise, known_leverage)
        return TAKEN
    if surprise > 1.0 and s.wariness > RISE:  # the third of a run
        if s.take_jump:
            call(s.take_jump, s, surprise * OUTLIER)
        note_change(s, surprise > RISE)
        doubt_theta(s, True)
    if RISE * surprise < 1.0 + s.wariness:
        _relax(s, known_leverage)
    if known_leverage > MOST_LEVERAGE and s.worth > 2.0 * s.n and s.reviews:
        s.weight *= MOST_LEVERAGE / known_leverage
        s.root_weight = math.sqrt(s.weight)
    return _let_through(s, min(known_leverage, MOST_LEVERAGE))
