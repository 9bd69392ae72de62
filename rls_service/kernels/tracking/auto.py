"""`forgetting="auto"`: least squares until the data show that a shorter memory predicts better.

There is one P, and three devices of O(n) each:

- a run of outliers is a jump, which discards nearly all that was learned;
- *shadow* estimates share P but scale its gain, and one that predicts better sets the memory;
- a pivot whose own parameter drifts gets a second, small update.
"""

from ..core.fields import TINY
from ..core.update import piece_of
from ..native.fields import Section, scratch, settings
from ..native.jit import inline
from ..native.simd import anywhere, least, most, total, where
from ..native.state import State
from ..verdict.changes import note_change
from ..verdict.confirmation import upset_verdict
from ..verdict.excitation import PATIENCE
from ..verdict.noise import ROUNDING
from .discarding import discard

JUMP_GAIN = 4.0  # a jump inflates P until the leverage is this many times the squared surprise

GAINS = (0.5, 2.0, 8.0, 16.0)  # the shadows' multipliers; the last is raised to give a memory of
SHORT = 5.0  # this many samples for each parameter
WINS = (3.0, 9.0, 13.0, 13.0)  # the log-likelihood ratio at which each wins
WIN_CLIP = 2.0  # for one sample
SHADOWS = len(GAINS)

QUIET_FORGETTING = 0.995  # the least while something is quiet, so that faint data can be weighed

BOOST_RATE = 0.1
BOOST_FREE = 1.0  # the part that is ignored as chance
BOOST_MOST = 20.0

settings("shadows", "shadow_rows")

AUTO = Section("auto", 2)
FIELDS = (
    AUTO.state("wins", "shadows"),
    AUTO.state("shadow", "shadow_rows", "n"),  # offsets from θ, for each shadow and output
    AUTO.state("boost_slope", "outputs", "n"),  # of a pivot's estimate, against the log of its gain
    AUTO.state("boost", "outputs", "n"),
    scratch("boost_gain", "n"),
)


@inline
def _clear_shadow(s: State, shadow: int) -> None:
    v = s.tiled
    s.wins[shadow] = 0.0
    for output in range(s.outputs):
        for t in range(s.tiles):
            v.shadow[shadow * s.outputs + output, t] = 0.0


@inline
def _start_again(s: State, keep_boost: float) -> None:
    v = s.tiled
    for shadow in range(SHADOWS):
        _clear_shadow(s, shadow)
    for output in range(s.outputs):
        for t in range(s.tiles):
            v.boost_slope[output, t] = 0.0
            v.boost[output, t] *= keep_boost


@inline
def _is_quiet(s: State, reviews: float) -> bool:
    quiet = False
    for j in range(s.n):
        quiet |= s.quiet_for[j] > reviews and s.usual_power[j] > 0.0
    return quiet


def take_jump(s: State, square: float) -> int:
    """`square` is the normalised innovation of a sample that continues a run of outliers."""
    if s.changing > 1.0 or (s.news[0] < 0.3 and not s.changing):  # coloured noise has such runs
        return 0
    if s.resting or _is_quiet(s, 2.0):  # nothing would bring back what is discarded
        return 0
    kept = max(s.n / (JUMP_GAIN * square), 4.0 * s.n if s.settles else 0.1)
    discard(s, s.worth / max(kept, 2.0 * s.lag - 8.0 if s.simulates else 0.0))
    note_change(s, True)
    s.wariness = 0.0
    upset_verdict(s)
    s.resets += 1.0
    _start_again(s, 0.0)
    return 0


@inline
def _multiplier(s: State, shadow: int) -> float:
    return GAINS[shadow] if shadow < SHADOWS - 1 else max(GAINS[shadow], s.worth / (SHORT * s.n))


@inline
def _advance_shadow(s: State, shadow: int) -> None:
    v = s.tiled
    multiplier = _multiplier(s, shadow)
    step = multiplier * s.damping / (s.damping + multiplier * (1.0 - s.damping))
    ratio = 0.0
    for output in range(s.outputs):
        row, error, terms = shadow * s.outputs + output, s.innovation[output], v.zero
        for t in range(s.tiles):
            terms += v.phi[t] * v.shadow[row, t]
        difference, floor = total(terms), (ROUNDING * s.y[output]) ** 2
        # Ignoring a difference at rounding level keeps the offset from decaying into denormals.
        miss = error - difference if s.weight * difference * difference > floor else error
        for t in range(s.tiles):
            v.shadow[row, t] += v.gain[t] * (step * miss - s.damping * error)
        if s.alarm_scale[output]:
            ratio += (
                (error * error - miss * miss) * s.news[output] / (s.usual_variance[output] + floor + TINY)
            )
    s.wins[shadow] = max(
        s.wins[shadow] + min(max(0.5 * s.weight * s.damping * ratio, -WIN_CLIP), WIN_CLIP), 0.0
    )


@inline
def _adopt(s: State, winner: int) -> None:
    v = s.tiled
    if winner == 0:
        s.forgetting = 0.5 + 0.5 * s.forgetting
        s.wins[0] = 0.0
    else:
        for output in range(s.outputs):
            for t in range(s.tiles):
                v.theta[output, t] += v.shadow[winner * s.outputs + output, t]
        shortest = 2.0 * s.n + 4.0
        s.forgetting = 1.0 - 1.0 / max(0.5 * s.worth, shortest)
        discard(s, min(_multiplier(s, winner), s.worth / shortest))
        _start_again(s, 1.0)
    s.growth = 1.0 / s.forgetting


@inline
def _boost(s: State, output: int) -> None:
    v = s.tiled
    residual, scale = s.innovation[output] * s.damping, s.alarm_scale[output]
    if s.weight * residual * residual <= s.weight * (ROUNDING * s.y[output]) ** 2:
        return
    leverage = v.zero
    for t in range(s.tiles):
        f, slope = v.f[t], v.boost_slope[output, t]
        live = where(v.d[t] > 0.0, s.weight, 0.0) * f
        extra = most(v.boost[output, t] - BOOST_FREE, 0.0)
        lean = least(most(slope * live * (residual * scale) * scale * s.news[output], -1.0), 1.0)
        v.boost[output, t] = least(
            most(v.boost[output, t] + BOOST_RATE * (1.0 + extra) * lean, 0.0), BOOST_MOST
        )
        gain = (1.0 + extra) * v.d[t] * live
        v.boost_slope[output, t] = slope + gain * (residual - f * slope) / (1.0 + gain * f)
        v.boost_gain[t] = extra * v.d[t] * live
        leverage += v.boost_gain[t] * f
    move = residual / (1.0 + total(leverage))
    for column in range(s.tiles):  # θ += U·extra·move, which on a steady plant is rarely any work
        if anywhere(v.boost_gain[column] * v.f[column] > 0.0):
            for row in range(column + 1):
                piece, change = piece_of(s, row, column * s.tile), v.zero
                for j in range(s.tile):
                    change += v.U[piece + j] * s.boost_gain[column * s.tile + j]
                v.theta[output, row] += change * move


@inline
def _is_disturbed(s: State) -> bool:
    """Whether a shadow would win by following colour, a wandering constant, or noise in φ that y lacks."""
    disturbed = s.news[0] < 0.5 or s.error_steps[0] > 4.0 * s.variation_steps[0]
    for j in range(s.n if s.looks > 16.0 else 0):
        constant = s.level[j] == s.phi[j] or (s.simulates > 0 and s.offset_column[j] > 0.0)
        disturbed |= constant and s.fast_ratio[0, j] > 2.0
    return disturbed


def adapt_memory(s: State) -> int:
    if not s.updated or s.damping < 1e-30 or not s.weight:  # a diffuse sample says nothing about drift
        return 0
    calm = s.idle > 0.0 or _is_quiet(s, 1.0)
    if _is_disturbed(s):  # then only a refutation shortens the memory: see verdict/review.py
        s.forgetting = s.growth = 1.0
        _start_again(s, 0.0)
        return 0
    if calm and _is_quiet(s, PATIENCE):  # a shadow would win by undoing the hold
        s.forgetting = max(s.forgetting, QUIET_FORGETTING)
        s.growth = 1.0 / s.forgetting
        _start_again(s, 0.0)
        return 0
    winner = -1
    for shadow in range(SHADOWS):
        if calm and shadow >= 2 and not s.changing:  # at rest the fast ones would fit sensor noise
            _clear_shadow(s, shadow)
        else:
            _advance_shadow(s, shadow)
        winner = shadow if s.wins[shadow] > WINS[shadow] else winner
    if winner >= 0:
        _adopt(s, winner)
    for output in range(0 if calm else s.outputs):
        _boost(s, output)
    return 0
