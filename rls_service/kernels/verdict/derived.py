"""Derived quantities and their standard errors, computed from the tape when they are asked for.

With the gradient g, the variance is gᵀ·C·g. θ's covariance C is S·M·P·Mᵀ·S, where the diagonal S holds the
noise and its widening, and M is the identity but for the last rows of some methods: their *mixing*. Under
coloured noise it is at least what quantity_steps.py has measured along g.
"""

import math

from ..formula.tape import prepare_registers, run
from ..native.fields import Section, constant, scratch, settings, switches
from ..native.jit import inline
from ..native.state import State, call
from .excitation import find_variances
from .uncertainty import find_theta_variances, usual_scale, variance_scale

settings("quantity_count", "quantity_ends", "slope_count", "quantities_start", "quantities_stop")
settings("first_theta_register")
switches("load_delays")
constant("quantity_registers", "quantity_count", integer=True)
constant("first_slopes", "quantity_ends", integer=True)  # where each quantity's start in the next two
constant("slope_registers", "slope_count", integer=True)
constant("slope_positions", "slope_count", integer=True)

QUANTITY_STEPS = Section("quantity steps", 1)
FIELDS = (
    QUANTITY_STEPS.state("quantity_ratio", "outputs", "quantity_count"),  # 0 where it is not measured
    QUANTITY_STEPS.state(
        "trusted_quantity_scale", "outputs", "quantity_count"
    ),  # that times σ², when trusted
    scratch("error_scales", "n"),  # S
    scratch("scaled_slopes", "n"),  # S·g
    scratch("mixed_slopes", "n"),  # Mᵀ·S·g
)


def mix_by_instruments(s: State) -> int:
    """M is the G of methods/instrumental.py."""
    for i in range(s.n):
        for j in range(s.n):
            s.mixing[i, j] = s.reduced_inverse[j, i]
    return 0


def mix_into_offset(s: State) -> int:
    """`offset_variance` has just left M's last row in ψ."""
    for j in range(s.n):
        s.mixing[0, j] = s.psi[j] if s.origin_known else 1.0 * (j == s.n - 1)
    return 0


def load_delays(s: State, trusted: int) -> int:
    """Found delays have the registers after θ's. One that the data don't single out is NaN."""
    for i in range(s.inputs):
        present = s.found_delays[i] if s.delay_settled[i] else math.nan
        s.registers[s.first_theta_register + s.n + i] = s.trusted_delays[i] if trusted else present
    return 0


@inline
def _load_scales(s: State, output: int, trusted: bool) -> None:
    for t in range(s.tiles):
        scale = s.tiled.trusted_scales[output, t] if trusted else variance_scale(s, output, t)
        s.tiled.error_scales[t] = scale
    for j in range(s.n):
        is_known = 0.0 <= s.error_scales[j] < math.inf  # not before a sample is left over for the noise
        s.error_scales[j] = math.sqrt(s.error_scales[j]) if is_known else math.nan


@inline
def evaluate(s: State, output: int, trusted: bool) -> None:
    """Leaves the values and the slopes in their registers."""
    prepare_registers(s)
    if s.load_delays:
        call(s.load_delays, s, 1 if trusted else 0)
    for j in range(s.n):
        s.registers[s.first_theta_register + j] = (
            s.trusted_theta[output, j] if trusted else s.theta[output, j]
        )
    run(s, s.quantities_start, s.quantities_stop)


@inline
def count_slopes(s: State, quantity: int) -> int:
    return s.first_slopes[quantity + 1] - s.first_slopes[quantity]


@inline
def _mix_slopes(s: State, quantity: int, trusted: bool, scaled: bool) -> None:
    unmixed = s.n - s.mixing_rows
    for j in range(s.n):
        s.scaled_slopes[j] = 0.0
    for slope in range(s.first_slopes[quantity], s.first_slopes[quantity + 1]):
        j = s.slope_positions[slope]
        s.scaled_slopes[j] = s.registers[s.slope_registers[slope]] * (s.error_scales[j] if scaled else 1.0)
    for j in range(s.n):
        mixed = s.scaled_slopes[j] if j < unmixed else 0.0
        for row in range(s.mixing_rows):
            mixed += s.scaled_slopes[unmixed + row] * (
                s.trusted_mixing[row, j] if trusted else s.mixing[row, j]
            )
        s.mixed_slopes[j] = mixed


@inline
def _variance(s: State, trusted: bool) -> float:
    """hᵀ·U·diag(d)·Uᵀ·h, for the mixed slopes h."""
    variance = 0.0
    for j in range(s.n):
        along = s.mixed_slopes[j]
        for i in range(j):
            along += s.mixed_slopes[i] * (s.trusted_U[i, j] if trusted else s.U[i, j])
        variance += along * along * (s.trusted_d[j] if trusted else s.d[j])
    return variance


@inline
def unit_variance(s: State, quantity: int, trusted: bool) -> float:
    """gᵀ·M·P·Mᵀ·g."""
    _mix_slopes(s, quantity, trusted, False)
    return _variance(s, trusted)


@inline
def _stderr(s: State, output: int, quantity: int, trusted: bool) -> float:
    if not count_slopes(s, quantity):
        return 0.0
    if not s.triangle:
        return math.nan
    _mix_slopes(s, quantity, trusted, True)
    variance = _variance(s, trusted)
    scale = s.quantity_ratio[output, quantity] * usual_scale(s, output)
    scale = s.trusted_quantity_scale[output, quantity] if trusted else scale
    if scale > 0.0:
        measured = scale * unit_variance(s, quantity, trusted)
        variance = measured if measured > variance else variance
    return math.sqrt(variance)


def report_quantities(s: State) -> int:
    """s.given[0] asks for those of the trusted estimate. Each value and its error follow, output by output.

    Directions that are still diffuse count for nothing here.
    """
    trusted = s.given[0] > 0.0
    if not trusted:
        if s.noisy_lags or s.find_mixing:  # for others, the widening needs no variances
            find_variances(s)
            find_theta_variances(s)
        if s.find_mixing:
            call(s.find_mixing, s)
    for output in range(s.outputs):
        _load_scales(s, output, trusted)
        evaluate(s, output, trusted)
        for quantity in range(s.quantity_count):
            value = s.registers[s.quantity_registers[quantity]]
            exists = abs(value) < math.inf and not (trusted and s.trusted_samples == 0.0)
            place = 1 + 2 * (output * s.quantity_count + quantity)
            s.given[place] = value if exists else math.nan
            s.given[place + 1] = _stderr(s, output, quantity, trusted) if exists else math.nan
    return 0
