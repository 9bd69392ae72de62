"""The other ways to follow a changing plant: auto, window, drift, the clock, resets, and robustness."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from perf import tracking
from rls_service import RLS
from tests.estimators.reference import THETA, base, textbook, weighted_fit


@pytest.mark.parametrize("seeds", [range(3), range(9101, 9106)], ids=str)
def test_tracking_scores_meet_their_targets(seeds):
    ratios = tracking.ratios(tracking.median_scores(tracking.scores_by_seed(seeds)))
    for name, limit in tracking.TARGETS.items():
        assert ratios[name] <= limit, name


def test_auto_is_least_squares_on_a_steady_plant_and_reports_its_memory():
    phi, y = base(5000)
    estimator = RLS(3, forgetting="auto")
    assert_allclose(estimator.run(phi, y).theta, THETA, atol=6e-4)
    assert estimator.memory == 5000

    assert_allclose(estimator.run(*base(30, 1, -THETA)).theta, -THETA, atol=0.02)
    assert estimator.memory < 40
    assert estimator.changes == 1


def test_auto_follows_each_of_several_outputs():
    before, after = np.array([THETA, 1e3 * THETA]), np.array([-THETA, 1e3 * THETA])
    estimator = RLS(3, outputs=2, forgetting="auto")
    estimator.run(*base(1000, 0, before))
    assert_allclose(estimator.run(*base(50, 1, after)).theta, after, atol=0.02)


@pytest.mark.parametrize("options", [{"forgetting": 0.99, "robust": True}, {"forgetting": "auto"}], ids=str)
def test_an_outlier_is_counted_and_a_lasting_step_followed(options):
    phi, y = base(400)
    y[200] += 1000
    estimator = RLS(3, **options)
    assert np.abs(estimator.run(phi, y, history=True).theta[100:] - THETA).max() < 0.01
    assert (estimator.outliers, estimator.changes, estimator.status) == (1, 0, "ok")
    assert estimator.noise_variance == pytest.approx(1e-4, rel=0.3)
    assert_allclose(estimator.run(*base(800, 1, 2 * THETA)).theta, 2 * THETA, atol=0.01)


@pytest.mark.parametrize("window", [3, 4, 25])
def test_a_window_is_the_fit_to_its_samples(window):
    phi, y = base(3000, noise=0.5)
    phi *= np.exp(4 * np.sin(np.arange(3000) / 50))[:, None]
    y[1000] = 1e12
    weights = np.random.default_rng(0).uniform(0.5, 2, 3000)
    history = RLS(3, window=window).run(phi, y, weights, history=True).theta
    for stop in range(window, 3000):
        rows = slice(stop - window, stop)
        expected = weighted_fit(phi[rows], y[rows], weights[rows])[0]
        assert_allclose(history[stop - 1], expected, atol=1e-7 * np.abs(expected).max())


def test_a_window_counts_samples_and_a_weight_of_zero_makes_it_count_rows():
    y = np.array([1, 1, 1, np.nan, np.nan, 7])
    assert RLS(1, window=3).run(np.ones((6, 1)), y).theta == pytest.approx([3])
    by_rows = RLS(1, window=3).run(np.ones((6, 1)), np.nan_to_num(y), weight=1.0 * np.isfinite(y))
    assert by_rows.theta == pytest.approx([7])


def test_a_window_is_still_exact_after_a_million_samples():
    phi, y = base(1_000_000)
    estimator = RLS(3, window=50)
    estimator.run(phi, y)
    theta, p = weighted_fit(phi[-50:], y[-50:])
    assert_allclose(estimator.theta, theta, rtol=1e-12)
    assert_allclose(estimator.covariance, p * np.sum((y[-50:] - phi[-50:] @ theta) ** 2) / 47, rtol=1e-8)


def test_a_huge_sample_leaves_a_window_without_trace():
    x = np.resize([-1.0, 0, 1, 2], 140)
    x[0] = 1e8
    history = RLS(2, window=20).run(np.c_[x, np.ones(140)], 2 * x + 3, history=True).theta
    assert_allclose(history[20:], np.tile([2, 3], (120, 1)), rtol=1e-12)


def test_a_window_holds_a_parameter_that_it_no_longer_sees():
    phi, y = base(400)
    y[200:] -= phi[200:, 1] * THETA[1]
    phi[200:, 1] = 0.0
    estimator = RLS(3, window=30)
    assert_allclose(estimator.run(phi, y).theta, THETA, atol=0.1)
    assert (estimator.status, estimator.unexcited) == ("unexcited", ("theta2",))


@pytest.mark.parametrize("drift", [1e-3, [1e-3, 0, 1e-5], np.outer([1, 2, 0], [1, 2, 0]) * 1e-3])
def test_drift_is_the_kalman_filter(drift):
    phi, y = base(200)
    estimator = RLS(3, drift=drift, P0=10)
    estimator.run(phi, y)
    full = drift if np.ndim(drift) == 2 else drift * np.eye(3)
    theta, p, _ = textbook(phi, y, np.zeros(3), 10 * np.eye(3), drift=full)
    assert_allclose(estimator.theta, theta)
    assert_allclose(estimator.P, p, atol=1e-12)


@pytest.mark.parametrize("guard", [True, False])
def test_memory_in_seconds_weights_samples_by_their_age(guard):
    phi, y = base(2000, noise=1.0)
    t = np.random.default_rng(0).exponential(0.1, 2000).cumsum()
    t[1950:] += 10
    estimator = RLS(3, memory_seconds=8, guard=guard)
    assert_allclose(
        estimator.run(phi, y, t=t).theta, weighted_fit(phi, y, np.exp((t - t[-1]) / 8))[0], atol=1e-9
    )


def test_time_running_backwards_adds_no_information():
    phi, y = base(100)
    backwards, still = RLS(3, memory_seconds=1), RLS(3)
    backwards.run(phi, y, t=-np.arange(100))
    still.run(phi, y)
    assert (np.diag(backwards.P) >= np.diag(still.P)).all()


def test_a_pause_of_a_year_does_not_let_the_next_samples_overwrite_theta():
    phi, y = base(503)
    estimator = RLS(3, memory_seconds=100)
    history = estimator.run(phi, y, t=np.r_[:500, 3e7 + np.arange(3)], history=True).theta
    assert np.abs(history[500:] - THETA).max() < 0.03


def test_a_reset_keeps_theta_and_leaves_ten_samples_for_each_parameter():
    estimator = RLS(3)
    theta, p = estimator.run(*base(3000)).theta, estimator.P
    for _ in range(3):
        estimator.reset_covariance()
        assert_array_equal(estimator.theta, theta)
        assert_allclose(estimator.P, 100 * p)
    assert_allclose(estimator.covariance, estimator.noise_variance * estimator.P)
    assert estimator.resets == 3


def test_a_reset_returns_to_the_prior():
    p0 = np.eye(3) + 0.5
    estimator = RLS(3, forgetting=0.98, P0=p0)
    theta = estimator.run(*base(300)).theta
    estimator.reset_covariance()
    assert_allclose(estimator.P, p0)
    phi, y = base(40, 1)
    assert_allclose(estimator.run(phi, y).theta, textbook(phi, y, theta, p0, 0.98)[0])


def test_repeated_resets_at_rest_do_not_wind_up():
    estimator = RLS(3, forgetting=0.99)
    estimator.run(*base(500))
    for _ in range(50):
        estimator.run(np.zeros((300, 3)), np.zeros(300))
        estimator.reset_covariance()
    assert np.trace(estimator.P) < 1


@pytest.mark.parametrize(
    ("options", "quiet_resets"),
    [
        ({"reset_every": 100}, 20),
        ({"reset_below_trace": 0.01}, 7),
        ({"reset_above_innovation": 6}, 0),
        ({"reset_on_change": True}, 0),
    ],
    ids=str,
)
def test_automatic_resets_let_theta_follow_a_jump(options, quiet_resets):
    estimator = RLS(3, **options)
    estimator.run(*base(2000))
    assert estimator.resets == quiet_resets
    assert_allclose(estimator.run(*base(1200, 1, 2 * THETA)).theta, 2 * THETA, atol=0.01)


screened = pytest.mark.parametrize(
    "options", [{"forgetting": 0.995, "robust": True}, {"forgetting": "auto"}], ids=str
)


@screened
def test_one_outlier_in_twenty_is_not_taken_for_a_jump(options):
    phi, y = base(20_000)
    y[100:] += 100 * (np.random.default_rng(3).random(19_900) < 0.05)
    assert np.abs(RLS(3, **options).run(phi, y, history=True).theta[100:] - THETA).max() < 0.01


@screened
def test_a_step_in_a_rare_regressors_parameter_is_followed(options):
    phi, y = base(30_000, theta=[1.0, 2.0, 0.0], noise=0.1)
    phi[:, 2] = np.random.default_rng(1).random(30_000) < 0.005
    y += phi[:, 2] * np.where(np.arange(30_000) < 10_000, 3, 8)
    assert RLS(3, **options).run(phi, y).theta[2] == pytest.approx(8, abs=0.3)


def test_late_samples_from_a_second_clock_forget_nothing_twice():
    estimator, k = RLS(3, memory_seconds=1), np.arange(2000)
    estimator.run(*base(2000), t=0.01 * k - 1.5 * (k % 2))
    assert estimator.memory == pytest.approx(100, rel=0.05)


def test_periodic_resets_to_a_prior_pause_at_rest():
    phi, y = base(10_000, theta=THETA)
    phi[1000:], y[1000:] = 1 + 0.002 * phi[1000:], THETA.sum() + y[1000:] - phi[1000:] @ THETA
    estimator = RLS(3, P0=100, reset_every=300)
    assert_allclose(estimator.run(phi, y).theta, THETA, atol=0.01)
    assert estimator.status == "unexcited"


def test_time_spent_frozen_is_forgotten_too():
    estimator, (phi, y) = RLS(3, memory_seconds=50), base(1010, 1, -THETA)
    estimator.run(*base(500), t=np.arange(500))
    estimator.freeze()
    estimator.run(phi[500:1000], y[500:1000], t=np.arange(500, 1000))
    estimator.resume()
    assert_allclose(estimator.run(phi[1000:], y[1000:], t=np.arange(1000, 1010)).theta, -THETA, rtol=0.7)
