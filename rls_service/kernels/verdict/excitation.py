"""Which parameters the data excite, whatever their units and order.

A sample's gain for parameter j, over that parameter's variance P_jj, is the part of regressor j that the
others don't explain (Frisch and Waugh). Its mean square is the parameter's *power*, and its product with the
residual is the *score*, which tells how wrong the parameter is on recent data. A parameter is *quiet* while
its power is far below the usual.
"""

import math

from ...status import CHANGED, OK
from ..core.fields import TINY, rows_taken
from ..core.update import piece_of
from ..native.fields import Section, constant, scratch, switches
from ..native.jit import inline
from ..native.simd import Value, inverted, largest, least, magnitude, most, total, where
from ..native.state import State
from .confirmation import FAINT, SHORTEST, SHOWN, explains_anything

LEVEL_RATE = 1 / 16  # of φ's level, which follows within a period
RISE = 0.25  # of a usual power, for each review, so that one lucky review doesn't set it
PATIENCE = 6.0  # reviews, or the window's length, for which a power must stay faint to count as quiet
LONGEST_HEARING = 128.0  # reviews of faint data that are weighed together
LONGEST_LULL = 1024.0  # samples: excitation that comes back within them is a rhythm, not a rest
BARELY = 1e-4  # a regressor's power beside its squared level: it varies by a hundredth
FADING_PRIOR = 1e-5  # first samples that carry this share of P0's information are excitation, not rest

switches("has_prior", "simulates", "exact_regressors")
constant("offset_column", "n", only_if="simulates")

EXCITATION = Section("excitation", 1)
FIELDS = (
    EXCITATION.state("level", "n", start=math.inf),  # of φ. It equals φ only in a column that never varied.
    EXCITATION.state("fresh_reach", "n"),  # Σgain², since the last review
    EXCITATION.state("reach", "n"),  # and in the window
    EXCITATION.state("score", "outputs", "n"),  # Σgain·e
    EXCITATION.state("usual_power", "n"),
    EXCITATION.state("quiet_for", "n"),  # reviews
    EXCITATION.state("vouched"),  # 1 once θ has explained y at all, or was given
    EXCITATION.state("lull"),  # samples for which the status has said that something is quiet
    EXCITATION.state("lulls"),  # that have ended since θ was last confirmed
    EXCITATION.state("rhythm"),  # the window that spans the usual lulls
    EXCITATION.state("calm_variance", "outputs"),  # of the noise, when θ was last confirmed
    EXCITATION.state("calm_variation", "outputs"),  # of y, when nothing was last quiet
    scratch("reach_factor"),  # what `sweep` multiplies this sample's gain by for those sums
    scratch("score_factor", "outputs"),
    scratch("variance", "n"),  # P's diagonal
    scratch("power", "n"),
    scratch("nuisance", "n"),  # 1 for a constant term beside other regressors
    scratch("constant", "n"),
    scratch("varying"),  # how many regressors have ever varied
    scratch("patience"),
    scratch("longest_quiet"),
    scratch("fading"),  # by how much the gains shrank since the last review, as P did
)


@inline
def holds(s: State) -> Value:
    """Whether the estimator forgets, and is to be kept safe in that."""
    return ((s.forgetting < 1.0) | (s.adapts > 0)) & (s.guarded > 0)


@inline
def follow_levels(s: State) -> None:
    v = s.tiled
    for t in range(s.tiles):
        v.level[t] += LEVEL_RATE * (v.phi[t] - v.level[t])


@inline
def start_levels(s: State) -> None:
    v = s.tiled
    for t in range(s.tiles):
        v.level[t] = where(v.level[t] == math.inf, v.phi[t], v.level[t])


@inline
def find_variances(s: State) -> None:
    v = s.tiled
    for t in range(s.tiles):
        v.variance[t] = v.zero + (0.0 if s.triangle else 1.0)
    for column in range(s.tiles if s.triangle else 0):
        for row in range(column + 1):
            piece, variance = piece_of(s, row, column * s.tile), v.variance[row]
            for j in range(s.tile):
                variance += v.U[piece + j] * v.U[piece + j] * s.d[column * s.tile + j]
            v.variance[row] = variance


@inline
def _find_constant(s: State) -> None:
    v = s.tiled
    count = v.zero
    for t in range(s.tiles):
        constant = v.constant[t] = where((v.level[t] == v.phi[t]) & (magnitude(v.phi[t]) > 0.0), 1.0, 0.0)
        v.nuisance[t] = v.offset_column[t] + v.zero if s.simulates else constant
        count += v.nuisance[t]
        v.level[t] = where(magnitude(v.level[t]) > TINY, v.level[t], 0.0)
    constants = total(count)
    s.varying = s.n - constants
    centred = (constants == 1.0) & (s.varying > 0.0) & (s.exact_regressors == 0)
    for t in range(s.tiles):
        v.nuisance[t] = where(centred, v.nuisance[t], 0.0)
    if not s.simulates:
        s.shortest = most(most(SHORTEST, 4.0 * s.n), least(s.rhythm, 0.25 * s.worth))
        s.centring = where(centred, 1.0 / most(s.span, s.shortest), 0.0)
        for output in range(s.outputs):
            s.y_level[output] = where(centred, s.y_level[output], 0.0)
            s.error_level[output] = where(centred, s.error_level[output], 0.0)


@inline
def follow_usual(s: State, usual: Value, power: Value, quiet: Value) -> Value:
    """A usual power rises only with data that confirm θ, so that a fault doesn't set it.

    Before a first confirmation it is enough that θ explains some of y. While it never has, there is nothing
    to hold, and a long quiet is the usual.
    """
    plausible = explains_anything(s) & inverted(s.findings == CHANGED) & (s.trusted_samples == 0.0)
    credible = (s.vouched * usual == 0.0) | plausible | (s.verdict == OK)
    risen = where(credible, most(usual, usual + RISE * (power - usual)), usual)
    return where(quiet & (s.vouched == 0.0) & (power > 0.0), power, risen)


@inline
def _follow_usual_power(s: State, t: int) -> Value:
    """It rises by no more than P has gained."""
    v = s.tiled
    power, usual, quiet = v.power[t], v.usual_power[t], v.quiet_for[t] > 2.0 * s.patience
    if not s.triangle:
        return follow_usual(s, usual, power, quiet)
    held = where(v.variance[t] > 0.0, 1.0 / (most(s.worth, 1.0) * v.variance[t]), 0.0)
    if s.exact_regressors:
        return held
    is_prior = (power * v.variance[t] > FADING_PRIOR * s.has_prior) & (rows_taken(s) < 2.0 * s.review_every)
    first = where(is_prior, least(power, held), held)
    return where(usual > 0.0, follow_usual(s, usual, least(power, held), quiet), first)


@inline
def measure_excitation(s: State) -> None:
    v = s.tiled
    find_variances(s)
    _find_constant(s)
    s.patience = most(most(s.span, s.shortest) / s.review_every, PATIENCE)
    s.fading = 1.0
    if s.triangle and not (s.window or s.always_tracks):
        s.fading = most(1.0 - s.pending * most(1.0 / s.worth - (1.0 - s.forgetting), 0.0), 0.0)
    longest = v.zero
    for t in range(s.tiles):
        variance, fresh = v.variance[t], v.fresh_reach[t]
        v.power[t] = power = where(variance > 0.0, fresh / variance / variance, 0.0) / s.pending
        v.usual_power[t] = usual = _follow_usual_power(s, t)
        faint = (power <= FAINT * usual) & (v.nuisance[t] == 0.0) & (v.present[t] > 0.0)
        quiet_for = where(faint, v.quiet_for[t] + 1.0, 0.0)
        quiet_for = where(faint & (usual == 0.0), most(quiet_for, s.patience), quiet_for)
        v.quiet_for[t], v.reach[t] = quiet_for, v.reach[t] + fresh
        longest = most(longest, quiet_for)
    s.longest_quiet = largest(longest)


@inline
def barely_varies(s: State, t: int) -> Value:
    """A regressor that only jitters about its level, with no effect shown, may be a constant plus noise."""
    v = s.tiled
    shown = v.zero
    for output in range(s.outputs):
        shown = most(
            shown, v.theta[output, t] * v.theta[output, t] / (s.usual_variance[output] * v.variance[t])
        )
    level = s.weight * v.level[t] * v.level[t] * s.worth * v.variance[t]
    return (BARELY * level > 1.0) & (shown * s.news[0] < SHOWN) & (v.nuisance[t] == 0.0)


@inline
def all_faint(s: State) -> Value:
    v = s.tiled
    loud = v.zero
    for t in range(s.tiles):
        loud = where(v.quiet_for[t] + v.nuisance[t] == 0.0, most(loud, v.present[t]), loud)
    return largest(loud) == 0.0


@inline
def is_stale(s: State, t: int) -> Value:
    """Whether P claims to know far more of a parameter than data like the window's could teach it."""
    v = s.tiled
    return (v.reach[t] * s.worth < FAINT * s.span * v.variance[t]) & (v.nuisance[t] == 0.0)


@inline
def any_stale(s: State) -> Value:
    found = s.tiled.zero
    for t in range(s.tiles):
        found = where(is_stale(s, t), 1.0, found)
    return largest(found) > 0.0


@inline
def follow_rhythm(s: State, quiet: Value) -> None:
    """A machine that moves in cycles excites its parameters in turn, so the window learns to span a cycle."""
    ended = inverted(quiet) & (s.lull < LONGEST_LULL) & (s.trusted_samples > 0.0)
    rhythm = s.rhythm * (1.0 - s.pending / (64.0 * LONGEST_LULL))
    s.rhythm = least(rhythm + where(ended, s.lull, 0.0), LONGEST_LULL) + TINY
    s.lulls = where(s.verdict == OK, 0.0, s.lulls + where(inverted(quiet) & (s.lull > 0.0), 1.0, 0.0))
    s.lull = where(quiet, s.lull + s.pending, 0.0)


@inline
def is_rebuffed(s: State) -> Value:
    """Whether bursts of excitation keep failing to confirm what is held, so that they are no load steps."""
    return s.lulls > 1.0


@inline
def age_excitation(s: State, keep: Value) -> None:
    v, longest = s.tiled, most(LONGEST_HEARING, 2.0 * s.worth / s.review_every)
    for t in range(s.tiles):
        heard = v.quiet_for[t] - s.patience
        kept = where(heard > 0.0, where(heard > longest, 0.5, 1.0), keep)
        v.quiet_for[t] -= where(heard > longest, 0.5 * heard, 0.0)
        # A quiet parameter's variance shrinks only if nothing is forgotten, and then by its own faint data.
        own = where((s.fading < 1.0) & (s.forgetting == 1.0), v.fresh_reach[t] / (v.variance[t] + TINY), 0.0)
        fading = where(v.quiet_for[t] > 0.0, 1.0 / (1.0 + own), s.fading)
        v.reach[t] = where(v.reach[t] > TINY, v.reach[t] * kept * (fading * fading), 0.0)
        for output in range(s.outputs):
            v.score[output, t] = where(v.reach[t] > 0.0, v.score[output, t] * kept * fading, 0.0)
        v.fresh_reach[t] = v.zero
