"""What users may pass, what is a missing sample, and what is refused."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rls_service import RLS
from tests.estimators.reference import base

ROW = np.array([1.0, 2.0, 3.0])


def trained(**options):
    estimator = RLS(3, **options)
    estimator.run(*base(40))
    return estimator


def learned(estimator):
    arrays = estimator.snapshot().arrays()
    counting = ("rejected", "missed", "missed_at", "innovation")
    return {name: array.tobytes() for name, array in arrays.items() if name not in counting}


@pytest.mark.parametrize(
    "phi",
    [
        [1, 2, 3],
        (1.0, 2, np.float32(3)),
        range(1, 4),
        ROW.astype(np.float32),
        ROW.astype(int),
        ROW.astype(">f8"),
        ROW[:, None],
        np.array([3.0, 0, 2, 0, 1])[::-2],
        np.frombuffer(b"\0" + ROW.tobytes(), offset=1),
        pd.Series(ROW),
        pl.Series(ROW),
    ],
    ids=lambda phi: f"{type(phi).__name__}-{getattr(phi, 'dtype', '')}",
)
@pytest.mark.parametrize("y", [4, np.float32(4), np.array([4.0])], ids=type)
def test_any_sequence_of_numbers_is_a_regressor(phi, y):
    innovation = trained().update(phi, y)
    assert type(innovation) is float
    assert innovation == trained().update(ROW, 4.0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2], 1), r"phi must have shape \(3,\), not \(2,\)"),
        ((1.0, 1), "phi must have shape"),
        ((np.ones(4), 1), "phi must have shape"),
        ((b"123", 1), "phi has 3 bytes"),
        ((None, 1), "phi is missing"),
        ((["1", 2, 3], 1), "phi must hold numbers, not str"),
        (([True, 2, 3], 1), "phi must hold numbers, not bool"),
        (([1j, 2, 3], 1), "phi must hold numbers, not complex"),
        (([10**400, 2, 3], 1), "phi holds an integer too large"),
        (([[1, 2], 3], 1), "phi has rows of different lengths"),
        ((ROW, None), "y must hold numbers"),
        ((ROW, [1, 2]), "y must have shape"),
        ((ROW, 1, -1), "weight must not be negative"),
        ((ROW, 1, 1, "now"), "t must hold numbers"),
    ],
)
def test_a_wrong_sample_is_refused_and_changes_nothing(arguments, cause):
    estimator = trained()
    before = estimator.snapshot()
    with pytest.raises((ValueError, TypeError), match=cause):
        estimator.update(*arguments)
    assert estimator.snapshot() == before


def test_a_wrong_block_is_refused_whole():
    estimator, (phi, y) = trained(), base(10)
    before = estimator.snapshot()
    for arguments in [(phi, y[:9]), (phi.T, y), (phi, y, np.r_[np.ones(9), -1]), (phi, y, None, y[:9])]:
        with pytest.raises(ValueError, match="must"):
            estimator.run(*arguments)
    with pytest.raises(TypeError, match="no field 'wieght'"):
        estimator.run(phi, y, wieght=y)
    assert estimator.snapshot() == before


def test_a_clock_needs_the_time():
    with pytest.raises(TypeError, match="t is missing"):
        RLS(3, memory_seconds=1).update(ROW, 1.0)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -1e200])
@pytest.mark.parametrize("place", ["phi", "y", "weight"])
@pytest.mark.parametrize("rows", [0, 2, 40])
@pytest.mark.parametrize(
    "options", [{"forgetting": 0.9}, {"forgetting": "auto"}, {"window": 9, "lower": 0}], ids=str
)
def test_a_missing_sample_is_counted_and_leaves_no_trace(bad, place, rows, options):
    estimator = RLS(3, **options)
    estimator.run(*base(rows))
    before = learned(estimator)
    sample = {"phi": ROW, "y": 1.0} | {place: {"phi": [1, bad, 3], "y": bad, "weight": bad * bad}[place]}
    assert math.isnan(estimator.update(**sample))
    assert (estimator.samples, estimator.rejected) == (rows, 1)
    assert learned(estimator) == before


def test_extreme_samples_never_leave_nan_behind():
    rng = np.random.default_rng(0)
    choices = [
        {},
        {"forgetting": 0.5},
        {"forgetting": 0.01, "guard": False},
        {"forgetting": "auto"},
        {"window": 5},
    ]
    for options in [
        *choices,
        {"drift": 1e3},
        {"robust": True},
        {"lower": -1, "upper": 1},
        {"reset_every": 7},
    ]:
        for reach in (30, 100, 300):
            estimator = RLS(3, **options)
            phi, y = base(3000, int(rng.integers(1000)))
            phi *= 10 ** (rng.uniform(-reach, reach, phi.shape) * (rng.random(phi.shape) < 0.1))
            y *= 10 ** (rng.uniform(-reach, reach, y.shape) * (rng.random(y.shape) < 0.1))
            assert np.isfinite(estimator.run(phi, y, history=True).theta).all(), (options, reach)
            for name, array in estimator.snapshot().arrays().items():
                assert name == "innovation" or not np.isnan(array).any(), (options, reach, name)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_columns_name_the_parameters_and_are_matched_by_name(table):
    phi, y = base(50)
    estimator = RLS(3)
    estimator.run(table(dict(zip("abc", phi[:25].T, strict=True))), y[:25])
    estimator.run(table(dict(zip("cba", phi[25:, ::-1].T, strict=True))), y[25:])
    assert estimator.names == ("a", "b", "c")
    assert_allclose(list(estimator.parameters.values()), RLS(3).run(phi, y).theta)
    assert estimator.predict(pd.Series({"c": 0.0, "b": 0.0, "a": 1.0})) == estimator.parameters["a"]
    with pytest.raises(ValueError, match="lack 'c'"):
        estimator.run(table(dict(zip("bad", phi.T, strict=True))), y)


def test_a_nullable_table_has_missing_samples():
    frame = pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": [True, False, False]})
    assert_array_equal(np.isnan(RLS(2).run(frame, [1, 2, 3]).innovations), [False, True, False])


def test_commands_refuse_what_they_cannot_do():
    estimator = trained(lower=-3)
    for command, value, cause in [
        (estimator.set_theta, [1, 2], "theta must have shape"),
        (estimator.set_theta, [1, math.nan, 3], "theta must hold finite"),
        (estimator.set_theta, [1, -4, 3], "between lower and upper"),
        (estimator.set_forgetting, 0, "forgetting must be"),
        (estimator.set_forgetting, "auto", "auto"),
        (RLS(3, window=5).set_forgetting, 0.9, "can't be combined with window"),
        (RLS(3, window=5).reset_covariance, None, "window"),
        (estimator.set_input, 1.0, "has no input"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            command(value)


def test_set_theta_and_set_forgetting_take_effect_at_the_next_sample():
    estimator = trained()
    p = estimator.P
    estimator.set_theta([1, 1, 1])
    estimator.set_forgetting(0.5)
    assert estimator.update(np.zeros(3), 7.0) == 7.0
    assert_allclose(estimator.P, 2 * p)
    assert estimator.update(ROW, 7.0) == 1.0
