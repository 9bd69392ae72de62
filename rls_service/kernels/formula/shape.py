"""Telling a misfit from noise where θ is at a minimum, so that no change of θ explains the errors.

Noise is independent from sample to sample. A misfit is the same wherever the signals are the same, so it is
the mean product of the residuals of nearest neighbours.
"""

import math

from ..native.fields import scratch
from ..native.jit import inline
from ..native.state import State, call
from .kept import FEATURES, STAMP, WEIGHT, freshness

ASKED = 128  # rows whose neighbour is looked for
EVIDENT = 16.0  # a squared z-score

FIELDS = (scratch("kept_residuals", "kept_capacity"), scratch("feature_scales", "feature_count"))


@inline
def _scale_features(s: State, count: int) -> None:
    for feature in range(s.feature_count):
        low = high = s.kept_samples[0, FEATURES + feature]
        for slot in range(count):
            low = min(low, s.kept_samples[slot, FEATURES + feature])
            high = max(high, s.kept_samples[slot, FEATURES + feature])
        s.feature_scales[feature] = 1.0 / (high - low) if high > low else 0.0


@inline
def _neighbour(s: State, slot: int, count: int) -> int:
    """Not the same sample sent again, and not one with which the filter has mixed it."""
    nearest, least = -1, math.inf
    for other in range(count):
        distance = 0.0
        for feature in range(s.shifts_y, s.feature_count):
            apart = s.kept_samples[other, FEATURES + feature] - s.kept_samples[slot, FEATURES + feature]
            distance += (apart * s.feature_scales[feature]) ** 2
        if distance < least and s.kept_residuals[other] != s.kept_residuals[slot]:  # noqa: SIM102
            if abs(s.kept_samples[other, STAMP] - s.kept_samples[slot, STAMP]) > 3 * s.lowpass_delay:
                nearest, least = other, distance
    return nearest


def misses_shape(s: State) -> int:
    """Whether the θ that is being tried misfits the kept rows by more than the tolerance."""
    count, errors, level, response, weights, rows, lost = int(s.kept_count), 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for slot in range(count):
        fresh, s.kept_residuals[slot] = freshness(s, slot), 0.0
        rows += fresh
        if not call(s.evaluate_kept, s, slot):
            lost += fresh
        elif fresh * s.kept_samples[slot, WEIGHT] > 0.0:
            weight = fresh * s.kept_samples[slot, WEIGHT]
            s.kept_residuals[slot] = math.sqrt(weight) * s.kept_residual
            away = (s.registers[s.measured_register] if s.shifts_y else s.y[0]) - level
            weights += weight
            level += away * weight / weights
            response += weight * away * away * (1.0 - weight / weights)
            errors += s.kept_residuals[slot] ** 2
    allowed = s.tolerance * s.tolerance * response
    if 2.0 * lost > rows or errors <= allowed:
        return 2.0 * lost > rows
    _scale_features(s, count)
    products, squares, asked = 0.0, 0.0, min(count, ASKED)
    for turn in range(asked):
        slot = turn * count // asked
        other = _neighbour(s, slot, count)
        if other >= 0:
            product = s.kept_residuals[slot] * s.kept_residuals[other] / errors
            products, squares = products + product, squares + product * product
    return products * errors * count > allowed * asked and products * products > EVIDENT * squares
