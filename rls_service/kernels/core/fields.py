"""The numbers that every estimator has. Each optional stage declares its own beside its code."""

from ...status import CODES, MISFIT, TOO_FEW
from ..native.fields import (
    COUNT,
    FINITE,
    NONNEGATIVE,
    Section,
    constant,
    learned,
    scratch,
    settings,
    switches,
)
from ..native.jit import inline
from ..native.simd import Value
from ..native.state import State

settings("n", "outputs", "padded", "tiles", "triangle", "state_size", "given_size", "given_is_phi")
settings("before_count", "after_count", "last_count", "known_count")
settings("fresh")  # the address of a state before its first sample
settings("one")  # 1, but hidden from the compiler
switches("needs_time")
switches("given_states_size")  # samples vary in size from call to call, and each starts with its own
# Addresses of separately compiled code.
settings("advance", "begin", "dispatch", "assimilate", "screen", "correct_by_information")
settings("review_excitation", "review_verdict", "screen_outlier")
switches("advance_lanes", "review_excitation_lanes", "review_verdict_lanes")

# How a sample stands: to go on, taken, missing, or in need of the careful way through the step.
PROCEED, TAKEN, MISSING, UNUSUAL = range(4)
OWING = 4  # taken, but U and θ still lack its `sweep`

# The setting `needs_time`.
TIME_UNUSED, TIME_OPTIONAL, TIME_REQUIRED = range(3)

TINY = 1e-200  # keeps divisions defined, and decaying sums clear of the slow denormal numbers

LATEST = Section("latest", 2)  # what users can read of the last sample

COMMON = (
    learned("samples", limits=COUNT),
    learned("rejected", limits=COUNT),
    learned("frozen"),
    LATEST.state("verdict", limits=(0.0, MISFIT)),
    learned("changes", limits=COUNT),
    learned("resets", limits=COUNT),
    learned("outliers", limits=COUNT),
    learned("forgetting", start=1.0, limits=(5e-324, 1.0)),
    learned("growth", start=1.0, limits=(1.0, 1e101)),  # 1 / λ
    learned("undetermined", limits=COUNT),  # how many pivots are still diffuse
    LATEST.state("findings", start=TOO_FEW, limits=(0.0, 2.0 ** len(CODES))),  # the reasons for the verdict
    LATEST.state("last_residual", "outputs"),  # e·√(w·damping), which has the variance of the noise
    LATEST.state("damping", start=1.0),  # 1 / (1 + wφᵀPφ) of the last update
    LATEST.state("innovation", "outputs", start=float("nan")),
    learned("theta", "outputs", "n", limits=FINITE),
    learned("worth"),  # how many samples' worth of information P holds
    learned("weight_sum"),  # Σw and Σw² over the forgetting weights since the last reset
    learned("weight_squares"),
    learned("residual_squares", "outputs"),  # Σwe², with the same memory as θ
    learned("freedom"),  # its degrees of freedom
    scratch("weight"),
    scratch("root_weight"),
    scratch("time"),
    scratch("resting"),  # 1 if a dynamic model sleeps through this sample
    scratch("spent"),  # 1 if this sample went to a diffuse pivot
    scratch("updated"),  # 1 if this sample reached θ
    scratch("y_shift"),  # what a stage added to y, so that its ψ or z can stand in for φ
    scratch("y", "outputs"),
    scratch("phi", "n"),
    scratch("gain", "n"),  # K = gain · damping
)

# P = U·diag(d)·Uᵀ, with U unit upper triangular. A diffuse pivot, whose d is infinite, holds 0.
FACTORS = (
    learned("d", "n", limits=NONNEGATIVE),
    learned("diffuse", "n"),
    learned("diffuse_scale", "n"),  # the largest squared terms of f while the pivot was diffuse
    scratch("f", "n"),  # Uᵀφ
    scratch("aged", "n"),  # d after forgetting
    scratch("spread", "n"),  # Bierman's v = w·d·f
    scratch("pull", "n"),  # f_j / α_{j−1}: the share of the gain so far that leaves U's column j
    scratch("move", "outputs"),  # e / α, the factor of `gain` in θ's step
    learned("U", "triangle", limits=FINITE),
)

# Where a single call's arguments are copied to.
INBOX = (
    scratch("inbox_weight", "one"),
    scratch("inbox_time", "one"),
    scratch("inbox_y", "outputs"),
    scratch("inbox_innovation", "outputs"),
    scratch("inbox_given", "given_size"),
)

constant("before", "before_count", integer=True)
constant("after", "after_count", integer=True)
constant("last", "last_count", integer=True)
constant("present", "n")  # 1, and 0 in the padding
constant("known_objects", "known_count", integer=True)

switches("skips")  # the samples between two that are taken as rows


@inline
def rows_taken(s: State) -> Value:
    return s.samples / (1.0 + s.skips)
