"""Seeded samples for trying the service."""

import numpy as np

THETA = np.array([1.0, -2.0, 0.5])
SPEC = {"model": "rls", "n": 3, "forgetting": 0.99}
ARX_SPEC = {"model": "arx", "na": 1, "nb": 1, "nk": 1}


def regression(rows, seed=0):
    random = np.random.default_rng(seed)
    phi = random.normal(size=(rows, 3))
    return phi, phi @ THETA + 0.01 * random.normal(size=rows)


def plant(rows, seed=0):
    """y(k) = 0.9 y(k−1) + 0.5 u(k−1), without noise."""
    u, y = np.random.default_rng(seed).choice([-1.0, 1.0], rows), np.zeros(rows)
    for k in range(1, rows):
        y[k] = 0.9 * y[k - 1] + 0.5 * u[k - 1]
    return u, y


def local(spec=SPEC):
    """The estimator that a server would build, on the same compiled code."""
    from rls_service.estimators import build
    from rls_service.spec import parse_spec

    return build(parse_spec(spec))
