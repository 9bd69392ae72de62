"""A sliding window that stays exact.

The oldest sample leaves by the same update with a negative weight. Subtraction loses digits, so the
window is fitted afresh from its samples whenever it has lost too many, and now and then in any case.
"""

from ..core.refitting import clear_factors, take_row
from ..core.update import leverage, project
from ..native.fields import COUNT, learned, scratch, settings, switches
from ..native.jit import inline
from ..native.state import State, call

LARGEST_LOSS = 1e3  # the factor by which information, or the residual, may fall between fits
REFIT_AFTER = 8  # windows
ROUNDING = 1e-26  # of y²

switches("window")
settings("absorb")

FIELDS = (
    learned("window_taken", limits=COUNT),
    learned("window_age"),  # samples since the last fit
    learned("window_count"),  # those in the window whose weight is not zero
    learned("window_squares", "outputs"),
    learned("window_peak", "outputs"),
    learned("window_least_d", "n"),
    learned("window_weights", "window"),
    learned("window_y", "window", "outputs"),
    learned("window_phi", "window", "n"),
    scratch("entering_phi", "n"),
    scratch("entering_y", "outputs"),
    scratch("entering_innovation", "outputs"),
)


@inline
def _add_to_residual(s: State) -> None:
    for output in range(s.outputs):
        s.window_squares[output] += s.weight * s.innovation[output] * s.innovation[output] * s.damping
    s.window_count += int(s.weight > 0) - int(s.weight < 0)


def absorb(s: State, slot: int, sign: float) -> int:
    """Add or remove a stored sample. Returns 0, having changed nothing, if that would lose accuracy."""
    v = s.tiled
    for t in range(s.tiles):
        v.phi[t] = v.window_phi[slot, t]
    for output in range(s.outputs):
        s.y[output] = s.window_y[slot, output]
    s.weight = sign * s.window_weights[slot]
    project(s)
    known_leverage = leverage(s)
    if 1.0 + known_leverage < 1 / LARGEST_LOSS:
        return 0
    take_row(s, known_leverage)
    _add_to_residual(s)
    return 1


@inline
def _is_worn(s: State) -> bool:
    """Whether subtracting samples may have cost too many digits since the last fit."""
    worn = s.window_age >= REFIT_AFTER * s.window
    for j in range(s.n):
        least = s.window_least_d[j]
        s.window_least_d[j] = min(least, s.d[j]) if least else s.d[j]
        worn |= s.d[j] > LARGEST_LOSS * s.window_least_d[j]
    for output in range(s.outputs):
        floor = ROUNDING * s.window * s.weight * s.y[output] * s.y[output]
        worn |= s.window_peak[output] > LARGEST_LOSS**2 * max(s.window_squares[output], floor)
    return worn


@inline
def _refit(s: State, oldest: int) -> None:
    clear_factors(s)
    for j in range(s.n):
        s.window_least_d[j] = 0.0
    for output in range(s.outputs):
        s.window_squares[output] = s.window_peak[output] = 0.0
    s.window_age = s.window_count = 0.0
    for age in range(s.window):
        call(s.absorb, s, (oldest + age) % s.window, 1.0)


def slide(s: State) -> int:
    if not s.updated:
        return 0
    v = s.tiled
    _add_to_residual(s)
    weight, damping = s.weight, s.damping
    for t in range(s.tiles):
        v.entering_phi[t] = v.phi[t]
    for output in range(s.outputs):
        s.entering_y[output], s.entering_innovation[output] = s.y[output], s.innovation[output]
        s.window_peak[output] = max(s.window_peak[output], s.window_squares[output])

    slot = int(s.window_taken) % s.window
    full = s.window_taken >= s.window
    removed = not full or call(s.absorb, s, slot, -1.0)
    s.window_taken += 1.0
    s.window_age += 1.0
    s.window_weights[slot] = s.weight = weight
    for t in range(s.tiles):
        v.window_phi[slot, t] = v.entering_phi[t]
    for output in range(s.outputs):
        s.window_y[slot, output] = s.y[output] = s.entering_y[output]
    if _is_worn(s) | (not removed) and full:
        _refit(s, slot + 1)

    # Later stages see the sample that came in.
    s.weight, s.damping, s.worth = weight, damping, s.window_count
    s.freedom = s.window_count - s.n + s.undetermined
    for t in range(s.tiles):
        v.phi[t] = v.entering_phi[t]
    for output in range(s.outputs):
        s.residual_squares[output] = max(s.window_squares[output], 0.0)
        s.y[output], s.innovation[output] = s.entering_y[output], s.entering_innovation[output]
    return 0
