"""Statuses, change alarms and intervals mean what they say."""

import numpy as np
import pytest
from scipy.signal import lfilter

from perf import calibration
from rls_service import RLS
from tests.estimators.reference import THETA, base
from tests.public_data import public


def test_warms_up_and_is_then_ok():
    estimator, statuses = RLS(3), []
    for row, output in zip(*base(100), strict=True):
        statuses.append(estimator.status)
        estimator.update(row, output)
    assert statuses == ["warming_up"] * 19 + ["ok"] * 81


def test_colour_that_does_no_harm_is_ok_and_widens_the_standard_errors():
    phi, _ = base(5000)
    phi[:, 0] = 1
    estimator = RLS(3)
    estimator.run(
        phi, phi @ THETA + lfilter([0.01], [1, -0.7], np.random.default_rng(1).standard_normal(5000))
    )
    assert estimator.status == "ok"
    classical = np.sqrt(estimator.noise_variance * estimator.P[0, 0])
    assert estimator.stderr[0] / classical == pytest.approx(np.sqrt(1.7 / 0.3), rel=0.35)


def test_more_noise_than_declared_is_a_misfit():
    estimator = RLS(3, noise_variance=1e-4)
    estimator.run(*base(500))
    assert estimator.status == "ok"
    estimator.run(*base(2000, noise=0.05))
    assert estimator.status == "misfit"


def test_a_jump_is_one_change_and_a_passing_misfit():
    estimator = RLS(3, forgetting=0.98)
    estimator.run(*base(1000))
    estimator.run(*base(40, 1, 2 * THETA))
    assert (estimator.changes, estimator.status) == (1, "misfit")
    estimator.run(*base(1000, 2, 2 * THETA))
    assert (estimator.changes, estimator.status) == (1, "ok")


@pytest.mark.parametrize(
    "options", [{}, {"forgetting": 0.95}, {"forgetting": "auto"}, {"window": 20}], ids=str
)
def test_noiseless_data_raise_no_alarm(options):
    estimator = RLS(3, **options)
    estimator.run(*base(50_000, noise=0.0))
    assert (estimator.changes, estimator.outliers, estimator.status) == (0, 0, "ok")


@pytest.mark.parametrize("name", calibration.OPTIONS)
def test_false_alarms_are_under_one_in_100_000_samples(name):
    changes, misfits = calibration.false_alarms(calibration.OPTIONS[name], members=64, rows=16_000)
    assert max(changes, misfits) < 1e-5


@pytest.mark.parametrize("name", calibration.OPTIONS)
@pytest.mark.parametrize("rows", [10, 50, 600])
def test_intervals_cover_the_truth(name, rows):
    confidence, prediction = calibration.coverage(calibration.OPTIONS[name], rows)
    assert 0.93 <= confidence <= 0.97
    assert 0.93 <= prediction <= 0.97


@pytest.mark.parametrize(("options", "rows"), [({"P0": 100}, 20), ({"forgetting": 0.98}, 150)], ids=str)
def test_intervals_cover_the_truth_after_a_reset(options, rows):
    assert 0.93 <= calibration.coverage(options, rows, reset_after=500)[0] <= 0.97


@pytest.mark.parametrize("noise", calibration.NOISES)
@pytest.mark.parametrize("options", [{}, {"forgetting": 0.99}], ids=str)
@pytest.mark.parametrize("rows", [200, 3000])
def test_intervals_cover_the_truth_under_other_noise(options, noise, rows):
    assert calibration.coverage_under(noise, options, rows, members=300) >= 0.9


def test_the_normalised_innovation_has_unit_variance():
    estimator, values = RLS(3, forgetting=0.9), []
    for row, output in zip(*base(5000), strict=True):
        estimator.update(row, output)
        values.append(estimator.normalised_innovation)
    assert np.var(values[100:]) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("options", [{}, {"forgetting": "auto"}, {"reset_on_change": True}], ids=str)
def test_finds_the_drop_in_the_nile(options):
    estimator, years = RLS(1, **options), []
    for year, volume in np.loadtxt(public("recursive/nile.csv"), delimiter=",", skiprows=1):
        estimator.update(1.0, volume)
        years += [year] * (estimator.changes - len(years))
    assert len(years) == 1
    assert 1899 <= years[0] <= 1913


@pytest.mark.parametrize("forgetting", [0.98, "auto"])
def test_a_change_is_not_ok_from_its_detection_until_theta_is_right(forgetting):
    estimator = RLS(3, forgetting=forgetting)
    estimator.run(*base(1000))
    for row, output in zip(*base(600, 1, 2 * THETA), strict=True):
        estimator.update(row, output)
        assert (
            estimator.status != "ok" or not estimator.changes or abs(estimator.theta - 2 * THETA).max() < 0.2
        )
    assert estimator.status == "ok"


def test_without_forgetting_a_jump_stays_a_misfit():
    estimator = RLS(3)
    estimator.run(*base(8000))
    estimator.run(*base(4000, 1, 2 * THETA))
    assert estimator.status == "misfit"


def test_a_bound_that_excludes_the_truth_is_a_misfit_and_widens_predictions():
    estimator = RLS(3, lower=-1)
    estimator.run(*base(500))
    phi, y = base(500, 1)
    low, high = estimator.prediction_interval(phi)
    assert estimator.status == "misfit"
    assert np.mean((low < y) & (y < high)) > 0.93


@pytest.mark.parametrize("options", [{"drift": [0, 0, 1e-3]}, {"outputs": 2}], ids=str)
def test_white_regressors_are_ok_beside_a_fixed_parameter_or_a_dead_output(options):
    estimator, (phi, y) = RLS(3, **options), base(20_000)
    estimator.run(phi, np.c_[0 * y, y] if "outputs" in options else y)
    assert estimator.status == "ok"


def test_standard_errors_do_not_shrink_without_information():
    estimator = RLS(3, forgetting=0.98)
    estimator.run(*base(500))
    before = estimator.stderr
    estimator.run(*base(1000, 1), weight=0.0)
    assert (estimator.stderr >= before).all()
    estimator.run(np.ones((5000, 3)), np.full(5000, THETA.sum()))
    assert (estimator.stderr > 0.5 * before).all()


def test_a_frozen_estimator_still_normalises_its_innovations():
    estimator = RLS(3, noise_variance=1e-4)
    estimator.run(*base(500))
    estimator.freeze()
    estimator.update([0, 0, 0], 0.07)
    assert estimator.normalised_innovation == pytest.approx(7)
