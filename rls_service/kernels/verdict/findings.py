"""From a review's measurements to the status, its reasons and the parameters that they are about."""

from ... import status
from ...status import MISFIT, OK, UNEXCITED, WARMING_UP
from ..core.fields import rows_taken
from ..native.fields import Section, scratch, switches
from ..native.jit import inline
from ..native.simd import Value, anywhere, inverted, largest, most, square_root, total, where
from ..native.state import State, call
from .confirmation import FAINT, SHOWN, SUSPECT
from .excitation import barely_varies

HYSTERESIS = 1.2  # an estimate that was confirmed stays so up to this share of the tolerance

MISSED = 256.0  # missing samples in a row, after which no data are recent

switches("bounded", "settles", "own_findings")

MISSING = Section("missing", 1)
FIELDS = (
    Section("blame", 1).state("blamed", "n"),  # 1 for the parameters that the findings are about
    MISSING.state("missed"),  # samples in a row
    MISSING.state("missed_at"),  # k at the last of them
    scratch("unvaried", "n"),
)


@inline
def has_enough(s: State) -> Value:
    """Whether the window holds two time constants, or two samples for each parameter."""
    return s.span > (0.25 * s.shortest if s.simulates else 2.0 * s.varying)


@inline
def note_missing(s: State) -> None:
    """Missing samples bring no review. The next one starts a new window."""
    s.rejected += 1.0
    s.missed, s.missed_at = where(s.missed_at == s.samples, s.missed, 0.0) + 1.0, s.samples
    gone = (s.missed > MISSED) & (s.verdict > WARMING_UP) & (s.verdict < MISFIT)
    s.verdict, s.findings = where(gone, UNEXCITED, s.verdict), where(gone, status.NO_SAMPLES, s.findings)
    s.idle, s.wait = where(gone, -1.0, s.idle), where(gone, s.pending + 1.0, s.wait)


@inline
def _regression_doubts(s: State) -> Value:
    v = s.tiled
    found = v.zero
    for t in range(s.tiles):
        v.unvaried[t] = where(s.n - s.varying > 1.0, v.constant[t], 0.0)
        if s.triangle and not s.exact_regressors:
            v.unvaried[t] = where(barely_varies(s, t), 1.0, v.unvaried[t])
        found = most(found, v.unvaried[t])
    return status.NO_VARIATION * largest(found) + where(s.longest_quiet >= s.patience, status.QUIET, 0.0)


@inline
def _simulation_doubts(s: State, confirmed: Value) -> Value:
    """One input's response vouches for all of its parameters. Of several inputs, each must move."""
    v = s.tiled
    longest = v.zero
    for t in range(s.tiles):
        longest, v.unvaried[t] = most(longest, v.quiet_for[t] * v.of_input[t]), v.zero
    quiet = (largest(longest) >= s.patience) & (inverted(confirmed) | (s.inputs > 1))
    at_rest = s.wakeful < -0.5 * s.shortest
    found = where(quiet | (s.too_plain > 0.0), status.QUIET, 0.0)
    if s.inputs > 1 and s.triangle and call(s.find_unvaried_inputs, s):
        found += status.NO_VARIATION
    return where(at_rest, status.AT_REST, found)


@inline
def _refutations(s: State, doubts: Value) -> Value:
    found = where(s.upset > 0.0, status.CHANGED, where(s.proof > 1.0, status.SYSTEMATIC, 0.0))
    if s.simulates:  # without excitation, the errors are a disturbance's
        found = where(doubts > 0.0, 0.0, found)
    else:  # and beside a response that has died away, any error is large
        matters = s.zero
        for output in range(s.outputs):
            usual = FAINT * s.tolerance * s.tolerance * s.calm_variation[output]
            matters = where(s.errors[output] > usual * s.span, 1.0, matters)
        found = where(s.longest_quiet >= s.patience, matters * found, found)
    if s.noise_is_known:
        louder, limit = s.zero, 2.0 + 2.0 * square_root(SHOWN / s.span)
        for output in range(s.outputs):
            louder = where(s.errors[output] > limit * s.usual_variance[output] * s.span, 1.0, louder)
        found += status.ABOVE_STATED * louder
    if s.bounded:
        found += status.AGAINST_BOUND * s.strained
    return found


@inline
def _too_early(s: State, doubts: Value, refutations: Value) -> Value:
    young = (rows_taken(s) < 2.0 * s.shortest) & (s.trusted_samples + refutations == 0.0) & (doubts > 0.0)
    found = where(young & ((doubts == status.TOO_NOISY) | (s.reviews < 2.0)), status.TOO_FEW, 0.0)
    if s.settles:
        crude = (s.epoch < 2.0) & (doubts == 0.0)  # see dynamic/settling.py
        found = where(crude | ((s.settled == 0.0) & (doubts == status.TOO_NOISY)), status.SETTLING, found)
    return found


@inline
def _blame(s: State) -> None:
    v = s.tiled
    shared = v.zero  # what the blamed add to a constant term's variance
    for t in range(s.tiles):
        refuted = v.zero
        for output in range(s.outputs):
            evidence = v.score[output, t] * v.score[output, t] * s.span * s.news[output]
            refuted = where(evidence > SUSPECT * v.reach[t] * s.errors[output], 1.0, refuted)
        quiet = where(v.quiet_for[t] >= s.patience, 1.0, v.unvaried[t])
        if s.simulates:
            quiet = where((s.findings == status.AT_REST) | (s.too_plain > 0.0), 1.0, quiet) * v.of_plant[t]
            refuted = v.zero + v.of_plant[t]
        if s.own_findings:
            refuted = most(refuted, v.unvaried[t])
        v.blamed[t] = where(s.verdict == MISFIT, refuted, quiet) * (1.0 - v.nuisance[t])
        shared += v.blamed[t] * v.level[t] * v.level[t] * v.variance[t]
    for t in range(s.tiles):
        involved = total(shared) > FAINT * v.level[t] * v.level[t] * v.variance[t]
        v.blamed[t] += where(involved & (s.verdict == UNEXCITED), v.nuisance[t], 0.0)


@inline
def pronounce(s: State, outdated: Value) -> Value:
    """Set the verdict. Returns whether the window confirms θ, which an `outdated` one can't."""
    limit = where(s.verdict == OK, HYSTERESIS, 1.0)
    confirmed = has_enough(s) & (s.doubt < limit) & inverted(outdated)
    doubts = _simulation_doubts(s, confirmed) if s.simulates else _regression_doubts(s)
    doubts += where(s.undetermined > 0.0, status.UNDETERMINED, 0.0)
    refutations = where(has_enough(s) | (s.upset > 0.0), _refutations(s, doubts), 0.0)
    if s.test_delay and call(s.test_delay, s, where(confirmed, 1.0, 0.0)):
        refutations += where(doubts > 0.0, 0.0, status.WRONG_DELAY)
    if s.own_findings:
        own = call(s.own_findings, s)
        refutations += 0.0 + (own & int(status.POOR_FIT + status.WRONG_TIMING))
        doubts += 0.0 + (own & int(status.NOISY_DERIVATIVE + status.TOO_VAGUE + status.UNCERTAIN_DELAY))
        likely_cause = 0.0 + (own & int(status.NOISY_DERIVATIVE))
        refutations += where(refutations > 0.0, likely_cause, 0.0)

    unexplained = inverted(confirmed) & (doubts + refutations == 0.0)
    just_changed = (s.findings == status.CHANGED) & (s.span < s.shortest)
    refutations += where(unexplained & just_changed, status.CHANGED, 0.0)
    doubts += where(unexplained & inverted(just_changed), status.TOO_NOISY, 0.0)

    early = _too_early(s, doubts, refutations)
    s.findings = where(early > 0.0, early, where(refutations > 0.0, refutations, doubts))
    late = where(refutations > 0.0, MISFIT, where(doubts > 0.0, UNEXCITED, OK))
    s.verdict = where(early > 0.0, WARMING_UP, late)
    if anywhere(inverted(s.verdict == OK)):
        _blame(s)
    return confirmed
