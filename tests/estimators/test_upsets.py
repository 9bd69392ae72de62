"""Loads, dropouts and sparse data that once misled the status or locked in a wrong θ.

The plant is y(k) = 0.9·y(k−1) + 0.2·u(k−1), at u = 40 and y = 100.
"""

import numpy as np
import pytest
from scipy.signal import lfilter

from rls_service import ARMAX, ARX, OE, RLS, Fusion
from tests.estimators.test_trust import codes, line, normal, smooth, statuses, stepping, tracked

seeded = pytest.mark.parametrize("seed", range(4))


def steps(seed, stream, rows, hold=40):
    return np.repeat(np.random.default_rng([seed, stream]).uniform(-1, 1, rows // hold + 1), hold)[:rows]


def respond(u, gain=2.0):
    return 100 + lfilter([0, 0.1], [1, -0.9], gain * u)


def regulate(setpoint, load, noise):
    """u and y under PI control."""
    u, y, state, integral = np.zeros(len(load)), np.zeros(len(load)), 0.0, 0.0
    for k in range(len(load)):
        state = 0.9 * state + 0.2 * (u[k - 1] + load[k])
        y[k] = state + noise[k]
        integral += 0.1 * (setpoint[k] - y[k])
        u[k] = setpoint[k] - y[k] + integral
    return 40 + u, 100 + y


@seeded
@tracked
@pytest.mark.parametrize("hold", [200, 1000])
def test_repeated_loads_at_a_fixed_setpoint_leave_theta_and_the_trusted_estimate(seed, forgetting, hold):
    k, arx = np.arange(8000), ARX(1, 1, offset=True, forgetting=forgetting)
    u, y = regulate(
        steps(seed, 0, 8000) * (k < 2000),
        steps(seed, 1, 8000, hold) * (k > 2500),
        0.005 * normal(seed, 2, 8000),
    )
    assert np.mean(abs(arx.run(u, y, history=True).theta[2500:, 1] - 0.2) > 0.1) < 0.15
    assert arx.trusted.theta[1] == pytest.approx(0.2, rel=0.1)


@seeded
@pytest.mark.parametrize(("load", "forgetting"), [("tone", 0.99), ("slow", 0.99), ("slow", "auto")])
def test_a_regulator_that_only_answers_a_load_gets_no_trusted_estimate(seed, forgetting, load):
    loads = {"tone": 0.5 * np.sin(np.arange(4000) / 16), "slow": smooth(normal(seed, 1, 4000), 0.99)}
    arx = ARX(1, 1, offset=True, forgetting=forgetting)
    arx.run(*regulate(np.zeros(4000), loads[load], 0.005 * normal(seed, 2, 4000)))
    assert arx.trusted is None


@pytest.mark.parametrize("pole", [1.0, 1.05])
def test_an_unstable_plant_whose_setpoint_moves_is_confirmed(pole):
    setpoint, noise, u, y = steps(0, 0, 1000), 0.002 * normal(0, 1, 1000), np.zeros(1000), np.zeros(1000)
    for k in range(1, 1000):
        y[k] = pole * y[k - 1] + 0.2 * u[k - 1] + noise[k]
        u[k] = 2 * (setpoint[k] - y[k])
    arx = ARX(1, 1, offset=True)
    assert np.mean(statuses(arx, u, y)[20:] == "ok") > 0.9
    assert arx.trusted.theta[:2] == pytest.approx([-pole, 0.2], abs=0.005)


@pytest.mark.parametrize("seed", range(16))
def test_a_sensor_dropout_is_forgotten(seed):
    u, arx = steps(seed, 0, 8000), ARX(1, 1, offset=True, forgetting=0.99)
    y = respond(u) + 0.02 * normal(seed, 1, 8000)
    y[3000:3030] = 0
    arx.run(40 + u, y)
    assert arx.trusted.k > 7000
    assert arx.trusted.theta[1] == pytest.approx(0.2, rel=0.05)


@seeded
@pytest.mark.parametrize(("method", "orders"), [(ARMAX, (1, 1, 1)), (OE, (1, 1))])
def test_a_method_that_starts_again_on_a_faint_input_settles(seed, method, orders):
    u, estimator = (
        steps(seed, 0, 40_000) * stepping(40_000, 2000, 1, 0.1),
        method(*orders, offset=True, forgetting=0.99),
    )
    estimator.run(40 + u, respond(u, stepping(40_000, 4000, 2, 0.6)) + 0.0005 * normal(seed, 1, 40_000))
    assert estimator.trusted.model().dc_gain == pytest.approx(0.6, rel=0.05)


@pytest.mark.parametrize("forgetting", [1.0, 0.99])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_sentinel_in_both_signals_is_never_trusted(forgetting, rows):
    (phi, y), estimator = line(normal(0, 0, 8000), 2, 0.1 * normal(0, 1, 8000)), RLS(2, forgetting=forgetting)
    phi[3000 : 3000 + rows, 1] = y[3000 : 3000 + rows] = -9999
    estimator.run(phi[:2992], y[:2992])
    for k in range(2992, 8000, 16):
        estimator.run(phi[k : k + 16], y[k : k + 16])
        assert estimator.trusted.theta[1] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("forgetting", [0.99, 0.999])
@pytest.mark.parametrize(("period", "width"), [(1000, 10), (500, 1)])
def test_a_change_that_only_short_pulses_show_is_followed(forgetting, period, width):
    pulses = 1.0 * (np.arange(40_000) % period < width)
    phi, y = line(pulses, stepping(40_000, 6000, 2, 3), 0.02 * normal(0, 0, 40_000))
    assert RLS(2, forgetting=forgetting).run(phi, y).theta[1] == pytest.approx(3, rel=0.1)


@seeded
@tracked
def test_loud_noise_in_a_resting_regressor_does_not_drag_theta_far(seed, forgetting):
    x = stepping(12_000, 3000, normal(seed, 0, 12_000), 3)
    phi, y = line(x, 2, 0.02 * normal(seed, 1, 12_000))
    phi[:, 1] += 0.15 * normal(seed, 2, 12_000)
    assert RLS(2, forgetting=forgetting).run(phi, y).theta[1] == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("options", [{"memory_seconds": 5}, {"forgetting": 0.98}, {"drift": 1e-4}], ids=str)
@pytest.mark.parametrize("value", [1e4, 3.4e38])
def test_fusion_that_tracks_sets_a_wild_reading_aside(options, value):
    y, fusion = [1, 2] + 0.1 * normal(0, 0, 1200, 2), Fusion(2, **options)
    y[1000, 0] = value
    run = fusion.run(np.tile(np.eye(2), (1200, 1, 1)), y, noise=0.01, t=0.1 * np.arange(1200), history=True)
    assert abs(run.theta[100:] - [1, 2]).max() < 0.2
    assert fusion.outliers == 1


@pytest.mark.parametrize("forgetting", [1.0, 0.99, "auto"])
def test_an_input_that_never_moves_beside_one_that_does_is_named(forgetting):
    u, arx = steps(0, 0, 5000), ARX(1, [1, 1], [1, 1], offset=True, forgetting=forgetting)
    arx.run(np.c_[40 + u, 10 + 0.01 * normal(0, 1, 5000)], respond(u) + 0.005 * normal(0, 2, 5000))
    assert arx.trusted is None
    assert "no_variation" in codes(arx)
    assert "b1_u2" in arx.unexcited


def test_a_long_run_of_missing_samples_ends_ok_until_data_return():
    (phi, y), estimator = line(normal(0, 0, 1000), 2, 0.1 * normal(0, 1, 1000)), RLS(2)
    estimator.run(phi, np.where(np.arange(1000) % 10, np.nan, y))
    assert estimator.status == "ok"
    estimator.run(phi[:300], np.nan * y[:300])
    assert (estimator.status, codes(estimator)) == ("unexcited", ["no_samples"])
    estimator.run(phi[:100], y[:100])
    assert estimator.status == "ok"
