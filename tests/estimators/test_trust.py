"""Plants on which an estimate was once lost or stuck, or its status wrong. Each is run on several seeds."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from scipy.signal import lfilter

from rls_service import (
    ARMAX,
    ARX,
    BCLS,
    BJ,
    CORLS,
    ELS,
    FIR,
    GLS,
    IV,
    OE,
    RLS,
    Bank,
    Fusion,
    Gradient,
    GradientARX,
)
from tests.estimators import loops
from tests.estimators.reference import THETA, base
from tests.public_data import public

SEEDS = range(8)
seeded = pytest.mark.parametrize("seed", SEEDS)
tracked = pytest.mark.parametrize("forgetting", [0.99, "auto"])


def normal(seed, stream, *shape):
    return np.random.default_rng([seed, stream]).standard_normal(shape)


def smooth(white, pole):
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], white)


def line(x, gain, noise):
    return np.c_[np.ones(len(x)), x], 1 + gain * x + noise


def stepping(rows, at, before, after):
    return np.where(np.arange(rows) < at, before, after)


def statuses(estimator, first, y, every=16):
    found = []
    for k in range(0, len(y), every):
        estimator.run(first[k : k + every], y[k : k + every])
        found.append(str(estimator.status))
    return np.array(found)


def codes(estimator):
    return [reason.code for reason in estimator.reasons]


@seeded
@pytest.mark.parametrize("forgetting", [1.0, 0.99, "auto"])
def test_switched_on_at_rest_is_never_ok(seed, forgetting):
    arx = ARX(1, 1, offset=True, forgetting=forgetting)
    assert "ok" not in statuses(arx, 50 + 0.01 * normal(seed, 0, 20_000), 20 + 0.01 * normal(seed, 1, 20_000))
    assert arx.trusted is None


@seeded
@pytest.mark.parametrize("beside", [0, 1])
def test_a_regressor_that_is_only_noise_on_a_constant_is_named(seed, beside):
    other = normal(seed, 2, 20_000, beside)
    phi, y = (
        np.c_[np.ones(20_000), 5 + 0.01 * normal(seed, 0, 20_000), other],
        11 + 0.1 * normal(seed, 1, 20_000),
    )
    estimator = RLS(2 + beside, names=["level", "g", "other"][: 2 + beside])
    assert "ok" not in statuses(estimator, phi, y + other.sum(axis=1))
    assert (estimator.status, estimator.unexcited) == ("unexcited", ("level", "g"))


@seeded
def test_a_change_in_faint_data_is_a_misfit_without_forgetting(seed):
    x = normal(seed, 0, 8000) * stepping(8000, 2000, 1, 0.1)
    estimator = RLS(2, names=["level", "g"])
    estimator.run(*line(x, stepping(8000, 4000, 2, 3), 0.1 * normal(seed, 1, 8000)))
    assert (estimator.status, codes(estimator)) == ("misfit", ["systematic_error"])
    assert estimator.reasons[0].parameters == ("g",)


@seeded
def test_intervals_admit_a_slow_drift_which_is_a_misfit_past_the_tolerance(seed):
    gain = 2 + 0.1 * np.arange(200_000) / 20_000
    phi, y = line(normal(seed, 0, 200_000), gain, 0.1 * normal(seed, 1, 200_000))
    estimator = RLS(2)
    estimator.run(phi[:20_000], y[:20_000])
    low, high = estimator.confidence_interval()
    assert estimator.status == "ok"
    assert low[1] < 2.1 < high[1] < 2.3
    estimator.run(phi[20_000:], y[20_000:])
    assert estimator.status == "misfit"


@seeded
@tracked
@pytest.mark.parametrize(("fall", "pole"), [(0.05, 0.0), (0.1, 0.7), (0.001, 0.0)])
def test_a_change_is_followed_however_faint_the_data_have_become(seed, forgetting, fall, pole):
    x = normal(seed, 0, 12_000) * stepping(12_000, 2000, 1, fall)
    noise = min(0.1, 2 * fall) * smooth(normal(seed, 1, 12_000), pole)
    history = (
        RLS(2, forgetting=forgetting).run(*line(x, stepping(12_000, 5000, 2, 3), noise), history=True).theta
    )
    assert history[8000:, 1].mean() == pytest.approx(3, abs=0.15)


@seeded
def test_the_order_of_the_columns_does_not_matter(seed):
    phi = normal(seed, 0, 8000, 2)
    phi[1000:, 1] = 0.7 * phi[1000:, 0] + 0.02 * phi[1000:, 1]
    y = phi[:, 0] + stepping(8000, 3000, -2, -1) * phi[:, 1] + 0.05 * normal(seed, 1, 8000)
    one, swapped = (RLS(2, forgetting=0.98).run(each, y, history=True).theta for each in (phi, phi[:, ::-1]))
    assert_allclose(swapped[2:, ::-1], one[2:], atol=1e-6)
    assert one[5000:, 1].mean() == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize("kind", ["uneven", "slow"])
def test_intervals_cover_under_uneven_noise_and_slow_disturbances(kind):
    z = []
    for seed in range(200):
        if kind == "uneven":
            x = np.random.default_rng(seed).standard_t(3, 5000)
            noise = 0.1 * abs(x) * normal(seed, 1, 5000)
        else:
            x = smooth(normal(seed, 0, 5000), 0.99)
            noise = 0.1 * (normal(seed, 1, 5000) + smooth(normal(seed, 2, 5000), 0.99) / 3)
        estimator = RLS(2)
        estimator.run(*line(x, 2, noise))
        z.append(abs(estimator.theta[1] - 2) / (estimator.confidence_interval()[1][1] - estimator.theta[1]))
    assert np.mean(np.array(z) < 1) >= 0.9
    assert np.mean(np.array(z) > 2.5) <= 0.01


def heater_model(kind=ARX, **options):
    return kind(*[1] * (3 if kind is ARMAX else 2), nk=loops.DELAY, offset=True, **options)


@seeded
@pytest.mark.parametrize("forgetting", [1.0, 0.99, "auto"])
def test_a_heaters_coloured_residuals_are_no_misfit(seed, forgetting):
    arx = heater_model(forgetting=forgetting)
    found = statuses(arx, *loops.heater(seed), every=10)
    assert np.mean(np.r_[found[30:120], found[630:]] == "ok") > 0.95
    assert set(found[160:600]) == {"unexcited"}
    assert arx.parameters["b1"] == pytest.approx(loops.b1(), rel=0.02)


@seeded
@pytest.mark.parametrize("kind", [ARX, ARMAX])
@pytest.mark.parametrize(
    "event", [{"gain": loops.after(4000, 3.2, 2.0)}, {"load": loops.after(4000, 3.0, 0.0)}], ids=list
)
def test_what_happened_to_a_heater_at_rest_is_followed_once_it_moves(seed, kind, event):
    estimator = heater_model(kind, forgetting=0.99)
    history = estimator.run(*loops.heater(seed, **event), history=True).theta
    assert_allclose(history[1200:6000, 1], loops.b1(), rtol=0.05)
    assert_allclose(history[7000:, 1], loops.b1(3.2 if "gain" in event else 2), rtol=0.05)
    assert estimator.status == "ok"


@seeded
def test_a_heater_with_auto_holds_its_gain(seed):
    history = heater_model(ARMAX, forgetting="auto").run(*loops.heater(seed), history=True).theta
    assert_allclose(history[1200:, 1], loops.b1(), rtol=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_a_controller_retuned_from_trusted_alone_stays_near_its_design(seed):
    arx, gains = heater_model(forgetting=0.99), []

    def tune(u, y):
        arx.update(u, y)
        trusted = arx.trusted
        gains.append(loops.KP * loops.b1() / trusted.theta[1] if trusted else loops.KP)
        return gains[-1]

    loops.heater(seed, gain=loops.after(4000, 1.2, 2.0), tune=tune)
    assert 0.8 * loops.KP < min(gains) < max(gains) < 1.2 * loops.KP * 2 / 1.2
    assert gains[-1] == pytest.approx(loops.KP * 2 / 1.2, rel=0.05)


@seeded
@pytest.mark.parametrize("forgetting", [1.0, 0.999])
def test_a_fast_sampled_plant_is_not_ok_with_parameters_that_noise_has_biased(seed, forgetting):
    b, a, _ = signal.cont2discrete(([20], np.convolve([0.2, 1], [0.02, 1])), 0.001)
    u = np.repeat(np.random.default_rng(seed).choice([-1.0, 1.0], 100), 200)
    y, arx = lfilter(b[0], a, u) + 0.2 * normal(seed, 1, len(u)), ARX(2, 2, forgetting=forgetting)
    for k in range(0, len(u), 100):
        arx.run(u[k : k + 100], y[k : k + 100])
        assert arx.status != "ok" or abs(arx.theta[0] - a[1]) < 5 * arx.stderr[0]


@pytest.mark.parametrize("at", [0, 2, 10, 1000])
@pytest.mark.parametrize(("place", "value"), [("y", 3.4e38), ("y", 1e4), ("phi", 1e9), ("phi", 300)])
@pytest.mark.parametrize(
    "options",
    [{"forgetting": 0.99}, {"forgetting": "auto"}, {"memory_seconds": 100}, {"window": 100}, {"drift": 1e-4}],
    ids=str,
)
def test_one_bad_sample_is_gone_within_three_memories_and_is_never_trusted(options, place, value, at):
    phi, y = base(at + 300)
    (y if place == "y" else phi[:, 1])[at] = value
    estimator = RLS(3, **options)
    for k in range(len(y)):
        estimator.update(phi[k], y[k], t=k)
        assert estimator.status != "ok" or abs(estimator.theta - THETA).max() < 0.3
        assert not estimator.trusted or abs(estimator.trusted.theta - THETA).max() < 0.3
    assert_allclose(estimator.theta, THETA, atol=0.01)
    estimator.run(*base(300, 1), t=len(y) + np.arange(300))
    assert estimator.status == "ok"


METHODS = {
    "arx": lambda **options: ARX(1, 1, **options),
    "prefiltered": lambda **options: ARX(1, 1, prefilter=([1], [1, -0.8]), **options),
    "fir": lambda **options: FIR(50, **options),
    "els": lambda **options: ELS(1, 1, 1, **options),
    "armax": lambda **options: ARMAX(1, 1, 1, **options),
    "gls": lambda **options: GLS(1, 1, 1, **options),
    "oe": lambda **options: OE(1, 1, **options),
    "bj": lambda **options: BJ(1, 0, 1, 1, **options),
    "iv": lambda **options: IV(1, 1, **options),
    "iv delayed": lambda **options: IV(1, 1, instruments="delayed", **options),
    "corls": lambda **options: CORLS(1, 1, **options),
    "bcls": lambda **options: BCLS(1, 1, **options),
    "gradient": lambda forgetting, offset: GradientARX(1, 1, gain=0.2, offset=offset),
}
each_method = pytest.mark.parametrize("method", METHODS)


def first_order(u, seed=0):
    return lfilter([0, 0.5], [1, -0.8], u) + 0.02 * normal(seed, 1, len(u))


def is_right(model, within=0.05):
    return abs(model.dc_gain / 2.5 - 1) < within and abs(model.B[1] / 0.5 - 1) < within


@each_method
@pytest.mark.parametrize("at", [1, 1000])
@pytest.mark.parametrize(("place", "value"), [(0, 65535), (1, 65535), (0, -3.4e38), (1, 3.4e38), (1, 20)])
def test_every_method_outlives_one_bad_sample(method, place, value, at):
    u = np.sign(normal(0, 0, at + 300))
    record = np.array([u, first_order(u)])
    record[place, at] = value
    estimator = METHODS[method](forgetting=0.99, offset=True)
    estimator.run(*record)
    assert is_right(estimator.model())


@each_method
@pytest.mark.parametrize("seed", range(3))
def test_theta_holds_through_a_load_step_and_a_glitch_at_rest(method, seed):
    u = np.r_[np.sign(normal(seed, 0, 2000)), np.full(10_000, 0.3)]
    y = first_order(u + stepping(len(u), 4000, 0, 1), seed)
    y[7000] = 500
    estimator = METHODS[method](forgetting=0.99, offset=True)
    estimator.run(u[:2000], y[:2000])
    for k in range(2000, len(u), 20):
        estimator.run(u[k : k + 20], y[k : k + 20])
        assert is_right(estimator.model())
    assert is_right(estimator.trusted.model())
    assert estimator.status == "unexcited"
    assert "b1" in estimator.unexcited
    assert estimator.predict() == pytest.approx(y[-100:].mean(), abs=0.1)


@each_method
@pytest.mark.parametrize("seed", range(3))
def test_trusted_holds_while_a_sensor_is_stuck_and_theta_recovers(method, seed):
    u = np.sign(normal(seed, 0, 7000))
    y = first_order(u, seed)
    y[2003:4000] = y[2003]
    estimator = METHODS[method](forgetting=0.99, offset=True)
    estimator.run(u[:2000], y[:2000])
    assert "ok" not in statuses(estimator, u[2000:4000], y[2000:4000])[1:]
    assert estimator.trusted.k <= 2004
    assert is_right(estimator.trusted.model())
    estimator.run(u[4000:], y[4000:])
    assert estimator.status == "ok"
    assert is_right(estimator.trusted.model(), within=0.1)


@pytest.mark.parametrize(
    ("method", "value"), [("arx", 65535), ("arx", 1e30), ("armax", 65535), ("armax", 1e30), ("fir", 65535)]
)
def test_a_burst_of_wild_inputs_does_not_become_the_usual_level(method, value):
    u = np.sign(normal(0, 0, 30_000))
    y, estimator = first_order(u), METHODS[method](forgetting=0.99, offset=True)
    u[500:700] = value * normal(0, 2, 200)
    estimator.run(u, y)
    assert estimator.status == "ok"
    assert is_right(estimator.model())


@pytest.mark.parametrize("method", ["arx", "armax", "iv"])
def test_a_gap_across_a_step_is_no_change(method):
    u = np.repeat(np.tile([1.0, -1.0], 15), 80)
    y, estimator = first_order(u), METHODS[method](forgetting=0.998, offset=True)
    estimator.run(u[:1595], y[:1595])
    estimator.mark_gap()
    assert set(statuses(estimator, u[1612:], y[1612:], every=4)) == {"ok"}


def test_a_sparse_regressor_is_no_glitch_among_the_first_samples():
    for seed in range(40):
        phi = np.eye(12)[np.random.default_rng(seed).integers(12, size=64)]
        estimator = RLS(12, forgetting=0.999)
        estimator.run(phi, 5 + 0.1 * normal(seed, 1, 64))
        assert (estimator.outliers, estimator.memory) == (0, pytest.approx(62, abs=0.1))


def test_a_member_that_starts_again_leaves_the_others_in_its_vector_alone():
    phi, y = normal(0, 0, 100, 8, 2), normal(0, 1, 100, 8)
    y = phi.sum(axis=2) + 0.01 * y
    y[3, 5] = 1e9
    bank = Bank(RLS(2, forgetting=0.99), 8)
    bank.run(phi, y)
    for member in range(8):
        single = RLS(2, forgetting=0.99)
        single.run(phi[:, member], y[:, member])
        assert (bank.status[member], bank.trusted.k[member]) == ("ok", single.trusted.k)
        assert_allclose(bank.trusted.stderr[member], single.trusted.stderr)


def test_a_theta_that_was_set_is_not_ok_or_trusted_until_data_confirm_it():
    estimator = RLS(3)
    estimator.run(*base(1000))
    estimator.set_theta([5, 5, 5])
    assert estimator.status == "warming_up"
    assert "ok" not in statuses(estimator, *base(500, 1))
    assert_allclose(estimator.trusted.theta, THETA, atol=0.01)


def test_trusted_is_an_estimate_as_it_stood():
    (phi, y), estimator, past = base(200), RLS(3, forgetting=0.99), {}
    for row, output in zip(phi, y, strict=True):
        estimator.update(row, output)
        past[estimator.samples] = estimator.theta, estimator.stderr
        assert (estimator.trusted is None) == (estimator.status != "ok") == bool(estimator.reasons)
    theta, stderr = past[estimator.trusted.k]
    assert 130 < estimator.trusted.k < 200
    assert_array_equal(estimator.trusted.theta, theta)
    assert_allclose(estimator.trusted.stderr, stderr, rtol=0.25)


def test_fusion_follows_a_coarse_sensor_once_the_precise_one_stops():
    fusion, rng = Fusion(1, memory_seconds=5), np.random.default_rng(0)
    for t in np.arange(0, 500, 0.1):
        if t < 60:
            fusion.update(1, rng.normal(0, 0.02), noise=0.02**2, t=t)
        fusion.update(1, rng.normal(10 * (t > 70), 1), noise=1, t=t)
    assert abs(fusion.theta[0] - 10) < 3 * fusion.stderr[0] < 0.5
    assert fusion.status == "ok"


def test_a_late_reading_has_aged():
    fusion = Fusion(1, memory_seconds=1)
    fusion.run(np.ones(100), np.full(100, 10.0), noise=1, t=100 + np.arange(100) / 10)
    fusion.update(1, 0, noise=0.01, t=80)
    assert fusion.theta[0] == pytest.approx(10, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_an_echo_stays_cancelled_when_speech_gets_quieter(seed):
    rng, rows = np.random.default_rng(seed), 240_000
    syllables = np.repeat(
        np.where(rng.random(rows // 1600) < 0.3, 1e-3, rng.uniform(0.3, 1, rows // 1600)), 1600
    )
    u = (
        syllables
        * lfilter([0.3], [1, -1.3, 0.6], rng.standard_normal(rows))
        * stepping(rows, rows // 2, 1, 0.1)
    )
    echo = signal.fftconvolve(u, 0.1 * rng.standard_normal(1024) * np.exp(-np.arange(1024) / 200))[:rows]
    left = GradientARX(0, 1024, 0).run(u, echo + 1e-3 * rng.standard_normal(rows)).innovations
    assert 10 * np.log10(np.sum(echo[-80_000:] ** 2) / np.sum(left[-80_000:] ** 2)) > 20


def drive_cycle():
    record = scipy.io.loadmat(public("records/battery_us06.mat"), simplify_cells=True)["meas"]
    return record["Current"][::10].copy(), record["Voltage"][::10].copy()


@pytest.mark.parametrize("fault", ["resistance", "dropout"])
@pytest.mark.parametrize("make", [RLS, ARX])
def test_a_real_cells_fault_is_a_change_and_another_status(make, fault):
    current, voltage = drive_cycle()
    half = len(current) // 2
    voltage[half:] += 0.1 * current[half:] * (fault == "resistance")
    voltage[half : half + 30] *= fault != "dropout"
    first = np.c_[np.ones(len(current)), current] if make is RLS else current
    estimator = RLS(2, forgetting=0.995) if make is RLS else ARX(1, 2, 0, offset=True, forgetting=0.995)
    before = statuses(estimator, first[:half], voltage[:half], every=10)
    changes = estimator.changes
    assert make is ARX or np.mean(before[-100:] == "ok") > 0.8
    assert "misfit" in statuses(estimator, first[half : half + 30], voltage[half : half + 30], every=1)
    assert estimator.changes > changes


def test_auto_keeps_the_positioning_axis_mass():
    record, (b, a) = scipy.io.loadmat(public("records/DATA_EMPS.mat")), signal.butter(4, 20, fs=1000)
    position = record["qm"].ravel() - record["qm"][0]
    speed = np.diff(position, prepend=0) * 1000
    columns = np.c_[np.diff(speed, append=speed[-1]) * 1000, speed, np.sign(speed), np.ones(len(speed))]
    phi, force = lfilter(b, a, columns, axis=0), lfilter(b, a, record["gtau"].item() * record["vir"].ravel())
    phi[:, 3] = 1
    mass = RLS(4, forgetting="auto").run(phi[200:], force[200:], history=True).theta[:, 0]
    assert_allclose(mass[6000:], 95.1, rtol=0.05)


@seeded
def test_a_weak_signal_is_confirmed_by_many_samples(seed):
    x, estimator = normal(seed, 0, 20_000), RLS(1)
    estimator.run(x, 0.23 * x + normal(seed, 1, 20_000))
    assert estimator.status == "ok"


@seeded
@pytest.mark.parametrize("forgetting", [1.0, 0.99, "auto"])
@pytest.mark.parametrize("theta", [[0.0], [3.0], [2.0, 0.0], [1.0, 2.0, 0.0]], ids=str)
def test_a_constant_alone_and_a_regressor_with_no_effect_are_ok(seed, forgetting, theta):
    phi = normal(seed, 0, 3000, len(theta))
    phi[:, 0] = phi[:, 0] if len(theta) == 2 else 1
    found = statuses(RLS(len(theta), forgetting=forgetting), phi, phi @ theta + 0.1 * normal(seed, 1, 3000))
    assert np.mean(found[5:] == "ok") > 0.98


@pytest.mark.parametrize("make", [RLS, Gradient])
def test_the_tolerance_decides_what_is_a_misfit(make):
    x = normal(0, 0, 30_000)
    record, found = line(x, stepping(30_000, 29_000, 2, 2.1), 0.01 * normal(0, 1, 30_000)), []
    for tolerance in (0.1, 0.02):
        estimator = make(2, tolerance=tolerance, **({} if make is RLS else {"rule": "falling", "decay": 1}))
        estimator.run(*record)
        found.append(estimator.status)
    assert found == ["ok", "misfit"]
