"""Covariance resetting: on command, periodic, and on a threshold. θ is never touched."""

import math

from ..native.fields import constant, learned, switches
from ..native.jit import inline
from ..native.state import State
from ..verdict.excitation import find_variances
from .discarding import RESET_SAMPLES, discard

switches("prior_size", "reset_every", "reset_on_change")
constant("prior_d", "n", only_if="has_prior")
constant("prior_U", "prior_size", "prior_size", only_if="prior_size")  # left out if P0 is diagonal
constant("reset_above_innovation")
constant("reset_below_trace")

FIELDS = (learned("changes_answered"),)


@inline
def load_prior(s: State) -> None:
    for j in range(s.n if s.has_prior else 0):
        s.d[j] = s.prior_d[j]
        for i in range(j):
            s.U[i, j] = s.prior_U[i, j] if s.prior_size else 0.0


@inline
def _reset(s: State) -> None:
    discard(s, math.inf if s.has_prior else s.worth / (RESET_SAMPLES * s.n))
    load_prior(s)
    s.resets += 1.0


def reset_on_command(s: State) -> int:
    _reset(s)
    return 0


@inline
def _trace(s: State) -> float:
    find_variances(s)
    trace = 0.0
    for j in range(s.n):
        trace += s.variance[j]
    return trace


def reset_when_due(s: State) -> int:
    if not s.updated:
        return 0
    due = s.reset_every > 0 and int(s.samples) % s.reset_every <= s.skips
    due |= s.reset_on_change and s.changes > s.changes_answered
    s.changes_answered = s.changes
    for output in range(s.outputs):
        due |= abs(s.last_residual[output] * s.alarm_scale[output]) > s.reset_above_innovation
    due |= s.reset_below_trace > 0 and not s.undetermined and _trace(s) < s.reset_below_trace
    # While something is quiet, nothing would bring back what a reset throws away.
    for j in range(s.n if due and s.guarded else 0):
        due &= s.quiet_for[j] < 2.0
    if due:
        _reset(s)
    elif s.reset_on_change and s.changing > 1.0 and s.pending == 1.0:
        # The change is still being learned. Old data would otherwise fade only as 1 / k.
        discard(s, s.worth / (RESET_SAMPLES * s.n))
    return 0
