"""What the kept rows show besides the best θ: whether the signals move, and a misfit that no θ mends.

Noise is independent from sample to sample. A misfit is the same wherever the signals are the same, so it is
the mean product of the residuals of nearest neighbours.
"""

import math

from ..native.fields import scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..verdict.noise import ROUNDING, noise_variance
from .kept import FEATURES, FITTING, STAMP, WEIGHT, freshness

FITS, SUSPECT, MISSES = range(3)
ASKED, GLANCED = 128, 32  # rows whose neighbour is looked for, if the errors exceed the tolerance and if not
EVIDENT, LIKELY = 16.0, 4.0  # squared z-scores
LIVELY = 0.5  # of a feature's usual variance

settings("judge_shape", "signals_move")

FIELDS = (
    FITTING.state("usual_spread", "feature_count"),
    FITTING.state("responds_at_all"),  # 1 if θ explains more of the kept rows than a constant would
    scratch("kept_residuals", "kept_capacity"),
    scratch("kept_freshness", "kept_capacity"),
    scratch("feature_spread", "feature_count"),
)


@inline
def _with_value(sums: tuple[float, float, float], value: float, weight: float) -> tuple[float, float, float]:
    """The total weight, the mean, and the sum of squares about it."""
    weights, away = sums[0] + weight, value - sums[1]
    share = weight / weights
    return weights, sums[1] + away * share, sums[2] + weight * away * away * (1.0 - share)


def signals_move(s: State, is_usual: int) -> int:
    """Whether each feature varies as it used to, so that the kept rows can replace what P holds."""
    count, moves, rows = int(s.kept_count), True, 0.0
    for slot in range(count):
        s.kept_freshness[slot] = freshness(s, slot)
        rows += s.kept_freshness[slot]
    for feature in range(s.feature_count):
        origin, summed, squares = s.kept_samples[0, FEATURES + feature], 0.0, 0.0
        for slot in range(count):
            away = s.kept_samples[slot, FEATURES + feature] - origin
            summed, squares = (
                summed + s.kept_freshness[slot] * away,
                squares + s.kept_freshness[slot] * away * away,
            )
        spread = s.feature_spread[feature] = max(squares - summed * summed / rows, 0.0) / rows
        moves &= feature < s.shifts_y or spread >= LIVELY * s.usual_spread[feature]
    for feature in range(s.feature_count if is_usual else 0):
        usual = s.usual_spread[feature]
        s.usual_spread[feature] = max(s.feature_spread[feature], 0.9 * usual) if moves else usual
    return moves


@inline
def _neighbour(s: State, slot: int, count: int) -> int:
    """Not the same sample sent again, nor one that shares its filtered noise or a drifting plant's error."""
    apart_in_time = 0.5 / s.kept_leak if s.kept_leak else 2.0 * (s.skips > 0)
    nearest, least = -1, math.inf
    for other in range(count):
        distance = 0.0
        for feature in range(s.shifts_y, s.feature_count):
            apart = s.kept_samples[other, FEATURES + feature] - s.kept_samples[slot, FEATURES + feature]
            distance += apart * apart * s.feature_spread[feature]
        if distance < least and s.kept_residuals[other] != s.kept_residuals[slot]:  # noqa: SIM102
            if abs(s.kept_samples[other, STAMP] - s.kept_samples[slot, STAMP]) > apart_in_time:
                nearest, least = other, distance
    return nearest


@inline
def _shared_by_neighbours(s: State, asked: int, errors: float) -> tuple[float, float]:
    """The share of the errors, and its z-score squared with its sign."""
    count, products, squares = int(s.kept_count), 0.0, 0.0
    for feature in range(s.feature_count):
        s.feature_spread[feature] = 1.0 / s.feature_spread[feature] if s.feature_spread[feature] else 0.0
    for turn in range(asked):
        slot = turn * count // asked
        other = _neighbour(s, slot, count)
        if other >= 0:
            product = s.kept_residuals[slot] * s.kept_residuals[other] / errors
            products, squares = products + product, squares + product * product
    return products * count / asked, products * abs(products) / squares if squares else 0.0


def judge_shape(s: State) -> int:
    """How the θ that is being tried fits: it MISSES beyond the tolerance. Call `signals_move` first."""
    count, errors, rows, lost = int(s.kept_count), 0.0, 0.0, 0.0
    measured = linearised = (0.0, 0.0, 0.0)
    for slot in range(count):
        fresh, s.kept_residuals[slot] = s.kept_freshness[slot], 0.0
        weight, rows = fresh * s.kept_samples[slot, WEIGHT], rows + fresh
        if not call(s.evaluate_kept, s, slot):
            lost += fresh
        elif weight > 0.0:
            s.kept_residuals[slot] = math.sqrt(weight) * s.kept_residual
            measured = _with_value(measured, s.registers[s.measured_register], weight)
            linearised = _with_value(linearised, s.y[0], weight)
            errors += weight * s.kept_residual * s.kept_residual
    is_implicit = not measured[2] > ROUNDING * errors
    response = linearised[2] if is_implicit else measured[2]
    # A tracking estimate may fit each row in its time, and no one θ all of them.
    left = min(errors, noise_variance(s, 0) * rows) if s.kept_leak else errors
    s.responds_at_all = s.n == 1 or (response - errors) * (rows - s.n) > (EVIDENT + 2.0 * s.n) * errors
    allowed = s.tolerance * s.tolerance * response
    if 2.0 * lost > rows:
        return MISSES
    if errors < ROUNDING * response or (s.kept_leak and left <= allowed and s.fruitless > 1.0):
        return FITS
    share, evidence = _shared_by_neighbours(s, min(count, ASKED if left > allowed else GLANCED), errors)
    if share * left > allowed and left > allowed and evidence > EVIDENT:
        return MISSES
    return SUSPECT if evidence > LIKELY else FITS
