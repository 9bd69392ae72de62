"""What only a formula's review can find."""

from ... import status
from ..native.state import State
from .slow_band import is_shrunk
from .timing import is_mistimed
from .unfiltered import filtered_noise


def find_formula_faults(s: State) -> int:
    """Noise in a regressor shrinks its parameter by its share of that regressor's own power."""
    found = status.POOR_FIT if s.feature_count and s.misshapen else 0.0
    if s.lowpass_delay and is_mistimed(s):
        found += status.WRONG_TIMING
    noisy = False
    for j in range(s.n if s.lowpass_delay else 0):
        s.reviewed_variance[j] = s.variance[j]
        if s.weight * filtered_noise(s, j) * s.variance[j] * s.worth > s.tolerance or is_shrunk(s, j):
            noisy, s.unvaried[j] = True, 1.0
    if s.feature_count:
        s.reviewed_quiet = s.longest_quiet
    vague = False
    for j in range(s.n if s.feature_count and s.settled and s.longest_quiet < s.patience else 0):
        if s.vague[j]:
            vague, s.unvaried[j] = True, 1.0
    return int(found + status.NOISY_DERIVATIVE * noisy + status.TOO_VAGUE * vague)
