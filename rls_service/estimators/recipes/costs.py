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


def replies_derive(spec: Spec) -> bool:
    """Whether `trusted` has derived quantities in every reply. A bank's built-ins would double its cost."""
    return spec.count is None or spec.derived is not None


def costs_of(spec: Spec, layout: Layout) -> Costs:
    n, count, values = spec.parameters, spec.count or 1, spec.parameters * spec.output_count
    factored = layout.recipe.factored
    # Holding every parameter, finding those that are undetermined, and drift each pass over U n times.
    passes = 0.05e-9 * n**3 * factored
    update = 60e-9 + 1e-9 * values + 0.1e-9 * n**2 * factored
    row = update * (2 if spec.window else 1) + passes * (spec.drift is not None)
    refit = update * (spec.window or 0)
    estimate = 100e-9 + 20e-9 * values + passes
    quantities = layout.settings.get("quantity_count", 0) * spec.output_count
    deriving = 4e-9 * len(layout.recipe.tape.instructions) * spec.output_count * bool(quantities)
    deriving += quantities * (100e-9 + 1e-9 * n * (n + layout.settings.get("mixing_rows", 0)))
    # Finding which of them are undetermined takes longer than their errors do.
    description = estimate + 2e-6 + 30e-9 * n * values + 10e-9 * layout.state_size + 10 * deriving
    estimate += deriving * replies_derive(spec)
    # Under coloured noise, each review derives the quantities too.
    review = deriving * ("measure_quantities" in layout.recipe.called)
    row += review / layout.settings["review_every"]
    sample = row + 1e-6 + passes + refit + review
    return Costs(count * row, count * sample, count * estimate, count * description)
