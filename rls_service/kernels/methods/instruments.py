"""Building the instruments z: like φ, but made of signals that the noise doesn't reach."""

import math

from ..core.fields import MISSING, PROCEED, TAKEN, TINY
from ..dynamic.lags import LARGEST, gather, term_tile
from ..dynamic.polynomials import STABLE, contract, roots_within
from ..dynamic.prefilter import flushed
from ..dynamic.ring import lagged, record
from ..native.fields import constant, learned, scratch, settings, switches
from ..native.jit import inline
from ..native.simd import magnitude, total
from ..native.state import State, call
from ..verdict.noise import noise_variance

TRUSTED = 0.05  # the summed variance of A's coefficients, below which θ serves as that model
RESTING = 1e-6  # an input's recent squared steps over its variance
FEWEST = 10.0  # samples in the correlations before they are used
CORRELATION_MEMORY = 4.0  # times the estimate's

settings("na", "x_channel", "correlation_lags")
switches("own_instruments")
constant("instrument_cells", "n", integer=True)
constant("first_correlation_lag", "inputs", integer=True)

FIELDS = (scratch("regressor", "n"), scratch("measured"), scratch("prior_theta", "n"))
MODEL_FIELDS = (
    learned("lowest_y", start=math.inf),
    learned("highest_y", start=-math.inf),
    learned("auxiliary_theta", "n"),
)
CORRELATION_FIELDS = (
    learned("correlated_samples"),
    learned("mean_y"),
    learned("mean_u", "inputs", start=math.nan),
    learned("recent_steps", "inputs"),
    learned("variance_u", "inputs"),
    learned("covariances", "inputs", "correlation_lags"),  # of y(k) with each u(k − τ)
)


def refresh_auxiliary(s: State) -> int:
    """At each review, take a stable copy of θ to simulate with.

    A poor θ makes poor instruments, which in turn keep θ poor. So until θ is precise, the simulation uses ρ,
    the plain least-squares fit of y on the instruments.
    """
    v, doubt = s.tiled, 0.0
    for j in range(s.na):
        s.polynomial[j] = s.theta[0, j]
        doubt += s.theta_variance[j] * noise_variance(s, 0)
    precise = TINY * 1e9 < doubt < TRUSTED and not s.singular and roots_within(s, s.na, STABLE)
    for t in range(s.tiles):
        v.polynomial[t] = v.theta[0, t] if precise else v.reduced_y[t]
    contract(s, s.na, STABLE)
    for t in range(s.tiles):
        v.auxiliary_theta[t] = v.polynomial[t]
    return 0


def simulate_auxiliary(s: State) -> int:
    """The noise-free output x, clipped near the range that y has had."""
    v = s.tiled
    y = lagged(s, 0, 0)
    if y == y:
        s.lowest_y, s.highest_y = min(s.lowest_y, y), max(s.highest_y, y)
    terms = v.zero
    for t in range(s.tiles):
        terms += term_tile(s, s.instrument_cells, t) * v.auxiliary_theta[t]
    x = total(terms)
    if x != x:
        x = lagged(s, s.x_channel, 1)
    margin = 0.5 * (s.highest_y - s.lowest_y)
    if margin >= 0.0:
        x = min(max(x, s.lowest_y - margin), s.highest_y + margin) if x == x else s.lowest_y + margin
        record(s, s.x_channel, flushed(x))
    return 0


@inline
def _inputs_move(s: State) -> bool:
    moving = False
    for i in range(s.inputs):
        first = s.first_correlation_lag[i]
        step = lagged(s, 1 + i, first) - lagged(s, 1 + i, first + 1)
        s.recent_steps[i] = 0.8 * s.recent_steps[i] + (step * step if step == step else 0.0) + TINY
        moving |= s.recent_steps[i] > RESTING * s.variance_u[i] + 10 * TINY
    return moving


def correlate(s: State) -> int:
    """x(k) = Σ R_yu(τ)·u(k − τ) / R_uu(0). With it, Σxe = 0 is least squares on the correlation function."""
    y = lagged(s, 0, 0)
    rate = deviation = x = 0.0
    if _inputs_move(s) and y == y:  # a rest would only wear the correlations away
        s.correlated_samples = min(s.correlated_samples + 1.0, CORRELATION_MEMORY * (s.worth + s.n))
        rate = 1.0 / s.correlated_samples
        s.mean_y += rate * (y - s.mean_y)
        deviation = y - s.mean_y
    for i in range(s.inputs):
        first, mean = s.first_correlation_lag[i], s.mean_u[i]
        u = lagged(s, 1 + i, first)
        if u == u:
            s.mean_u[i] = mean = flushed(mean + rate * (u - mean)) if mean == mean else u
            s.variance_u[i] += rate * ((u - mean) * (u - mean) - s.variance_u[i]) + TINY
        if s.variance_u[i] > 1e20 * TINY:
            response = 0.0
            for j in range(s.correlation_lags):
                u = lagged(s, 1 + i, first + j) - mean
                u = u if u == u else 0.0
                response += s.covariances[i, j] * u
                s.covariances[i, j] += rate * (deviation * u + TINY - s.covariances[i, j])
            x += response / s.variance_u[i]
    record(s, s.x_channel, flushed(x) if abs(x) < LARGEST and s.correlated_samples > FEWEST else 0.0)
    return 0


@inline
def _record_own(s: State) -> bool:
    complete = True
    for index in range(s.own_instruments):
        value = s.given[s.inputs + index]
        record(s, s.x_channel + index, value if abs(value) < LARGEST else math.nan)
        complete &= abs(value) < LARGEST
    return complete


def build_instruments(s: State) -> int:
    """Hands the shared update z in place of φ, with a y that leaves the innovation y − φᵀθ."""
    v = s.tiled
    outcome = gather(s)
    if s.prefilter_size and outcome == PROCEED:
        call(s.prefilter, s)
    if not _record_own(s):
        outcome = MISSING
    predicted = substituted = size = v.zero
    for t in range(s.tiles):
        z = term_tile(s, s.instrument_cells, t)
        predicted += v.phi[t] * v.theta[0, t]
        substituted += z * v.theta[0, t]
        size += magnitude(z)
        v.regressor[t], v.phi[t], v.prior_theta[t] = v.phi[t], z, v.theta[0, t]
    if outcome != PROCEED or math.isnan(total(size)):
        s.innovation[0] = math.nan
        return max(outcome, TAKEN)
    s.measured = s.y[0]
    s.y_shift = total(substituted) - total(predicted)
    s.y[0] += s.y_shift
    return PROCEED
