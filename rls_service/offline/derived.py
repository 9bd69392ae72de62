"""Quantities derived from a fit's parameters, with standard errors by the delta method."""

import numpy as np

from rls_service.language.expression import evaluate, parameter
from rls_service.offline.linear import Fit
from rls_service.quantities import Derived
from rls_service.spec import Spec


def derived_of(fit: Fit, spec: Spec) -> Derived:
    """Those of a spec that has the fit's parameters. With several outputs, each has a value for each."""
    quantities, pairs = spec.quantities(), {}
    known = {parameter(position): values for position, values in enumerate(fit.theta.T)}
    is_open = np.isin(fit.names, fit.dependent)
    for (name, expression), slopes in zip(quantities.expressions.items(), quantities.slopes, strict=True):
        value, *found = evaluate([expression, *slopes.values()], known)
        direction = np.zeros(fit.theta.shape)
        for position, slope in zip(slopes, found, strict=True):
            direction[..., position] = slope
        with np.errstate(all="ignore"):
            variance = np.einsum("...i,...ij,...j->...", direction, fit.covariance, direction)
        stderr = np.where(direction[..., is_open].any(axis=-1), np.inf, np.sqrt(np.maximum(variance, 0)))
        pair = (np.where(np.isfinite(value), each, np.nan) for each in np.broadcast_arrays(value, stderr))
        pairs[name] = [each if each.ndim else float(each) for each in pair]
    return Derived.of(pairs)
