"""Roughly how long an estimator's work takes, so that a server can keep what is long off its loop."""

from typing import NamedTuple

from ...kernels.native.layout import Layout
from ...spec import Spec


class Costs(NamedTuple):
    """Seconds on a recent core, to within a few times. A bank's are for all its members."""

    row: float  # a usual sample in a block
    sample: float  # the slowest sample, or a command
    estimate: float  # reading θ, the status, `trusted` and `reasons`
    description: float  # `describe`, the covariance or a snapshot


def costs_of(spec: Spec, layout: Layout) -> Costs:
    n, count, values = spec.parameters, spec.count or 1, spec.parameters * spec.output_count
    factored = layout.recipe.factored
    # Holding every parameter, finding those that are undetermined, and drift each pass over U n times.
    passes = 0.05e-9 * n**3 * factored
    update = 60e-9 + 1e-9 * values + 0.1e-9 * n**2 * factored
    row = update * (2 if spec.window else 1) + passes * (spec.drift is not None)
    refit = update * (spec.window or 0)
    estimate = 100e-9 + 20e-9 * values + passes
    description = estimate + 2e-6 + 30e-9 * n * values + 10e-9 * layout.state_size
    return Costs(count * row, count * (row + 1e-6 + passes + refit), count * estimate, count * description)
