"""Telling a faint signal from noise in φ, for the parameters that have gone quiet.

Noise in a regressor pulls its slope towards zero, but no further than to R² of its size. So faint data are
real if they give the slope that is held, or one that noise can't account for. Their power is then the usual
one, and the parameter is no longer quiet.
"""

import math

from ...status import CHANGED
from ..core.fields import TINY
from ..native.fields import Section, scratch
from ..native.jit import inline
from ..native.state import State, call
from .confirmation import FAINT, SHOWN, colour_factor
from .excitation import LONGEST_HEARING, holds

AGREES, REFUTES = 1.0, 2.0  # what a parameter's faint data say
AGREEMENT = 1.5  # tolerances, between the slope and the parameter
ONE_SIDED = 0.6  # a gain whose mean is this share of its size is no signal, only a gap between two levels
HUSHED = 1e3  # the most by which a coarse sensor's noise falls at rest, while it still flickers
SIDE_RATE = 1 / 12  # for each review: a gain that is all one level doesn't pass for a signal by chance

HEARING = Section("hearing", 1)
FIELDS = (
    HEARING.state("loudest", "outputs"),  # the noise, at its worst since the sums began
    HEARING.state("proven", "n"),  # 1 once faint data have agreed with the parameter
    HEARING.state("side", "n"),  # the mean of its gain, over its size
    scratch("heard_as", "n"),
)


@inline
def _information(s: State, j: int) -> float:
    return s.reach[j] / s.variance[j] ** 2


@inline
def _slope(s: State, j: int, output: int) -> float:
    """What the faint data alone make of parameter j."""
    return s.theta[output, j] + s.score[output, j] / s.reach[j] * s.variance[j]


@inline
def _held(s: State, j: int, output: int) -> float:
    return s.anchor[output, j] if s.triangle else s.theta[output, j]


@inline
def _share(s: State, j: int) -> float:
    return s.power[j] / s.usual_power[j]


@inline
def _clear_sums(s: State, j: int) -> None:
    s.reach[j] = 0.0
    for output in range(s.outputs):
        s.score[output, j] = 0.0


@inline
def _coloured_noise(s: State, output: int) -> float:
    colour = colour_factor(s.error_steps[output] / (2.0 * s.errors[output] + TINY), 0.1)
    return s.errors[output] / s.span * colour + s.floor[output]


@inline
def _mean_gain(s: State, j: int) -> float:
    """The gain that φ's level has for parameter j, over the gain's usual size."""
    gain = 0.0 if s.triangle else s.level[j]
    for later in range(j, s.n if s.triangle else 0):
        gain += s.U[j, later] * s.solved[later]
    return min(max(s.root_weight * gain / (s.variance[j] * math.sqrt(s.power[j])), -2.0), 2.0)


@inline
def _listen(s: State, patience: float) -> int:
    """A quiet parameter's sums hold only faint data, and start again whenever that fades further.

    Returns how many are quiet.
    """
    count, starts, upset = 0, False, s.findings == CHANGED
    for output in range(s.outputs):
        noise = _coloured_noise(s, output)
        upset |= s.loudest[output] > 5.0 * noise
        s.loudest[output] = max(noise, s.loudest[output] * (1.0 - 1.0 / LONGEST_HEARING) * (not upset))
    for j in range(s.n if s.triangle else 0):  # DUᵀ·level
        s.solved[j] = 0.0
        for i in range(j + 1):
            s.solved[j] += s.d[j] * s.U[i, j] * s.level[i]
    for j in range(s.n):
        heard = s.quiet_for[j] - patience
        side = _mean_gain(s, j) if s.quiet_for[j] and s.power[j] else s.side[j]
        if heard > 0.0:
            s.side[j] += SIDE_RATE * (side - s.side[j])
        else:
            s.side[j], s.proven[j] = math.copysign(1.0, side), 0.0
        if heard == 0.0 or (heard > 0.0 and (upset or s.fresh_reach[j] * heard < 0.02 * s.reach[j])):
            s.quiet_for[j] = s.patience
            _clear_sums(s, j)
        starts |= heard == 0.0 and s.usual_power[j] > 0.0
        count += s.quiet_for[j] > 2.0
        s.heard_as[j] = 0.0
    if starts and holds(s):
        call(s.free_constant, s)
    return count


@inline
def _is_signal(s: State, j: int, heard: float) -> bool:
    """Neither a burst nor a dying transient. A steady level counts only if no other shares it."""
    lasts = heard >= 4.0 and 0.8 < s.fresh_reach[j] * heard / s.reach[j] < 2.0
    return lasts and (abs(s.side[j]) < ONE_SIDED or 0.5 < s.weight * s.level[j] ** 2 / s.power[j] < 2.0)


@inline
def _weigh_slope(s: State, j: int, output: int, power: float, quiet_count: int) -> float:
    slope, held = _slope(s, j, output), _held(s, j, output)
    gap, evident = held - slope, SHOWN * s.loudest[output] / _information(s, j)
    wary = s.trusted_samples > 0.0  # until then nothing says that the held slope is right
    moves_y = slope * slope * power * s.span < 4.0 * s.variation[output]
    if wary and not (moves_y and slope * slope > evident and abs(slope) > 0.2 * abs(held)):
        return 0.0
    if abs(gap) < AGREEMENT * s.tolerance * abs(held) and slope * slope > evident:
        return AGREES
    # Noise in φ pulls a slope towards 0, and shows in the residual. Other regressors' noise pulls either way.
    calm = 1.5 * s.calm_variance[output] * (HUSHED * s.loudest[output] > s.calm_variance[output])
    pulled = 0.0 < held * gap * power < calm and abs(slope) < 2.0 * abs(held) + math.sqrt(evident)
    by_noise = (pulled or (quiet_count > 1 and gap * gap * power < calm)) and not s.proven[j]
    return REFUTES if 2.0 * gap * gap > evident and not by_noise else 0.0


@inline
def _hear(s: State, output: int, patience: float, quiet_count: int) -> None:
    unproven, faintest, thinness = 0.0, math.inf, 0.0
    for j in range(s.n):
        if s.quiet_for[j] > 2.0 and s.usual_power[j]:
            unproven = max(unproven, _share(s, j) * (1.0 - s.proven[j]))
            thinness += 1.0 / _share(s, j) / min(s.worth, 4.0 * s.shortest)
    # With forgetting, a parameter that agrees is better held, unless faint data alone keep it precise.
    precise = thinness * _coloured_noise(s, output) < 0.1 * s.tolerance**2 * s.calm_variation[output]
    response = s.variation[output] / (s.span * s.calm_variation[output])
    for j in range(s.n):
        heard = s.quiet_for[j] - patience
        if _share(s, j) < 0.05 * unproven or not _is_signal(s, j, heard):
            continue
        power = _information(s, j) / (heard * s.review_every)
        found = _weigh_slope(s, j, output, power, quiet_count)
        s.proven[j] = max(s.proven[j], found == AGREES)
        # Among several quiet parameters, the power may be what leaks in from an excited combination of them.
        own = quiet_count == 1 or power > FAINT * s.usual_power[j] * response
        if found == REFUTES or (found and own and (precise or not holds(s))):
            s.heard_as[j], faintest = max(s.heard_as[j], found), min(faintest, _share(s, j))
    for j in range(s.n):  # a parameter near 0 can't show its own signal, so it goes with one that is as loud
        if s.quiet_for[j] > patience and FAINT < _share(s, j) / faintest < 1 / FAINT:
            small = _held(s, j, output) ** 2 * _information(s, j) < SHOWN * s.loudest[output]
            if abs(s.side[j]) < ONE_SIDED and (
                small or abs(_slope(s, j, output)) > 0.5 * abs(_held(s, j, output))
            ):
                s.heard_as[j] = max(s.heard_as[j], AGREES)


@inline
def _release(s: State, patience: float) -> None:
    """A refuted parameter takes with it all whose signal is proven, or these would pin it.

    All get the usual power of the faintest, since the others' may be only what leaks in while it is held.
    """
    faintest, refuted = 1.0, False
    for j in range(s.n):
        refuted |= s.heard_as[j] == REFUTES
    for j in range(s.n):
        s.heard_as[j] += s.proven[j] * refuted
        if s.heard_as[j] and s.reach[j]:
            heard = max(s.quiet_for[j] - patience, 1.0) * s.review_every
            faintest = min(faintest, _information(s, j) / heard / s.usual_power[j])
    for j in range(s.n):
        if s.heard_as[j]:
            s.usual_power[j], s.quiet_for[j], s.proven[j] = faintest * s.usual_power[j] + TINY, 0.0, 0.0
            _clear_sums(s, j)
            if refuted and holds(s):
                call(s.loosen, s, j, 1.0 / (min(s.worth, s.shortest) * s.usual_power[j]))


def hear_refutation(s: State) -> int:
    """For a dynamic model that y follows, but not to the tolerance: the input is real, and θ is wrong."""
    for j in range(s.n):
        s.heard_as[j] = REFUTES * (s.quiet_for[j] > s.patience + 4.0 and s.usual_power[j] > 0.0)
    _release(s, float(int(s.patience)))
    return 0


def hear_faint_signals(s: State) -> int:
    patience = float(int(s.patience))
    quiet_count = _listen(s, patience)
    for output in range(0 if s.exact_regressors else s.outputs):
        _hear(s, output, patience, quiet_count)
    _release(s, patience)
    return 0
