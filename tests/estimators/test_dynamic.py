"""ARX, FIR and AR: lags, gaps, timing, the prefilter, the verdict, and real records."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from scipy.signal import butter, filtfilt, lfilter

from rls_service import AR, ARMAX, ARX, FIR, IV, OE, RLS, Bank, offline
from tests.estimators.plants import AB, A, binary, closed_loop, errors, respond
from tests.offline.plants import classic, first_order, with_gaps
from tests.public_data import public


def lagged(signal, lags, start):
    return np.column_stack([signal[start - lag : len(signal) - lag] for lag in lags])


def test_several_inputs_with_their_own_delays_and_an_offset():
    rng = np.random.default_rng(0)
    u, y = rng.normal(size=(200, 2)), rng.normal(size=200)
    phi = np.c_[-lagged(y, [1, 2], 4), lagged(u[:, 0], [0], 4), lagged(u[:, 1], [3, 4], 4), np.ones(196)]
    result = ARX(2, [1, 2], [0, 3], offset=True).run(u, y)
    assert_allclose(result.theta, np.linalg.lstsq(phi, y[4:])[0], atol=1e-12)
    assert np.isnan(result.innovations[:4]).all()
    assert np.isfinite(result.innovations[4:]).all()


def test_products_of_lags():
    u, y = np.random.default_rng(0).uniform(-1, 1, 100), np.zeros(100)
    for k in range(1, 100):
        y[k] = 0.5 * y[k - 1] + u[k - 1] - 0.3 * y[k - 1] * u[k - 1]
    narx = ARX(1, 1, degree=2)
    narx.run(u[:-1], y[:-1])
    wanted = dict.fromkeys(narx.names, 0.0) | {"a1": -0.5, "b1": 1.0, "y(k-1)*u(k-1)": -0.3}
    assert narx.parameters == pytest.approx(wanted, abs=1e-10)
    assert narx.predict() == pytest.approx(y[-1])


def test_fir_and_ar():
    u = binary(50)
    assert_allclose(FIR(3, nk=0).run(u, lfilter([1, -2, 3], [1], u)).theta, [1, -2, 3])
    y = lfilter([1], A, np.random.default_rng(0).normal(size=300))
    by_call = AR(2)
    for value in y:
        by_call.update(value)
    expected = np.linalg.lstsq(-lagged(y, [1, 2], 2), y[2:])[0]
    assert_allclose(by_call.theta, expected)
    assert_allclose(AR(2).run(y, history=True).theta[-1], expected)
    assert_allclose(AR(2).run(None, y).theta, expected)


@pytest.mark.parametrize("missing", ["u", "y"])
def test_lags_are_not_spliced_across_missing_samples(missing):
    u, y = first_order()
    u, y = (with_gaps(u), y) if missing == "u" else (u, with_gaps(y))
    arx = ARX(1, 1)
    assert_allclose(arx.run(u, y).theta, [-0.9, 0.5], atol=1e-12)
    assert arx.rejected == np.isnan(u + y).sum()


def test_lost_samples_are_known_by_their_times_or_by_mark_gap():
    u, y = first_order()
    kept = np.flatnonzero(~np.isnan(with_gaps(y)))
    timed = ARX(1, 1, sample_time=0.01).run(u[kept], y[kept], t=0.01 * kept)
    assert_allclose(timed.theta, [-0.9, 0.5], atol=1e-12)
    marked = ARX(1, 1)
    for k, step in zip(kept, np.diff(kept, prepend=-1), strict=True):
        if step > 1:
            marked.mark_gap()
        marked.update(u[k], y[k])
    assert_array_equal(marked.theta, timed.theta)
    assert abs(ARX(1, 1).run(u[kept], y[kept]).theta[0] + 0.9) > 1e-3


def test_time_running_backwards_adds_nothing():
    arx = ARX(1, 1, sample_time=1.0)
    arx.run(*first_order(samples=20), t=np.arange(20.0))
    assert np.isnan(arx.update(1.0, 100.0, t=5.0))
    assert_allclose(arx.theta, [-0.9, 0.5])


@pytest.mark.parametrize("kind", [float, int, np.float64, np.atleast_1d, lambda u: [u]])
@pytest.mark.parametrize(
    "make", [lambda: ARX(2, 2), lambda: ARMAX(2, 2, 1), lambda: OE(2, 2), lambda: IV(2, 2)]
)
def test_y_first_and_u_afterwards_equals_both_at_once(make, kind):
    u, y = classic(samples=100)
    split = make()
    for k in range(100):
        split.update(None, y[k])
        split.set_input(kind(u[k]))
    assert_array_equal(split.theta, make().run(u, y).theta)


def test_an_input_that_never_comes_is_missing():
    arx = ARX(1, 1)
    arx.run(*first_order(samples=20))
    arx.update(None, 0.0)
    assert np.isnan(arx.update(1.0, 0.0))
    with pytest.raises(ValueError, match="nk = 0"):
        ARX(1, 1, nk=0).update(None, 1.0)
    with pytest.raises(TypeError, match="u must"):
        arx.set_input("1")


def test_a_bank_takes_inputs_and_gaps_by_member():
    u, y = first_order(samples=20)
    bank = Bank(ARX(1, 1), 2)
    for k in range(19):
        bank.update(None, [y[k]] * 2)
        bank.set_input([u[k]] * 2)
    bank.mark_gap(members=[1])
    assert_allclose(bank.update([0, 0], [y[19]] * 2), [0, np.nan], atol=1e-12)


def test_the_prefilter_is_least_squares_on_filtered_rows():
    u = binary(3000)
    y = respond(u)
    rows = lfilter([1], A, np.c_[-lagged(y, [1, 2], 2), lagged(u, [1, 2], 2), y[2:]], axis=0)
    arx = ARX(2, 2, prefilter=([2], 2 * np.array(A)))
    assert_allclose(arx.run(u, y).theta, np.linalg.lstsq(rows[:, :4], rows[:, 4])[0])
    assert errors(arx, AB).max() < 3


def test_the_prefilter_stays_exact_across_gaps():
    u, y = first_order()
    arx = ARX(1, 1, offset=True, prefilter=butter(2, 0.2))
    assert_allclose(arx.run(u, with_gaps(y + 10)).theta, [-0.9, 0.5, 1.0], atol=1e-9)


@pytest.mark.parametrize("prefilter", [([1], [1, -1]), ([0], [1]), ([1], [0, 1]), [np.nan], ([1], [1], [1])])
def test_a_useless_prefilter_is_refused(prefilter):
    with pytest.raises(ValueError, match="prefilter"):
        ARX(1, 1, prefilter=prefilter)


def test_feedback_without_dither_is_not_ok():
    blind, dithered = ARX(1, 1), ARX(1, 1)
    blind.run(*closed_loop(2000, 0.0)[1:])
    assert (blind.status, blind.unexcited) == ("unexcited", ("a1", "b1"))
    assert_allclose(dithered.run(*closed_loop(2000, 0.5)[1:]).theta, [-0.9, 0.5], atol=0.02)
    assert dithered.status == "ok"


@pytest.mark.parametrize("make", [ARX, OE, IV])
def test_a_wrong_delay_is_a_misfit(make):
    u, y = first_order(delay=3, level=0.02, samples=2000)
    wrong, right = make(1, 1, nk=1), make(1, 1, nk=3)
    wrong.run(u, y)
    right.run(u, y)
    assert (wrong.status, right.status) == ("misfit", "ok")
    assert "wrong_delay" in [reason.code for reason in wrong.reasons]


def test_sensor_noise_is_a_misfit_for_arx_alone():
    u, y = first_order(samples=5000)
    y += np.random.default_rng(1).normal(0, 0.5, len(y))
    arx, oe, iv = ARX(1, 1), OE(1, 1), IV(1, 1)
    assert arx.run(u, y).theta[0] > -0.8
    assert_allclose(oe.run(u, y).theta, [0.5, -0.9], atol=0.02)
    assert_allclose(iv.run(u, y).theta, [-0.9, 0.5], atol=0.02)
    assert (arx.status, oe.status, iv.status) == ("misfit", "ok", "ok")


def test_the_transfer_function_keeps_its_delay():
    u = binary(50)
    arx = ARX(1, 3)
    arx.run(u, lfilter([0, 1, -2, 3], [1, -0.5], u))
    system = arx.model().to_scipy()
    assert_allclose(system.num, [1, -2, 3])
    assert_allclose(system.den, [1, -0.5, 0, 0], atol=1e-12)


def test_the_hair_dryer():
    record = np.loadtxt(public("records/dryer.dat"))[:300]
    theta = ARX(2, 2, nk=3).run(*(record - record.mean(axis=0)).T).theta
    assert_allclose(theta, [-1.27374, 0.39355, 0.06662, 0.04448], atol=1e-4)


def test_the_positioning_axis():
    record = loadmat(public("records/DATA_EMPS.mat"))
    position = filtfilt(*butter(4, 0.2), record["qm"].ravel())
    speed = np.gradient(position, 1e-3)
    phi = np.c_[np.gradient(speed, 1e-3), speed, np.sign(speed), np.ones(len(speed))]
    force = record["gtau"].item() * record["vir"].ravel()
    theta = RLS(4).run(phi[50:-50], force[50:-50]).theta
    assert_allclose(theta, [95.1089, 203.5034, 20.3935, -3.1648], rtol=0.02)


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [("CD_player_arm.dat", slice(2), slice(2, 4)), ("glassfurnace.dat", slice(1, 4), slice(4, 10))],
)
def test_records_with_several_outputs_equal_a_batch_fit(name, inputs, outputs):
    record = np.loadtxt(public(f"records/{name}"))
    u, y = record[:, inputs], record[:, outputs]
    phi = np.column_stack([lagged(signal, [1, 2], 2) for signal in (*-y.T, *u.T)])
    arx = ARX(2, [2] * u.shape[1], outputs=y.shape[1])
    assert_allclose(arx.run(u, y).theta, np.linalg.lstsq(phi, y[2:])[0].T, atol=1e-9)
    classical = np.sqrt(arx.noise_variance[0] * arx.P.diagonal())
    assert_allclose(classical, offline.lstsq(phi, y[2:, 0]).stderr, rtol=1e-6)
    assert (arx.stderr[0] > 0.999 * classical).all()  # these residuals are coloured
