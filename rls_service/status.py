"""The verdict that comes with every estimate, and the reasons for it."""

from enum import StrEnum


class Status(StrEnum):
    warming_up = "warming_up"  # too few samples to judge
    ok = "ok"  # recent data confirm θ
    unexcited = "unexcited"  # they can't tell
    misfit = "misfit"  # they refute it
    frozen = "frozen"


# Compiled code and snapshots hold a status as its position here.
STATUSES = tuple(Status)
STATUS_NAMES = tuple(status.value for status in STATUSES)
WARMING_UP, OK, UNEXCITED, MISFIT, FROZEN = map(float, range(len(STATUSES)))

# What a review can find. Compiled code holds the sum of those that apply.
CODES = (
    *("too_few_samples", "settling"),
    *("undetermined", "at_rest", "quiet", "no_variation", "too_noisy"),
    *("changed", "systematic_error", "wrong_delay", "noise_above_stated", "against_bound"),
    *("no_samples", "noisy_derivative", "poor_fit", "too_vague", "uncertain_delay", "wrong_timing"),
)
TOO_FEW, SETTLING, UNDETERMINED, AT_REST, QUIET, NO_VARIATION, TOO_NOISY = (2.0**bit for bit in range(7))
CHANGED, SYSTEMATIC, WRONG_DELAY, ABOVE_STATED, AGAINST_BOUND = (2.0**bit for bit in range(7, 12))
NO_SAMPLES, NOISY_DERIVATIVE, POOR_FIT, TOO_VAGUE, UNCERTAIN_DELAY = (2.0**bit for bit in range(12, 17))
WRONG_TIMING = 2.0**17
