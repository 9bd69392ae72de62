"""Derived quantities, against the public covariance and against plants whose constants are known."""

import copy
import math
import tomllib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import cont2discrete, lfilter

from perf import derived as measured
from rls_service import ARX, FIR, RLS, Bank, Formula
from rls_service.estimators import build, pieces, restore
from rls_service.offline.logs.config import config_text
from rls_service.snapshot import Snapshot
from rls_service.spec import parse_spec
from tests.estimators.cases import CASES
from tests.estimators.test_contract import run
from tests.test_snapshot import by_section

NAN = math.nan
AXIS = {"names": ["M", "Fv"], "derived": {"tau": "M/Fv", "corner": "1/(2*pi*tau)"}}
METHODS = ["plain", "prior", "outputs", "large", "window", "bounds", "fusion", "gradient"]
METHODS += ["arx", "armax", "oe offset", "iv", "bcls"]


def axis_data(*lead):
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(*lead, 2)) @ [[1, 0.8], [0, 0.6]]
    return phi, phi @ [3.0, 2.0] + rng.normal(0, 0.1, lead)


def with_probes(case, **options):
    names = parse_spec(case.spec).default_names()
    derived = {"first": names[0], "last": names[-1], "mixed": f"{names[0]}*exp({names[1]}) - {names[-1]}"}
    return build(parse_spec(case.spec | {"derived": derived} | options))


def error_of_mixed(theta, covariance):
    slopes = np.zeros_like(theta)
    slopes[..., 0], slopes[..., -1] = np.exp(theta[..., 1]), -1
    slopes[..., 1] = theta[..., 0] * slopes[..., 0]
    return np.sqrt(np.einsum("...i,...ij,...j", slopes, covariance, slopes))


def values_at(estimator, theta):
    estimator.set_theta(theta)
    return {name: value for name, (value, _) in estimator.derived.items()}


def assert_same(actual, expected, members=...):
    assert list(actual) == list(expected)
    for name, pair in expected.items():
        assert_allclose(actual[name], np.array(pair)[:, members], rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("name", METHODS)
def test_errors_are_those_of_the_whole_covariance(name):
    estimator = with_probes(CASES[name])
    for rows in (slice(1), slice(1, 3), slice(3, 60), slice(60, None)):
        run(estimator, CASES[name], rows)
        for probe, place in (("first", 0), ("last", -1)):
            expected = estimator.theta[..., place], estimator.stderr[..., place]
            assert_allclose(estimator.derived[probe], expected, rtol=1e-9)
    expected = error_of_mixed(estimator.theta, estimator.covariance)
    assert_allclose(estimator.derived["mixed"].stderr, expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["plain", "outputs", "large", "arx", "oe offset", "iv", "bcls"])
def test_the_trusted_ones_have_the_covariance_of_the_review_that_confirmed_them(name):
    case, estimator, stderr, reviews = CASES[name], with_probes(CASES[name]), 0, 0
    for row in range(len(case.y)):
        run(estimator, case, slice(row, row + 1))
        trusted = estimator.trusted
        if trusted is not None and (trusted.stderr != stderr).any():
            stderr, reviews, covariance = trusted.stderr, reviews + 1, estimator.covariance
        if trusted is not None:
            assert_allclose(trusted.derived["last"], (trusted.theta[..., -1], trusted.stderr[..., -1]))
            assert_allclose(trusted.derived["mixed"].stderr, error_of_mixed(trusted.theta, covariance))
    assert reviews > 1


def test_coloured_noise_widens_them_as_it_does_stderr():
    rng, axis = np.random.default_rng(0), RLS(2, names=["M", "Fv"], derived={"sum": "M + Fv"})
    slow = lfilter([0.4], [1, -0.9], rng.normal(size=(3000, 3)), axis=0)
    axis.run(slow[:, :2], slow @ [3, 2, 0.1])
    assert axis.derived["sum"].stderr == pytest.approx(math.sqrt(axis.covariance.sum()))
    assert axis.derived["sum"].stderr > 2 * math.sqrt(axis.noise_variance * axis.P.sum())


def test_a_fault_leaves_the_trusted_ones_and_what_was_read_alone():
    axis, (phi, y) = RLS(2, forgetting=0.98, **AXIS), axis_data(900)
    axis.run(phi[:600], y[:600])
    earlier = axis.derived
    axis.run(phi[600:], np.random.default_rng(1).normal(0, 3, 300))
    assert abs(axis.derived["tau"].value - 1.5) > 0.2
    for value, stderr in (earlier["tau"], axis.trusted.derived["tau"]):
        assert abs(value - 1.5) < 3 * stderr < 0.1
    assert earlier["corner"].value == pytest.approx(1 / (2 * math.pi * earlier["tau"].value))


def test_only_what_depends_on_an_undetermined_direction_has_an_infinite_error():
    derived = {"sum": "a + b", "gap": "a - b", "own": "c", "scaled": "c*a", "none": "log(-c)"}
    twins, (phi, y) = RLS(3, names=["a", "b", "c"], derived=derived), axis_data(200)
    twins.run(phi[:, [0, 0, 1]], y)
    reference = RLS(2)
    reference.run(phi, y)
    errors = [stderr for _, stderr in twins.derived.values()]
    assert_allclose(errors, [reference.stderr[0], np.inf, reference.stderr[1], np.inf, NAN])


def test_a_product_of_undetermined_parameters_is_not_known_for_being_flat():
    estimator, (phi, y) = RLS(3, names=["a", "b", "c"], derived={"ab": "a*b", "aa": "a^2"}), axis_data(200)
    estimator.run(phi[:, [0]] * [0, 0, 1], y)
    assert list(estimator.derived.values()) == [(0, np.inf)] * 2


@pytest.mark.parametrize("count", [3, 11])
def test_each_member_of_a_bank_equals_an_estimator(count):
    single, (phi, y) = RLS(2, **AXIS), axis_data(300, count)
    phi[:, 1, 1] = 0
    bank = Bank(single, count)
    bank.run(phi, y)
    single.run(phi[:, -1], y[:, -1])
    for each in (bank, copy.deepcopy(bank)):
        assert_same(single.derived, each.derived, -1)
        assert_same(single.trusted.derived, each.trusted.derived, -1)
        assert_array_equal(each.trusted.derived["tau"].value[1], NAN)
    assert_same(bank[-1].trusted.derived, single.trusted.derived)
    assert_same(single.trusted.derived, Bank(single, count).trusted.derived, 2)
    assert_same(bank.excerpt([2, 1]).derived, bank.derived, [2, 1])


@pytest.mark.parametrize("formula", ["y = M*a + Fv*b", "y = M*a + sqrt(Fv^2)*b"])
def test_a_formula_shares_its_tape_with_them(formula):
    (phi, y), reference = axis_data(600), RLS(2, **AXIS)
    axis, unread = (Formula(formula, ["M", "Fv"], derived=AXIS["derived"]) for _ in range(2))
    for (a, b), value in zip(phi, y, strict=True):
        axis.derived["tau"]
        axis.update({"a": a, "b": b, "y": value})
    unread.run({"a": phi[:, 0], "b": phi[:, 1], "y": y})
    reference.run(phi, y)
    assert_allclose(axis.theta, unread.theta, rtol=1e-12)
    assert_allclose(axis.derived["tau"], reference.derived["tau"], rtol=0.05)
    assert axis.trusted.derived["tau"].value == pytest.approx(1.5, abs=0.03)


def test_default_names_outlast_a_data_frames():
    pandas = pytest.importorskip("pandas")
    axis, (phi, y) = RLS(2, derived={"tau": "theta1/theta2"}), axis_data(100)
    axis.run(pandas.DataFrame(phi, columns=["M", "Fv"]), y)
    assert copy.deepcopy(axis).derived["tau"].value == pytest.approx(1.5, abs=0.05)


def test_a_snapshot_without_the_trusted_covariance_opens_whole():
    case, original = CASES["arx"], build(parse_spec(CASES["arx"].spec))
    run(original, case, slice(300))
    sections = {
        key: each for key, each in by_section(original.snapshot()).items() if "covariance" not in key[0]
    }
    older = Snapshot.of(original.spec.to_dict(), sections)
    for estimator in (restore(older), pieces.restore(older._replace(values=b""), [older.values])):
        assert_same(estimator.derived, original.derived)
        assert_array_equal(estimator.trusted.stderr, original.trusted.stderr)
        assert_array_equal(estimator.trusted.derived["gain"], (original.trusted.derived["gain"].value, NAN))
        run(estimator, case, slice(300, None))
        assert 0 < estimator.trusted.derived["gain"].stderr < 0.1


@pytest.mark.parametrize("method", ["regression", "ARX", "OE"])
@pytest.mark.parametrize("forgetting", measured.MEMORIES)
def test_95_percent_intervals_cover_as_they_should(method, forgetting):
    if method == "regression":
        found = measured.of_regression(0.0, forgetting, runs=500)
    else:
        found = measured.of_dynamic(method, "resonance", forgetting, runs=500)
    assert all(90 <= covered <= 98 and not absent for covered, absent in found.values()), found


def sampled(denominator, interval=0.1):
    b, a, _ = cont2discrete(([3 * denominator[-1]], denominator), interval)
    return [*a[1:], *b[0, 1:]]


def test_first_order():
    heater = ARX(1, 1, 4, sample_time=0.1, derived={"kp": "time_constant/(gain*2*dead_time)"})
    found = values_at(heater, sampled([5, 1]))
    assert found == pytest.approx({"kp": 5 / 1.8, "gain": 3, "time_constant": 5, "dead_time": 0.3})
    assert heater.derived["dead_time"].stderr == 0
    in_samples = values_at(ARX(1, 1, 4), sampled([5, 1]))
    assert in_samples == pytest.approx({"gain": 3, "time_constant": 50, "dead_time": 3})
    assert ARX(1, 2, 0).derived["dead_time"] == (0, 0)


@pytest.mark.parametrize("damping", [0.05, 0.7, 1 - 1e-7, 1, 1 + 1e-7, 1.25, 8])
def test_second_order_is_smooth_through_critical_damping(damping):
    plant, theta = ARX(2, 2, sample_time=0.1, P0=1, noise_variance=1), sampled([1, 4 * damping, 4])
    found = values_at(plant, theta)
    assert [found["gain"], found["frequency"], found["damping"]] == pytest.approx([3, 2, damping], rel=1e-9)
    if damping != 1:
        lags = sorted(-1 / np.roots([1, 4 * damping, 4]))[::-1] if damping > 1 else [NAN, NAN]
        assert_allclose([found["time_constant"], found["fast_time_constant"]], lags, rtol=1e-6)
    errors = plant.derived
    moved = [values_at(plant, theta + step) for step in 1e-8 * np.eye(4)]
    for name in ("frequency", "damping"):
        slopes = [(each[name] - found[name]) / 1e-8 for each in moved]
        assert errors[name].stderr == pytest.approx(np.linalg.norm(slopes), rel=1e-3)


@pytest.mark.parametrize(
    ("poles", "existing"),
    [
        ([1.01], set()),
        ([1.0], set()),
        ([0.0], {"gain"}),
        ([-0.5], {"gain"}),
        ([1.01, 0.5], {"fast_time_constant"}),
        ([0.9, -0.2], {"gain", "time_constant"}),
        ([0.2, -0.9], {"gain"}),
        ([-0.2, -0.9], {"gain"}),
        ([0.9 + 0.5j, 0.9 - 0.5j], {"frequency", "damping"}),
        ([0.5, 0.6 + 0.81j, 0.6 - 0.81j], set()),
        ([0.5, 0.6 + 0.79j, 0.6 - 0.79j], {"gain", "residence_time"}),
        ([1.1, 1.2, 0.1, 0.1], set()),
    ],
)
def test_what_does_not_exist_is_nan(poles, existing):
    plant = build(parse_spec({"model": "arx", "na": len(poles), "nb": 1, "P0": 1, "noise_variance": 1}))
    plant.set_theta([*np.poly(poles).real[1:], 1])
    for column in (0, 1):
        found = {name for name, pair in plant.derived.items() if not math.isnan(pair[column])}
        assert found == existing | {"dead_time"}


def test_a_higher_order_has_the_sum_of_its_lags():
    plant = build(parse_spec({"model": "arx", "na": 3, "nb": 3, "nk": 6, "sample_time": 0.1}))
    found = values_at(plant, sampled(np.poly([-1, -1 / 2, -1 / 4])))
    assert found == pytest.approx({"gain": 3, "residence_time": 7.5, "dead_time": 0.5}, rel=1e-4)
    assert values_at(FIR(2, 3), [1, 1]) == {"gain": 2, "residence_time": 3, "dead_time": 2}


def test_several_inputs_are_named_as_their_parameters_are():
    found = values_at(
        build(parse_spec({"model": "arx", "na": 1, "nb": [1, 2], "nk": [1, 3]})), [-0.5, 1, 2, 3]
    )
    expected = {"gain_u1": 2, "gain_u2": 10, "dead_time_u1": 0, "dead_time_u2": 2}
    assert found == pytest.approx(expected | {"time_constant": 1 / math.log(2)})
    found = values_at(build(parse_spec({"model": "oe", "nb": [1, 1], "nf": 1})), [1, 5, -0.5, -0.25])
    assert found["time_constant_u1"] == pytest.approx(2 * found["time_constant_u2"])


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({"model": "ar", "na": 1}, ["time_constant"]),
        ({"model": "arx", "na": 1, "nb": 1, "outputs": 2}, ["dead_time"]),
        ({"model": "arx", "na": 1, "nb": 1, "degree": 2}, ["dead_time"]),
        ({"model": "arx", "na": 17, "nb": 1}, ["dead_time"]),
        ({"model": "fir", "nb": 257}, []),
        ({"model": "fir", "nb": 1, "derived": {"gain": "100*gain"}}, ["gain", "residence_time", "dead_time"]),
        ({"n": 2}, []),
    ],
)
def test_which_are_built_in(spec, names):
    assert list(parse_spec(spec).quantities().expressions) == names


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(KeyError, match=r"did you mean 'tau'.*tau, corner"):
        RLS(2, **AXIS).derived["Tau"]


def test_the_spec_hashes_and_keeps_its_order():
    spec = parse_spec({"n": 2, **AXIS})
    text = 'n = 2\nnames = ["M", "Fv"]\n[derived]\ntau = "M/Fv"\ncorner = "1/(2*pi*tau)"'
    as_pairs = {"n": 2, **AXIS, "derived": list(AXIS["derived"].items())}
    assert {parse_spec(each) for each in (spec.to_dict(), tomllib.loads(text), as_pairs)} == {spec}
    assert list(spec.to_dict()["derived"].items()) == list(AXIS["derived"].items())
    assert parse_spec({"n": 2, "derived": {}}) == parse_spec({"n": 2})


def test_the_configuration_that_a_fit_writes_has_them():
    text = config_text("axis", parse_spec({"n": 2, **AXIS}), np.ones(2), np.eye(2), 100)
    assert tomllib.loads(text)["estimators"]["axis"]["derived"] == AXIS["derived"]


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ("a1", "must map names to expressions"),
        ({"x": 2}, "'x' must be text"),
        ({"": "a1"}, "1 to 64 characters"),
        ([["x", "a1"], ["x", "b1"]], "must differ"),
        ({"a1": "b1"}, "name of a parameter"),
        ({"x": "2*gian"}, r"derived 'x', at column 3: 'gian' is unknown \(did you mean 'gain'"),
        ({"x": "y", "y": "a1"}, "'y' is unknown"),
        ({"x": "gain", "gain": "a1"}, "'gain' is unknown"),
        ({"x": "a1[-1]"}, "only what holds a signal"),
        ({"x": "__import__(a1)"}, "is not a function"),
        ({f"x{i}": "a1" for i in range(33)}, "the limit is 32"),
        ({f"x{i}": "a1" + " " * 1500 for i in range(3)}, "the limit is 4,000"),
        ({f"x{i}": f"x{i - 1}" + "/b1" * 30 if i else "a1" for i in range(32)}, "10,000 operations"),
    ],
)
def test_a_mistake_is_named(derived, message):
    with pytest.raises((ValueError, TypeError), match=message):
        parse_spec({"model": "arx", "na": 1, "nb": 1, "derived": derived})


def assert_error_is_the_spread(quantity, truth):
    value, stderr = quantity
    assert 0.75 < np.nanmedian(stderr) / np.sqrt(np.nanmean((value - truth) ** 2)) < 1.4


@pytest.mark.parametrize("forgetting", measured.MEMORIES)
def test_slow_noise_widens_a_gain_that_no_coefficient_shows(forgetting):
    bank, truth = measured.fir_under_drift(forgetting, runs=100)
    for each in (bank, bank.trusted, copy.deepcopy(bank).trusted):
        assert_error_is_the_spread(each.derived["gain"], truth["gain"])


def test_so_it_does_a_sum_of_twins_for_each_member_and_output():
    rng, shape = np.random.default_rng(0), (2000, 100)
    common, drift = lfilter([0.3], [1, -0.95], rng.normal(size=(2, *shape)), axis=1)
    apart, white = rng.normal(0, 0.1, (2, *shape))
    phi = np.stack([common + apart, common - apart], axis=-1)
    y = np.stack([phi @ [1, 2] + white, phi @ [1, 2] + 0.1 * drift], axis=-1)
    single = RLS(2, outputs=2, derived={"sum": "theta1 + theta2", "first": "theta1"})
    bank = Bank(single, shape[1])
    bank.run(phi, y)
    single.run(phi[:, 13], y[:, 13])
    for output in range(2):
        assert_error_is_the_spread([each[:, output] for each in bank.derived["sum"]], 3)
    assert_allclose(bank.derived["first"].stderr, bank.stderr[..., 0])
    assert_same(single.derived, bank.derived, 13)
    assert_same(single.trusted.derived, bank.trusted.derived, 13)
