"""How well each delay of one input fits a window of the history, with A and B fitted anew for each.

Plain least squares would prefer too long a delay, since an older input stands in for a noisy lag of y. So the
fits maximise the likelihood under a model of the equation's error v:

    Δv = (1 − cq⁻¹)·e          or, for noise on the sensor,          Δv = (1 − cq⁻¹)·A(q)·e

With c = 1 the load is a constant, and with c = 0 a random walk. Each row of steps is whitened by the banded
Cholesky factor of that moving average. That is exact from the first row on, and needs no stable A.
"""

import math

from ..native.fields import scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from .delay_history import SEARCH
from .lags import present_delay

LOADS = (1.0, 0.9, 0.6, 0.0)  # c
SLOW_POLE = 0.85
DEPENDENT = (
    1e-10  # what sums of squares resolve: a column or an error below this share of its own is rounding
)
SMALLEST = 1e-200  # a sum of squares that is only the nudges'
NUDGE = 1e-120  # keeps a decaying column, and its square, clear of the slow denormal numbers

# A row's columns are y, its lags and the other inputs, and then the searched input's lags.
settings("sum_columns", "fit_size", "noise_size", "delay_candidates", "sum_window", "tune_noise")

FIELDS = (
    SEARCH.state("noise_shape", "noise_size"),  # the moving average
    scratch("best_shape", "noise_size"),
    scratch("best_poles", "noise_size"),
    scratch("noise_covariances", "noise_size"),
    scratch("noise_factor", "noise_size", "noise_size"),  # the Cholesky factor's newest rows, by turns
    scratch("whitened", "noise_size", "sum_columns"),  # and the newest whitened rows
    scratch("window_sums", "fit_size", "sum_columns"),
    scratch("fit_matrix", "fit_size", "fit_size"),
    scratch("fit_solution", "fit_size"),
    scratch("searched_input"),
    scratch("searched_rows"),
    scratch("summed_rows"),
    scratch("output_changes"),  # those of them in which y differs from the row before
    scratch("log_determinant"),
    scratch("noise_gain"),  # in −2·log likelihood, of the best noise model over the one that was in use
)


@inline
def _shared_columns(s: State) -> int:
    return s.fit_size - s.input_orders[int(s.searched_input)]


@inline
def _find_covariances(s: State) -> int:
    """Returns the moving average's order."""
    order = 0
    for lag in range(s.noise_size):
        covariance = 0.0
        for j in range(s.noise_size - lag):
            covariance += s.noise_shape[j] * s.noise_shape[j + lag]
        s.noise_covariances[lag], order = covariance, lag if covariance else order
    return order


@inline
def _turn(s: State, slot: int, back: int) -> int:
    return slot - back if slot >= back else slot - back + s.noise_size


@inline
def _extend_factor(s: State, slot: int, depth: int) -> float:
    """The factor's next row, by lag. Lag 0 holds the diagonal's inverse, which is returned."""
    variance = s.noise_covariances[0]
    for lag in range(depth, 0, -1):
        earlier, entry = _turn(s, slot, lag), s.noise_covariances[lag]
        for older in range(lag + 1, depth + 1):
            entry -= s.noise_factor[slot, older] * s.noise_factor[earlier, older - lag]
        entry = s.noise_factor[slot, lag] = entry * s.noise_factor[earlier, 0]
        variance -= entry * entry
    scale = s.noise_factor[slot, 0] = 1.0 / math.sqrt(max(variance, 1.0))
    return scale


@inline
def _load_steps(s: State, slot: int, column: int, channel: int, row: int, count: int, scale: float) -> int:
    """Returns the next column. A missing input is held, or one hole would cost a row for each delay."""
    for lag in range(count):
        before, earlier = s.past_signals[channel, row + lag + 1], s.past_signals[channel, row + lag + 2]
        step = s.past_signals[channel, row + lag] - (before if before == before else earlier)
        s.whitened[slot, column + lag] = scale * step if step == step else 0.0
    return column + count


@inline
def _load_columns(s: State, slot: int, row: int, first: int, lags: int, scale: float) -> None:
    column, searched = _load_steps(s, slot, 0, 0, row, s.output_order + 1, scale), int(s.searched_input)
    for i in range(s.inputs):
        if i != searched:
            newest = row + present_delay(s, i) - 1
            column = _load_steps(s, slot, column, 1 + i, newest, s.input_orders[i], scale)
    _load_steps(s, slot, column, 1 + searched, row + first - 1, lags, scale)


@inline
def _row_weight(s: State, row: int) -> float:
    known = 0.0
    for lag in range(s.output_order + 2):
        known += s.past_signals[0, row + lag]
    return min(s.history_weights[row], s.history_weights[row + 1]) if known == known else 0.0


def sum_window(s: State, first: int, count: int) -> int:
    """The whitened columns' products for `count` delays from `first`.

    The rows of `window_sums` hold each shared column times all, then each lag times the 0th, 1st, … after it.
    """
    order, shared, top = _find_covariances(s), _shared_columns(s), int(s.history_top)
    taps = s.fit_size - shared
    lags = count + taps - 1
    for j in range(s.fit_size):
        for column in range(shared + lags):
            s.window_sums[j, column] = 0.0
    slot, depth, scales, s.summed_rows, s.log_determinant = 0, 0, 1.0, 0.0, 0.0
    s.output_changes = 0.0
    for row in range(top + int(s.searched_rows) - 1, top - 1, -1):
        weight = _row_weight(s, row)
        if not weight > 0.0:
            depth = 0
            continue
        s.output_changes += s.past_signals[0, row] != s.past_signals[0, row + 1]
        slot = slot + 1 if slot + 1 < s.noise_size else 0
        scale = _extend_factor(s, slot, depth)
        _load_columns(s, slot, row, first, lags, scale * math.sqrt(weight))
        for lag in range(1, depth + 1):
            earlier, factor = _turn(s, slot, lag), scale * s.noise_factor[slot, lag]
            for column in range(shared + lags):
                s.whitened[slot, column] -= factor * s.whitened[earlier, column] - NUDGE
        for j in range(shared):
            value = s.whitened[slot, j]
            for column in range(shared + lags):
                s.window_sums[j, column] += value * s.whitened[slot, column]
        for apart in range(taps):
            for column in range(shared, shared + lags - apart):
                s.window_sums[shared + apart, column] += (
                    s.whitened[slot, column] * s.whitened[slot, column + apart]
                )
        depth, scales, s.summed_rows = min(depth + 1, order), scales * scale, s.summed_rows + 1.0
        if scales < 1e-100:
            s.log_determinant, scales = s.log_determinant - 2.0 * math.log(scales), 1.0
    s.log_determinant -= 2.0 * math.log(scales)
    return 0


@inline
def _load_fit(s: State, candidate: int) -> None:
    """The upper triangle of one delay's normal equations."""
    shared = _shared_columns(s)
    for j in range(s.fit_size):
        for column in range(j, s.fit_size):
            if j < shared:
                s.fit_matrix[j, column] = s.window_sums[j, column + candidate * (column >= shared)]
            else:
                s.fit_matrix[j, column] = s.window_sums[shared + column - j, candidate + j]
        s.fit_solution[j] = s.fit_matrix[j, j]


@inline
def fit_candidate(s: State, candidate: int, toll: float) -> tuple[float, float]:
    """The sum of squared errors; and its least over all lengths of B, if each lag multiplies it by `toll`."""
    _load_fit(s, candidate)
    floor = DEPENDENT * s.fit_matrix[0, 0] + SMALLEST
    errors, leanest, tolls = s.fit_matrix[0, 0], math.inf, 1.0
    for j in range(1, s.fit_size):
        distinct = s.fit_matrix[j, j] > DEPENDENT * s.fit_solution[j] + SMALLEST
        inverse = s.fit_matrix[j, j] = 1.0 / s.fit_matrix[j, j] if distinct else 0.0
        errors = max(errors - s.fit_matrix[0, j] * inverse * s.fit_matrix[0, j], floor)
        if j >= _shared_columns(s):
            leanest, tolls = min(leanest, errors * tolls), tolls * toll
        for later in range(j + 1, s.fit_size):
            factor = s.fit_matrix[j, later] * inverse
            s.fit_matrix[0, later] -= factor * s.fit_matrix[0, j]
            for column in range(later, s.fit_size):
                s.fit_matrix[later, column] -= factor * s.fit_matrix[j, column]
    return errors, leanest


@inline
def _keep_poles(s: State) -> None:
    """A of the fit just made, by back substitution."""
    for j in range(s.fit_size - 1, 0, -1):
        rest = s.fit_matrix[0, j]
        for later in range(j + 1, s.fit_size):
            rest -= s.fit_matrix[j, later] * s.fit_solution[later]
        s.fit_solution[j] = rest * s.fit_matrix[j, j]
    for j in range(s.noise_size):
        s.best_poles[j] = -s.fit_solution[j] if 0 < j <= s.output_order else j == 0


@inline
def shape_noise(s: State, load: float, on_sensor: bool) -> None:
    before = 0.0
    for j in range(s.noise_size):
        pole = s.best_poles[j] if on_sensor and j else 0.0 + (j == 0)
        s.noise_shape[j], before = pole - load * before, pole


@inline
def shape_slow_noise(s: State) -> None:
    """Sensor noise on a plant of two slow lags, which is as far from plain least squares as is usual."""
    for j in range(s.noise_size):
        s.best_poles[j] = j == 0
    for _ in range(min(s.output_order, 2)):
        for j in range(s.output_order, 0, -1):
            s.best_poles[j] -= SLOW_POLE * s.best_poles[j - 1]
    shape_noise(s, 1.0, True)


def tune_noise(s: State, delay: int) -> int:
    """Choose the noise model that suits a delay, starting with the one in use.

    The models of sensor noise take their A from the best fit so far, and so refine it in turn.
    """
    usual = least = math.inf
    for trial in range(1 + len(LOADS) * (2 if s.output_order else 1)):
        if trial:
            on_sensor = s.output_order > 0 and trial <= len(LOADS)
            shape_noise(s, LOADS[(trial - 1) % len(LOADS)], on_sensor)
        call(s.sum_window, s, delay, s.one)
        cost = s.summed_rows * math.log(fit_candidate(s, 0, 1.0)[0]) + s.log_determinant
        cost = cost if cost < 1e300 else 1e300
        usual = usual if trial else cost
        if cost < least:
            least = cost
            _keep_poles(s)
            for j in range(s.noise_size):
                s.best_shape[j] = s.noise_shape[j]
    for j in range(s.noise_size):
        s.noise_shape[j] = s.best_shape[j]
    s.noise_gain = usual - least
    return 0
