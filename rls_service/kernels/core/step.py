"""One sample: check, build the regressor, forget, update, monitor.

Models and options add *stages*, separately compiled functions of the state that return an integer:

- `before` stages build φ, and return PROCEED, TAKEN or MISSING;
- `screens` see the innovation and f before the update, and may change the weight or the aged d;
- `after` stages see every sample, and `s.updated` tells them whether it reached θ.

θ and U may lag by a sample while a `before` stage runs, unless there is an `after` stage or a screen.
"""

import math

from ..dynamic.lags import gather
from ..native.jit import if_pinned, inline
from ..native.simd import anywhere, everywhere, in_lane
from ..native.state import State, call, member
from ..tracking.guard import guard
from ..verdict.monitor import REVIEW, monitor, remember
from .fields import MISSING, PROCEED, TAKEN
from .update import OVERWHELMING, correct, examine, leverage, project, sweep, update_pivots

# Plain ARX is common enough to have its only stage compiled into the step.
_gather_inline = if_pinned("gathers", gather)


@inline
def correct_anyhow(s: State, known_leverage: float, spent: int) -> None:
    """`correct`, also for a sample that is overwhelming or is `spent` on a diffuse pivot."""
    overwhelming = known_leverage > OVERWHELMING * s.n * s.n
    for j in range(s.n if overwhelming else 0):
        s.diffuse_scale[j] = 0.0  # U's huge numbers, and their rounding, are about to go
    if overwhelming or (spent and s.kept_size):
        call(s.correct_by_information, s)
    else:
        correct(s)


def assimilate(s: State) -> int:
    """Update from s.phi, s.y and s.weight. Returns TAKEN or MISSING.

    It is compiled once for all sizes, so that the code for each size holds only the usual case.
    """
    if not project(s):
        return MISSING
    known_leverage = leverage(s)
    if s.frozen:
        s.damping = 1.0 / (1.0 + known_leverage)
        for output in range(s.outputs):
            s.last_residual[output] = s.root_weight * s.innovation[output]
        return TAKEN
    spent = call(s.begin, s) if s.undetermined else 0
    if not spent:
        for index in range(s.screen_count):
            call(s.screens[index], s)
        guard(s)
    correct_anyhow(s, known_leverage, spent)
    s.updated = 1.0
    if spent or s.weight == 0.0:  # the innovation says nothing about the noise
        remember(s, float(spent))
    elif monitor(s):
        call(s.review, s)
    return TAKEN


@inline
def is_usual(s: State) -> bool:
    """Whether the sample needs no more than `guard`, the update and `monitor`, in every lane."""
    return everywhere((s.frozen + s.undetermined == 0.0) & (s.weight > 0.0)) and not s.screen_count


@inline
def settle(s: State, owed: bool) -> bool:
    if owed:
        sweep(s, True, False)
    return False


@inline
def step(s: State, owed: bool, may_owe: bool) -> bool:
    """Returns whether U and θ are still owed this sample's `sweep`, which only `may_owe` allows."""
    s.updated = 0.0
    outcome = _gather_inline(s)
    for index in range(s.before_count):
        if outcome == PROCEED:
            outcome = call(s.before[index], s)
    if outcome == PROCEED and is_usual(s):
        if owed:
            sweep(s, True, True)
        else:
            sweep(s, False, True)
        owed = False
        if examine(s, OVERWHELMING):
            guard(s)
            update_pivots(s)
            owed = may_owe or settle(s, True)
            outcome, s.updated = TAKEN, 1.0
            if monitor(s):
                owed = settle(s, owed)
                call(s.review, s)
    else:
        owed = settle(s, owed)
    if outcome == PROCEED:
        outcome = call(s.assimilate, s)
    if outcome == MISSING:
        s.rejected += 1.0
        for output in range(s.outputs):
            s.innovation[output] = math.nan
    else:
        s.samples += 1.0
    for index in range(s.after_count):
        call(s.after[index], s)
    return owed


@inline
def step_together(s: State) -> bool:
    """The step for LANES estimators without stages. Declines, changing nothing, unless all are usual."""
    sweep(s, False, True)
    if not (is_usual(s) and everywhere(examine(s, OVERWHELMING))):
        return False
    guard(s)
    correct(s)
    s.samples += 1.0
    due = monitor(s)
    if everywhere(s.pending >= REVIEW):
        call(s.review_lanes, s)
    elif anywhere(due):
        for lane in range(s.lanes):
            if in_lane(due, lane):
                call(s.review, member(s, lane))
    return True
