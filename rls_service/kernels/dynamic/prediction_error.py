"""Recursive maximum likelihood: a Gauss-Newton step on the prediction error, by the shared update.

With e linearised as e(θ̂) − ψᵀ(θ − θ̂), a sample is a regression of e + ψᵀθ̂ on ψ. Each derived signal
(x, v and e of structure.py) keeps its last few gradients. They give ψ exactly, and after an update they
move the signal's own past to what the new θ would have made it, so no filter remembers an old θ.
"""

import math

from ..core.fields import PROCEED, TAKEN
from ..native.fields import constant, learned, scratch, settings
from ..native.jit import inline
from ..native.simd import total, where
from ..native.state import State, call
from .lags import LARGEST, blank_sample, gather
from .prefilter import flushed
from .residuals import EXACT_FIT, force_stable, has_recovered, is_stable
from .ring import lagged, record, rewrite
from .settling import EQUATION_ERROR, EXACT, settle

HALVINGS = 8  # of a step that would make a filter unstable, before it is dropped
SMALLEST_SUM = 1e-6  # of F(1), as a divisor

# The derived signals are numbered: each input's x (the `responses`, if the model has an F), then v and e.
settings("responses", "derived", "first_derived", "depth", "gradient_rows", "nc", "nd", "d_start")
settings("centred", "keep_stable", "restart_responses")
constant("derived_lags", "derived", integer=True)  # how many lags of each are in use
constant("owners", "n")  # the signal that each entry of φ adds to
constant("first_epochs", "n")  # when each parameter starts to be estimated
constant("b_starts", "responses", integer=True)
constant("b_orders", "responses", integer=True)

FIELDS = (
    learned("origin_known"),
    learned("origin_y"),
    learned("origin_u", "responses"),
    learned("gradients", "gradient_rows", "n"),
    scratch("lost_responses"),
    scratch("user_offset"),
    scratch("linearised_at", "n"),
    scratch("psi", "n"),
)


@inline
def _row(s: State, signal: int, lag: int) -> int:
    return signal * s.depth + ((int(s.lag_rows) - lag) & (s.depth - 1))


@inline
def _gain_of(s: State, i: int) -> tuple[float, float]:
    """B(1) and F(1) of one input."""
    numerator, denominator = 0.0, 1.0
    for j in range(s.b_orders[i]):
        numerator += s.theta[0, s.b_starts[i] + j]
    for j in range(s.filter_orders[s.noise_filters + i]):
        denominator += s.theta[0, s.filter_starts[s.noise_filters + i] + j]
    return numerator, max(denominator, SMALLEST_SUM)


@inline
def _offset_shift(s: State) -> float:
    """What θ's offset gains when y and u are measured from their origins."""
    shift = -s.origin_y
    for i in range(s.responses):
        numerator, denominator = _gain_of(s, i)
        shift += s.origin_u[i] * numerator / denominator
    return shift


@inline
def _centre(s: State) -> None:
    """Work about the first sample. Far from 0, the level of B/F·u would be too sensitive to F."""
    if not s.origin_known:
        for i in range(s.responses):
            s.origin_u[i] = s.phi[s.b_starts[i]] if s.b_orders[i] else 0.0
        s.origin_y = lagged(s, 0, 0)
        s.origin_known = math.isfinite(_offset_shift(s))
    s.y[0] -= s.origin_y
    for i in range(s.responses):
        for j in range(s.b_orders[i]):
            s.phi[s.b_starts[i] + j] -= s.origin_u[i]
    if s.origin_known:
        s.user_offset = s.theta[0, s.n - 1]
        s.theta[0, s.n - 1] += _offset_shift(s)


@inline
def _respond(s: State, i: int) -> None:
    """xᵢ = Bu − (F − 1)xᵢ and its gradient, which is added to ψ."""
    v = s.tiled
    start, order = s.filter_starts[s.noise_filters + i], s.filter_orders[s.noise_filters + i]
    if EQUATION_ERROR < s.epoch < EXACT:  # Steiglitz and McBride: the gradient takes the measured y for x
        for j in range(order):
            disturbance = lagged(s, s.first_derived + s.responses, j + 1)
            s.psi[start + j] -= disturbance if disturbance == disturbance else 0.0
    terms = v.zero
    for t in range(s.tiles):
        own = v.owners[t] == i
        gradient = where(own, v.phi[t], 0.0)
        terms += gradient * v.theta[0, t]
        gradient = where(own, gradient + v.psi[t], 0.0)
        for j in range(order):
            gradient -= s.theta[0, start + j] * v.gradients[_row(s, i, j + 1), t]
        v.gradients[_row(s, i, 0), t] = gradient = flushed(gradient)
        v.psi[t] = where(own, gradient, v.psi[t])
    x = flushed(total(terms))
    if not abs(x) < LARGEST:
        x, s.lost_responses = math.nan, 1.0
    record(s, s.first_derived + i, x)


@inline
def _clear_gradient(s: State, signal: int) -> None:
    for t in range(s.tiles):
        s.tiled.gradients[_row(s, signal, 0), t] = 0.0


def restart_responses(s: State) -> int:
    """After a gap in u, restart each lost x from the measured y, less the offset and the other responses."""
    rest, lost = lagged(s, 0, 0) - s.origin_y, 0
    if s.epoch > EQUATION_ERROR and s.owners[s.n - 1] == s.responses:
        rest -= s.theta[0, s.n - 1]
    for i in range(s.responses):
        x = lagged(s, s.first_derived + i, 0)
        rest -= x if x == x else 0.0
        lost += x != x
    for i in range(s.responses):
        if math.isnan(lagged(s, s.first_derived + i, 0)):
            record(s, s.first_derived + i, rest / lost)
            _clear_gradient(s, i)
    return 0


def drop_linearised(s: State, known_leverage: float) -> int:
    """A glitch in y has spoiled this row's v and e, and one in u its x as well."""
    blank_sample(s, known_leverage)
    for signal in range(0 if known_leverage > 1.0 else s.responses, s.derived):
        record(s, s.first_derived + signal, s.blanks[s.first_derived + signal])
        _clear_gradient(s, signal)
    return 0


def offset_variance(s: State) -> int:
    """P holds the variance of the offset about the origins. Users' offset is that less `_offset_shift`."""
    for j in range(s.n):
        s.psi[j] = j == s.n - 1
    for i in range(s.responses):
        numerator, denominator = _gain_of(s, i)
        for j in range(s.b_orders[i]):
            s.psi[s.b_starts[i] + j] = -s.origin_u[i] / denominator
        for j in range(s.filter_orders[s.noise_filters + i]):
            s.psi[s.filter_starts[s.noise_filters + i] + j] = s.origin_u[i] * numerator / denominator**2
    variance = 0.0
    for j in range(s.n if s.origin_known else 0):
        along = 0.0
        for i in range(j + 1):
            along += s.psi[i] * s.U[i, j]
        variance += along * along * s.d[j]
    s.theta_variance[s.n - 1] = variance
    return 0


def linearise(s: State) -> int:
    """Hand the shared update ψ = −∂e/∂θ in place of φ, and e + ψᵀθ in place of y."""
    v = s.tiled
    outcome = gather(s)
    if s.centred:
        _centre(s)
    if s.prefilter_size and not s.responses and outcome == PROCEED:
        call(s.prefilter, s)
    for t in range(s.tiles):
        v.psi[t] = 0.0
        v.linearised_at[t] = v.theta[0, t]
    s.lost_responses = 0.0
    for i in range(s.responses):  # these need no y, so they run on while it is missing
        _respond(s, i)

    disturbance, error = s.responses, s.responses + 1
    plant = noise = predicted = v.zero
    for t in range(s.tiles):
        phi, theta, of_noise = v.phi[t], v.theta[0, t], v.owners[t] == error
        plant += where(of_noise, 0.0, phi * theta)
        noise += where(of_noise, phi * theta, 0.0)
        psi = where(v.owners[t] == disturbance, phi, v.psi[t])
        v.gradients[_row(s, disturbance, 0), t] = -psi
        psi = where(of_noise, phi, psi)
        for j in range(s.nd):
            psi -= s.theta[0, s.d_start + j] * v.gradients[_row(s, disturbance, j + 1), t]
        for j in range(s.nc):
            psi += s.theta[0, s.filter_starts[0] + j] * v.gradients[_row(s, error, j + 1), t]
        v.phi[t] = psi = where(v.first_epochs[t] > s.epoch, 0.0, flushed(psi))
        v.gradients[_row(s, error, 0), t] = -psi
        predicted += psi * theta
    residual = s.y[0] - total(plant)
    e = residual - total(noise)

    if abs(residual) < LARGEST:
        record(s, s.first_derived + disturbance, residual)
    else:
        _clear_gradient(s, disturbance)
    if outcome != PROCEED or not abs(e) < LARGEST:
        _clear_gradient(s, error)
        if s.lost_responses:
            call(s.restart_responses, s)
        if s.lost_responses or s.nc:
            call(s.note_gap, s, s.filter_count if s.lost_responses else s.noise_filters)
        s.innovation[0] = math.nan
        return max(outcome, TAKEN)
    record(s, s.first_derived + error, flushed(e))
    if not has_recovered(s):
        s.innovation[0] = e
        return TAKEN
    pseudo = e + total(predicted)
    s.y[0], s.y_shift = pseudo, pseudo - s.y[0]
    return PROCEED


def keep_stable(s: State, index: int) -> int:
    """Shorten the step until a filter is stable: all of it for an F, and only its own part for C."""
    first, last = 0, s.n
    if index < s.noise_filters:
        first, last = s.filter_starts[index], s.filter_starts[index] + s.filter_orders[index]
    for halving in range(HALVINGS + 1):
        kept = 0.5 if halving < HALVINGS else 0.0
        for j in range(first, last):
            s.theta[0, j] = s.linearised_at[j] + kept * (s.theta[0, j] - s.linearised_at[j])
        if is_stable(s, index):
            return 0
    force_stable(s, index)
    return 0


@inline
def _revise_past(s: State) -> None:
    v = s.tiled
    for signal in range(s.derived):
        for lag in range(s.derived_lags[signal]):
            change = v.zero
            for t in range(s.tiles):
                change += v.gradients[_row(s, signal, lag), t] * (v.theta[0, t] - v.linearised_at[t])
            channel = s.first_derived + signal
            rewrite(s, channel, lag, lagged(s, channel, lag) + total(change))


def revise(s: State) -> int:
    """Keep the filters stable, and correct their past outputs for θ's step."""
    crude = s.epoch == EQUATION_ERROR
    for index in range(s.noise_filters if crude else s.filter_count):
        if not is_stable(s, index):
            call(s.keep_stable, s, index)
    moved = s.updated or (s.resting and s.offset_move[0])
    if moved:
        _revise_past(s)
    if s.updated:
        if s.damping < EXACT_FIT and crude:
            record(s, s.first_derived + s.responses, 0.0)
            record(s, s.first_derived + s.responses + 1, 0.0)
        settle(s)
    elif crude and not s.frozen and math.isfinite(lagged(s, s.first_derived + s.responses, 0)):
        record(s, s.first_derived + s.responses, 0.0)  # θ is still 0, so v would be all of y
    if crude:  # as ARX or extended least squares: y stands for x, and ψ is φ
        for signal in range(s.derived):
            _clear_gradient(s, signal)
        if s.responses:
            record(s, s.first_derived, lagged(s, 0, 0) - s.origin_y)
            record(s, s.first_derived + 1, 0.0)
            if (s.epoch != EQUATION_ERROR or s.reviews > 2.0) and not is_stable(s, s.noise_filters):
                force_stable(s, s.noise_filters)
    if s.origin_known:
        s.theta[0, s.n - 1] = s.theta[0, s.n - 1] - _offset_shift(s) if moved else s.user_offset
    return 0
