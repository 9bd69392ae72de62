"""The scalar update is the matrix-inversion lemma, and the vector one is the scalar one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rls_service import Bank
from rls_service.estimators import build
from rls_service.kernels.core.textbook import bierman_update
from rls_service.spec import parse_spec
from tests.estimators.reference import base, textbook

pytestmark = pytest.mark.quick


def by_scalars(phi, y, weights, forgetting):
    n = phi.shape[1]
    theta, unit, d = np.zeros(n), np.eye(n), np.full(n, 10.0)
    innovations = [
        bierman_update(theta, unit, d, *row, forgetting) for row in zip(phi, y, weights, strict=True)
    ]
    return theta, unit, d, innovations


def test_the_scalar_update_is_the_lemma():
    phi, y = base(40)
    theta, unit, d, innovations = by_scalars(phi, y, np.ones(40), 0.95)
    expected = textbook(phi, y, np.zeros(3), 10 * np.eye(3), 0.95)
    for found, wanted in zip((theta, unit * d @ unit.T, innovations), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("count", [None, 8])
@pytest.mark.parametrize("n", [1, 3, 4, 5, 9, 14])
def test_the_vector_update_is_the_scalar_one(n, count):
    phi, y = base(24, n, np.arange(n), noise=1.0)
    weights = np.random.default_rng(n).uniform(0.1, 3, 24)
    theta, unit, d, innovations = by_scalars(phi, y, weights, 0.95)
    estimator = build(parse_spec({"n": n, "P0": 10, "forgetting": 0.95, "guard": False}))
    if count:
        estimator = Bank(estimator, count)
        phi, y, weights = (np.repeat(each[:, None], count, axis=1) for each in (phi, y, weights))
    assert_allclose(estimator.run(phi, y, weights).innovations.T - innovations, 0, atol=1e-11)
    stored = estimator.snapshot().arrays()
    for name, wanted in {"theta": theta, "U": unit[np.triu_indices(n, 1)], "d": d}.items():
        assert_allclose(stored[name] - wanted, 0, atol=1e-11, err_msg=name)
