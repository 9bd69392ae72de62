"""What only a formula's review can find."""

from ... import status
from ..native.state import State
from .unfiltered import filtered_noise


def find_formula_faults(s: State) -> int:
    """Noise in a regressor shrinks its parameter by its share of that regressor's own power."""
    found = status.POOR_FIT if s.feature_count and s.misshapen else 0.0
    noisy = False
    for j in range(s.n if s.lowpass_delay else 0):
        if s.weight * filtered_noise(s, j) * s.variance[j] * s.worth > s.tolerance:
            noisy, s.unvaried[j] = True, 1.0
    vague = False
    for j in range(s.n if s.feature_count and s.settled and s.longest_quiet < s.patience else 0):
        if s.vague[j]:
            vague, s.unvaried[j] = True, 1.0
    return int(found + status.NOISY_DERIVATIVE * noisy + status.TOO_VAGUE * vague)
