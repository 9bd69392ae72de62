"""Starting the recursion again from the θ that a search has found."""

import math

from ..core.fields import TINY
from ..core.refitting import clear_factors, take_row
from ..core.update import LARGEST_VARIANCE, leverage, project
from ..native.jit import inline
from ..native.state import State, call
from ..tracking.discarding import discard
from ..tracking.outliers import set_suspicion
from ..tracking.resets import load_prior
from ..verdict.noise import noise_variance
from .kept import WEIGHT, freshness, try_theta
from .search import copy_theta
from .slow_band import clear_slow_band


@inline
def refit_kept(s: State) -> None:
    """One Gauss-Newton step from the best θ, over all the kept rows."""
    discard(s, 2.0)  # for what it does to the monitors
    clear_factors(s)
    copy_theta(s, s.theta, s.best_theta)
    if s.has_prior:
        load_prior(s)
        copy_theta(s, s.theta, s.first_theta)
        s.undetermined = 0.0
        for j in range(s.n):
            s.d[j], s.diffuse[j] = min(s.d[j] / s.prior_share, LARGEST_VARIANCE), 0.0
    if s.lowpass_delay:
        clear_slow_band(s)
    try_theta(s, s.best_theta)
    growth, s.growth = s.growth, 1.0
    s.worth = s.weight_squares = s.residual_squares[0] = 0.0
    for slot in range(int(s.kept_count)):
        fresh = freshness(s, slot)
        s.weight = fresh * s.kept_samples[slot, WEIGHT]
        s.root_weight = math.sqrt(s.weight)
        if fresh > 1e-9 and s.weight and call(s.evaluate_kept, s, slot) and project(s):
            take_row(s, leverage(s))
            s.worth, s.weight_squares = s.worth + fresh, s.weight_squares + fresh * fresh
            s.residual_squares[0] += s.weight * s.innovation[0] * s.innovation[0] * s.damping
    s.growth, s.weight_sum = growth, s.worth
    copy_theta(s, s.anchor, s.theta)  # or the guard would pull a quiet parameter back
    s.freedom = max(s.worth - (s.n - s.undetermined) * (not s.has_prior), 0.0)


@inline
def restart_monitors(s: State) -> None:
    """What they hold was measured about another θ."""
    s.looks = s.wariness = s.last_samples = 0.0
    s.unevenness[0] = s.roughness[0] = s.news[0] = 1.0
    s.aftermath = s.burst[0] = s.shift_up[0] = s.shift_down[0] = 0.0
    s.idle = -1.0 if s.reviews else 0.0
    for j in range(s.n):
        s.last_theta[0, j] = s.theta[0, j]
        s.fast_ratio[0, j] = s.slow_ratio[0, j] = 1.0
        s.level[j] = s.level[j] if s.reviews else math.inf
    if s.reviews and s.freedom and not s.noise_is_known:
        s.usual_variance[0] = s.calm_variance[0] = noise_variance(s, 0) + TINY
        s.alarm_scale[0] = s.usual_variance[0] ** -0.5
        set_suspicion(s, 0)
    variance = noise_variance(s, 0) if s.freedom else s.usual_variance[0]
    s.fresh_errors[0], s.errors[0] = s.pending * variance, s.span * variance
    s.error_steps[0] = 2.0 * (s.errors[0] + s.fresh_errors[0])


@inline
def forget_usual_powers(s: State) -> None:
    """φ scales with θ, and must not pass for quiet because of that."""
    for j in range(s.n):
        s.usual_power[j] = s.fresh_reach[j] = 0.0
