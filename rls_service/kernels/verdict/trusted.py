"""The last estimate that was confirmed."""

from ...status import OK
from ..native.fields import COUNT, Section
from ..native.jit import inline
from ..native.simd import Value, most, where
from ..native.state import State
from .noise import noise_variance
from .uncertainty import widening

TRUSTED = Section("trusted", 1)
FIELDS = (
    TRUSTED.state("trusted_samples", limits=COUNT),  # 0 while there is none
    TRUSTED.state("trusted_theta", "outputs", "n"),
    TRUSTED.state("trusted_variance", "outputs", "n"),
)


@inline
def trust(s: State, was_ok: Value) -> None:
    """What is trusted is θ from a review ago, which the samples after it have confirmed as well."""
    v = s.tiled
    ok, was_ok = s.verdict == OK, was_ok & (s.last_samples > 0.0)
    s.trusted_samples = where(ok, where(was_ok, s.last_samples, s.samples), s.trusted_samples)
    share = where(s.weight_sum > 0.0, most(s.weight_squares / s.weight_sum, 0.5), 1.0)
    for output in range(s.outputs):
        for t in range(s.tiles):
            confirmed = where(was_ok, v.last_theta[output, t], v.theta[output, t])
            variance = noise_variance(s, output) * share * v.theta_variance[t] * widening(s, output, t)
            v.trusted_theta[output, t] = where(ok, confirmed, v.trusted_theta[output, t])
            v.trusted_variance[output, t] = where(ok, variance, v.trusted_variance[output, t])
            v.last_theta[output, t] = v.theta[output, t]
    s.last_samples = s.samples
