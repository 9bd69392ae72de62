"""Estimators, batch fits and models take and refuse the same numbers, in the same words."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rls_service import ARX, RLS, Bank, offline, signals
from rls_service.model import Model

X = [1.0, 2.0, 3.0, 4.0]


def by_call(y):
    """Four outputs in one sample, which the compiled reader sees first."""
    estimator = RLS(1, outputs=4)
    return estimator.update(1.0, y)


WAYS_IN = {
    "call": by_call,
    "block": lambda y: RLS(1).run(X, y).innovations,
    "bank": lambda y: Bank(RLS(1), 4).update(np.ones((4, 1)), y),
    "batch fit": lambda y: offline.lstsq(X, y).theta,
    "model": lambda y: Model([1, -0.5], [0, 1]).predict(X, y),
}
each_way = pytest.mark.parametrize("way", WAYS_IN.values(), ids=WAYS_IN)


@each_way
@pytest.mark.parametrize(
    "y",
    [
        [2, 4, None, 8],
        pd.Series([2, 4, None, 8], dtype="Int64"),
        np.ma.masked_equal([2, 4, 0, 8], 0),
        [2, np.array(4.0), np.nan, 8],
    ],
    ids=type,
)
def test_every_kind_of_null_is_missing(way, y):
    assert_allclose(way(y), way(np.array([2, 4, np.nan, 8])))


@each_way
@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["2", "4", "6", "8"], "y must hold numbers, not str"),
        ([2, 4, 6, 8j], "y must hold numbers, not complex"),
        (np.array([2, 4, 6, 8j]), "y must hold real numbers"),
        ([2, 4, [6, 7], 8], "y has rows of different lengths"),
    ],
)
def test_what_is_not_a_number_is_refused(way, y, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        way(y)


@pytest.mark.parametrize(
    "make",
    [
        lambda seconds: ARX(1, 1, sample_time=seconds),
        lambda seconds: Model(sample_time=seconds),
        lambda seconds: signals.white_noise(5, std=seconds),
    ],
)
@pytest.mark.parametrize("value", [0, -1.0, np.inf, np.nan])
def test_a_positive_number_is_one_rule(make, value):
    with pytest.raises(ValueError, match="must be a positive number"):
        make(value)
