"""What only shows before a formula's filter: a glitch, and the noise that a derivative amplifies."""

import math

from ..core.fields import TINY
from ..native.fields import Section, constant
from ..native.jit import inline
from ..native.simd import total
from ..native.state import State
from ..tracking.outliers import keeps_glitches_out

WILD = 100.0  # times the usual square of a residual
FEWEST, RISE = 16.0, 4.0  # samples that give that square, and its factor with each glitch
MEDIAN_SQUARE = 0.455  # of normal noise, in variances

# For each entry of φ that holds the highest derivative, what the filter leaves of its noise's power.
constant("noise_shares", "n", only_if="lowpass_delay")

RAW = Section("unfiltered", 1)
FIELDS = (
    RAW.state("raw_power", "n", only_if="lowpass_delay"),  # the mean squares of φ and of the residual
    RAW.state("raw_variance", only_if="lowpass_delay"),
    RAW.state("raw_samples", only_if="lowpass_delay"),
    RAW.state("raw_median", only_if="lowpass_delay"),  # of that square, where a derivative is not 0
)


@inline
def is_glitch(s: State, residual: float) -> bool:
    """The filter would smear one over many samples. Any other sample joins the usual levels."""
    v, square = s.tiled, residual * residual
    wild = square > WILD * s.raw_variance and s.raw_samples >= FEWEST and keeps_glitches_out(s)
    if wild and (
        s.weight * square > s.suspect_square[0] * s.row_weight_gain or not s.reviews
    ):  # filtered too
        s.raw_variance = max(RISE * s.raw_variance, square / WILD**3)  # so that a lasting rise gets through
        return True
    square = WILD * s.raw_variance if wild else square
    s.raw_samples = min(s.raw_samples + 1.0, s.lowpass_settling + FEWEST)
    rate = 1.0 / s.raw_samples
    s.raw_variance += rate * (square - s.raw_variance) + TINY
    moves = v.zero
    for t in range(s.tiles):
        v.raw_power[t] += rate * (v.phi[t] * v.phi[t] - v.raw_power[t]) + TINY
        moves += v.noise_shares[t] * (v.phi[t] * v.phi[t])
    if total(moves) > 0.0:
        median = s.raw_median if s.raw_median else s.raw_variance
        # Without a branch, which would be guessed wrong half of the time.
        median *= 1.0 + math.copysign(min(4.0 * rate, 0.25), square - median)
        s.raw_median = min(max(median, 1e-4 * s.raw_variance), s.raw_variance)
    return False


@inline
def filtered_noise(s: State, j: int) -> float:
    """The most that sensor noise can add to the power of φ's j-th entry.

    It is in every residual, unlike what a formula misses of a quick transient.
    """
    in_residual = min(s.raw_variance, s.raw_median / MEDIAN_SQUARE) / (s.theta[0, j] * s.theta[0, j])
    return s.noise_shares[j] * min(s.raw_power[j], in_residual)
