"""One sample: build the regressor, forget, update, monitor.

Models and options add *stages*: separately compiled functions of the state, which run in the phases of
native/recipe.py. In a block, θ and U may still lack the previous sample while φ is built (see `sweep`),
unless the recipe has a stage after the update.
"""

import math

from ..dynamic.lags import gather
from ..native.jit import if_pinned, inline
from ..native.simd import Value, anywhere, everywhere, in_lane
from ..native.state import State, call, member
from ..tracking.guard import guard
from ..verdict.monitor import REVIEW, monitor, remember
from .fields import MISSING, OWING, PROCEED, TAKEN, UNUSUAL
from .overwhelming import needs_information_form
from .update import LARGEST_LEVERAGE, OVERWHELMING, examine, leverage, sweep, update_pivots

# Plain ARX is common enough to have its only stage compiled into the step.
_gather_inline = if_pinned("gathers", gather)


def screen(s: State) -> int:
    """Prepare an unusual sample for the update, or end it as TAKEN or MISSING.

    Returns PROCEED for the usual update, and UNUSUAL for the one in overwhelming.py.
    """
    if not examine(s, LARGEST_LEVERAGE):
        return MISSING
    known_leverage = leverage(s)
    if s.frozen:
        s.damping = 1.0 / (1.0 + known_leverage)
        for output in range(s.outputs):
            s.last_residual[output] = s.root_weight * s.innovation[output]
        return TAKEN
    s.spent = call(s.begin, s) if s.undetermined else 0
    for index in range(0 if s.spent else s.screen_count):
        call(s.screens[index], s)
    return UNUSUAL if needs_information_form(s, known_leverage) else PROCEED


@inline
def _pay(s: State, owed: bool) -> bool:
    if owed:
        sweep(s, True, False)
    return False


@inline
def _review(s: State, due: Value) -> None:
    if s.lanes > 1 and everywhere(s.pending >= REVIEW):
        call(s.review_lanes, s)
    else:
        for lane in range(s.lanes):
            if in_lane(due, lane):
                call(s.review, member(s, lane))


@inline
def assimilate(s: State, careful: bool, owed: bool, may_owe: bool) -> int:
    """Update from s.phi, s.y and s.weight. This is the one sequence that every sample goes through.

    It is compiled twice. Without `careful` it holds only the usual case, small enough to compile for each n
    and for a vector of estimators. For any other it returns UNUSUAL, before the sample has changed anything.
    """
    if owed:
        sweep(s, True, True)
    else:
        sweep(s, False, True)
    route = PROCEED
    if careful:
        route = call(s.screen, s)
        if route in (TAKEN, MISSING):
            return route
    elif not everywhere(examine(s, OVERWHELMING)):
        return UNUSUAL
    spent = careful and anywhere(s.spent > 0.0)
    if not spent:
        guard(s)
    if route == UNUSUAL:
        call(s.correct_by_information, s)
        owed = False
    else:
        update_pivots(s)
        owed = may_owe or _pay(s, True)
    s.updated = 1.0
    if spent or (careful and anywhere(s.weight == 0.0)):  # the innovation says nothing about the noise
        remember(s, 1.0 if spent else 0.0)
    else:
        due = monitor(s)
        if anywhere(due):
            owed = _pay(s, owed)
            _review(s, due)
    return OWING if owed else TAKEN


def assimilate_carefully(s: State) -> int:
    return assimilate(s, True, False, False)


@inline
def _is_usual(s: State) -> bool:
    return everywhere((s.frozen + s.undetermined == 0.0) & (s.weight > 0.0)) and not s.screen_count


@inline
def step(s: State, owed: bool, may_owe: bool) -> int:
    """Returns how the sample ended. It is OWING only if `may_owe`, and the next step must then be `owed`.

    A vector of estimators returns UNUSUAL, with nothing changed, unless the sample is usual for them all.
    """
    s.updated = 0.0
    outcome = _gather_inline(s)
    for index in range(s.before_count):
        if outcome == PROCEED:
            outcome = call(s.before[index], s)
    if outcome == PROCEED and _is_usual(s):
        outcome = assimilate(s, False, owed, may_owe)
    else:
        _pay(s, owed)
    if outcome in (PROCEED, UNUSUAL):
        if s.lanes > 1:
            return UNUSUAL
        outcome = call(s.assimilate, s)
    if outcome == MISSING:
        s.rejected += 1.0
        for output in range(s.outputs):
            s.innovation[output] = math.nan
    else:
        s.samples += 1.0
    for index in range(s.after_count):
        call(s.after[index], s)
    return outcome
