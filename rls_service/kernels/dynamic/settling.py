"""Forgetting the start, for methods whose regressor depends on θ.

Early samples are linearised about a poor θ, and would bias the estimate for ever after. So the start
runs in *epochs*. If θ moves further in one than its covariance allows, or the residual shrinks, what
came before was wrong, and P is scaled up until that move is no surprise. After a few calm epochs
in a row nothing more is forgotten, so the estimate is efficient. An epoch lasts through a rest, when
what is forgotten could not be learned again.
"""

from ...status import MISFIT, OK, WARMING_UP
from ..core.fields import TINY
from ..native.fields import Section, constant, learned, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..tracking.discarding import OPEN, discard
from ..tracking.guard import QUIET
from ..verdict.colour import is_awakening
from .rest import is_still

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
POWER_RATE = 0.1
RECHECK = 4.0  # samples between looks at a rest

settings("first_epoch", "judge_epoch")
constant("of_plant", "n")  # 0 for the noise model
constant("bending", "n")  # 1 for the parameters that the regressor depends on

SETTLING = Section("settling", 1)
FIELDS = (
    learned("epoch"),
    SETTLING.state("epoch_length"),
    SETTLING.state("epoch_samples"),
    SETTLING.state("epoch_worth"),  # `worth` at its start
    learned("calm_epochs"),
    learned("failed_epochs"),
    learned("settled"),
    learned("epoch_undetermined"),
    SETTLING.state("epoch_rested"),
    SETTLING.state("recent_power", "n"),  # mean wf². The guard's own is too slow for short epochs.
    SETTLING.state("proven", "n"),  # 1 for the plant's pivots that were active at the end of a steady epoch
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
    s.epoch_rested = 0.0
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
    for j in range(s.n):
        s.widening[j] = 1.0
        if s.epoch < EXACT or not s.gate[j]:  # what the guard holds would not be learned again
            s.widening[j], s.gate[j], s.limit[j], s.ceiling[j] = factor, 0.0, OPEN, OPEN
    s.freedom /= factor  # these residuals were those of a poor θ
    for output in range(s.outputs):
        s.residual_squares[output] /= factor
        s.usual_reviews[output] = 0.0
        s.colour[output] *= s.colour_is_expected
    discard(s, factor)
    s.colour_samples = 0.0
    s.dormant_worth /= factor


@inline
def _is_starved(s: State, j: int) -> bool:
    return s.gate[j] > 0.0 or s.recent_power[j] * min(s.d[j] * s.worth, s.limit[j]) < QUIET


@inline
def _is_resting(s: State) -> bool:
    """Being starved is not enough: so is a pivot that a wild start has filled with false information."""
    still = is_still(s)
    resting = still and s.epoch_rested > 0.0
    for j in range(s.n):
        if s.of_plant[j] and s.d[j] > 0.0 and (still or s.proven[j]):
            resting |= _is_starved(s, j)
    return resting


def judge_epoch(s: State) -> int:
    if s.epoch >= EXACT and _is_resting(s):
        s.epoch_length, s.epoch_rested = s.epoch_samples + RECHECK, 1.0
        return 0
    surprise = crawl = fall = bend = 0.0
    for output in range(s.outputs):
        squares = s.epoch_squares[output] + s.epoch_samples * s.rounding_variance[output] + TINY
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
    for j in range(s.n if steady else 0):
        s.proven[j] = s.of_plant[j] > 0.0 and not _is_starved(s, j)
    if steady and crawl < CRAWL and bend < 1.0:
        s.calm_epochs += 1.0
    else:
        least = LEAST_FACTOR if s.epoch >= EXACT else CRUDE_FACTOR
        fall = min(fall, CRUDE_FACTOR) if s.epoch_rested else fall  # a stuck sensor seems to have no noise
        factor = max(surprise, fall, min(bend, CRUDE_FACTOR), least)
        _forget(s, min(factor, 8.0 * s.worth))
        s.calm_epochs = 0.0
        s.failed_epochs += 1.0
    s.epoch += 1.0
    if s.calm_epochs >= CALM_TO_SETTLE or s.failed_epochs >= MOST_FAILURES:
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
    if undetermined < s.epoch_undetermined:  # a new part of the plant has come into view
        s.epoch_undetermined, s.epoch = undetermined, s.first_epoch
        s.calm_epochs = s.failed_epochs = s.settled = 0.0
        for j in range(s.n):
            s.proven[j] = 0.0
        _open_epoch(s, 0.0)
    elif s.epoch > EXACT and is_awakening(s) and not is_still(s):
        s.calm_epochs = s.failed_epochs = 0.0
        _open_epoch(s, 0.0)
    elif s.calm_epochs < CALM_TO_STOP and s.failed_epochs < MOST_FAILURES:
        s.epoch_samples += 1.0
        v = s.tiled
        for t in range(s.tiles):
            v.recent_power[t] += POWER_RATE * (s.weight * v.f[t] * v.f[t] + TINY - v.recent_power[t])
        for output in range(s.outputs):
            residual = s.root_weight * s.innovation[output]
            s.epoch_squares[output] += residual * residual * s.damping
            s.epoch_lagged[output] += residual * s.epoch_residual[output] * s.damping
            s.epoch_residual[output] = residual
        if s.epoch_samples >= s.epoch_length:
            call(s.judge_epoch, s)
    if not s.settled and (s.verdict == OK or (s.verdict == MISFIT and s.failed_epochs < PATIENCE)):
        s.verdict = WARMING_UP
