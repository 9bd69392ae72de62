"""A dynamic model learns nothing of its plant while the inputs rest, so it sleeps until they move.

At rest y moves only by noise and disturbances, which a fit would take for dynamics. Asleep, P and θ stand
still and only the offset follows y. A controller that answers a disturbance moves u too, but y then moved
first, so the model sleeps on until y is seen to follow the input.
"""

import math

from ..core.fields import TINY
from ..dynamic.ring import lagged
from ..native.fields import Section, constant, scratch, switches
from ..native.jit import inline
from ..native.state import State, call
from ..verdict.confirmation import SHOWN, is_roughly_right
from ..verdict.excitation import BARELY, follow_usual, holds
from ..verdict.simulation import TRIAL

STIRRING = 0.02  # an input's squared move beside its usual power: a seventh of its usual size
ABOVE_NOISE = 25.0  # a squared response or error beside the error's variance: five standard deviations
OFFSET_RATE = 1 / 32  # at rest, which averages the noise to an eighth
HEARD_AFTER = 3.0  # shortest windows, for which y must follow an input that is fainter than usual

switches("always_sleeps", "adopt_theta")
constant("input_positions", "inputs", integer=True)  # of each one's first parameter
constant("longest_response")  # samples for which an input stays in φ

REST = Section("rest", 2)
FIELDS = (
    REST.state("wakeful", start=16.0, only_if="simulates"),  # samples until the response has died away
    REST.state("was_awake"),  # 1 if a sample was learned from since the last review at rest
    REST.state("disturbed"),  # samples to sleep on, since y moved before the inputs did
    REST.state("fallback", "outputs", "n", only_if="simulates"),  # θ as y last followed it
    REST.state("astray", only_if="simulates"),  # samples learned from since y last followed the model
    REST.state("followed_for"),  # samples for which y has followed inputs fainter than usual
    REST.state("input_level", "inputs", start=math.inf),
    REST.state("fresh_stir", "inputs"),  # Σ(u − level)² since the last review
    REST.state("usual_stir", "inputs"),  # its usual mean
    scratch("stir", only_if="simulates"),  # the largest squared move of an input, beside its usual power
    scratch("offset_move", "outputs", only_if="simulates"),
)


@inline
def _wake(s: State) -> None:
    s.wakeful = 2.0 * s.lag + s.longest_response


@inline
def watch_inputs(s: State) -> None:
    """Call before the sample enters the ring. Sets `resting`."""
    s.stir = 0.0
    responds, stirred, surprised = False, False, s.wariness > 0.0  # a sample was just left out
    for output in range(s.outputs):
        s.offset_move[output] = 0.0
    for i in range(s.inputs):
        used = lagged(s, s.outputs + i, s.delays[i])
        if used == used:
            move = used - s.input_level[i] if s.input_level[i] < math.inf else 0.0
            s.input_level[i] = used - move + move / (s.lag + 1.0) + TINY
            s.fresh_stir[i] += s.row_weight * move * move
            stirred |= move * move > STIRRING * s.usual_stir[i] + 1e10 * TINY
        coming = lagged(s, s.outputs + i, s.delays[i] - 1) if s.delays[i] else s.given[i]
        s.stir = max(s.stir, ((coming - s.input_level[i]) ** 2 - 1e10 * TINY) / (s.usual_stir[i] + TINY))
    for output in range(s.outputs):
        limit = ABOVE_NOISE * s.miss_variance[output]
        responds |= (s.last_ways[output, 0] - s.last_ways[output, 1]) ** 2 > limit
        surprised |= s.last_miss[output] ** 2 > limit and not s.disturbed
    if s.wakeful <= 0.0 and surprised and not (stirred or responds or s.undetermined):
        s.disturbed = 8.0 * s.lag + 32.0  # time for a controller to settle
    if s.disturbed > 0.0:
        s.disturbed = max(s.disturbed - 1.0, 0.0)
    elif s.stir > STIRRING or responds:
        _wake(s)
    if s.stir > 0.5 and s.wakeful > 0.0:
        s.followed_for = 0.0
    s.wakeful -= 1.0
    s.resting = s.wakeful <= 0.0 and (s.always_sleeps > 0 or holds(s))
    s.was_awake = max(s.was_awake, 1.0 - s.resting)


def follow_offset(s: State) -> int:
    last = s.n - 1
    share = s.offset_column[last] * OFFSET_RATE * s.phi[last] / (s.phi[last] ** 2 + OFFSET_RATE)
    for output in range(s.outputs):
        s.offset_move[output] = share * s.innovation[output]
        s.theta[output, last] += s.offset_move[output]
    return 0


@inline
def _fall_back(s: State) -> None:
    if s.adopt_theta:
        call(s.adopt_theta, s)
    for output in range(s.outputs):
        for j in range(s.n):
            s.theta[output, j] = s.anchor[output, j] = s.fallback[output, j]


@inline
def _try_theta(s: State) -> None:
    """What was learned is on trial until y follows it. If the inputs rest first, it was a disturbance."""
    good, on_trial = s.follows and is_roughly_right(s), s.on_trial < TRIAL
    if s.resting and s.was_awake and (s.changing or not good) and s.trusted_samples:
        _fall_back(s)
    s.was_awake = 1.0 - s.resting
    learned = s.pending * (s.wakeful > 0.0)
    s.on_trial += learned / s.shortest
    s.astray = 0.0 if good else s.astray + learned
    if good and s.reviews and s.upset <= 0.0 and (s.doubt < 1.0 or not on_trial):
        s.on_trial = 0.0
        for output in range(s.outputs):
            for j in range(s.n):
                s.fallback[output, j] = s.last_theta[output, j]


def find_unvaried_inputs(s: State) -> int:
    """`barely_varies` for the inputs, whose lags are too alike to be judged one by one. Sets `unvaried`."""
    found = False
    for i in range(s.inputs):
        first, unvaried = s.input_positions[i], s.usual_stir[i] < BARELY * s.input_level[i] ** 2
        for j in range(first, first + s.input_orders[i]):
            for output in range(s.outputs):
                evident = SHOWN * s.usual_variance[output] * s.theta_variance[j]
                unvaried &= s.theta[output, j] ** 2 * s.news[output] < evident
        for j in range(first, first + s.input_orders[i]):
            s.unvaried[j] = unvaried
        found |= unvaried
    return found


def review_inputs(s: State) -> int:
    """A rest starts a new window. Faint inputs that y keeps following are a signal after all."""
    _try_theta(s)
    rested_for = -s.wakeful - 0.5 * s.shortest
    if 0.0 <= rested_for < s.pending:
        s.idle = s.patience
    followed = s.pending * s.responds if s.follows and not s.idle else -s.pending
    s.followed_for = max(s.followed_for + followed, 0.0)
    heard = s.followed_for > HEARD_AFTER * s.shortest
    for i in range(s.inputs):
        power, usual = s.fresh_stir[i] / s.pending, s.usual_stir[i]
        s.usual_stir[i] = (
            min(power, usual) if heard else follow_usual(s, usual, power, rested_for > s.shortest)
        )
        s.fresh_stir[i] = 0.0
        if not s.reviews and s.samples > 2.0 * s.review_every:  # a restored P tells how the input moved
            s.usual_stir[i] = max(s.usual_stir[i], s.usual_power[s.input_positions[i]])
    if heard:
        _wake(s)
        s.disturbed = s.followed_for = 0.0
    return 0
