"""The numbers that every estimator has. Each optional stage declares its own beside its code."""

from ...status import MISFIT
from ..native.fields import COUNT, FINITE, NONNEGATIVE, constant, scratch, settings, state

settings(
    "n", "outputs", "padded", "tiles", "triangle", "state_size", "given_size", "given_is_phi", "needs_time"
)
settings("before_count", "screen_count", "after_count", "known_count", "one")
settings("given_states_size")  # samples vary in size from call to call, and each starts with its own
# Addresses of separately compiled code.
settings("advance", "advance_lanes", "begin", "review", "review_lanes", "dispatch")
settings("assimilate", "correct_by_information")

# What a stage that runs before the update returns: go on, or end the sample as taken or as missing.
PROCEED, TAKEN, MISSING = range(3)

# The setting `needs_time`.
TIME_UNUSED, TIME_OPTIONAL, TIME_REQUIRED = range(3)

TINY = 1e-200  # keeps divisions defined, and decaying sums clear of the slow denormal numbers

COMMON = (
    state("samples", limits=COUNT),
    state("rejected", limits=COUNT),
    state("frozen"),
    state("verdict", limits=(0.0, MISFIT)),
    state("changes", limits=COUNT),
    state("resets", limits=COUNT),
    state("outliers", limits=COUNT),
    state("forgetting", start=1.0, limits=(5e-324, 1.0)),
    state("growth", start=1.0, limits=(1.0, 1e101)),  # 1 / λ
    state("undetermined", limits=COUNT),  # how many pivots are still diffuse
    state("damping", start=1.0),  # 1 / (1 + wφᵀPφ) of the last update
    state("innovation", "outputs", start=float("nan")),
    state("theta", "outputs", "n", limits=FINITE),
    scratch("weight"),
    scratch("root_weight"),
    scratch("time"),
    scratch("updated"),  # 1 if this sample reached θ
    scratch("y_shift"),  # what a stage added to y, so that its ψ or z can stand in for φ
    scratch("y", "outputs"),
    scratch("phi", "n"),
    scratch("gain", "n"),  # K = gain · damping
)

# P = U·diag(d)·Uᵀ, with U unit upper triangular. A diffuse pivot, whose d is infinite, holds 0.
FACTORS = (
    state("d", "n", limits=NONNEGATIVE),
    state("diffuse", "n"),
    state("diffuse_scale", "n"),  # the largest squared terms of f while the pivot was diffuse
    scratch("f", "n"),  # Uᵀφ
    scratch("aged", "n"),  # d after forgetting
    scratch("spread", "n"),  # w·d·f
    scratch("pull", "n"),  # f / α
    scratch("move", "outputs"),
    state("U", "triangle", limits=FINITE),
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
constant("screens", "screen_count", integer=True)
constant("after", "after_count", integer=True)
constant("known_objects", "known_count", integer=True)
