"""Recursive Gauss-Newton: the shared update, on a formula that is linearised in θ.

A row that was linearised about a poor θ misleads for ever after. So at first all rows are linearised about
one θ, and checks at growing intervals measure how far the formula *bends* between that θ and the estimate.
If it matters, a search fits the kept rows, and the recursion starts again from that fit. After calm checks
the estimate is *settled*, and each row is linearised about the latest θ. An estimator that forgets never
comes to rest, so before each review it also glances at the bend on a few rows.
"""

import math

from ...status import MISFIT, TOO_NOISY
from ..dynamic.lags import LARGEST
from ..native.fields import scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from ..verdict.confirmation import SHORTEST, SUSPECT
from .bending import GLANCE, review_vagueness, spacing_for
from .checks import allowed_bend, is_quiet, tracks
from .kept import FITTING, KEPT, choose_slot, leak
from .rows import take_signals
from .search import copy_theta
from .tape import prepare_registers

GROWTH, SETTLED_GROWTH = 1.25, 2.0  # of the samples, from one check to the next

settings("keep_sample", "check_fit", "search", "adopt_search")

FIELDS = (
    scratch("tried_theta", "outputs", "n", only_if="feature_count"),
    scratch("shown_theta", "outputs", "n"),
    FITTING.state("kept_resets"),  # those that had been made when the rows were cleared
    FITTING.state("strayed"),  # the squares of θ's steps since the last check or glance, in standard errors
    scratch("rejected_before"),
    scratch("out_of_domain"),  # 1 if the signals are real, and this θ can't compute them
    scratch("sample_phi", "n"),
)


def linearise(s: State) -> int:
    prepare_registers(s)
    for j in range(s.n):
        s.shown_theta[0, j] = s.free_theta[0, j] if s.bounded else s.theta[0, j]  # they are swapped
        theta = s.shown_theta[0, j] if s.settled or s.frozen else s.checked_theta[0, j]
        s.registers[s.first_parameter + j] = s.tried_theta[0, j] = theta
    s.rejected_before = s.rejected
    return take_signals(s)


@inline
def _is_due(s: State) -> bool:
    since = s.offered - s.checked_at
    if not s.settled:
        least = s.n * (not s.has_prior)
        longest = max(0.5 * s.worth, SHORTEST) if s.kept_leak else math.inf
        spacing = min((GROWTH - 1.0) * s.checked_at, longest)
        return since >= spacing + 3 * (s.skips > 0) and s.kept_count > least
    surprised = s.strayed > SUSPECT + 2.0 * s.n  # chance gives n·ln 2
    if surprised and not s.kept_leak and 16.0 * since > s.checked_at:
        return s.kept_count > s.n
    troubled = s.verdict == MISFIT or s.findings == TOO_NOISY or s.out_of_domain + s.misshapen > 0.0
    spacing = ((GROWTH if s.offered < KEPT else SETTLED_GROWTH) - 1.0) * s.checked_at
    if (troubled or is_quiet(s)) and since >= SHORTEST:
        spacing = min(spacing, s.worth * (1 << int(s.fruitless)))
    return since >= max(spacing, 0.5 * SHORTEST) and s.kept_count > s.n


@inline
def _glances(s: State) -> bool:
    return (s.pending >= s.wait or s.strayed > 1.0) and tracks(s) and not is_quiet(s) and s.kept_count > s.n


@inline
def _looks_bent(s: State) -> bool:
    s.strayed = 0.0
    call(s.measure_bend, s, spacing_for(s, GLANCE))
    return s.rescaled > 0.0 or not s.kept_bend < allowed_bend(s)


@inline
def _is_out_of_domain(s: State) -> bool:
    missed = s.rejected > s.rejected_before and s.weight < math.inf
    for channel in range(s.channels if missed else 0):
        missed &= abs(s.given[channel]) < LARGEST
    return missed


@inline
def _drop_outdated_rows(s: State) -> None:
    """Those from before a change or a reset, or of a first rest, which would crowd out what follows it."""
    outdated = s.kept_count == KEPT and not (s.responds_at_all or s.settled or s.trusted_samples)
    if s.changes > s.kept_changes and s.settled:
        s.kept_changes, outdated = s.changes, leak(s) > 0.0
    if s.resets > s.kept_resets:
        s.kept_resets, outdated = s.resets, s.trusted_samples > 0.0 or not s.take_jump
    if outdated:
        s.offered = s.kept_count = s.checked_at = 0.0
    if s.settled and not s.offered:
        copy_theta(s, s.checked_theta, s.shown_theta)


def refine(s: State) -> int:
    s.out_of_domain = _is_out_of_domain(s)
    if s.frozen or not (s.updated or s.out_of_domain or s.starts_left):
        return 0
    if s.updated:
        s.strayed += s.weight * (s.innovation[0] * s.alarm_scale[0]) ** 2 * s.damping * (1.0 - s.damping)
    if not s.starts_left:
        _drop_outdated_rows(s)
    slot = choose_slot(s, not s.starts_left) if s.updated or s.out_of_domain else -1
    # A sample that θ can't compute is the sensor's fault, unless θ is a start that computes next to nothing.
    if s.out_of_domain and (s.trusted_samples or not (s.undetermined or s.missed > s.worth)):
        slot = -1
    reviews = s.pending >= s.wait and s.settled > 0.0 and not s.undetermined
    s.vague_respite -= reviews
    measures = reviews and (s.vague_respite < 1.0 or s.verdict == MISFIT)
    if slot < 0 and not (s.starts_left or measures or _is_due(s) or _glances(s)):
        return 0
    y = s.y[0]
    for j in range(s.n):
        s.sample_phi[j] = s.phi[j]
    if slot >= 0:
        call(s.keep_sample, s, slot)
    if measures:
        review_vagueness(s)
    if not s.starts_left and (_is_due(s) or (_glances(s) and _looks_bent(s))):
        call(s.check_fit, s)
    if s.starts_left and call(s.search, s):
        call(s.adopt_search, s)
    s.y[0] = y
    for j in range(s.n):
        s.phi[j] = s.sample_phi[j]
    return 0
