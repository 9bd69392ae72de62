"""Testing θ against recent data, by the size of its error beside the response.

Over a window of recent samples, the error splits into a systematic part, which the regressors explain, and
noise. Some is explained by chance. θ is confirmed if the systematic part and what chance could hide are
together within the tolerance, and refuted if the systematic part exceeds it by more than chance. The window
is as long as that takes: short for a clean signal, and up to θ's whole memory for a weak one.

A constant term is a nuisance, which any load step spoils, so where there is one the test is on deviations
from the recent levels.
"""

from ...status import CHANGED, MISFIT
from ..core.fields import TINY
from ..native.fields import Section, constant, scratch
from ..native.jit import inline
from ..native.simd import Value, least, most, square_root, where
from ..native.state import State

SHOWN = 49.0  # a squared z-score that months of repeated tests don't reach by chance
SUSPECT = 9.0  # one that is enough to name a parameter, or to put off a first confirmation
SHORTEST = 64.0  # samples in the window, which give a variance to a fifth
FAINT = 0.15  # a power this far below its usual level has gone quiet: 16 exciting samples rarely fall so low
UPSET = 4.0  # errors this many times the window's own show that it describes a plant that is gone

constant("tolerance")

WINDOW = Section("confirmation", 1)
FIELDS = (
    WINDOW.state("span"),  # samples in the window
    WINDOW.state("idle"),  # reviews for which y has been quiet, or −1 to start a new window
    WINDOW.state("centring"),  # the rate at which the levels follow, or 0 without a constant term
    WINDOW.state("leverages"),  # Σwφᵀ·Pφ
    WINDOW.state("y_level", "outputs"),
    WINDOW.state("error_level", "outputs"),
    WINDOW.state("last_y", "outputs"),
    # Σwy² since the last review and in the window, and the same of y's steps, which gives its colour.
    WINDOW.state("fresh_variation", "outputs"),
    WINDOW.state("variation", "outputs"),
    WINDOW.state("variation_steps", "outputs"),
    WINDOW.state("fresh_errors", "outputs"),  # likewise for e
    WINDOW.state("errors", "outputs"),
    WINDOW.state("error_steps", "outputs"),
    WINDOW.state("recent_errors", "outputs"),  # their mean over the newest part of the window
    WINDOW.state("levered_errors", "outputs"),  # Σwe²·leverage
    scratch("shortest"),  # of the window
    # What a review finds for the worst output, as shares of the tolerance.
    WINDOW.state("doubt"),  # the largest error that is plausible
    scratch("proof"),  # the least
    scratch("chance"),  # what chance alone gives
    scratch("whole"),  # the whole error, noise and all
    scratch("uneven"),  # 1 if the newer part of the window has other errors than the older
    scratch("upset"),  # 1 if the latest errors are far above the window's, and −1 if far below
)


@inline
def add_output(s: State, output: int, y: Value, weight: Value, share: Value) -> None:
    """`share` is small for a sample so far out that θ bends to fit it, which then tests nothing."""
    deviation, step = y - s.y_level[output], y - s.last_y[output]
    s.y_level[output] += s.centring * share * deviation + TINY
    s.last_y[output] = y
    s.fresh_variation[output] += weight * share * deviation * deviation
    s.variation_steps[output] += weight * share * step * step


@inline
def add_error(s: State, output: int, residual: Value) -> Value:
    """Returns the residual's deviation from its level."""
    deviation, step = residual - s.error_level[output], residual - s.last_residual[output]
    s.error_level[output] += s.centring * deviation + TINY
    s.last_residual[output] = residual
    s.fresh_errors[output] += deviation * deviation
    s.error_steps[output] += step * step
    s.levered_errors[output] += deviation * deviation * (1.0 - s.damping)
    return deviation


@inline
def upset_verdict(s: State) -> None:
    """θ is in doubt from this sample on, and the next review starts a new window."""
    s.idle, s.verdict, s.findings = -1.0, MISFIT, CHANGED


@inline
def colour_factor(noise_roughness: Value, signal_roughness: Value) -> Value:
    """How much the variance of a sum of products grows if both factors are coloured. Roughness is 1 − ρ."""
    product = most(1.0 - noise_roughness, 0.0) * most(1.0 - signal_roughness, 0.0)
    return (1.0 + product) / (1.0 - product + 1e-4)


@inline
def noise_in_window(s: State, errors: Value, explained: Value, ways: Value) -> Value:
    """The variance of what is not explained. In a young window the fit takes much of the noise with it."""
    variance = most(errors - explained, errors * ways / s.span) / most(s.span - ways, 1.0)
    return variance * most(1.0, 0.5 * s.span / s.worth)  # however long the window, θ rests on its memory


@inline
def weigh(
    s: State, output: int, response: Value, errors: Value, explained: Value, ways: Value, noise: Value
) -> None:
    """Add one output's sums of squares to the findings. Each way explains `noise` by chance."""
    # An output that has only ever been 0 is fitted exactly, and mustn't keep the others from being confirmed.
    unused = (s.floor[output] < 2.0 * TINY) & (s.outputs > 1)
    allowed = where(unused, 1.0, s.tolerance * s.tolerance * response + TINY)
    spread = square_root((noise + s.span * s.floor[output]) / allowed)
    chance = (square_root(ways) + 1.0) * spread  # about the 95% point of χ
    found = explained / allowed
    whole = square_root((errors + s.span * s.floor[output]) / allowed * (1.0 + s.shortest / s.span))
    # The window's errors are those of earlier θs, whose own scatter adds to what chance explains.
    beyond = square_root(most(found - chance * chance * (1.0 + least(s.span / s.worth, 1.0)), 0.0))
    s.doubt = most(s.doubt, least(beyond + chance, whole))
    evident = found > 0.5 * SHOWN * least(ways, 8.0) * spread * spread
    s.proof = most(s.proof, where(evident, square_root(found) - chance - spread, 0.0))
    s.chance, s.whole = most(s.chance, chance), most(s.whole, whole)


@inline
def explains_anything(s: State) -> Value:
    return s.doubt * s.tolerance < 1.0


@inline
def is_roughly_right(s: State) -> Value:
    """To within half of the response, which a θ that a dead sensor or a disturbance has made is not."""
    return s.doubt * s.tolerance < 0.5


@inline
def compare_with_window(
    s: State, output: int, fresh: Value, errors: Value, steps: Value, response: Value
) -> None:
    """Sets `upset`. `errors`, their `steps` and `response` are the window's, `fresh` errors included."""
    now, before = fresh / s.pending, (errors - fresh) / (s.span - s.pending + TINY)
    power = most(response / s.span, s.fresh_variation[output] / s.pending - now)
    matters = most(now, before) > UPSET * s.tolerance * s.tolerance * power + s.floor[output]
    matters &= s.span > s.pending
    # A smooth disturbance gives few independent errors, whose mean square strays further by chance.
    by_chance = most(UPSET, 2.0 + 0.5 * SHOWN / most(0.5 * s.pending * steps / (errors + TINY), 1.0))
    fell = now * UPSET * UPSET < before
    # The same over a sixth of the window, where chance is small, shows what came slowly.
    rate = least(s.pending / most(s.span / 6.0, 0.5 * s.shortest), 1.0)
    recent = s.recent_errors[output] = s.recent_errors[output] + rate * (now - s.recent_errors[output])
    differs = (recent > 2.0 * before) | (3.0 * recent < before)
    differs &= (most(recent, before) > s.tolerance * s.tolerance * power) & (s.span > 2.0 * s.shortest)
    s.uneven = where(differs, 1.0, s.uneven)
    s.upset = where(matters & fell & (s.upset == 0.0), -1.0, s.upset)
    s.upset = where(matters & (now > by_chance * most(before, s.usual_variance[output])), 1.0, s.upset)


@inline
def kept_share(s: State) -> Value:
    """What the next review keeps of the window: enough for chance to take up half of the tolerance."""
    wanted = 4.0 * s.span * s.chance * s.chance * (1.0 - s.uneven)
    longest = where(s.idle + s.longest_quiet * (1 - s.simulates) > 0.0, s.span - s.pending, 2.0 * s.worth)
    return least(most(most(least(wanted, longest), s.shortest), 0.75 * s.span) / s.span, 1.0)


@inline
def age_window(s: State, keep: Value) -> None:
    s.span *= keep
    s.leverages = s.leverages * keep * s.fading + TINY
    for output in range(s.outputs):
        s.variation[output] = s.variation[output] * keep + TINY
        s.variation_steps[output] = s.variation_steps[output] * keep + TINY
        s.errors[output] = s.errors[output] * keep + TINY
        s.error_steps[output] = s.error_steps[output] * keep + TINY
        s.levered_errors[output] = s.levered_errors[output] * keep * s.fading + TINY
        s.fresh_variation[output] = s.fresh_errors[output] = 0.0
