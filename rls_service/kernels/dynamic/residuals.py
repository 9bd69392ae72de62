"""Residuals as regressors: extended least squares, and the wait for them to recover after a gap."""

import math

from ..core.fields import PROCEED, TAKEN
from ..core.update import innovate
from ..native.fields import Section, constant, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from .lags import LARGEST, gather
from .polynomials import STABLE, contract, roots_within, time_constant
from .prefilter import flushed
from .ring import lagged, record
from .settling import settle

EXACT_FIT = 1e-12  # a sample with less damping was fitted exactly, so its residual is only rounding error
RECOVERY = 1.5  # how many of a filter's time constants updates wait after a gap
RUN_RATE = 0.1  # of the running mean of the samples between gaps
UNCHECKED_LIMIT = 10.0  # standard deviations, to which a residual is clipped while θ is not updated

settings("e_channel", "filter_count", "noise_filters", "note_gap")
# The polynomials in θ that filter signals: the `noise_filters` (C or none), then each input's F.
constant("filter_starts", "filter_count", integer=True)
constant("filter_orders", "filter_count", integer=True)

GAPS = Section("gaps", 1)
FIELDS = (
    GAPS.state("recovering"),  # samples until the guessed lags have died away
    GAPS.state("unbroken"),  # samples since the last gap
    GAPS.state("usual_unbroken"),
    scratch("has_residual"),
)


@inline
def load_filter(s: State, index: int) -> int:
    """Copy a filter out of θ into `s.polynomial`, and return its order."""
    for j in range(s.filter_orders[index]):
        s.polynomial[j] = s.theta[0, s.filter_starts[index] + j]
    return s.filter_orders[index]


@inline
def is_stable(s: State, index: int) -> bool:
    start, order = s.filter_starts[index], s.filter_orders[index]
    if order == 2:  # the usual case, at every sample
        return s.theta[0, start + 1] < STABLE and abs(s.theta[0, start]) < STABLE + s.theta[0, start + 1]
    return roots_within(s, load_filter(s, index), STABLE)


@inline
def force_stable(s: State, index: int) -> None:
    contract(s, load_filter(s, index), STABLE)
    for j in range(s.filter_orders[index]):
        s.theta[0, s.filter_starts[index] + j] = s.polynomial[j]


def note_gap(s: State, filters: int) -> int:
    """A gap has spoiled the state of the first `filters`, so updates wait until that error has died away.

    The wait is never longer than the usual run between gaps, or frequent gaps would stop all learning.
    Nor is it longer than the memory, which a wrong θ's time constant may be.
    """
    if s.unbroken:
        s.usual_unbroken += max(RUN_RATE, s.usual_unbroken == 0.0) * (s.unbroken - s.usual_unbroken)
    s.unbroken = 0.0
    wait = 2.0 if s.outputs > 1 else 0.0
    for index in range(filters):
        wait = max(wait, time_constant(s, load_filter(s, index)))
    longest = s.n if s.wariness and filters == s.noise_filters else s.worth  # an outlier may begin a change
    s.recovering = max(s.recovering, min(RECOVERY * wait, s.usual_unbroken, longest))
    return 0


@inline
def has_recovered(s: State) -> bool:
    """Call for each sample whose φ is whole."""
    s.unbroken += 1.0
    if s.recovering < 1.0:
        return True
    s.recovering -= 1.0
    return False


def extend_regressor(s: State) -> int:
    outcome = gather(s)
    s.has_residual = outcome == PROCEED
    if outcome != PROCEED:
        call(s.note_gap, s, s.filter_count)
        return outcome
    if s.prefilter_size:
        call(s.prefilter, s)
    if has_recovered(s):
        return PROCEED
    innovate(s)
    return TAKEN


def record_residuals(s: State) -> int:
    """The residual after the update is the better stand-in for the noise. An unknown one stays 0."""
    for output in range(s.outputs if s.has_residual and not math.isnan(lagged(s, 0, 0)) else 0):
        residual = s.innovation[output] * (s.damping * (s.damping > EXACT_FIT) if s.updated else 1.0)
        if s.outputs > 1 and not s.updated:  # nothing keeps a matrix C stable
            limit = UNCHECKED_LIMIT * math.sqrt(s.usual_variance[output])
            residual = min(max(residual, -limit), limit)
        record(s, s.e_channel + output, flushed(residual) if abs(residual) < LARGEST else 0.0)
    if s.filter_count and not is_stable(s, 0):
        force_stable(s, 0)
    if s.updated:
        settle(s)
    return 0
