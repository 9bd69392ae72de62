"""Testing θ by its one-step errors. The ways to be wrong are the parameters, whose scores show them."""

import math

from ..core.fields import TINY
from ..core.update import piece_of
from ..native.fields import scratch, switches
from ..native.jit import inline
from ..native.simd import Value, anywhere, largest, least, most, total, where
from ..native.state import State
from .confirmation import FAINT, UPSET, colour_factor, compare_with_window, noise_in_window, weigh
from .excitation import all_faint, any_stale
from .uncertainty import AFTERMATH

WHITE = 0.8  # residuals count as white if each brings this much news
SLOW_PLANT = 20.0  # the squared time constant from which one-step errors understate those of a simulation

switches("judged_by_noise")  # there is no input to respond to, so no precision is asked for

FIELDS = (scratch("unsolved", "n"), scratch("solved", "n"))


@inline
def _jointly_explained(s: State, output: int) -> Value:
    """SᵀP⁻¹S, scaled to the window. That holds only if its data are like those that P was made of."""
    v = s.tiled
    for t in range(s.tiles):
        v.unsolved[t], v.solved[t] = v.score[output, t], v.zero
    for j in range(s.n - 1, -1, -1):
        along = s.solved[j] = s.unsolved[j]
        for t in range(j // s.tile + 1):
            v.unsolved[t] -= along * v.U[piece_of(s, t, j)]
    squares = v.zero
    for t in range(s.tiles):
        squares += where(v.d[t] > 0.0, v.solved[t] * v.solved[t] / v.d[t], 0.0)
    scale = (s.n - s.undetermined) / (s.leverages + TINY)
    return where(FAINT * scale * s.span < s.worth, total(squares) * scale, 0.0)


@inline
def _explained(s: State, output: int) -> Value:
    """By each parameter alone, and by all together while none is quiet."""
    v = s.tiled
    each = summed = v.zero
    for t in range(s.tiles):
        tested = (v.quiet_for[t] < s.patience) & (v.nuisance[t] == 0.0)
        explained_by = where(tested, v.score[output, t] * (v.score[output, t] / (v.reach[t] + TINY)), 0.0)
        each, summed = most(each, explained_by), summed + explained_by
    together = _jointly_explained(s, output) if s.triangle else total(summed)
    return least(most(largest(each), where(s.longest_quiet < s.patience, together, 0.0)), s.errors[output])


@inline
def _own_response(s: State, output: int) -> Value:
    """What each parameter adds to y that no other could, summed."""
    v = s.tiled
    summed = v.zero
    for t in range(s.tiles):
        per_variance = where(v.variance[t] > 0.0, v.theta[output, t] / v.variance[t], 0.0)
        summed += per_variance * v.reach[t] * per_variance * (1.0 - v.nuisance[t])
    return total(summed)


@inline
def test_regression(s: State, output: int) -> None:
    errors, explained, ways = s.errors[output], _explained(s, output), most(s.varying, 1.0)
    # After a sensor sticks, y's level is still catching up, but y takes no steps.
    response = least(s.variation[output] - (errors - explained), s.variation_steps[output] * s.span * s.span)
    response = most(response, 0.0)
    if s.triangle:  # chance, or a level that is catching up, may give that, so θ itself must show as much
        suspect = (response < errors) | all_faint(s)
        response = where(suspect, least(response, 2.0 * ways * _own_response(s, output)), response)
    colour = colour_factor(
        s.error_steps[output] / (2.0 * errors + TINY),
        most(s.variation_steps[output] - s.error_steps[output], 0.0) / (2.0 * response + TINY),
    )
    noise = colour * noise_in_window(s, errors, explained, ways)
    ample = 16.0 * ways / s.tolerance**2 * (noise + s.span * s.floor[output])  # chance is then a half
    response = where((s.varying == 0.0) | (s.judged_by_noise > 0), most(response, ample), response)
    weigh(s, output, response, errors, explained, ways, noise)
    # The scores are blunt if P was made of quite other data, so errors that have risen may be θ's.
    risen = errors > UPSET * s.span * s.calm_variance[output]
    if s.triangle and anywhere(risen):
        s.doubt = where(
            risen & (any_stale(s) | (s.aftermath > AFTERMATH - 3.0)), most(s.doubt, s.whole), s.doubt
        )
    compare_with_window(s, output, s.fresh_errors[output], errors, s.error_steps[output], response)


@inline
def is_whitened(s: State, output: int) -> bool:
    """Whether the scores are free of disturbances and feedback. An outside instrument's are too."""
    return s.news[output] > WHITE or s.own_instruments > 0


@inline
def test_whitened(s: State) -> None:
    """A second way for a dynamic model to be confirmed, where disturbances drown or bias its simulation.

    The errors are weighed against the inputs' direct effect.
    """
    doubt, proof, chance, whole = s.doubt, s.proof, s.chance, s.whole
    s.doubt = s.chance = 0.0
    for output in range(s.outputs):
        direct, explained = 0.0, _explained(s, output)
        for j in range(s.n if is_whitened(s, output) else 0):
            if s.of_input[j] and s.variance[j]:
                power = s.reach[j] / s.variance[j] / s.theta_variance[j]
                direct = max(direct, power * s.theta[output, j] ** 2 / (1.0 + s.lag * s.lag / SLOW_PLANT))
        noise = noise_in_window(s, s.errors[output], explained, s.varying)
        # These windows are as long as the memory, so half of the scores is the scatter of earlier θs.
        weigh(s, output, direct, math.inf, 0.5 * explained, s.varying, noise)
    s.proof, s.whole = proof * (s.doubt > 1.0), whole
    if not s.doubt < doubt:
        s.doubt, s.chance = doubt, chance
