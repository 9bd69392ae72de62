"""Gradient laws: θ moves down the slope of a criterion, and there is no P.

A continuous law is solved over the time since the last sample, with the sample held. The error
then decays exponentially along the step, so no gain can overshoot.
"""

import math

from ...status import MISFIT, SYSTEMATIC
from ..core.fields import MISSING, TAKEN, TINY
from ..core.update import add_gain
from ..native.fields import (
    COUNT,
    FINITE,
    NONNEGATIVE,
    constant,
    learned,
    scratch,
    settings,
)
from ..native.jit import inline
from ..native.simd import least, magnitude, most, total, where
from ..native.state import State, call
from ..tracking.first_samples import note_first_samples
from ..tracking.outliers import is_unsuspected
from ..verdict.excitation import start_levels
from ..verdict.monitor import monitor, sleep_through
from ..verdict.noise import age_noise, measure_noise

RULES = ("normalised", "plain", "falling", "absolute", "integral")
NORMALISED, PLAIN, FALLING, ABSOLUTE = range(4)

LARGEST = 1e140  # of a squared regressor, a squared error or a move of θ; past it a sample is missing
FLOOR = 0.02  # the default ε, as a share of the usual φᵀφ
SPIKE = 25.0  # the most that a sample counts for in the falling rule, in mean φᵀφ
FLAT = 1e-8  # curvature this small beside the trace is rounding

settings("descent_rule", "descent_is_continuous", "descent_is_bounded", "epsilon_is_given")
constant("descent_gain")
constant("descent_epsilon")
constant("descent_decay")

FIELDS = (
    learned("descent_steps", limits=COUNT),
    learned("descent_energy", limits=NONNEGATIVE),  # Σwφᵀφ
    learned("usual_energy", limits=NONNEGATIVE),  # the usual φᵀφ
    scratch("step_sizes", "outputs"),
)
INTEGRAL_FIELDS = (
    learned("moments", "n", "n", limits=FINITE),  # R = Σλwφφᵀ
    learned("cross_moments", "outputs", "n", limits=FINITE),  # q = Σλwφy
    learned("moment_mass", limits=NONNEGATIVE),  # Σλw
    scratch("slope", "n"),
)


@inline
def _squared_length(s: State) -> float:
    """φᵀφ, or NaN if the sample is unusable. Sets the innovations."""
    v = s.tiled
    length = errors = 0.0
    for output in range(s.outputs):
        squares = prediction = v.zero  # in one loop, the two sums don't wait for each other
        for t in range(s.tiles):
            squares += v.phi[t] * v.phi[t]
            prediction += v.phi[t] * v.theta[output, t]
        length, s.innovation[output] = total(squares), s.y[output] - total(prediction)
        errors += s.innovation[output] * s.innovation[output]
    usable = max(s.weight, 1.0) * (length + errors) < LARGEST and s.weight < LARGEST
    return length if usable else math.nan


@inline
def _is_kept_out(s: State, length: float) -> bool:
    if s.frozen or s.weight == 0.0:
        return True
    if not s.reviews:
        start_levels(s)
        if not s.simulates:
            note_first_samples(s)
    known_leverage = s.weight * length * s.n / (s.usual_energy * s.worth) if s.usual_energy else 0.0
    suspect = s.wariness > 0.0 or not is_unsuspected(s)
    if suspect and call(s.screen_outlier, s, known_leverage) == TAKEN:
        return True
    if s.resting:
        sleep_through(s)
    return s.resting > 0.0


@inline
def _watch(s: State) -> None:
    """To the monitors, P is the identity."""
    for t in range(s.tiles):
        s.tiled.gain[t] = s.weight * s.tiled.phi[t]
    measure_noise(s)
    age_noise(s, 0.0)
    monitor(s)
    add_gain(s)
    s.updated = 1.0


def follow_energy(s: State) -> int:
    """At a review. The usual powers hold at rest, so noise isn't normalised up into steps."""
    energy = 0.0
    for j in range(s.n):
        if not s.reviews:  # after a restore, the level from before
            s.usual_power[j] = max(s.usual_power[j], s.usual_energy / s.n)
        energy += s.usual_power[j]
    s.usual_energy = energy
    return 0


@inline
def _refute(s: State) -> int:
    """θ has run so far that a sound sample overflows, so no review will come to say so."""
    s.verdict, s.findings = MISFIT, SYSTEMATIC
    return MISSING


@inline
def _epsilon(s: State) -> float:
    if s.epsilon_is_given:
        return s.descent_epsilon
    return FLOOR * (s.usual_energy or s.descent_energy / max(s.descent_steps, 1.0))


@inline
def _decayed_step(step: float, curvature: float) -> float:
    """(1 − exp(−step · curvature)) / curvature: the gradient flow of a quadratic, solved over `step`."""
    return -math.expm1(-step * curvature) / curvature if curvature > TINY else 0.0


@inline
def _tame_spike(s: State, length: float) -> float:
    """The sample's weight, less for a spike, which would stay in the mean φᵀφ and stop the steps for good."""
    if s.descent_rule != FALLING or not s.descent_energy:
        return s.weight
    lasting = s.usual_energy * s.descent_steps
    if 0.0 < SPIKE * lasting < s.descent_energy:  # the very first sample was a spike
        s.descent_energy = lasting
    return min(s.weight, SPIKE * s.descent_energy / (s.descent_steps * length + TINY))


@inline
def _step_size(s: State, weight: float, length: float, error: float) -> float:
    """The factor of φe in θ's move."""
    if length < TINY:
        return 0.0
    step = s.descent_gain * weight
    if s.descent_rule == NORMALISED:
        # A weight above 1 must not carry the step past the stable range.
        step /= _epsilon(s) + max(weight, 1.0) * length + TINY
    elif s.descent_rule == FALLING:
        count = s.descent_steps + 1.0
        mean_square = (s.descent_energy + weight * length) / (count * s.n)
        step = min(step / (count**s.descent_decay * mean_square + TINY), 1.0 / (length + TINY))
    elif s.descent_rule == ABSOLUTE:
        step = step / abs(error) if abs(error) > TINY else 0.0
    if not s.descent_is_continuous:
        return step
    if s.descent_rule == ABSOLUTE:  # θ moves at a steady rate, and stops when the error is gone
        return min(step * s.interval, 1.0 / (length + TINY))
    return _decayed_step(step * s.interval, length)


@inline
def _keep_in_bounds(s: State, output: int) -> None:
    v = s.tiled
    for t in range(s.tiles if s.descent_is_bounded else 0):
        v.theta[output, t] = least(most(v.theta[output, t], v.lower[output, t]), v.upper[output, t])


def descend(s: State) -> int:
    """θ ← θ + step · φe, for the criteria of the present sample alone."""
    v = s.tiled
    length = _squared_length(s)
    if math.isnan(length):
        return _refute(s) if s.usual_variance[0] > 1e20 * s.variation[0] else MISSING
    if _is_kept_out(s, length):
        return TAKEN
    weight = _tame_spike(s, length)
    for output in range(s.outputs):
        s.step_sizes[output] = _step_size(s, weight, length, s.innovation[output])
        move = s.step_sizes[output] * s.innovation[output]
        if not move * (move * length) < LARGEST:
            return _refute(s)
    step = math.inf
    for output in range(s.outputs):
        step = min(step, s.step_sizes[output])
        move = s.step_sizes[output] * s.innovation[output]
        for t in range(s.tiles):
            v.theta[output, t] += move * v.phi[t]
        _keep_in_bounds(s, output)
    s.descent_steps += length >= TINY
    s.descent_energy += weight * length

    reach = step * length  # the share of the error that the step removed
    # θ's own jitter adds to the innovation: in the steady state the mean of e²(1 − reach/2) is σ².
    # Steps that follow only the error's sign jitter π/2 times as much under Gaussian noise.
    s.damping = max(1.0 - (math.pi / 4 if s.descent_rule == ABSOLUTE else 0.5) * reach, 0.05)
    _watch(s)
    s.worth -= min(reach, 1.0) / s.n * (s.worth - 1.0)  # a step forgets as λ = 1 − reach / n would
    return TAKEN


@inline
def _moments_times(s: State, row: int, output: int, of_slope: bool) -> float:
    v = s.tiled
    products = v.zero
    for t in range(s.tiles):
        products += v.moments[row, t] * (v.slope[t] if of_slope else v.theta[output, t])
    return total(products)


@inline
def _integral_step(s: State, output: int, trace: float) -> float:
    """Leave q − Rθ in `slope`, and return its factor in θ's move."""
    v = s.tiled
    size = 0.0
    for t in range(s.tiles):
        v.slope[t] = v.zero
    for j in range(s.n):
        slope = s.cross_moments[output, j] - _moments_times(s, j, output, False)
        if s.descent_is_bounded:
            edge = s.upper[output, j] if slope > 0.0 else s.lower[output, j]
            slope = 0.0 if s.theta[output, j] == edge else slope
        s.slope[j] = slope
        size = max(size, abs(slope))
    if not s.descent_is_continuous:
        return s.descent_gain / (trace + _epsilon(s) * s.moment_mass + TINY)
    along = length = 0.0
    for j in range(s.n if size > TINY else 0):
        unit = s.slope[j] / size
        along += unit * (_moments_times(s, j, output, True) / size)
        length += unit * unit
    curvature = along / length if length else trace
    return _decayed_step(s.descent_gain * s.interval, max(curvature, FLAT * trace))


def descend_integral(s: State) -> int:
    """θ ← θ + step · (q − Rθ), the slope of the squared errors that θ leaves on all remembered samples."""
    v = s.tiled
    length = _squared_length(s)
    if math.isnan(length):
        return MISSING
    if _is_kept_out(s, length):
        return TAKEN
    weight = s.weight
    if s.descent_is_continuous:
        weight *= _decayed_step(s.interval, 1.0 / s.memory_seconds) if s.memory_seconds else s.interval
    trace = 0.0
    for j in range(s.n):
        for t in range(s.tiles):
            moment = s.forgetting * v.moments[j, t] + weight * s.phi[j] * v.phi[t]
            v.moments[j, t] = where(magnitude(moment) > TINY, moment, 0.0)
        trace += s.moments[j, j]
    s.moment_mass = s.forgetting * s.moment_mass + weight

    for output in range(s.outputs):
        for t in range(s.tiles):
            moment = s.forgetting * v.cross_moments[output, t] + weight * s.y[output] * v.phi[t]
            v.cross_moments[output, t] = where(magnitude(moment) > TINY, moment, 0.0)
        step = _integral_step(s, output, trace)
        for j in range(s.n):
            if abs(step * s.slope[j]) < LARGEST:
                s.theta[output, j] += step * s.slope[j]
        _keep_in_bounds(s, output)
    _watch(s)
    return TAKEN
