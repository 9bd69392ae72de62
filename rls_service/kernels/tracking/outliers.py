"""Down-weighting an outlier, and telling it from the first sample of a lasting step."""

import math

from ..core.fields import TINY
from ..core.update import leverage
from ..native.fields import Section
from ..native.jit import inline
from ..native.simd import anywhere, least, magnitude, where
from ..native.state import State
from ..verdict.monitor import BURST_CLIP, BURST_SLACK, note_change
from .discarding import discard

OUTLIER = 16.0  # squared normalised innovation
REPEAT = 4.0  # what each outlier during a change multiplies that by
ALARM_UNIT = 0.35  # the log-likelihood ratio in one unit of the change alarm
RATE_SAMPLES = 500.0
STRONG = 2.0  # wf² over its mean, from which a row speaks of that pivot
DISSENT = 5.0  # such rows in a row that are outliers on one side

OUTLIERS = Section("outliers", 1)
FIELDS = (
    OUTLIERS.state("wariness"),
    OUTLIERS.state("outlier_rate"),
    OUTLIERS.state("unconfirmed"),
    OUTLIERS.state("dissent_run", "n"),
)


@inline
def surprise(s: State) -> float:
    """we² over the noise variance, in the output where that is largest."""
    worst = 0.0
    for output in range(s.outputs):
        precision = s.alarm_scale[output] * s.alarm_scale[output]
        if not precision and s.pending >= 4:
            # Before the first review there is only a rough scale.
            floor = 1e-20 * s.weight * s.y[output] * s.y[output]
            precision = 0.25 * s.pending / (s.pending_squares[output] + floor + 1e-200)
        worst = max(worst, min(s.weight * s.innovation[output] * s.innovation[output] * precision, 1e250))
    return worst


@inline
def is_outlying(s: State, square: float) -> bool:
    return square > OUTLIER and square > OUTLIER * (1.0 + leverage(s))


@inline
def alarm_step(s: State) -> float:
    """What an outlier adds to the change alarm: the less, the more often they come on their own."""
    return min(BURST_SLACK + math.log(0.5 / (s.outlier_rate + 1e-9)) / ALARM_UNIT, BURST_CLIP)


@inline
def down_weight(s: State, square: float) -> None:
    """The sample counts as noise of its own size, and towards a change."""
    for output in range(s.outputs):
        z = s.root_weight * s.innovation[output] * s.alarm_scale[output]
        if z * z > OUTLIER:
            s.burst[output] += alarm_step(s) - 1.0
    s.outliers += 1.0
    s.unconfirmed += 1.0
    s.weight /= square
    s.root_weight = math.sqrt(s.weight)


@inline
def note_inlier(s: State) -> None:
    """Outliers that a sound sample follows were no step, and count towards their rate."""
    rate = 1.0 / min(s.samples + 20.0, RATE_SAMPLES)
    s.outlier_rate = min(s.outlier_rate + rate * (min(s.unconfirmed, 2.0) - s.outlier_rate) + TINY, 0.3)
    s.unconfirmed = 0.0


@inline
def believe_dissent(s: State, square: float, outlying: bool) -> bool:
    """A rare regressor's parameter can't raise the alarm by moving, but all its rows then disagree alike."""
    v, believed = s.tiled, False
    sign = math.copysign(1.0, s.innovation[0]) * outlying
    for t in range(s.tiles):
        leverage = s.weight * v.aged[t] * (v.f[t] * v.f[t])
        side = where(v.f[t] > 0.0, sign, -sign)
        dissent = where(v.dissent_run[t] * side > 0.0, v.dissent_run[t], 0.0) + side
        dissent = where(leverage * s.worth > STRONG, dissent, v.dissent_run[t])
        moved = magnitude(dissent) >= DISSENT
        v.dissent_run[t] = where(moved, 0.0, dissent)
        v.widening[t] = where(moved, least(square / leverage, 1e30), 1.0)
        believed |= anywhere(moved)
    if believed:
        discard(s, 1.0)
        note_change(s, 1.0)
    return believed


def screen_outliers(s: State) -> int:
    """During a change the threshold rises to meet the residuals, and falls back with them."""
    square = surprise(s)
    outlying = is_outlying(s, square / (1.0 + s.wariness))
    if believe_dissent(s, square, outlying):
        return 0
    if outlying:
        down_weight(s, square)
        s.wariness = min((REPEAT * (1.0 + s.wariness) - 1.0) * s.changing, 1e200)
    else:
        note_inlier(s)
        s.wariness *= (0.8 if square < 1.0 + s.wariness else 1.0) * s.changing * (s.wariness > 0.01)
    return 0
