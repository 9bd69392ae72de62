"""Testing a dynamic model by how it simulates, since a poor one can still predict a single step well.

Filtering each entry of φ and y by 1/A gives the simulation error as y − φᵀθ again, for any θ. So the window
keeps their products with four *ways* to be wrong, and tests the present θ on all of it. The ways are the
simulated response, that response lagged once and twice by the plant's own time constant, and its steps: a
wrong gain, lag, shape and delay. An unstable A is pulled inside the unit circle first, which makes the
simulation an observer.

Rows are taken a sample late, when a deferred input has come and a glitch has been blanked.
"""

import math

from ...status import OK
from ..core.fields import TINY
from ..dynamic.polynomials import contract, roots_within
from ..dynamic.ring import lagged
from ..native.fields import Section, constant, scratch, settings, switches
from ..native.jit import inline
from ..native.simd import element, magnitude, tile_of, total, where
from ..native.state import State
from .confirmation import (
    FAINT,
    SHOWN,
    add_output,
    colour_factor,
    compare_with_window,
    noise_in_window,
    weigh,
)
from .regression import is_whitened, test_whitened

WAYS = 4
SLOWEST = 1024.0  # the longest time constant, in samples
OBSERVER = 20.0  # and the one that an unstable model is given
LAG_STEP = 1.25  # the precision of a time constant
TRIAL = 2.0  # shortest windows, for which a θ that y doesn't follow may be a disturbance's work
DISTINCT = 1e-3  # the share of a way's power that the others must leave, for the input to excite it

# A row's `columns` are φ, then each output. Each output has its own filter, of `filter_order`.
settings("columns", "filter_order", "filter_rows", "way_rows", "pole_sets", "needed_ways", "ways")
switches("response_channel")  # for a model that simulates anyway: where its responses are in the ring
constant("pole_starts", "pole_sets", integer=True)
constant("pole_orders", "pole_sets", integer=True)
constant("of_input", "n", only_if="simulates")
constant("input_columns", "columns")
constant("column_numbers", "columns")
constant("of_plant", "n", only_if="simulates")  # 0 for the noise model

SIMULATION = Section("simulation", 1)
FIELDS = (
    # The slowest time constant, and the shortest windows that were learned from since y last followed θ.
    SIMULATION.state("lag", start=2.0, limits=(1.0, 2 * SLOWEST), only_if="simulates"),
    SIMULATION.state("on_trial", start=1e9, only_if="simulates"),
    SIMULATION.state("row_weight", only_if="simulates"),
    SIMULATION.state("last_row", "columns", start=math.inf),
    SIMULATION.state("row_level", "columns"),
    SIMULATION.state("filters", "outputs", "columns"),
    SIMULATION.state("filtered", "filter_rows", "columns"),
    SIMULATION.state("error_weights", "outputs", "columns"),  # 1 for y and −θ for φ
    SIMULATION.state("last_ways", "outputs", "ways"),
    SIMULATION.state("way_products", "way_rows", "ways"),
    SIMULATION.state("way_moments", "way_rows", "columns"),
    SIMULATION.state("last_miss", "outputs"),  # the simulation error
    SIMULATION.state("fresh_misses", "outputs"),
    SIMULATION.state("earlier_response", "outputs"),  # Σresponse² in the window, at the last review
    SIMULATION.state("misses", "outputs"),
    SIMULATION.state("miss_steps", "outputs"),
    SIMULATION.state("miss_variance", "outputs", start=math.inf),
    scratch("row", "columns"),
    scratch("eliminated_ways", "ways", "ways"),
    scratch("way_scores", "ways"),
    scratch("follows", only_if="simulates"),  # 1 if y follows the simulated response
    scratch("responds", only_if="simulates"),  # 1 if that is not just the tail of an earlier one
    scratch("unstable", only_if="simulates"),
    scratch("too_plain", only_if="simulates"),  # 1 if the input has too few frequencies for the model
)


@inline
def simulate_row(s: State) -> None:
    """s.phi holds the newest row's φ. A row with a hole repeats the last, whose parts fit each other."""
    v, tiles = s.tiled, s.columns // s.tile
    response = 0.0
    for i in range(s.inputs if s.response_channel else 0):
        response += lagged(s, s.response_channel + i, 0)
    lost = v.zero
    for t in range(tiles):  # in whole tiles, since loading one after storing a part of it stalls the CPU
        row = where(v.input_columns[t] > 0.0, response, 0.0)
        if t < s.tiles and not s.response_channel:
            row = where(v.of_plant[t] > 0.0, v.phi[t], 0.0)
        for output in range(s.outputs):
            row = where(v.column_numbers[t] == s.n + output + 0.0, lagged(s, output, 0), row)
        v.row[t], lost = row, where(row == row, lost, 1.0)
    is_whole = not total(lost)
    for t in range(tiles):
        known, last = v.row[t] == v.row[t], v.last_row[t]
        row = where(known, v.row[t], last) if is_whole or s.response_channel else last
        level = where(last == math.inf, row, v.row_level[t])
        v.row[t] = deviation = where(row == math.inf, 0.0, row - level)
        v.last_row[t], v.row_level[t] = row, level + s.centring * deviation + TINY
    weight, per_lag = s.row_weight if is_whole else 0.0, 1.0 / s.lag

    for output in range(s.outputs):
        first, terms, driven = output * (s.filter_order + 1), v.zero, v.zero
        for t in range(tiles):
            filtered = v.row[t]
            for lag in range(s.filter_order, 0, -1):
                past = v.filtered[first + lag, t] = v.filtered[first + lag - 1, t]
                filtered -= s.filters[output, lag - 1] * past
            v.filtered[first, t] = filtered = where(magnitude(filtered) > TINY, filtered, 0.0)
            terms += filtered * v.error_weights[output, t]
            driven -= filtered * v.error_weights[output, t] * v.input_columns[t]
        miss, response = total(terms), total(driven)
        add_output(s, output, s.last_row[s.n + output] if weight else s.last_y[output], weight, 1.0)
        once = s.last_ways[output, 1] + (s.last_ways[output, 0] - s.last_ways[output, 1]) * per_lag + TINY
        twice = s.last_ways[output, 2] + (s.last_ways[output, 1] - s.last_ways[output, 2]) * per_lag
        ways = v.last_ways[output, 0] = tile_of(response, once, twice, response - s.last_ways[output, 0])
        for way in range(WAYS):
            along = weight * element(ways, way)
            v.way_products[output * WAYS + way, 0] += along * ways
            for t in range(tiles):
                v.way_moments[output * WAYS + way, t] += along * v.filtered[first, t]
        s.fresh_misses[output] += weight * miss * miss
        s.miss_steps[output] += weight * (miss - s.last_miss[output]) ** 2
        s.last_miss[output] = miss


@inline
def _load_poles(s: State, index: int) -> int:
    for j in range(s.pole_orders[index]):
        s.polynomial[j] = s.theta[0 if s.response_channel else index, s.pole_starts[index] + j]
    return s.pole_orders[index]


@inline
def _is_faster(s: State, lag: float) -> bool:
    for index in range(s.pole_sets):  # noqa: SIM110 (numba has no generators)
        if not roots_within(s, _load_poles(s, index), lag / (lag + 1.0)):
            return False
    return True


@inline
def _find_lag(s: State) -> None:
    if s.unstable:
        s.lag = OBSERVER
        return
    longest = max(min(SLOWEST, s.samples / 4.0), 2.0)  # that the samples so far could show
    while s.lag < longest and not _is_faster(s, s.lag):
        s.lag *= LAG_STEP
    while s.lag > 2.0 and _is_faster(s, s.lag / LAG_STEP):
        s.lag /= LAG_STEP


@inline
def _adopt_model(s: State) -> None:
    """Simulate with the present θ from now on. One that is on trial doesn't set the time scale."""
    s.unstable = not _is_faster(s, SLOWEST)
    on_trial = 0.0 < s.on_trial < TRIAL or (s.on_trial == 0.0 and s.changing > 0.0)
    if not (on_trial and s.trusted_samples):
        _find_lag(s)
    for output in range(s.outputs):
        if s.response_channel:
            s.error_weights[output, 0], s.error_weights[output, s.n] = -1.0, 1.0
            continue
        contract(s, _load_poles(s, output), OBSERVER / (OBSERVER + 1.0) if s.unstable else 1.0)
        for j in range(s.filter_order):
            s.filters[output, j] = s.polynomial[j]
        for j in range(s.n):
            s.error_weights[output, j] = -s.theta[output, j] * s.of_plant[j] * (1.0 - s.offset_column[j])
        s.error_weights[output, s.n + output] = 1.0


@inline
def _explain(s: State, output: int) -> tuple[float, float]:
    """The error that the ways explain, by elimination, and how many of the smooth ones are distinct."""
    v = s.tiled
    for way in range(WAYS):
        terms = v.zero
        for t in range(s.columns // s.tile):
            terms += v.way_moments[output * WAYS + way, t] * v.error_weights[output, t]
        s.way_scores[way], v.eliminated_ways[way, 0] = total(terms), v.way_products[output * WAYS + way, 0]
    explained = distinct = 0.0
    for way in range(WAYS):
        pivot = s.eliminated_ways[way, way]
        if pivot > DISTINCT * s.way_products[output * WAYS + way, way] + 1e3 * TINY:
            explained += s.way_scores[way] * (s.way_scores[way] / pivot)
            distinct += way < WAYS - 1
            for later in range(way + 1, WAYS):
                factor = s.eliminated_ways[way, later] / pivot
                s.way_scores[later] -= factor * s.way_scores[way]
                v.eliminated_ways[later, 0] -= factor * v.eliminated_ways[way, 0]
    return explained, distinct


@inline
def _input_is_shown(s: State, output: int) -> bool:
    shown = not s.triangle
    for j in range(s.n):
        variance = s.errors[output] / s.span * s.theta_variance[j]
        shown |= s.of_input[j] * s.theta[output, j] ** 2 > SHOWN * variance
    return shown


@inline
def _weigh_ways(s: State, output: int, misses: float, simulated: float) -> None:
    explained, distinct = _explain(s, output)
    # Under feedback an unstable model fits the controller's answer to any one tone, and any model one swing.
    untested = s.unstable > 0.0 and s.eliminated_ways[2, 2] < 4.0 * DISTINCT * simulated
    untested |= s.span < s.shortest and (
        s.unstable > 0.0 or not (s.trusted_samples > 0.0 or _input_is_shown(s, output))
    )
    s.too_plain = max(s.too_plain, untested or distinct < s.needed_ways)
    steps, slow = s.way_products[output * WAYS + 3, 3], s.way_products[output * WAYS + 1, 1] + TINY
    # A smooth response's steps would put its correlation time far too long. Its lagged copy doesn't.
    roughness = max(steps / (2.0 * simulated), min((simulated - slow) / (slow * s.lag), 0.5 / s.lag))
    colour = colour_factor(s.miss_steps[output] / (2.0 * misses + TINY), roughness)
    # A wild θ simulates a response that y never had. Several outputs also respond to each other.
    response = min(simulated, 10.0 * s.variation[output])
    response = max(response, (s.variation[output] - misses) * (s.outputs > 1))
    noise = colour * noise_in_window(s, misses, explained, WAYS)
    weigh(s, output, response, misses, explained, WAYS - 1.0, noise)
    compare_with_window(s, output, s.fresh_misses[output], misses, s.miss_steps[output], response)


def test_simulation(s: State) -> int:
    _adopt_model(s)
    plausible = True
    s.follows = s.responds = s.too_plain = 0.0
    for output in range(s.outputs):
        misses = s.misses[output] = s.misses[output] + s.fresh_misses[output]
        simulated = s.way_products[output * WAYS, 0] + TINY
        _weigh_ways(s, output, misses, simulated)
        if (s.verdict == OK and s.wakeful > 0.0) or not s.trusted_samples:
            s.miss_variance[output] = misses / s.span + s.floor[output]
        fresh = simulated - s.earlier_response[output]
        s.responds = max(s.responds, fresh * s.span > FAINT * simulated * s.pending)
        # Noise in u, a dead sensor and a controller's answer to a disturbance all give a gain of 0 or less.
        gain = 1.0 + s.way_scores[0] / simulated
        unexplained = misses - s.way_scores[0] * (gain - 1.0)
        s.follows = max(s.follows, 0.1 < gain < 10.0 and gain * gain * simulated > unexplained)
        plausible &= 0.5 < gain < 1.5 and simulated > 0.25 * misses
    if s.triangle and s.doubt > 0.5 and (plausible or s.own_instruments):
        test_whitened(s)
    if (s.settles or s.own_instruments) and is_whitened(s, 0) and not s.changing:
        s.uneven, s.upset = 0.0, min(s.upset, 0.0)  # the method accounts for these errors
    return 0


def age_simulation(s: State, keep: float) -> int:
    v = s.tiled
    for output in range(s.outputs):
        s.misses[output] = s.misses[output] * keep + TINY
        s.miss_steps[output] = s.miss_steps[output] * keep + TINY
        s.fresh_misses[output], s.earlier_response[output] = 0.0, s.way_products[output * WAYS, 0] * keep
    for row in range(s.way_rows):
        v.way_products[row, 0] = v.way_products[row, 0] * keep + TINY
        for t in range(s.columns // s.tile):
            v.way_moments[row, t] = v.way_moments[row, t] * keep + TINY
    return 0
