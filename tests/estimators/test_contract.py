"""Every estimator gives the same answers by call, block, bank, snapshot and server."""

import copy
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rls_service import Bank, load
from rls_service.estimators import Estimator, build
from rls_service.spec import parse_spec
from tests.estimators.cases import CASES


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def fresh(case):
    return Estimator.from_spec(parse_spec(case.spec), sized=True)


def fields_of(case, rows):
    return {name: values[rows] for name, values in case.fields.items()}


def run(estimator, case, rows=slice(None), **options):
    return estimator.run(*case.samples(rows), **fields_of(case, rows), **options)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.quick
def test_theta_moves_to_the_truth(case):
    assert_allclose(run(fresh(case), case).theta, case.truth, atol=case.tolerance)


def test_every_sample_is_counted_once(case):
    estimator = fresh(case)
    run(estimator, case)
    assert estimator.samples + estimator.rejected == len(case.y)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, np.ndarray.tobytes])
def test_single_calls_equal_a_block(case, convert):
    by_block, by_call = fresh(case), fresh(case)
    expected = run(by_block, case, history=True)
    for k in range(len(case.y)):
        assert_close(by_call.update(*case.samples(k, convert), **fields_of(case, k)), expected.innovations[k])
        assert_close(by_call.theta, expected.theta[k])
    assert by_call.status == by_block.status


def test_chunking_changes_nothing(case):
    whole, pieces = fresh(case), fresh(case)
    run(whole, case)
    edges = [0, 0, 1, 2, 9, 50, 51, 130, len(case.y)]
    for start, stop in itertools.pairwise(edges):
        run(pieces, case, slice(start, stop))
    for name, array in whole.snapshot().arrays().items():
        assert_array_equal(pieces.snapshot().arrays()[name], array, err_msg=name)


@pytest.mark.parametrize("stop", [1, 137])
def test_a_restored_estimator_continues_identically(case, stop, tmp_path):
    original = fresh(case)
    run(original, case, slice(stop))
    original.save(tmp_path / "state")
    others = [load(tmp_path / "state"), copy.deepcopy(original)]
    expected = run(original, case, slice(stop, None), history=True)
    for other in others:
        assert type(other) is type(original)
        result = run(other, case, slice(stop, None), history=True)
        assert_array_equal(result.innovations, expected.innovations)
        assert_array_equal(result.theta, expected.theta)
        assert other.snapshot() == original.snapshot()


def test_code_for_any_size_equals_code_for_this_size(case):
    assert_close(run(build(parse_spec(case.spec)), case).theta, run(fresh(case), case).theta)


@pytest.mark.parametrize("count", [2, 11])
def test_each_member_of_a_bank_equals_an_estimator(case, count):
    template, start = fresh(case), 3
    run(template, case, slice(start))
    # Members see the record from different rows on, so a mix-up between them would show.
    length = len(case.y) - start - count
    rows = start + np.add.outer(np.arange(length), np.arange(count))
    bank = Bank(template, count)
    head = bank.update(*case.samples(rows[0]), **fields_of(case, rows[0]))
    bank = copy.deepcopy(bank)
    innovations = np.concatenate([[head], run(bank, case, rows[1:]).innovations])
    for member in range(count):
        single = copy.deepcopy(template)
        assert_close(innovations[:, member], run(single, case, rows[:, member]).innovations)
        assert_close(bank.theta[member], single.theta)
        assert_close(bank[member].theta, single.theta)
        assert_close(bank.noise_variance[member], single.noise_variance)
        assert bank.status[member] == single.status


def test_arrays_handed_out_never_change(case):
    estimator = fresh(case)
    result = run(estimator, case, slice(100))
    handed = [result.theta, result.innovations, estimator.theta]
    kept = copy.deepcopy(handed)
    run(estimator, case, slice(100, None))
    for array, before in zip(handed, kept, strict=True):
        assert_array_equal(array, before)


def test_a_frozen_estimator_holds_theta(case):
    estimator = fresh(case)
    held = run(estimator, case, slice(100)).theta
    estimator.freeze()
    assert np.isfinite(run(estimator, case, slice(100, 200)).innovations[-1]).all()
    assert estimator.status == "frozen"
    assert_array_equal(estimator.theta, held)
    estimator.resume()
    assert (run(estimator, case, slice(200, None)).theta != held).any()
    assert estimator.status != "frozen"


def test_the_server_gives_the_same_estimates(case, client):
    local = fresh(case)
    run(local, case, slice(20))
    client.create("plant", local)
    expected = run(local, case, slice(20, None), history=True)
    for k in range(20, 60):
        estimate = client.update("plant", *case.samples(k), **fields_of(case, k))
        assert_close(estimate.innovation, expected.innovations[k - 20])
        assert_close(estimate.theta, expected.theta[k - 20])
    rest = slice(60, None)
    estimate = client.run("plant", *case.samples(rest), **fields_of(case, rest))
    assert_close(estimate.innovations, expected.innovations[40:])
    assert (estimate.k, estimate.status) == (local.samples, local.status)
    assert_close(client.get("plant").stderr, local.stderr)
