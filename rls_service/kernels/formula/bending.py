"""How far a nonlinear formula is from its linearisation, on the kept rows."""

import math

from ..core.fields import TINY
from ..native.fields import Section, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..verdict.noise import ROUNDING, noise_variance
from .kept import WEIGHT, freshness, try_theta

GLANCE, LOOK = 4, 32  # rows
RESCALED = 4.0  # a change in the power of an entry of φ, which the monitors would soon take for quiet
REACH = 2.0  # standard errors
LONGEST_RESPITE = 64.0  # reviews

settings("measure_bend", "measure_vagueness")

BENDING = Section("bending", 1)
FIELDS = (
    BENDING.state("vague", "n", only_if="feature_count"),  # 1 where φ is not known to within its own size
    BENDING.state("vague_respite"),  # reviews until that is measured again
    scratch("kept_bend"),  # in squared standard errors
    scratch("thinning"),  # by how much the kept rows are fewer than those that the estimate rests on
    scratch("rescaled"),
    scratch("vagueness"),
    scratch("slope_power", "n"),
    scratch("other_power", "n"),
    scratch("base_slopes", "n"),
    scratch("worst_change", "n"),
)


@inline
def spacing_for(s: State, rows: int) -> int:
    return max(int(s.kept_count) // rows, 1)


@inline
def _clear_powers(s: State) -> None:
    for t in range(s.tiles):
        s.tiled.slope_power[t] = s.tiled.other_power[t] = s.tiled.zero


def measure_bend(s: State, spacing: int) -> int:
    """What a straight line from the checked θ to this one misses, on every so many rows."""
    v, first, count = s.tiled, int(s.offered) % spacing, int(s.kept_count)
    missed, rounding, rows = 0.0, TINY, TINY
    _clear_powers(s)
    try_theta(s, s.checked_theta)
    for slot in range(first, count, spacing):
        computed = call(s.evaluate_kept, s, slot)
        straight = s.y[0] if computed else math.nan
        for j in range(s.n if computed else 0):
            straight -= s.phi[j] * s.shown_theta[0, j]
            s.other_power[j] += s.phi[j] * s.phi[j]
        s.kept_residuals[slot] = straight
    try_theta(s, s.shown_theta)
    for slot in range(first, count, spacing):
        fresh = freshness(s, slot) if spacing == 1 else 1.0
        computed, weight = call(s.evaluate_kept, s, slot), fresh * s.kept_samples[slot, WEIGHT]
        if not math.isnan(s.kept_residuals[slot]):
            missed += weight * (s.kept_residual - s.kept_residuals[slot]) ** 2 if computed else math.inf
            rounding, rows = rounding + weight * (ROUNDING * s.y[0]) ** 2, rows + fresh
            for t in range(s.tiles):
                v.slope_power[t] += v.phi[t] * v.phi[t]
    s.thinning, s.rescaled = max(s.worth / rows, 1.0), 0.0
    s.kept_bend = missed * s.thinning * s.news[0] / (noise_variance(s, 0) + rounding)
    for j in range(s.n):
        if max(s.slope_power[j], s.other_power[j]) > RESCALED * min(s.slope_power[j], s.other_power[j]):
            s.rescaled = 1.0
    return 0


@inline
def _place_probes(s: State) -> None:
    """In `trial_normal`, for each parameter the likeliest θ with that one off by REACH."""
    for j in range(s.n):
        scale = REACH * math.sqrt(noise_variance(s, 0) / s.variance[j]) if s.variance[j] else 0.0
        for i in range(s.n):
            covariance = 0.0
            for k in range(max(i, j), s.n):
                covariance += s.U[i, k] * s.d[k] * s.U[j, k]
            probe = s.shown_theta[0, i] + scale * covariance
            s.trial_normal[j, i] = min(max(probe, s.search_lower[0, i]), s.search_upper[0, i])


def measure_vagueness(s: State, spacing: int) -> int:
    """By how much of itself φ changes within θ's interval. Standard errors assume that it doesn't."""
    _place_probes(s)
    _clear_powers(s)
    for slot in range(int(s.offered) % spacing, int(s.kept_count), spacing):
        try_theta(s, s.shown_theta)
        if not call(s.evaluate_kept, s, slot):
            continue
        for i in range(s.n):
            s.base_slopes[i], s.worst_change[i] = s.phi[i], 0.0
        for j in range(s.n):
            for i in range(s.n):
                s.trial[0, i] = s.trial_normal[j, i]
            try_theta(s, s.trial)
            computed = call(s.evaluate_kept, s, slot)
            for i in range(s.n):
                change = s.phi[i] - s.base_slopes[i] if computed else REACH * s.base_slopes[i]
                s.worst_change[i] = max(s.worst_change[i], abs(change))
        for i in range(s.n):
            s.slope_power[i] += s.base_slopes[i] * s.base_slopes[i]
            s.other_power[i] += s.worst_change[i] * s.worst_change[i]
    s.vagueness = 0.0
    for i in range(s.n):
        share = math.sqrt(s.other_power[i] / (s.slope_power[i] + TINY))
        s.vague[i], s.vagueness = share > 1.0, max(s.vagueness, share)
    return 0


@inline
def review_vagueness(s: State) -> None:
    """Where it is small, it can't soon be large."""
    call(s.measure_vagueness, s, spacing_for(s, GLANCE))
    if not s.vagueness < 0.5:
        call(s.measure_vagueness, s, spacing_for(s, LOOK))
    s.vague_respite = min(0.25 / (s.vagueness + TINY), LONGEST_RESPITE)
