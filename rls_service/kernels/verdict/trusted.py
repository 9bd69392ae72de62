"""The last estimate that was confirmed."""

import math

from ...status import OK
from ..native.fields import COUNT, Section, scratch, settings, switches
from ..native.jit import inline
from ..native.simd import Value, anywhere, where
from ..native.state import State, call
from .uncertainty import variance_scale

TRUSTED = Section("trusted", 1)
FIELDS = (
    TRUSTED.state("trusted_samples", limits=COUNT),  # 0 while there is none
    TRUSTED.state("trusted_theta", "outputs", "n"),
    TRUSTED.state("trusted_variance", "outputs", "n"),
)

switches("keeps_covariance", "find_mixing")
settings("mixing_rows", only_if="keeps_covariance")

# The factors of the whole covariance, which derived.py explains. Copying them costs far less than using them.
COVARIANCE = Section("trusted covariance", 1)
COVARIANCE_FIELDS = (
    COVARIANCE.state("trusted_scales", "outputs", "n", start=math.nan, only_if="keeps_covariance"),  # S²
    COVARIANCE.state("trusted_mixing", "mixing_rows", "n", only_if="keeps_covariance"),
    COVARIANCE.state("trusted_d", "n", only_if="keeps_covariance"),
    COVARIANCE.state("trusted_U", "triangle", only_if="keeps_covariance"),
    scratch("mixing", "mixing_rows", "n", only_if="keeps_covariance"),
)


@inline
def _keep_factors(s: State, ok: Value) -> None:
    v = s.tiled
    if s.find_mixing:
        call(s.find_mixing, s)
    for t in range(s.tiles):
        v.trusted_d[t] = where(ok, v.d[t], v.trusted_d[t])
        for row in range(s.mixing_rows):
            v.trusted_mixing[row, t] = where(ok, v.mixing[row, t], v.trusted_mixing[row, t])
    for piece in range(s.triangle // s.tile):
        v.trusted_U[piece] = where(ok, v.U[piece], v.trusted_U[piece])


@inline
def trust(s: State, was_ok: Value) -> None:
    """What is trusted is θ from a review ago, which the samples after it have confirmed as well."""
    v = s.tiled
    ok, was_ok = s.verdict == OK, was_ok & (s.last_samples > 0.0)
    s.trusted_samples = where(ok, where(was_ok, s.last_samples, s.samples), s.trusted_samples)
    for output in range(s.outputs):
        for t in range(s.tiles):
            confirmed = where(was_ok, v.last_theta[output, t], v.theta[output, t])
            scale = variance_scale(s, output, t)
            v.trusted_theta[output, t] = where(ok, confirmed, v.trusted_theta[output, t])
            v.trusted_variance[output, t] = where(
                ok, scale * v.theta_variance[t], v.trusted_variance[output, t]
            )
            if s.keeps_covariance:
                v.trusted_scales[output, t] = where(ok, scale, v.trusted_scales[output, t])
            v.last_theta[output, t] = v.theta[output, t]
    s.last_samples = s.samples
    if s.keeps_covariance and anywhere(ok):
        _keep_factors(s, ok)
