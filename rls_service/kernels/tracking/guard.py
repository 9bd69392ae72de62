"""Safe forgetting: the textbook recursion while the data excite, and a hold where they don't.

It works pivot by pivot on P = U·diag(d)·Uᵀ. A pivot's *reach* is d times the memory, and wf²
times that is 1 on average under steady excitation, whatever the units.

- Forgetting never takes the reach past a *limit*, which follows it only as information arrives.
- wf² times the limit is the *activity*. A quiet pivot that is pinned at its limit is *held*: a gate keeps
  weak samples from it, because sensor noise at a steady setpoint would otherwise drag θ away.
- Evidence that faint excitation is real lifts the limit (evidence.py).
"""

from ...status import UNEXCITED
from ..core.fields import TINY
from ..native.fields import Section, switches
from ..native.jit import inline
from ..native.simd import Value, anywhere, largest, least, magnitude, most, square_root, where
from ..native.state import State
from ..verdict.monitor import LEAK, REVIEW
from .discarding import HEADROOM, OPEN, discard
from .evidence import listen, weigh_evidence

LIMIT_RATE = 0.15  # the limit moves to HEADROOM times the usual reach, by this share a memory,
PINNED_RATE = 0.3  # or this share of that while pinned,
PINNED = 0.95  # which is this near the limit
STALE = 30.0  # a limit this far above where it would settle falls quickly
YOUNG = 0.6  # until the memory is this full, d is erratic and an active pivot has no ceiling
STARVED = 0.7  # the activity below which a pinned pivot is starved
QUIET = 0.1  # the activity below which a pivot is quiet
DEAD_ZONE = 2.0  # the activity below which a held pivot learns nothing from a sample
FADING_PRIOR = 1e-5  # first samples that carry this share of P0's information are excitation, not rest
BIASED = 0.2  # the autocorrelation from which faint excitation is taken to mislead

LIFT = 16.0  # the most that one finding of evidence multiplies d and the limit by

SPAN = REVIEW / (1 - LEAK)  # samples in `power` at a review

switches("guarded", "automatic", "resets_itself", "drifts", "has_prior")

GUARD = Section("guard", 1)
FIELDS = (
    GUARD.state("listening"),  # 1 while evidence is being gathered
    GUARD.state("ceiling", "n", start=OPEN),  # on d: the limit over the memory
    GUARD.state("gate", "n"),  # on wf²; 0 unless held
    GUARD.state("power", "n"),  # leaky Σwf²
    GUARD.state("limit", "n", start=OPEN),
    GUARD.state("earlier_power", "n"),  # the part of `power` from before the last review
)


@inline
def guard(s: State) -> None:
    v = s.tiled
    for t in range(s.tiles):
        v.power[t] += s.weight * (v.f[t] * v.f[t])
    if anywhere(s.listening > 0.0):
        listen(s)


@inline
def _first_limit(s: State, d: Value, power: Value) -> Value:
    reach = d * least(s.worth, REVIEW + s.n)
    fading = (reach * power < 0.125) & (d * power > FADING_PRIOR)
    return HEADROOM * where(fading, 1.0 / power, reach)


@inline
def _pinned(s: State, t: int, limit: Value) -> Value:
    v = s.tiled
    return where((v.d[t] * s.worth * s.growth > PINNED * limit) | (v.gate[t] > 0.0), 1.0, 0.0)


@inline
def _move_limit(s: State, t: int, pace: Value) -> Value:
    v = s.tiled
    d, limit, power, fresh = v.d[t], v.limit[t], v.power[t] * (1 / SPAN), v.power[t] - v.earlier_power[t]
    if anywhere((d > 0.0) & (limit >= OPEN)):
        limit = where(limit >= OPEN, _first_limit(s, d, power), limit)
    if anywhere(s.reviews == 1.0) and not s.has_prior:  # the first review may have seen a spike
        second = (s.reviews == 1.0) & (fresh * limit > 1e-24)
        limit = where(second, most(limit, 0.5 * HEADROOM * REVIEW / fresh), limit)
    # With drift each pivot has a memory of its own, so the limit follows the power itself.
    reach = least(1.0 / power if s.drifts else d * s.worth, limit)
    rate = least(pace * least(fresh * d, 1.0), 1.0)
    rate *= where(v.gate[t] > 0.0, 0.0, 1.0 - (1.0 - PINNED_RATE) * _pinned(s, t, limit))
    target = HEADROOM * reach
    limit *= target / (target + rate * (least(limit, 4.0 * target) - target))
    if anywhere(limit > STALE * target):
        # The limit dates from a time of rest. One spike fills only one of the two halves of `power`.
        lasting = least(fresh, v.earlier_power[t]) * reach > 0.25 * REVIEW
        limit = where(lasting, least(square_root(limit * STALE * target), limit), limit)
    return where(d > 0.0, least(limit, OPEN), OPEN)


@inline
def review_pivots(s: State) -> Value:
    """Move the limits and gates. Returns whether any pivot is quiet."""
    v = s.tiled
    loud = colour = s.zero
    for output in range(s.outputs):
        loud, colour = most(loud, s.loud[output]), most(colour, magnitude(s.colour[output]))
    pace, any_starved = most(LIMIT_RATE, 4.0 / (s.reviews + 1.0)), v.zero
    for t in range(s.tiles):
        limit = _move_limit(s, t, pace)
        starved = v.power[t] * limit < SPAN * (QUIET + (STARVED - QUIET) * _pinned(s, t, limit))
        v.limit[t], v.starved[t], v.reopened[t] = limit, where(starved & (v.d[t] > 0.0), 1.0, 0.0), v.zero
        any_starved = most(any_starved, v.starved[t])
    if anywhere(largest(any_starved) + loud + s.listening > 0.0):
        weigh_evidence(s, loud)

    forgets = where(s.forgetting < 1.0, 1.0, s.resets_itself)
    holds = most(forgets, s.automatic) * s.guarded
    # With "auto" or resets a quiet pivot may never be pinned, so it is held without that. But while "auto"
    # forgets nothing and the residual is white, it is least squares, which faint excitation only improves.
    misled = where(colour > BIASED, 1.0, most(forgets, loud))
    eager = where(s.verdict == UNEXCITED, s.automatic | s.resets_itself, 0.0)
    settled, bounded, per_sample = s.worth * (1.0 - s.forgetting) > YOUNG, OPEN * s.guarded, 1.0 / s.worth
    if anywhere(s.listening > 0.0):
        for t in range(s.tiles):
            lift = where(v.reopened[t] > 0.0, least(HEADROOM * SPAN / (v.power[t] * v.limit[t]), LIFT), 1.0)
            v.widening[t] = where(holds * most(forgets, v.gate[t]) > 0.0, lift, 1.0)
            v.limit[t] = least(v.limit[t] * lift, OPEN)
        discard(s, s.zero + 1.0)
    any_quiet = v.zero
    for t in range(s.tiles):
        limit, power = v.limit[t], v.power[t] * (1 / SPAN)
        quiet = (v.d[t] > 0.0) & (power * limit < QUIET)
        inclined = where(v.gate[t] > 0.0, 1.0, misled) * most(_pinned(s, t, limit), eager)
        v.gate[t] = where(quiet, holds * inclined * DEAD_ZONE / limit, 0.0)
        v.ceiling[t] = where((limit < bounded) & (quiet | settled), limit * per_sample, OPEN)
        v.power[t] = v.earlier_power[t] = v.power[t] * where(power > TINY, LEAK, 0.0)
        any_quiet = where(quiet, 1.0, any_quiet)
    return largest(any_quiet) > 0.0


@inline
def is_quiet(s: State, j: int) -> bool:
    span = SPAN * LEAK * (1.0 - LEAK**s.reviews) + s.pending
    return s.power[j] * s.limit[j] < QUIET * span
