"""Recursive Gauss-Newton: certified answers, poor starts, and plants that rest, jump and drift."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

from perf.formulas import CURVES, NIST, live, nist_errors
from rls_service import Formula
from tests.estimators.test_formula import codes, stepped_lag
from tests.public_data import public, require_data


@pytest.mark.parametrize("name", NIST)
def test_nist_sets_of_lower_difficulty_are_met_from_both_starts(name):
    require_data()
    assert max(nist_errors(name, passes=5)) < 0.5


@pytest.mark.parametrize(
    ("formula", "within"),
    [
        ("x^2 + y^2 + z^2 = 2*(a*x + b*y + c*z) + r", 0.06),
        ("(x-a)^2 + (y-b)^2 + (z-c)^2 = r^2", 0.5),
        ("sqrt((x-a)^2 + (y-b)^2 + (z-c)^2) = r", 1.0),
    ],
)
def test_the_magnetometer_gives_its_centre_in_one_pass(formula, within):
    sphere = Formula(formula, ["a", "b", "c", "r"])
    text = public("records/magnetometer.txt").read_text().replace(",", " ")
    sphere.run(dict(zip("xyz", np.loadtxt(text.splitlines()).T, strict=True)))
    assert_allclose(sphere.theta[:3], [39.6, -89.9, 582.7], atol=within)


@pytest.mark.parametrize("bandwidth", [0.1, 0.2])
def test_a_real_cell_is_mostly_ok_and_then_physically_possible(bandwidth):
    record = scipy.io.loadmat(public("records/battery_us06.mat"), simplify_cells=True)["meas"]
    formula, names = "V = ocv + (R0 + R1)*I + tau*(R0*d(I) - d(V))", ["ocv", "R0", "R1", "tau"]
    cell, confirmed = Formula(formula, names, sample_time=0.1, bandwidth=bandwidth, forgetting=0.9995), []
    for volts, amps in zip(record["Voltage"], record["Current"], strict=True):
        cell.update({"V": volts, "I": amps})
        if cell.status == "ok":
            confirmed.append(cell.theta)
    assert len(confirmed) > 0.7 * len(record["Voltage"])
    assert (np.min(confirmed, axis=0) > [3.2, 0.015, 0.003, 0.1]).all()
    assert (np.max(confirmed, axis=0) < [4.2, 0.05, 0.05, 60]).all()


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("rows", [300, 5000])
def test_it_is_the_batch_fit_to_within_its_standard_error(name, rows):
    formula, curve, truth, span = CURVES[name]
    rng = np.random.default_rng(0)
    x = rng.uniform(*span, rows)
    y = curve(x, *truth) + rng.normal(0, 0.1 * curve(x, *truth).std(), rows)
    batch, covariance = curve_fit(curve, x, y, truth)
    estimator = Formula(formula, list("abc")[: len(truth)], theta0=np.multiply(truth, 0.8))
    estimator.run({"x": x, "y": y})
    assert (abs(estimator.theta - batch) < np.sqrt(covariance.diagonal())).all()
    assert_allclose(estimator.stderr, np.sqrt(covariance.diagonal()), rtol=0.5)


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize(
    ("life", "forgetting"),
    [
        ("poor start", 1.0),
        ("poor start", 0.995),
        ("rest", 0.99),
        ("rest", "auto"),
        ("start at rest", 1.0),
        ("start at rest", 0.99),
    ],
)
def test_it_ends_right_and_never_misleads(name, life, forgetting):
    for seed in range(4):
        outcome = live(name, life, forgetting, seed)
        assert (outcome.misleading, outcome.wrong, outcome.lost) == (0, False, False)
        assert outcome.ok > 0.3


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize(("life", "forgetting"), [("jump", 0.99), ("jump", "auto"), ("glitches", 0.99)])
def test_it_recovers_from_an_upset(name, life, forgetting):
    for seed in range(4):
        outcome = live(name, life, forgetting, seed)
        assert not outcome.wrong
        assert outcome.misleading < 0.05


def test_a_start_in_the_wrong_valley_is_never_ok():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3000)
    wave = Formula("y = a*sin(w*x) + b*x", ["a", "w", "b"], theta0=[1, 0.5, 0])
    wave.run({"x": x, "y": np.sin(40 * x) + x / 2 + rng.normal(0, 0.01, 3000)})
    assert codes(wave) == ["poor_fit"]
    wave.set_theta([1, 39.9, 0])
    wave.run({"x": x, "y": np.sin(40 * x) + x / 2 + rng.normal(0, 0.01, 3000)})
    assert_allclose(wave.theta, [1, 40, 0.5], rtol=0.01)
    assert wave.status == "ok"


def test_a_start_outside_the_domain_is_left():
    x = np.random.default_rng(0).uniform(0, 1, 1000)
    curve = Formula("y = a*log(b - 2*x - 1)", ["a", "b"])
    curve.run({"x": x, "y": 2 * np.log(4 - 2 * x)})
    assert_allclose(curve.theta, [2, 5], rtol=1e-3)


@pytest.mark.parametrize("forgetting", [1.0, 0.99])
def test_readings_outside_the_domain_are_missing_and_move_nothing(forgetting):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 6000)
    y = 2 * np.log(x + 1.5) + rng.normal(0, 0.1, 6000)
    failed = (rng.random(6000) < 0.1) | (abs(np.arange(6000) - 3500) < 500)
    x[failed & (np.arange(6000) > 5)] = -2.0
    curve = Formula("y = a*log(x + b)", ["a", "b"], forgetting=forgetting)
    thetas = curve.run({"x": x, "y": y}, history=True).theta
    assert abs(thetas[200:] / [2, 1.5] - 1).max() < 0.15
    assert (curve.status, curve.rejected) == ("ok", np.sum(x < 0))


@pytest.mark.parametrize("rest", [500, 15_000])
@pytest.mark.parametrize("forgetting", [1.0, 0.999])
def test_a_filtered_formula_that_starts_at_rest_is_soon_right(rest, forgetting):
    for seed in range(6):
        u, y = stepped_lag(seed, 4000, rest)
        plant = Formula("d(y) = (K*u - y)/tau", ["tau", "K"], sample_time=0.1, forgetting=forgetting)
        plant.run({"u": u, "y": y + np.random.default_rng(seed).normal(0, 0.02, len(y))})
        assert_allclose(plant.trusted.theta, [5, 2], rtol=0.05)
        assert (plant.stderr < [0.3, 0.1]).all()


@pytest.mark.parametrize("forgetting", [1.0, 0.99, "auto"])
def test_a_wild_start_leaves_no_trace_in_the_monitors(forgetting):
    formula, curve, truth, _ = CURVES["logistic"]
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = 10 * np.sin(np.arange(600) / rng.uniform(16, 50)) ** 2
        estimator = Formula(
            formula, list("abc"), theta0=truth * 3 ** rng.uniform(-1, 1, 3), forgetting=forgetting
        )
        estimator.run({"x": x, "y": curve(x, *truth) + rng.normal(0, 0.05, 600)})
        assert estimator.outliers < 60
        assert 0.001 < estimator.snapshot().arrays()["usual_variance"] < 0.01
        assert (estimator.trusted.stderr < 0.2).all()


@pytest.mark.parametrize("seed", [5, 7])
def test_a_rest_moves_no_wave_to_its_alias(seed):
    assert not live("wave", "rest", "auto", seed).lost


def test_a_reset_lets_go_of_the_kept_rows_too():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 5, 3000), rng.normal(0, 0.02, 3000)
    decay = Formula("y = a*exp(-b*x) + c", ["a", "b", "c"])
    decay.run({"x": x, "y": 3 * np.exp(-0.7 * x) + 0.5 + noise})
    decay.reset_covariance()
    decay.run({"x": x[:500], "y": 6 * np.exp(-2 * x[:500]) + 1 + noise[:500]})
    assert_allclose(decay.trusted.theta, [6, 2, 1], rtol=0.02)


@pytest.mark.parametrize("law", ["sqrt(max(x - b, 0))", "max(x - b, 0)^0.5"])
def test_a_root_of_zero_is_no_domain_error(law):
    x = np.random.default_rng(0).uniform(0, 5, 1000)
    weir = Formula(f"y = a*{law}", ["a", "b"])
    weir.run(
        {"x": x, "y": 2 * np.sqrt(np.maximum(x - 2, 0)) + np.random.default_rng(1).normal(0, 0.01, 1000)}
    )
    assert_allclose(weir.theta, [2, 2], rtol=0.01)
    assert weir.rejected == 0


@pytest.mark.parametrize("forgetting", [1.0, 0.9998])
def test_stribeck_friction_leaves_a_local_minimum_that_is_within_the_tolerance(forgetting):
    t, rates, sizes = np.arange(40_000)[:, None] / 1000, np.array([1.1, 2.9, 7]), np.array([0.1, 0.03, 0.005])
    q, speed = np.sin(t * rates) @ sizes, np.cos(t * rates) @ (sizes * rates)
    force = -5 * np.sin(t * rates) @ (sizes * rates**2) + 20 * speed
    force += (3 + 2 * np.exp(-((speed / 0.03) ** 2))) * np.sign(speed)
    formula = "f = M*d(q, 2) + Fv*d(q) + (Fc + (Fs - Fc)*exp(-(d(q)/vs)^2))*sign(d(q))"
    axis = Formula(
        formula, ["M", "Fv", "Fc", "Fs", "vs"], sample_time=0.001, bandwidth=10, forgetting=forgetting
    )
    axis.run({"q": q, "f": force + np.random.default_rng(0).normal(0, 0.1, 40_000)})
    assert_allclose(abs(axis.theta), [5, 20, 3, 5, 0.03], rtol=0.05)


def test_parameters_that_only_appear_as_a_product_are_never_ok():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    line = Formula("y = a*b*x", ["a", "b"])
    line.run({"x": x, "y": 6 * x + rng.normal(0, 0.1, 2000)})
    assert line.status != "ok"
    assert line.trusted is None
    assert line.theta.prod() == pytest.approx(6, rel=0.01)


def test_the_rate_of_a_term_that_is_absent_is_not_confirmed():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 5, (2, 3000))
    curve = Formula("y = c*z + a*exp(-b*x)", ["a", "b", "c"])
    curve.run({"x": x, "z": z, "y": 2 * z + rng.normal(0, 0.1, 3000)})
    assert curve.status != "ok"


def test_a_prediction_is_the_formula_at_theta():
    x = np.linspace(0, 5, 200)
    decay = Formula("y = a*exp(-b*x)", ["a", "b"])
    decay.run({"x": x, "y": 3 * np.exp(-0.7 * x) + np.random.default_rng(0).normal(0, 0.01, 200)})
    value = decay.predict({"x": [0.0, 2.0]})
    assert_allclose(value, decay.theta[0] * np.exp(-decay.theta[1] * np.array([0, 2])))
    low, high = decay.prediction_interval({"x": 2.0})
    assert high - low == pytest.approx(2 * 1.96 * 0.01, rel=0.15)
