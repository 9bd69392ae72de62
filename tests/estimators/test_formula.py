"""Formulas that are linear in their parameters: exactness, derivatives, and logs as they really come."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from rls_service import RLS, Bank, Formula
from tests.public_data import public

AXIS, AXIS_NAMES = "force = M*d(q, 2) + Fv*d(q) + Fc*sign(d(q)) + bias", ["M", "Fv", "Fc", "bias"]
AXIS_TRUTH = np.array([5.0, 20.0, 3.0, -1.0])


def codes(estimator):
    return [reason.code for reason in estimator.reasons]


def axis(**options):
    return Formula(AXIS, AXIS_NAMES, **{"sample_time": 0.001, "bandwidth": 20} | options)


def moving_axis(seed=0, rows=20_000, step=1e-6, rest=None):
    """An encoder that counts in steps, far from its zero, and a noisy force. It may stand for a while."""
    rng, t = np.random.default_rng(seed), np.arange(rows) / 1000
    rates, phases = np.array([3.1, 7.3, 17.0]), rng.uniform(0, 6, 3)
    q = (np.sin(np.outer(t, rates) + phases) / rates).sum(axis=1) * 0.2
    if rest:
        pace = 1 - np.clip(np.minimum(t - rest[0], rest[1] - t) * 4, 0, 1)
        q = np.interp(np.cumsum(pace**2 * (3 - 2 * pace)) / 1000, t, q)
        q = lfilter(np.hanning(21) / 10, 1, q - q[0])
    speed = np.gradient(q, t)
    speed[abs(speed) < 1e-12] = 0
    force = np.c_[np.gradient(speed, t), speed, np.sign(speed), np.ones(rows)] @ AXIS_TRUTH
    return {"q": np.round((q + 100) / step) * step, "force": force + rng.normal(0, 0.5, rows)}


def part(table, rows):
    return {name: column[rows] for name, column in table.items()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"forgetting": 0.98},
        {"forgetting": "auto"},
        {"window": 40},
        {"drift": 1e-4},
        {"forgetting": 0.99, "robust": True},
        {"lower": 0.0, "upper": 1.5},
        {"theta0": [1, 1, 1], "P0": 10.0, "reset_every": 100},
    ],
    ids=str,
)
def test_a_linear_formula_is_rls(options):
    rng = np.random.default_rng(0)
    x, z, weight = rng.uniform(0.5, 2, (3, 600))
    y = 2 * x * z + np.log(z) + 0.5 + x + rng.normal(0, 0.05, 600)
    plain, formula = RLS(3, **options), Formula("y - x = c + z*(x*a) + b*ln(z)", ["a", "b", "c"], **options)
    expected = plain.run(np.c_[x * z, np.log(z), np.ones(600)], y - x, weight, history=True)
    result = formula.run({"x": x, "y": y, "z": z}, weight=weight, history=True)
    assert_allclose(result.theta, expected.theta, rtol=1e-8, atol=1e-9)
    assert_allclose(result.innovations, expected.innovations, atol=1e-9)
    assert_allclose(formula.stderr, plain.stderr, rtol=1e-6)
    assert formula.status == plain.status


def test_lags_refill_after_a_missing_value():
    u = np.random.default_rng(0).normal(size=200)
    y = lfilter([0, 0, 0.5], [1, -0.8], u)
    y[100] = np.nan
    plant = Formula("y = a*y[-1] + b*u[-2]", ["a", "b"])
    innovations = plant.run({"u": u, "y": y}).innovations
    assert np.flatnonzero(np.isnan(innovations)).tolist() == [0, 1, 100, 101]
    assert_allclose(plant.theta, [0.8, 0.5])
    assert plant.predict() == pytest.approx(0.8 * y[-1] + 0.5 * u[-2])


@pytest.mark.parametrize("x", [0.0, -1.0, np.inf, None])
def test_a_domain_error_is_a_missing_sample(x):
    curve = Formula("y = a*log(x)", ["a"])
    curve.run({"x": [2, 3], "y": 2 * np.log([2, 3])})
    assert np.isnan(curve.update({"x": x, "y": 1.0}))
    assert (curve.samples, curve.rejected) == (2, 1)
    assert curve.theta == pytest.approx([2])


def test_a_wrong_signal_is_named_and_nothing_is_taken():
    line = Formula("y = a*speed", ["a"])
    with pytest.raises(ValueError, match=r"'speed' is missing \(is it 'Speed'\?\)"):
        line.update({"Speed": 1.0, "y": 1.0})
    with pytest.raises(ValueError, match="'load' is unknown"):
        line.update({"speed": 1.0, "y": 1.0, "load": 1.0})
    with pytest.raises((TypeError, ValueError), match="'speed'"):
        line.update({"speed": "fast", "y": 1.0})
    with pytest.raises(ValueError, match="'y' has 3 rows, and 'speed' has 2"):
        line.run({"speed": [1, 2], "y": [1, 2, 3]})
    assert line.samples + line.rejected == 0


def test_a_data_frame_may_hold_other_columns():
    frame = pd.DataFrame({"when": pd.date_range("2020", periods=3), "motor speed": [1, 2, 3], "y": [2, 4, 6]})
    assert_allclose(Formula("y = a*`motor speed`", ["a"]).run(frame).theta, [2])


def test_a_bank_shares_a_signal():
    current = np.random.default_rng(0).normal(size=50)
    pack = Bank(Formula("V = ocv + R*I", ["ocv", "R"]), 3)
    pack.run({"I": current, "V": 3.7 + np.outer(current, [0.01, 0.02, 0.03])})
    assert_allclose(pack.theta, [[3.7, 0.01], [3.7, 0.02], [3.7, 0.03]])
    assert_allclose(pack.predict({"I": 2.0}), [3.72, 3.74, 3.76])


@pytest.mark.parametrize(
    "options", [{"bandwidth": None}, {}, {"bandwidth": 100}, {"forgetting": "auto"}], ids=str
)
def test_the_emps_axis_gives_its_published_mass_and_frictions(options):
    record = scipy.io.loadmat(public("records/DATA_EMPS.mat"), squeeze_me=True)
    estimator = axis(**options)
    estimator.run({"q": record["qm"], "force": record["gtau"] * record["vir"]})
    assert_allclose(estimator.theta[:3], [95.1089, 203.5034, 20.3935], rtol=0.02)
    assert estimator.status == "ok"


def test_intervals_hold_although_the_filter_colours_the_noise():
    covered = []
    for seed in range(100):
        estimator = axis()
        estimator.run(moving_axis(seed, 5000))
        covered.append(abs(estimator.theta - AXIS_TRUTH) < 1.96 * estimator.stderr)
    assert 0.9 <= np.mean(covered) <= 0.99
    assert estimator.noise_variance == pytest.approx(0.25, rel=0.3)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_derivative_has_no_lag_against_the_other_terms(order):
    t = np.arange(3000) / 100
    x, y = np.sin(2 * t), 3 * 2**order * np.sin(2 * t + order * np.pi / 2)
    estimator = Formula(f"y = a*d(x, {order})", ["a"], sample_time=0.01, bandwidth=2)
    innovations = estimator.run({"x": x + 50, "y": y}).innovations
    assert estimator.theta == pytest.approx([3], rel=1e-3)
    assert abs(innovations[-100:]).max() < 1e-6


def test_options_count_samples_whatever_the_filter():
    table = moving_axis()
    for options in ({"forgetting": 0.999}, {"window": 1000}, {"memory_seconds": 1.0}):
        estimator = axis(**options)
        estimator.run(table, t=np.arange(20_000) / 1000)
        assert estimator.memory == pytest.approx(1000, rel=0.03)
    estimator = axis(forgetting=0.999)
    estimator.set_forgetting(0.9995)
    assert estimator.forgetting == 0.9995
    with pytest.raises(ValueError, match="at this bandwidth, window"):
        axis(window=50)


@pytest.mark.parametrize("fault", ["missing", "lost", "weightless", "glitch", "long gap"])
def test_a_fault_in_a_signal_is_not_smeared_into_theta(fault):
    table, t, weight = moving_axis(), np.arange(20_000) / 1000, np.ones(20_000)
    some, kept = np.random.default_rng(1).random(20_000) < 0.02, np.ones(20_000, bool)
    if fault == "missing":
        table["q"][some] = np.nan
    elif fault == "lost":
        kept = ~some
    elif fault == "weightless":
        table["q"][some], weight[some] = 0.0, 0.0
    elif fault == "glitch":
        table["q"][[7000, 15_001, 18_002]] = 0.0
    else:
        kept[15_000:16_500] = False
    estimator = axis(forgetting=0.9998)
    estimator.run(part(table, kept), weight=weight[kept], t=t[kept])
    assert_allclose(estimator.theta[:3], AXIS_TRUTH[:3], rtol=0.03)
    assert estimator.status == "ok"


@pytest.mark.parametrize("forgetting", [0.999, "auto"])
def test_a_rest_loses_nothing(forgetting):
    table, estimator = moving_axis(rows=60_000, rest=(10, 55)), axis(forgetting=forgetting)
    estimator.run(part(table, slice(54_000)))
    assert estimator.status == "unexcited"
    assert_allclose(estimator.theta[:3], AXIS_TRUTH[:3], rtol=0.1)
    estimator.run(part(table, slice(54_000, None)))
    assert estimator.status == "ok"


@pytest.mark.parametrize("step", [1e-6, 1e-4, 3e-4, 1e-3])
@pytest.mark.parametrize("bandwidth", [5, 20, 50, 200])
def test_a_mass_that_a_coarse_encoder_shrinks_is_never_ok(step, bandwidth):
    estimator = axis(bandwidth=bandwidth)
    estimator.run(moving_axis(step=step))
    error = abs(estimator.theta[0] / AXIS_TRUTH[0] - 1)
    assert estimator.status != "ok" or error < 0.15
    assert estimator.status == "ok" or error > 0.02
    if error > 0.3:
        assert "M" in {each.code: each.parameters for each in estimator.reasons}["noisy_derivative"]


@pytest.mark.parametrize("noise", [0.001, 0.01, 0.05])
@pytest.mark.parametrize("bandwidth", [0.005, 0.02, 0.1])
def test_a_time_constant_under_sensor_noise_is_right_or_not_ok(noise, bandwidth):
    rng, pole = np.random.default_rng(0), np.exp(-1 / 40)
    u = 50 + np.repeat(rng.choice([-1.0, 1.0], 100), 100)
    y = 20 + lfilter([0, 0.7 * (1 - pole)], [1, -pole], u - 50) + rng.normal(0, noise, 10_000)
    heater = Formula(
        "tau*d(T) + T = K*u + ambient", ["tau", "K", "ambient"], sample_time=1, bandwidth=bandwidth
    )
    heater.run({"u": u, "T": y})
    error = abs(heater.theta[:2] / [40, 0.7] - 1).max()
    assert heater.status != "ok" or error < 0.15
    assert heater.status == "ok" or error > 0.02


def stepped_lag(seed=0, rows=10_000, rest=0):
    """u and y of a lag with a time constant of 5 s and a gain of 2, every 0.1 s."""
    u = np.r_[np.zeros(rest), np.repeat(np.random.default_rng(seed).uniform(-1, 1, rows // 125), 125)]
    return u, lfilter([2, 2], [101, -99], u)


def lag(**options):
    return Formula("tau*d(y) + y = K*u", ["tau", "K"], sample_time=0.1, **options)


@pytest.mark.parametrize("noise", ["smoothed", "quantised", "ripple"])
def test_noise_of_any_colour_that_shrinks_a_time_constant_is_named(noise):
    (u, y), white = stepped_lag(), np.random.default_rng(1).normal(0, 0.2, 10_000)
    y = {
        "smoothed": y + lfilter([0.3], [1, -0.7], white),
        "quantised": np.round(4 * y) / 4,
        "ripple": y + 0.05 * np.sin(0.19 * np.arange(10_000)),
    }[noise]
    wide, narrow = lag(), lag(bandwidth=0.05)
    wide.run({"u": u, "y": y})
    assert wide.theta[0] < 4.25
    assert "noisy_derivative" in codes(wide)
    assert narrow.run({"u": u, "y": y}).theta == pytest.approx([5, 2], rel=0.1)


@pytest.mark.parametrize("timing", ["half", "slower", "milliseconds", "repeats", "sparse"])
def test_samples_off_their_pace_are_a_misfit_until_it_is_mended(timing):
    (u, y), t, estimator = stepped_lag(), np.arange(10_000) / 10, lag(forgetting=0.999)
    y = y + np.random.default_rng(1).normal(0, 0.005, 10_000)
    rows = np.repeat(np.arange(10_000), 1 + (np.arange(10_000) % 10 == 0) * (timing == "repeats"))
    seen = np.where((rows % 4 > 0) & (timing == "sparse"), np.nan, y[rows])
    estimator.run(
        {"u": u[rows], "y": seen},
        t=t[rows] * {"half": 0.5, "slower": 1.4, "milliseconds": 1e3}.get(timing, 1),
    )
    assert (estimator.status, estimator.trusted) == ("misfit", None)
    assert "wrong_timing" in codes(estimator)
    estimator.run({"u": u, "y": y}, t=1e7 + t + np.random.default_rng(2).uniform(-0.02, 0.02, 10_000))
    assert estimator.status == "ok"


def test_spikes_are_caught_early_and_while_the_filter_settles():
    (u, y), rng, estimator = stepped_lag(), np.random.default_rng(1), lag(robust=True)
    y = y + rng.normal(0, 0.01, 10_000)
    y[[100, *range(1000, 10_000, 500), *range(1020, 10_000, 500)]] += 5
    assert estimator.run({"u": u, "y": y}).theta == pytest.approx([5, 2], rel=0.02)
    assert estimator.outliers >= 37


def test_a_signal_of_zero_stays_zero_through_the_filter():
    estimator = lag()
    estimator.run({"u": np.zeros(1000), "y": np.exp(-np.arange(1000) / 50)})
    assert estimator.theta == pytest.approx([5, 0], rel=0.01)
    assert estimator.stderr[1] == np.inf


def test_units_change_nothing():
    table, metres, microns = moving_axis(), axis(forgetting=0.9995), axis(forgetting=0.9995)
    metres.run(table)
    microns.run({"q": table["q"] * 2.0**20, "force": table["force"] / 2.0**10})
    assert_allclose(microns.theta * 2.0 ** np.array([30, 30, 10, 10]), metres.theta, rtol=1e-9)
    assert_array_equal(codes(microns), codes(metres))
