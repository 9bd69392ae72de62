"""Forgetting the start, for methods whose regressor depends on θ.

Early samples are linearised about a poor θ, and would bias the estimate for ever after. So the start
runs in *epochs*. If θ moves further in one than its covariance allows, or the residual shrinks, what
came before was wrong, and P is scaled up until that move is no surprise. After a few calm epochs
in a row nothing more is forgotten, so the estimate is efficient. An epoch lasts through a rest, since
the model sleeps then.
"""

from ...status import OK
from ..core.fields import TINY
from ..native.fields import Section, constant, learned, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..tracking.discarding import discard
from ..verdict.excitation import holds
from ..verdict.noise import ROUNDING

# The first epochs use a cruder method with fewer local minima, and are always forgotten.
EQUATION_ERROR, FILTERED_EQUATION_ERROR, EXACT = 0.0, 1.0, 2.0
SHORTEST = 4.0  # samples per parameter in an epoch
LENGTHENING = 1.3  # after each that was not calm
CALM_TO_SETTLE, CALM_TO_STOP, MOST_FAILURES = 2.0, 7.0, 20.0
PATIENCE = 8.0  # failed epochs, after which a misfit is the model's fault and not the start's

# What a calm epoch stays below.
SURPRISE = 3.0  # θ's squared move over what its covariance leads one to expect
CRAWL, SAME_DIRECTION = 2.0, 0.7  # the same, if θ keeps going one way: it is creeping along a valley
FALL = 2.0  # of the residual variance
BEND = 0.015  # the squared change of the filters' coefficients
ALLOWED_COLOUR = 0.5  # coloured noise moves θ further by chance, but a wrong θ colours residuals too

LEAST_FACTOR, CRUDE_FACTOR = 6.0, 30.0  # by which P is scaled up
LOST = (256.0, 4000.0)  # the least and most samples, otherwise two memories, that y may fail to follow θ
AWAKENING = 50.0  # an input's squared move over the usual, that shows how little there was to learn before it

settings("first_epoch", "judge_epoch")
constant("bending", "n")  # 1 for the parameters that the regressor depends on

SETTLING = Section("settling", 2)
_EPOCH, _SETTLED = PROGRESS = learned("epoch", only_if="settles"), learned("settled", only_if="settles")
FIELDS = (
    _EPOCH,
    SETTLING.state("epoch_length"),
    SETTLING.state("epoch_samples"),
    SETTLING.state("epoch_worth"),  # `worth` at its start
    learned("calm_epochs"),
    learned("failed_epochs"),
    _SETTLED,
    learned("epoch_undetermined"),
    SETTLING.state("epoch_squares", "outputs"),
    SETTLING.state("epoch_lagged", "outputs"),
    SETTLING.state("epoch_residual", "outputs"),
    SETTLING.state("epoch_variance", "outputs"),  # that of the epoch before
    SETTLING.state("epoch_theta", "outputs", "n"),  # θ at its start
    SETTLING.state("last_move", "outputs", "n"),
    scratch("epoch_move", "n"),
    scratch("earlier_move", "n"),
)


@inline
def _open_epoch(s: State, length: float) -> None:
    s.epoch_length, s.epoch_samples, s.epoch_worth = max(length, SHORTEST * s.n), 0.0, max(s.worth, 1.0)
    for output in range(s.outputs):
        s.epoch_squares[output] = s.epoch_lagged[output] = 0.0
        for j in range(s.n):
            s.epoch_theta[output, j] = s.theta[output, j]


@inline
def _measure_move(s: State, output: int) -> tuple[float, float]:
    """ΔᵀP⁻¹Δ for θ's move Δ in this epoch, and its cosine with the move before in the same metric."""
    squares = products = earlier_squares = TINY
    for i in range(s.n - 1, -1, -1):
        move, earlier = s.theta[output, i] - s.epoch_theta[output, i], s.last_move[output, i]
        s.last_move[output, i] = move
        for j in range(i + 1, s.n):
            move -= s.U[i, j] * s.epoch_move[j]
            earlier -= s.U[i, j] * s.earlier_move[j]
        s.epoch_move[i], s.earlier_move[i] = move, earlier
        information = 1.0 / s.d[i] if s.d[i] > 0.0 else 0.0
        squares += move * move * information
        products += move * earlier * information
        earlier_squares += earlier * earlier * information
    return squares, products / squares**0.5 / earlier_squares**0.5


@inline
def _forget(s: State, factor: float) -> None:
    """The monitors' usual levels were those of a poor θ too."""
    s.freedom /= factor
    for output in range(s.outputs):
        s.residual_squares[output] /= factor
    for j in range(s.n if s.reviews else 0):
        s.usual_power[j] = 0.0
    discard(s, factor)
    s.looks = 0.0
    if s.verdict != OK and s.response_channel:  # its simulation can't be redone with the new θ
        s.idle = -1.0


def judge_epoch(s: State) -> int:
    surprise = crawl = fall = bend = 0.0
    for output in range(s.outputs):
        squares = s.epoch_squares[output] + s.epoch_samples * (ROUNDING * s.last_y[output]) ** 2 + TINY
        variance = squares / s.epoch_samples
        move, cosine = _measure_move(s, output)
        move /= s.n * variance * max(1.0, s.epoch_samples / s.epoch_worth)
        colour = min(max(s.epoch_lagged[output] / squares, 0.0), ALLOWED_COLOUR)
        surprise = max(surprise, move * (1 - colour) / (1 + colour))
        crawl = max(crawl, move if cosine > SAME_DIRECTION else 0.0)
        fall = max(fall, s.epoch_variance[output] / variance)
        s.epoch_variance[output] = variance
    for j in range(s.n):
        bend += s.bending[j] * (s.theta[0, j] - s.epoch_theta[0, j]) ** 2 / BEND
    if s.worth - s.epoch_worth < 0.5 * s.epoch_samples:  # the estimator forgets, so θ never comes to rest
        bend = crawl = 0.0

    steady = s.epoch >= EXACT and surprise < SURPRISE and fall < FALL
    if steady and crawl < CRAWL and bend < 1.0:
        s.calm_epochs += 1.0
    else:
        least = LEAST_FACTOR if s.epoch >= EXACT else CRUDE_FACTOR
        factor = max(surprise, fall, min(bend, CRUDE_FACTOR), least)
        _forget(s, min(factor, max(s.worth / (SHORTEST * s.n), 1.0) if s.verdict == OK else 8.0 * s.worth))
        s.calm_epochs = 0.0
        s.failed_epochs += 1.0
    s.epoch += 1.0
    if s.calm_epochs >= CALM_TO_SETTLE or s.failed_epochs >= PATIENCE:
        s.settled = 1.0
    _open_epoch(s, max(s.worth, SHORTEST * s.n * LENGTHENING**s.failed_epochs))
    return 0


@inline
def settle(s: State) -> None:
    """Call after each update."""
    undetermined = s.epoch_undetermined
    if s.damping < 0.5:
        undetermined = 0.0
        for j in range(s.n):
            undetermined += s.diffuse[j] * s.of_plant[j]
    awakening = s.simulates and s.stir > AWAKENING and s.epoch > s.first_epoch
    lost = s.simulates and s.settled and holds(s) and s.astray > min(max(2.0 * s.worth, LOST[0]), LOST[1])
    if s.simulates and (lost or not s.settled):
        s.astray = 0.0
    # A new part of the plant has come into view, or the data so far were only noise, or θ has lost its way.
    if undetermined < s.epoch_undetermined or (awakening and not s.trusted_samples) or lost:
        s.epoch_undetermined, s.epoch = undetermined, s.first_epoch
        s.calm_epochs = s.failed_epochs = s.settled = 0.0
        _forget(s, 8.0 * s.worth if lost else 1.0)
        _open_epoch(s, 0.0)
    elif not s.epoch_length:  # this section has started afresh
        _open_epoch(s, s.worth)
    elif awakening:
        s.calm_epochs = s.failed_epochs = 0.0
        _open_epoch(s, 0.0)
    elif s.settled and s.verdict == OK and holds(s):  # forgetting does the rest
        s.calm_epochs = CALM_TO_STOP
    elif s.calm_epochs < CALM_TO_STOP and s.failed_epochs < MOST_FAILURES:
        s.epoch_samples += 1.0
        for output in range(s.outputs):
            residual = s.root_weight * s.innovation[output]
            s.epoch_squares[output] += residual * residual * s.damping
            s.epoch_lagged[output] += residual * s.epoch_residual[output] * s.damping
            s.epoch_residual[output] = residual
        # What is forgotten must be learned again, so wait for a strong move, or for faint ones that go on.
        goes_on = not s.simulates or s.stir > 0.5 or s.epoch_samples > 2.0 * (s.epoch_length + s.shortest)
        if s.epoch_samples >= s.epoch_length and goes_on:
            call(s.judge_epoch, s)
