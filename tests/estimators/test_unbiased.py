"""Instrumental variables, the correlation method and bias compensation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import butter, lfilter

from rls_service import ARX, BCLS, CORLS, IV
from tests.estimators.plants import AB, A, B, binary, closed_loop, errors, respond
from tests.offline.plants import with_gaps

METHODS = {
    "model": IV,
    "delayed": lambda *orders, **options: IV(*orders, instruments="delayed", **options),
    "corls": CORLS,
    "bcls": BCLS,
}


@pytest.fixture(params=METHODS)
def make(request):
    return METHODS[request.param]


@pytest.mark.parametrize("forgetting", [1.0, 0.995])
def test_delayed_inputs_solve_the_instrumental_equations(forgetting):
    u = binary(700)
    y, k = respond(u), np.arange(4, 700)
    phi, z = np.c_[-y[k - 1], -y[k - 2], u[k - 1], u[k - 2]], np.c_[u[k - 3], u[k - 4], u[k - 1], u[k - 2]]
    z *= forgetting ** (699 - k)[:, None]
    iv = IV(2, 2, instruments="delayed", forgetting=forgetting, guard=False)
    assert_allclose(iv.run(u, y).theta, np.linalg.solve(z.T @ phi, z.T @ y[k]), rtol=1e-8)


def test_bias_compensation_solves_its_eigenproblem():
    u = binary(5000)
    y, k = respond(u), np.arange(2, 5000)
    rows = np.c_[y[k], y[k - 1], y[k - 2], -u[k - 1], -u[k - 2]]
    values, vectors = np.linalg.eig(np.linalg.solve(rows.T @ rows, np.diag([1.0, 1, 1, 0, 0])))
    vector = vectors[:, values.argmax()].real
    assert_allclose(BCLS(2, 2).run(u, y).theta, vector[1:] / vector[0], atol=2e-3)


def test_intervals_cover_the_truth_under_sensor_noise(make):
    z, statuses = [], []
    for seed in range(60):
        u, estimator = binary(4000, seed), make(2, 2)
        estimator.run(u, respond(u, seed=seed))
        z.append(errors(estimator, AB))
        statuses.append(estimator.status)
    assert 0.88 < (np.array(z) < 1.96).mean() < 0.995
    # Delayed inputs are weak instruments, which leave many of these estimates too imprecise to confirm.
    assert statuses.count("ok") >= (30 if getattr(estimator.spec, "instruments", "") == "delayed" else 57)


def test_units_do_not_matter(make):
    u = binary(1000)
    y = respond(u)
    scaled = make(2, 2).run(u * 1e-8, y * 1e5).theta
    assert_allclose(scaled / [1, 1, 1e13, 1e13], make(2, 2).run(u, y).theta, atol=1e-6)


def test_a_noiseless_plant_with_gaps_and_levels_is_found_exactly(make):
    u = binary(1000)
    theta = make(2, 2, offset=True).run(with_gaps(u + 50), lfilter(B, A, u) + 100).theta
    assert_allclose(theta, [*AB, 100 * sum(A) - 50 * sum(B)], atol=1e-6)


def test_levels_far_from_zero(make):
    u = binary(5000)
    estimator = make(2, 2, offset=True)
    assert_allclose(estimator.run(u + 500, respond(u) - 3000).theta[:4], AB, atol=0.1)


@pytest.mark.parametrize("level", [0.0, 2.0])
@pytest.mark.parametrize("forgetting", [1.0, 0.995])
def test_long_rests_before_and_after(make, forgetting, level):
    rest = np.full(20_000, level)
    u = np.r_[rest, binary(3000), rest, binary(2000, 1)]
    history = make(2, 2, forgetting=forgetting).run(u, respond(u, level=0.1), history=True).theta
    assert np.abs(history[23_000:] - AB).max() < 0.25
    assert_allclose(history[-1], AB, atol=0.1)


def test_an_idle_input_does_not_stop_the_rest(make):
    u = binary(4000)
    estimator = make(1, [2, 1])
    y = lfilter(B, [1, -0.8], u) + np.random.default_rng(1).normal(0, 0.3, 4000)
    assert_allclose(estimator.run(np.c_[u, 0 * u], y).theta, [-0.8, 1, 0.5, 0], atol=0.05)
    assert "b1_u2" in estimator.unexcited


def test_set_theta_lasts(make):
    u = binary(1001)
    y, estimator = respond(u), make(2, 2)
    estimator.run(u[:-1], y[:-1])
    estimator.set_theta([-1.5, 0.7, 2, 0.5])
    estimator.update(u[-1], y[-1])
    assert estimator.theta[2] == pytest.approx(2, abs=0.05)


def test_the_setpoint_is_an_instrument_in_closed_loop():
    r, u, y = closed_loop(20_000, 0.2, [1, 0.9])
    iv, split = IV(1, 1, instruments="own"), IV(1, 1, instruments="own")
    iv.run(u, y, instrument=r)
    assert errors(iv, [-0.9, 0.5]).max() < 3
    assert iv.status == "ok"
    assert abs(ARX(1, 1).run(u, y).theta[0] + 0.9) > 0.1
    for k in range(len(y)):
        split.update(None, y[k], instrument=r[k])
        split.set_input(u[k])
    assert_allclose(split.theta, iv.theta)


def test_a_prefilter_and_a_prior():
    u = binary(4000)
    for iv in IV(2, 2, prefilter=butter(1, 0.3)), IV(2, 2, P0=100, theta0=[-1, 0, 1, 0]):
        iv.run(u, respond(u))
        assert errors(iv, AB).max() < 4


def test_what_makes_no_sense_is_refused_by_name():
    with pytest.raises(TypeError, match="instrument is missing"):
        IV(1, 1, instruments="own").update(1.0, 1.0)
    with pytest.raises(TypeError, match="no field 'instrument'"):
        IV(1, 1).update(1.0, 1.0, instrument=1.0)
    for make, options in [
        (IV, {"lower": 0}),
        (CORLS, {"lags": 1}),
        (BCLS, {"drift": 1}),
        (IV, {"window": 9}),
    ]:
        with pytest.raises(ValueError, match=next(iter(options))):
            make(1, 1, **options)
    with pytest.raises(ValueError, match="nb of at least 1"):
        IV(1, 0)


@pytest.mark.parametrize("forgetting", [1.0, 0.99])
@pytest.mark.parametrize("name", METHODS)
def test_standard_errors_hold_after_a_start_at_rest(name, forgetting):
    for seed in range(8):
        u = binary(12_000, seed)
        u[:3000] = 0
        estimator = METHODS[name](2, 2, offset=True, forgetting=forgetting)
        estimator.run(u + 100, respond(u, level=0.1, seed=seed) + 1000)
        assert errors(estimator, [*AB, 0])[:4].max() < 4
