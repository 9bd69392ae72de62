"""Covariance resetting: on command, periodic, and on a threshold. θ is never touched."""

import math

from ..native.fields import Section, constant, learned, switches
from ..native.jit import inline
from ..native.state import State
from ..verdict.monitor import REVIEW
from .discarding import OPEN, discard
from .guard import DEAD_ZONE, QUIET, is_quiet

RESET_SAMPLES = 10.0  # per parameter: what P is worth after a reset with no P0
STILL = 0.003  # the activity of f's changes from sample to sample
LEAST_WORTH = 0.1  # samples, after the largest jump

switches("prior_size", "reset_every", "reset_on_change")
constant("prior_d", "n", only_if="has_prior")
constant("prior_U", "prior_size", "prior_size", only_if="prior_size")  # empty if P0 is diagonal
constant("reset_above_innovation")
constant("reset_below_trace")

RESETS = Section("resets", 1)
FIELDS = (RESETS.state("opened", "n"),)
TRIGGER_FIELDS = (learned("changes_answered"),)


@inline
def discard_refillable(s: State, factor: float) -> None:
    """Keep 1 / factor of the information, in the pivots that the data can refill. The rest would wind up."""
    factor = min(factor, s.worth / LEAST_WORTH)
    if factor <= 1.0:
        return
    constant_seen = False
    for j in range(s.n):
        power = max(s.power[j] / (QUIET * REVIEW), s.weight * s.f[j] * s.f[j] / DEAD_ZONE)
        refilled = s.d[j] > 0 and power * s.limit[j] > 1.0
        if refilled and s.automatic and s.motion[j] * s.limit[j] < STILL:
            refilled, constant_seen = not constant_seen, True  # constant regressors refill only one direction
        s.widening[j] = factor * min(1.0, s.limit[j] / (s.worth * s.d[j])) if refilled else 1.0
    discard(s, factor)


@inline
def _return_to_prior(s: State) -> None:
    for j in range(s.n):
        s.d[j], s.ceiling[j] = s.prior_d[j], s.ceiling[j] if s.gate[j] else OPEN
        s.widening[j] = 1.0
        for i in range(j):
            s.U[i, j] = s.prior_U[i, j] if s.prior_size else 0.0
    discard(s, math.inf)


def reset_on_command(s: State) -> int:
    """The user may know of a change that resting data can't show, so a quiet pivot is widened too, once."""
    factor = max(s.worth / (RESET_SAMPLES * s.n), 1.0)
    if s.has_prior:
        _return_to_prior(s)
    else:
        for j in range(s.n):
            quiet = is_quiet(s, j)
            s.widening[j] = 1.0 if quiet and s.opened[j] else factor
            s.opened[j] = quiet
        discard(s, factor)
    s.resets += 1.0
    return 0


@inline
def _trace(s: State) -> float:
    trace = 0.0
    for j in range(s.n):
        for i in range(j + 1):
            trace += s.U[i, j] * s.U[i, j] * s.d[j]
    return trace


def reset_when_due(s: State) -> int:
    if not s.updated:
        return 0
    due = s.reset_every > 0 and int(s.samples) % s.reset_every == 0
    due |= s.reset_on_change and s.changes > s.changes_answered
    s.changes_answered = s.changes
    for output in range(s.outputs):
        z = s.last_residual[output] * s.alarm_scale[output]
        due |= z * z * s.damping > s.reset_above_innovation * s.reset_above_innovation
    due |= s.reset_below_trace > 0 and not s.undetermined and _trace(s) < s.reset_below_trace
    # A reset for a change is renewed while the residual stays loud, or old data would fade only as 1 / k.
    renewed = False
    for output in range(s.outputs):
        renewed |= s.reset_on_change and s.pending == 0 and s.changing * s.loud_reviews[output] > 0
    resting = False
    for j in range(s.n if due else 0):
        resting |= is_quiet(s, j)
    if due and s.has_prior and not resting:  # at rest, nothing would refill what P0 throws away
        _return_to_prior(s)
    elif due or renewed:
        discard_refillable(s, s.worth / (RESET_SAMPLES * s.n))
    s.resets += due
    return 0
