"""An even selection of a nonlinear formula's past samples, on which any θ can be tried."""

import math

from ..native.fields import COUNT, Section, constant, scratch, settings
from ..native.jit import inline
from ..native.simd import Value
from ..native.state import State, call
from ..verdict.confirmation import SHORTEST
from ..verdict.excitation import holds
from .rows import linearised_row
from .tape import run

KEPT = 512  # rows
MEMORIES = 4.0  # that they span, if the estimator forgets
WEIGHT, STAMP, SHIFT, FEATURES = range(4)  # a row's columns
# The multiples of an irrational number spread evenly, and so fall in with no period of the signals.
_DRAW, _SLOT = (math.sqrt(5.0) - 1.0) / 2.0, math.sqrt(2.0) - 1.0

settings("curves_signals", "kept_capacity", "kept_width", "model_start", "evaluate_kept")
constant("feature_registers", "feature_count", integer=True)

FITTING = Section("gauss_newton", 1)
FIELDS = (
    FITTING.state("offered", limits=COUNT),  # samples since the rows were last cleared
    FITTING.state("kept_count", limits=(0.0, KEPT)),
    FITTING.state("kept_samples", "kept_capacity", "kept_width"),
    scratch("kept_residual"),
)


@inline
def leak(s: State) -> float:
    """The share of its weight that a row loses with each sample."""
    if s.forgetting < 1.0:
        return 1.0 - s.forgetting
    forgets = s.always_tracks > 0 or (holds(s) and s.trusted_samples > 0.0)
    return 1.0 / max(s.worth, SHORTEST) if forgets else 0.0


@inline
def try_theta(s: State, theta: Value) -> None:
    """Make it the one that the tape sees."""
    for j in range(s.n):
        s.registers[s.first_parameter + j] = s.tried_theta[0, j] = theta[0, j]


def evaluate_kept(s: State, slot: int) -> int:
    """Set φ, y and `kept_residual` for a row, about the θ that is being tried. Returns 1 if all is finite."""
    for feature in range(s.feature_count):
        s.registers[s.feature_registers[feature]] = s.kept_samples[slot, FEATURES + feature]
    run(s, s.model_start, s.row_stop)
    s.kept_residual = s.registers[s.residual_register] + s.kept_samples[slot, SHIFT]
    s.y[0] = linearised_row(s, s.tiled.tried_theta) + s.kept_samples[slot, SHIFT]
    squares = s.y[0] * s.y[0]
    for j in range(s.n):
        squares += s.phi[j] * s.phi[j]
    return squares < 1e140


@inline
def freshness(s: State, slot: int) -> float:
    """What forgetting had left of a row's weight at the last check."""
    if not s.kept_leak:
        return 1.0
    return math.exp(-s.kept_leak * max(s.checked_at - s.kept_samples[slot, STAMP], 0.0))


@inline
def choose_slot(s: State, may_replace: bool) -> int:
    """Count a sample, and return where it is to be kept, or −1."""
    s.offered += 1.0
    if s.kept_count < KEPT:
        return int(s.kept_count)
    draw = s.offered * _DRAW - math.floor(s.offered * _DRAW)
    if not may_replace or (draw * s.offered >= KEPT and draw * MEMORIES >= KEPT * s.kept_leak):
        return -1
    return int(KEPT * (s.offered * _SLOT - math.floor(s.offered * _SLOT)))


def keep_sample(s: State, slot: int) -> int:
    filtered, first = s.lowpass_delay > 0 and s.updated > 0.0, (s.tiles + 1) * s.tile
    for feature in range(s.feature_count):
        if not abs(s.registers[s.feature_registers[feature]]) < 1e140:
            return 0
    for feature in range(s.feature_count):
        value = s.filtered_row[first + feature] if filtered else s.registers[s.feature_registers[feature]]
        s.kept_samples[slot, FEATURES + feature] = value
    s.kept_count = max(s.kept_count, slot + 1.0)
    s.kept_samples[slot, WEIGHT], s.kept_samples[slot, STAMP] = s.weight, s.offered
    s.kept_samples[slot, SHIFT] = 0.0
    # A function of filtered signals is not the filtered function. At a sane θ, this makes up for it.
    if filtered and s.curves_signals and s.responds_at_all:
        residual = s.y[0]
        for j in range(s.n):
            residual -= s.phi[j] * s.tried_theta[0, j]
        if call(s.evaluate_kept, s, slot):
            s.kept_samples[slot, SHIFT] = residual - s.kept_residual
    return 1
