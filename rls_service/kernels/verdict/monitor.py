"""The monitors' part in each sample: a few sums, which review.py turns into a status now and then."""

from ..native.jit import inline
from ..native.simd import anywhere, square_root
from ..native.state import State, call
from .changes import doubt_theta, note_change, watch_for_change
from .confirmation import add_error, add_output
from .excitation import follow_levels


@inline
def monitor(s: State) -> None:
    """Add a sample's innovations to the sums, and set the factors with which `sweep` adds its gain."""
    s.pending += 1.0
    s.leverages += 1.0 - s.damping
    root_damping, per_weight = square_root(s.damping), 1.0 / s.weight
    s.reach_factor = s.damping * per_weight
    follow_levels(s)
    if s.simulates:
        s.row_weight = 1.0
    for output in range(s.outputs):
        if not s.simulates:
            add_output(s, output, s.y[output] - s.y_shift, s.weight, s.damping)
        residual = add_error(s, output, s.root_weight * s.innovation[output] * root_damping)
        s.score_factor[output] = residual * (root_damping * (s.root_weight * per_weight))
        alarm = watch_for_change(s, output, residual)
        if anywhere(alarm):
            note_change(s, alarm)
            allowed = s.tolerance * s.tolerance * s.variation[output]
            doubt_theta(s, alarm & (residual * residual * s.span > allowed))


@inline
def sleep_through(s: State) -> None:
    """A dynamic model at rest learns only its offset from a sample."""
    s.damping = 1.0
    call(s.follow_offset, s)
    monitor(s)
