import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular, toeplitz

from rls_service import offline
from tests.nist import LINEAR, digits, linear_problem


def problem(rows=50, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, X @ [1, -2, 0.5] + 4 + rng.normal(0, 0.1, rows)


@pytest.mark.parametrize("name", LINEAR)
def test_nist(name):
    X, y, theta, deviations = linear_problem(name)
    Q, R = np.linalg.qr(X)
    fit = offline.lstsq(X, y)
    assert fit.rank == len(theta)
    assert digits(fit.theta, theta) >= max(digits(solve_triangular(R, Q.T @ y), theta) - 1, 7)
    assert digits(fit.stderr, deviations) >= 7


@pytest.mark.parametrize(
    ("name", "certified"), [("Longley", 0.995479004577296), ("NoInt1", 0.999365492298663)]
)
def test_r_squared_is_about_the_mean_only_with_a_constant(name, certified):
    assert offline.lstsq(*linear_problem(name)[:2]).r_squared == pytest.approx(certified, abs=1e-12)


def test_the_line_through_three_points():
    assert_allclose(offline.lstsq([0, 1, 2], [2, 2, 3], intercept=True).theta, [1 / 2, 11 / 6])
    assert_allclose(offline.polyfit([0, 1, 2], [2, 2, 3], 1).theta, [1 / 2, 11 / 6])


def test_weighted_fit_matches_the_formulas():
    X, y = problem()
    w = np.linspace(0, 3, 50)
    fit = offline.lstsq(X, y, w)
    P = np.linalg.inv(X.T * w @ X)
    residuals = y - X @ P @ (X.T * w) @ y
    assert_allclose(fit.residuals, residuals)
    assert_allclose(fit.covariance, P * (w @ residuals**2) / (49 - 3))
    assert_allclose(fit.leverages, np.diag(X @ P @ X.T) * w)
    assert (fit.rows, fit.skipped) == (49, 1)


def test_markov_fit_matches_the_formulas_with_a_row_missing():
    X, y = problem()
    R = toeplitz(0.8 ** np.arange(50))
    y[7] = np.nan
    fit = offline.lstsq(X, y, noise_covariance=R)
    keep = np.isfinite(y)
    gain = X[keep].T @ np.linalg.inv(R[keep][:, keep])
    assert_allclose(fit.covariance, np.linalg.inv(gain @ X[keep]))
    assert_allclose(fit.theta, fit.covariance @ gain @ y[keep])
    variances = np.linspace(1, 2, 50)
    diagonal, full = (offline.lstsq(X, y, noise_covariance=each) for each in (variances, np.diag(variances)))
    assert_allclose(diagonal.stderr, full.stderr)


def test_several_outputs_are_rows_of_theta():
    X, y = problem()
    both, second = offline.lstsq(X, np.c_[y, y**2], intercept=True), offline.lstsq(X, y**2, intercept=True)
    for name in "theta", "stderr", "noise_variance", "r_squared", "covariance":
        assert_allclose(getattr(both, name)[1], getattr(second, name))
    assert_allclose(both.predict(X) + both.residuals, np.c_[y, y**2])


@pytest.mark.parametrize("rows", [50, 200_000])
def test_dependent_columns_are_named_and_get_the_least_norm(rows):
    X, y = problem(rows)
    X = np.c_[X, 10 * X[:, 0] - X[:, 1], np.zeros(rows), np.full(rows, 0.1), np.ones(rows)]
    fit = offline.lstsq(X, y)
    assert_allclose(fit.theta, np.linalg.lstsq(X, y)[0], atol=1e-9)
    assert (fit.rank, fit.dependent) == (4, ("x1", "x2", "x4", "x5", "x6", "x7"))
    assert np.isfinite(fit.stderr).tolist() == [False, False, True, False, False, False, False]
    assert fit.noise_variance == pytest.approx(fit.residuals @ fit.residuals / (rows - 4))


def test_fewer_rows_than_columns():
    fit = offline.lstsq([[1, 2, 3]], [14])
    assert_allclose(fit.theta, [1, 2, 3])
    assert np.isnan(fit.noise_variance)


def test_units_do_not_matter():
    X, y = problem()
    units = np.array([1e-30, 1, 1e30])
    assert_allclose(offline.lstsq(X * units, y).theta * units, offline.lstsq(X, y).theta)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, lambda d: pd.DataFrame(d).convert_dtypes()])
def test_frames_keep_their_names_and_nulls_are_missing(frame):
    table = frame({"speed": [0, 1, None, 2, 5], "load": [1.5, 0, 1, 4, 2], "y": [4, 3, 9, 13, 15]})
    fit = offline.lstsq(table[["speed", "load"]], table["y"], intercept=True)
    assert (fit.names, fit.skipped) == (("speed", "load", "intercept"), 1)
    assert_allclose(fit.theta, [2, 2, 1])
    assert_allclose(fit.predict(table[["load", "speed"]]), [4, 3, np.nan, 13, 15])


def test_float32_and_masked_arrays():
    y = np.ma.masked_equal([2, 4, -200], -200)
    assert offline.lstsq(np.float32([1, 2, 3]), y).theta.tolist() == [2.0]


def test_chunks_give_the_whole_fit():
    X, y = problem(20_000)
    y[::13] = np.nan
    w = np.linspace(1, 2, len(y))
    chunked, whole = offline.ChunkedLstsq(intercept=True), offline.lstsq(X, y, w, intercept=True)
    for part in np.split(np.arange(len(y)), [0, 1, 3, 9000]):
        chunked.add(X[part], y[part], w[part])
    for name in "theta", "stderr", "r_squared", "rows", "skipped":
        assert_allclose(getattr(chunked.fit(), name), getattr(whole, name))


def test_chunked_memory_is_flat():
    X, y = problem(5000)
    chunked = offline.ChunkedLstsq()
    tracemalloc.start()
    for _ in range(100):
        chunked.add(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes


def test_polyfit_keeps_filips_digits():
    X, y, theta, deviations = linear_problem("Filip")
    fit = offline.polyfit(X[:, 1], y, 10)
    assert digits(fit.theta[::-1], theta) > 12
    assert digits(fit.stderr[::-1], deviations) > 12


def test_polyfit_on_unix_times():
    seconds = np.arange(100.0)
    y = np.c_[(seconds - 40) ** 5, seconds]
    assert_allclose(offline.polyfit(1.8e9 + seconds, y, 5).predict(1.8e9 + seconds), y, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: offline.lstsq([1, 2], [1]), "X has 2 rows and y has 1"),
        (lambda: offline.lstsq([1j], [1]), "X must hold numbers, not complex"),
        (lambda: offline.lstsq(["a"], [1]), "X must hold numbers, not str"),
        (lambda: offline.lstsq([1], [np.nan]), "no rows"),
        (lambda: offline.lstsq([1], [1], [-1]), "negative"),
        (lambda: offline.lstsq([1], [1], [1], noise_covariance=[1]), "not both"),
        (lambda: offline.lstsq([1, 2], [1, 2], noise_covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: offline.lstsq([1, 2], [1, 2], noise_covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: offline.polyfit([1, 1, 2], [1, 2, 3], 2), "3 different values"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_import_stays_light():
    code = (
        "import sys, rls_service.offline; print(*{'numba', 'pandas', 'polars', 'control'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
