"""What only a formula's review can find."""

from ... import status
from ..native.fields import constant
from ..native.state import State

# For each entry of φ that holds the highest derivative, what the filter leaves of its noise's power.
constant("noise_shares", "n", only_if="lowpass_delay")


def find_formula_faults(s: State) -> int:
    """Noise in a regressor shrinks its parameter by its share of that regressor's own power.

    The noise is at most all of the unfiltered regressor, and at most all of the unfiltered residual.
    """
    found = status.POOR_FIT if s.feature_count and s.misshapen else 0.0
    noisy = False
    for j in range(s.n if s.lowpass_delay else 0):
        noise = s.noise_shares[j] * min(s.raw_power[j], s.raw_variance / (s.theta[0, j] * s.theta[0, j]))
        if s.weight * noise * s.variance[j] * s.worth > s.tolerance:
            noisy, s.unvaried[j] = True, 1.0
    return int(found + status.NOISY_DERIVATIVE * noisy)
