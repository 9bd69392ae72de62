"""The recent samples that the search for a delay works on, and fitting θ to them afresh.

They are stored newest first, so a row's lags follow it. A row holds y(k) and u(k − 1), since u(k) may be
deferred. Rests are cut out, which lets rare moves of an input add up.
"""

import math

from ..core.refitting import clear_factors, take_row
from ..core.update import leverage, project
from ..native.fields import COUNT, Section, constant, scratch, settings
from ..native.jit import inline
from ..native.state import State
from ..tracking.outliers import OUTLIER
from ..tracking.resets import load_prior
from ..tracking.rest import STIRRING
from ..verdict.noise import measure_noise, remember
from .lags import LARGEST, present_delay
from .ring import lagged

SLACK = 64  # rows that are added before all are moved along
LEAD_IN = 16  # rows kept from the end of a rest, which show the level that a response starts from
REPLAYED_MEMORIES = 2.0  # the most that a refit forgets, since no guard holds its quiet stretches

# A row's lags reach `history_reach` rows back. Each of the `history_channels` has `history_size` cells.
settings("history_rows", "history_reach", "history_size", "history_channels", "history_slack", "output_order")
constant("start_theta", "n")

SEARCH = Section("delay_search", 1)
FIELDS = (
    SEARCH.state("past_signals", "history_channels", "history_size", start=math.nan),
    SEARCH.state("history_weights", "history_size"),  # 0 for a row that only serves as a lag
    SEARCH.state("history_top", limits=(0.0, "history_slack")),  # the newest row
    SEARCH.state("history_end", limits=COUNT),  # and its number in the ring
    SEARCH.state("last_unwanted", limits=COUNT),  # that of the last row that was frozen or had no weight
    SEARCH.state("left_out", start=math.nan),  # the newest y, if it was an outlier
    SEARCH.state("relevant_rows", limits=COUNT),  # those since the delay was last called into question
    SEARCH.state("heeding"),  # samples for which the answer to an input's last move is still kept
    # The weight and u(k − 1) before the screen for outliers, which lowers or blanks them at a first move.
    scratch("given_weight"),
    scratch("given_inputs", "inputs"),
)


@inline
def _push(s: State, lag: int) -> int:
    if s.history_top < 1.0:
        for row in range(s.history_size - 1, SLACK - 1, -1):
            s.history_weights[row] = s.history_weights[row - SLACK]
            for channel in range(s.history_channels):
                s.past_signals[channel, row] = s.past_signals[channel, row - SLACK]
        s.history_top = SLACK
    s.history_top -= 1.0
    top, whole = int(s.history_top), lag <= LEAD_IN and s.lag_rows - lag > s.last_unwanted
    s.past_signals[0, top] = lagged(s, 0, lag)
    for channel in range(1, s.history_channels):
        s.past_signals[channel, top] = lagged(s, channel, lag + 1)
        oldest = lag + s.history_reach  # which a gap leaves missing for longest
        whole &= not (math.isnan(lagged(s, channel, oldest)) and math.isnan(lagged(s, channel, oldest - 1)))
    s.history_weights[top] = s.given_weight if whole else 0.0
    s.relevant_rows = min(s.relevant_rows + 1.0, s.history_rows)
    return top


@inline
def _is_spike(before: float, value: float, after: float, noise: float) -> bool:
    return not abs(after - value) <= abs(after - before) + noise


@inline
def _judge_outliers(s: State, top: int) -> None:
    """A new delay first shows as outliers, whose y and u the ring blanks. Here only a spike is blanked."""
    before, after = s.past_signals[0, top + 2], s.y[0]
    noise = math.sqrt(OUTLIER * s.usual_variance[0] / s.given_weight)
    if not _is_spike(before, s.left_out, after, noise):
        s.past_signals[0, top + 1] = s.left_out
    s.left_out = s.y[0] if math.isnan(s.past_signals[0, top]) and abs(s.y[0]) < LARGEST else math.nan
    for i in range(s.inputs):  # as for y, the outlier is the sample before, so that the next value is known
        s.past_signals[1 + i, top] = s.given_inputs[i]
        row = top + present_delay(s, i)
        before, after = s.past_signals[1 + i, row + 1], s.past_signals[1 + i, row - 1]
        blanked = math.isnan(lagged(s, 1 + i, row - top + 1))
        if blanked and _is_spike(before, s.past_signals[1 + i, row], after, 0.0):
            s.past_signals[1 + i, row] = math.nan


@inline
def add_to_history(s: State) -> bool:
    """Add the ring's newest row, unless the inputs rest. Returns whether it did."""
    if s.frozen or not 0.0 < s.given_weight < math.inf:
        s.last_unwanted = s.lag_rows
        return False
    if (
        s.simulates
    ):  # θ sleeps through a move after errors that a wrong delay has made, but the search doesn't
        moved = s.stir > STIRRING
        s.heeding = 2.0 * s.lag + s.history_reach + LEAD_IN if moved else max(s.heeding - 1.0, 0.0)
        if max(s.wakeful, s.heeding) <= 0.0:
            return False
    for lag in range(min(int(s.lag_rows - s.history_end) - 1, s.history_reach + LEAD_IN), 0, -1):
        _push(s, lag)
        s.left_out = math.nan
    top, s.history_end = _push(s, 0), s.lag_rows
    _judge_outliers(s, top)
    return True


@inline
def _load_row(s: State, row: int) -> None:
    for j in range(s.n):
        s.phi[j] = -s.past_signals[0, row + 1 + j] if j < s.output_order else 1.0
    for i in range(s.inputs):
        for j in range(s.input_orders[i]):
            s.phi[s.input_positions[i] + j] = s.past_signals[1 + i, row + present_delay(s, i) - 1 + j]
    s.y[0], s.weight = s.past_signals[0, row], s.history_weights[row]


@inline
def _start_again(s: State) -> None:
    if s.has_prior:
        load_prior(s)
        for j in range(s.n):
            s.theta[0, j] = s.start_theta[j]
    else:
        clear_factors(s)
    s.worth = s.weight_sum = s.weight_squares = s.freedom = s.residual_squares[0] = 0.0


def refit_history(s: State) -> int:
    """Replace θ, P and the noise by those of the relevant rows, at the present delays."""
    kept = s.forgetting, s.growth, s.weight, s.damping, s.innovation[0], s.y[0]
    rows, top = min(int(s.relevant_rows), s.history_rows), int(s.history_top)
    s.forgetting = max(s.forgetting, 1.0 - REPLAYED_MEMORIES / (rows + 2.0 * REPLAYED_MEMORIES))
    s.growth = 1.0 / s.forgetting
    _start_again(s)
    for row in range(top + rows - 1, top - 1, -1):
        _load_row(s, row)
        if s.weight > 0.0 and project(s):
            take_row(s, leverage(s))
            if s.spent:
                remember(s, 1.0)
            else:
                measure_noise(s)
    s.forgetting, s.growth, s.weight, s.damping, s.innovation[0], s.y[0] = kept
    return 0
