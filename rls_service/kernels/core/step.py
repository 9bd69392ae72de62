"""One sample: build the regressor, forget, update, monitor.

Models and options add *stages*: separately compiled functions of the state, which run in the phases of
native/recipe.py. In a block, θ and U may still lack the previous sample while φ is built (see `sweep`),
unless the recipe has a stage after the update.
"""

import math

from ..dynamic.lags import gather
from ..native.jit import if_pinned, inline
from ..native.simd import anywhere, everywhere
from ..native.state import State, call
from ..tracking.first_samples import note_first_samples
from ..tracking.outliers import MOST_LEVERAGE, is_unsuspected
from ..verdict.excitation import start_levels
from ..verdict.findings import note_missing
from ..verdict.monitor import monitor, sleep_through
from ..verdict.noise import measure_noise, remember
from ..verdict.review import for_each
from .fields import MISSING, OWING, PROCEED, TAKEN, UNUSUAL
from .overwhelming import needs_information_form
from .update import (
    LARGEST_LEVERAGE,
    add_gain,
    examine,
    ignore_gain,
    leverage,
    sweep,
    update_pivots,
)

# Plain ARX is common enough to have its only stage compiled into the step.
_gather_inline = if_pinned("gathers", gather)


def screen(s: State) -> int:
    """Prepare an unusual sample for the update, or end it as TAKEN or MISSING.

    Returns PROCEED for the usual update, and UNUSUAL for the one in overwhelming.py.
    """
    if not examine(s, LARGEST_LEVERAGE):
        return MISSING
    known_leverage = leverage(s)
    s.damping = 1.0 / (1.0 + known_leverage)
    if s.frozen:
        for output in range(s.outputs):
            s.last_residual[output] = s.root_weight * s.innovation[output] * math.sqrt(s.damping)
        return TAKEN
    if not s.reviews:
        start_levels(s)
        if not s.simulates:
            note_first_samples(s)
    s.spent = call(s.begin, s) if s.undetermined and not s.resting else 0
    for j in range(s.n if s.spent and s.reviews else 0):  # these were measured without the new direction
        s.usual_power[j] = 0.0
    if not s.spent and s.weight and call(s.screen_outlier, s, known_leverage) == TAKEN:
        if not s.resting:  # time has passed all the same
            remember(s, 0.0)
            for t in range(s.tiles):
                s.tiled.d[t] = s.tiled.aged[t]
        return TAKEN
    if s.resting:
        if s.weight:
            sleep_through(s)
        return TAKEN
    return UNUSUAL if needs_information_form(s, known_leverage) else PROCEED


@inline
def _pay(s: State, owed: bool) -> bool:
    if owed:
        sweep(s, True, False)
    return False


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
    else:
        sound = examine(s, MOST_LEVERAGE)
        if not everywhere(sound & is_unsuspected(s)):
            return UNUSUAL
    if route == UNUSUAL:
        call(s.correct_by_information, s)
    else:
        update_pivots(s)
    s.updated = 1.0
    if careful and anywhere(
        (s.spent > 0.0) | (s.weight == 0.0)
    ):  # the innovation says nothing about the noise
        remember(s, s.spent)
        ignore_gain(s)
    else:
        measure_noise(s)
        monitor(s)
    if route == UNUSUAL:
        add_gain(s)
        return TAKEN
    return OWING if may_owe or _pay(s, True) else TAKEN


def assimilate_carefully(s: State) -> int:
    return assimilate(s, True, False, False)


@inline
def _is_usual(s: State) -> bool:
    unusual = s.frozen + s.undetermined + s.resting + s.wariness
    return everywhere((unusual == 0.0) & (s.weight > 0.0) & (s.reviews > 0.0))


@inline
def _review(s: State, half: int, half_in_lanes: int) -> None:
    due = s.pending >= s.wait
    if s.lanes > 1 and everywhere(due):
        call(half_in_lanes, s)
    else:
        for_each(s, due, half)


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
        outcome = assimilate(s, False, owed, may_owe and everywhere(s.pending + 1.0 < s.wait))
    else:
        _pay(s, owed)
    if outcome in (PROCEED, UNUSUAL):
        if s.lanes > 1:
            return UNUSUAL
        outcome = call(s.assimilate, s)
    if outcome == MISSING:
        note_missing(s)
        for output in range(s.outputs):
            s.innovation[output] = math.nan
    else:
        s.samples += 1.0
    for index in range(s.after_count):
        call(s.after[index], s)
    due = anywhere(s.pending >= s.wait)
    if due:
        for_each(s, (s.reviews == 0.0) & (s.pending >= s.wait), s.restart_if_spoiled)
        _review(s, s.review_excitation, s.review_excitation_lanes)
    for index in range(s.last_count):
        call(s.last[index], s)
    if due:
        _review(s, s.review_verdict, s.review_verdict_lanes)
    return outcome
