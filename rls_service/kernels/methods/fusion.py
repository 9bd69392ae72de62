"""A vector measurement y = Φθ + v: whiten its channels, and give each as a row to the shared update.

Measurements differ in size, so each comes as a *record* that states its own:

    size, m, whether R is full | m rows [φ, y] | R or its diagonal | m innovations | work space

The work space holds the m variances in use (0 skips a channel) and, for a full R, its Cholesky
factor and the whitened rows. It is written before it is read, so a record can be run again.
"""

import math

from ..core.fields import MISSING, PROCEED, TAKEN
from ..core.update import innovate, leverage, project
from ..native.fields import Section, constant, switches
from ..native.jit import inline
from ..native.state import State, call

HEADER = 3
SPIKE = 3.5  # standard deviations of a channel's innovation, from which `robust` doubts it
GLITCH = 30.0  # and any way of tracking does
LASTING = 8.0  # measurements in a row whose channels on a parameter are all outliers: it has really moved

switches("screens_channels")
constant("spike", only_if="screens_channels")

DISSENT = Section("channel dissent", 1)
ROBUST_FIELDS = (DISSENT.state("dissent", "n", only_if="screens_channels"),)


def record_size(n: int, channels: int, full: bool) -> int:
    rows = channels * (n + 1)
    return HEADER + 2 * channels + (2 * (rows + channels**2) if full else rows + channels)


@inline
def _parts(s: State) -> tuple[int, int, int, int, int]:
    """m, and where R, the innovations, the variances in use and the Cholesky factor start."""
    channels = int(s.given[1])
    noise = HEADER + channels * (s.n + 1)
    innovations = noise + channels * (channels if s.given[2] else 1)
    return channels, noise, innovations, innovations + channels, innovations + 2 * channels


@inline
def _load_row(s: State, start: int, channel: int, scale: float) -> None:
    start += channel * (s.n + 1)
    for j in range(s.n):
        s.phi[j] = scale * s.given[start + j]
    s.y[0] = scale * s.given[start + s.n]


def predict_channels(s: State) -> int:
    """The channels' innovations, in their own units and from the θ that users saw."""
    channels, _, innovations, _, _ = _parts(s)
    for channel in range(channels):
        _load_row(s, HEADER, channel, 1.0)
        innovate(s)
        s.given[innovations + channel] = s.innovation[0]
    return PROCEED


@inline
def _is_doubtful(s: State) -> bool:
    """Whether to down-weight an outlier: not if it measures a parameter that is unknown, or has moved."""
    believed = False
    for j in range(s.n):
        believed |= s.diffuse[j] * s.f[j] != 0.0 or (s.phi[j] != 0.0 and s.dissent[j] >= LASTING)
    return not believed


@inline
def _admit_channels(s: State) -> int:
    """Choose each channel's variance, and count those in use. An outlier's is stored negative."""
    channels, noise, innovations, variances, _ = _parts(s)
    count = 0
    for channel in range(channels):
        variance = s.given[noise + channel * (channels + 1 if s.given[2] else 1)]
        _load_row(s, HEADER, channel, variance**-0.5)
        if not (variance < math.inf and project(s)):
            s.given[variances + channel], s.given[innovations + channel] = 0.0, math.nan
            continue
        count += 1
        if s.screens_channels and not s.frozen:
            excess = s.weight * (s.innovation[0] / s.spike) ** 2 - (1.0 + leverage(s))
            if excess > 0.0 and _is_doubtful(s):
                # Add just enough variance to explain it, so the larger the spike, the less it moves θ.
                variance *= 1.0 + excess
                s.outliers += 1.0
            variance = -variance if excess > 0.0 else variance
        s.given[variances + channel] = variance
    return count


@inline
def _count_dissent(s: State) -> None:
    """Tell a faulty channel from a moved parameter: after a move, no channel that sees it agrees."""
    channels, _, _, variances, _ = _parts(s)
    for j in range(s.n):
        agrees = differs = False
        for channel in range(channels):
            if s.given[HEADER + channel * (s.n + 1) + j]:
                agrees |= s.given[variances + channel] > 0.0
                differs |= s.given[variances + channel] < 0.0
        s.dissent[j] = s.dissent[j] // 2 if agrees else min(s.dissent[j] + differs, LASTING)


@inline
def _whiten(s: State, channel: int) -> bool:
    """Load the next row of L⁻¹[Φ, y], with R = LLᵀ over the channels in use.

    Leaving a channel out of R is marginalising it.
    """
    channels, noise, _, variances, factor = _parts(s)
    data = s.given
    rest = abs(data[variances + channel])
    if not rest:
        return False
    if not data[2]:
        _load_row(s, HEADER, channel, rest**-0.5)
        return True
    width, white, own = s.n + 1, factor + channels * channels, factor + channel * channels
    for j in range(width):
        data[white + channel * width + j] = data[HEADER + channel * width + j]
    for earlier in range(channel):
        entry, other = 0.0, factor + earlier * channels
        if data[variances + earlier]:
            entry = data[noise + channel * channels + earlier]
            for i in range(earlier):
                entry -= data[own + i] * data[other + i]
            entry /= data[other + earlier]
            for j in range(width):
                data[white + channel * width + j] -= entry * data[white + earlier * width + j]
        data[own + earlier] = entry
        rest -= entry * entry
    data[own + channel] = math.sqrt(rest)
    for j in range(width):
        data[white + channel * width + j] /= data[own + channel]
    _load_row(s, white, channel, 1.0)
    return True


def fuse(s: State) -> int:
    count = _admit_channels(s)
    if not count:
        return MISSING
    if s.screens_channels and not s.frozen and s.weight:
        _count_dissent(s)

    # P ages once, with the first row. The monitor and the guard count rows, so they get a row's share of λ.
    forgetting, growth, weights, squares = s.forgetting, s.growth, s.weight_sum, s.weight_squares
    s.forgetting = forgetting ** (1.0 / count)
    taken = 0
    for channel in range(int(s.given[1])):
        if _whiten(s, channel) and call(s.assimilate, s) == TAKEN:
            s.growth = 1.0
            taken += 1
    s.forgetting, s.growth = forgetting, growth
    if s.updated:
        added = taken if s.weight else 0
        s.weight_sum = forgetting * weights + added
        s.weight_squares = forgetting * forgetting * squares + added
    return TAKEN if taken else MISSING
