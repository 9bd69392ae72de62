"""Levenberg and Marquardt's search for the θ that fits the kept rows best, a few steps with each sample.

It starts from several places in turn: the present θ, `theta0`, and then points scattered around those.
"""

import math

from ..native.fields import COUNT, constant, scratch, settings
from ..native.jit import inline
from ..native.simd import Value
from ..native.state import State, call
from .kept import FITTING, KEPT, WEIGHT, freshness, try_theta

ROWS_A_SAMPLE = 4096  # evaluated for the search, so that no sample takes long
MOST_STEPS = 200.0  # from one start
FIRST_DAMPING, MOST_DAMPING = 1e-2, 1e8
CONVERGED = 1e-7  # of the cost: a gain that is far inside the standard errors
EQUAL = 100.0 * CONVERGED
OUT_OF_DOMAIN = 100.0  # what a row costs that θ can't compute, in mean squares of the others
SPREAD = 2.0  # scattered starts lie within e to this power of `theta0`

settings("measure_trial", "propose_trial", "search_prior_size", "normal_rows")
settings("bending_count")
constant("bending_parameters", "bending_count", integer=True)
constant("first_theta", "outputs", "n")
constant("search_lower", "outputs", "n")
constant("search_upper", "outputs", "n")
constant("prior_information", "search_prior_size", "n")

FIELDS = (
    FITTING.state("starts_left", limits=COUNT),  # 0 while there is no search
    FITTING.state("starts_done", limits=COUNT),
    FITTING.state("search_rows", limits=(0.0, KEPT)),
    FITTING.state("search_steps"),
    FITTING.state("search_damping"),
    FITTING.state("row_penalty"),
    FITTING.state("prior_share"),  # what forgetting has left of P0's information
    # Where the search stands: θ, the cost, and the normal equations with their right side as a last row.
    FITTING.state("search_theta", "outputs", "n"),
    FITTING.state("search_cost"),
    FITTING.state("search_normal", "normal_rows", "n"),
    FITTING.state("search_scales", "n"),
    FITTING.state("best_theta", "outputs", "n"),
    FITTING.state("best_cost"),
    scratch("trial", "outputs", "n"),
    scratch("trial_cost"),
    scratch("trial_lost"),  # the share of the rows that it can't compute
    scratch("trial_normal", "normal_rows", "n"),
    scratch("promised"),  # the fall of the cost, were the formula linear
)


@inline
def copy_theta(s: State, target: Value, source: Value) -> None:
    for j in range(s.n):
        target[0, j] = source[0, j]


def measure_trial(s: State) -> int:
    v, cost, lost, rows = s.tiled, 0.0, 0.0, 0.0
    for i in range(s.n + 1):
        for t in range(s.tiles):
            v.trial_normal[i, t] = v.zero
    for i in range(s.search_prior_size):
        away = s.first_theta[0, i] - s.trial[0, i]
        for j in range(s.n):
            information = s.trial_normal[i, j] = s.prior_share * s.prior_information[i, j]
            s.trial_normal[s.n, j] += information * away
            cost += away * information * (s.first_theta[0, j] - s.trial[0, j])
    try_theta(s, s.trial)
    for slot in range(int(s.search_rows)):
        fresh = freshness(s, slot)
        rows += fresh
        if not call(s.evaluate_kept, s, slot):
            lost += fresh
            continue
        weight = fresh * s.kept_samples[slot, WEIGHT]
        cost += weight * s.kept_residual * s.kept_residual
        for i in range(s.n + 1):
            factor = weight * (s.phi[i] if i < s.n else s.kept_residual)
            for t in range(s.tiles):
                v.trial_normal[i, t] += factor * v.phi[t]
    if not s.row_penalty:
        s.row_penalty = OUT_OF_DOMAIN * cost / (rows - lost) + 1e-200 if lost < rows else 1e200
    s.trial_cost, s.trial_lost = cost + lost * s.row_penalty, lost / rows
    return 0


def propose_trial(s: State) -> int:
    """Solve the damped normal equations by elimination. A parameter that presses on its bound stays."""
    n = s.n
    for i in range(n + 1):
        for j in range(n):
            s.trial_normal[i, j] = s.search_normal[i, j]
    for j in range(n):
        pull, theta = s.search_normal[n, j], s.search_theta[0, j]
        stays = theta <= s.search_lower[0, j] if pull < 0.0 else theta >= s.search_upper[0, j]
        pivot = s.trial_normal[j, j] + s.search_damping * s.search_scales[j]
        s.trial_normal[j, j] = math.inf if stays or not pivot > 1e-15 * s.search_scales[j] else pivot
        for i in range(j + 1, n + 1):
            factor = s.trial_normal[i, j] / s.trial_normal[j, j]
            for k in range(j + 1, n):
                s.trial_normal[i, k] -= factor * s.trial_normal[j, k]
    s.promised = 0.0
    for j in range(n - 1, -1, -1):
        step = s.trial_normal[n, j]
        for k in range(j + 1, n):
            step -= s.trial_normal[j, k] * s.trial_normal[n, k]
        step = s.trial_normal[n, j] = step / s.trial_normal[j, j]
        s.promised += step * (s.search_normal[n, j] + s.search_damping * s.search_scales[j] * step)
        s.trial[0, j] = min(max(s.search_theta[0, j] + step, s.search_lower[0, j]), s.search_upper[0, j])
    return 0


@inline
def _choose_start(s: State) -> None:
    """Of the scattered starts, every other one is the best so far with one parameter on another scale."""
    turn = int(s.starts_done)
    for j in range(s.n):
        theta = s.first_theta[0, j] if turn % 2 else s.best_theta[0, j]
        draw = math.sin(1e3 * (s.samples % 1e6 + 0.37 * s.starts_done + 0.011 * j)) * 1e4 % 1.0
        if turn > 1 and turn % 2:
            theta = (theta if theta else 1.0) * math.exp(SPREAD * (2.0 * draw - 1.0))
            theta = -theta if draw * 1e3 % 1.0 < 0.2 else theta
        elif turn > 1 and j == s.bending_parameters[((turn - 2) // 4 + int(s.checked_at)) % s.bending_count]:
            theta *= math.exp(SPREAD if turn % 4 else -SPREAD)
        s.trial[0, j] = min(max(theta, s.search_lower[0, j]), s.search_upper[0, j])


@inline
def _accept_trial(s: State) -> None:
    copy_theta(s, s.search_theta, s.trial)
    s.search_cost = s.trial_cost
    for j in range(s.n):
        s.search_scales[j] = max(s.search_scales[j] if s.search_steps else 0.0, s.trial_normal[j, j])
        for i in range(s.n + 1):
            s.search_normal[i, j] = s.trial_normal[i, j]
    # Of equal fits, such as those with a square's sign or two terms swapped, `theta0`'s is the one meant,
    # until another has been trusted.
    margin = (
        0.0 if s.starts_done == 0.0 else EQUAL if s.starts_done == 1.0 and not s.trusted_samples else -EQUAL
    )
    if s.trial_cost < s.best_cost * (1.0 + margin):
        copy_theta(s, s.best_theta, s.trial)
        s.best_cost = s.trial_cost


def search(s: State) -> int:
    """Take this sample's steps. Returns 1 if they were the last."""
    for _ in range(max(ROWS_A_SAMPLE // int(s.search_rows + s.n), 1)):
        if s.search_steps:
            call(s.propose_trial, s)
        else:
            _choose_start(s)
            s.search_damping, s.promised = FIRST_DAMPING, math.inf
        # With much damping little is promised, however far the minimum is.
        flat = s.search_steps > 0.0 and not s.promised > CONVERGED * s.search_cost
        if flat and s.search_damping > 1e-12 and s.search_steps < MOST_STEPS:
            s.search_damping, s.search_steps = 1e-2 * s.search_damping, s.search_steps + 1.0
        elif flat or s.search_damping > MOST_DAMPING or s.search_steps >= MOST_STEPS:
            s.search_steps, s.starts_done, s.starts_left = 0.0, s.starts_done + 1.0, s.starts_left - 1.0
            if s.starts_left <= 0.0:
                return 1
        else:
            call(s.measure_trial, s)
            gain = (s.search_cost - s.trial_cost) / s.promised
            if not s.search_steps or gain > 0.0:
                _accept_trial(s)
                s.search_damping *= 0.2 if gain > 0.75 else 1.0 if gain > 0.25 or not s.search_steps else 2.0
            elif s.promised < 1e3 * CONVERGED * s.search_cost:  # rounding hides so small a gain
                s.search_steps = MOST_STEPS
            else:
                s.search_damping = 10.0 * s.search_damping + 1e-12
            s.search_steps += 1.0
    return 0
