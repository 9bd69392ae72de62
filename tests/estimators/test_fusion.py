import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from rigs.servers import PATIENCE
from rls_service import Bank, Fusion
from rls_service.client import Client, Subscriber
from rls_service.estimators import restore
from rls_service.server.config import load_config

THETA = np.array([1.0, -2.0, 0.5])


def measurements(count, seed=0, channels=None):
    """(Φ, y, R) with 1 to 4 correlated channels."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        m = channels or rng.integers(1, 5)
        phi, root = rng.normal(size=(m, 3)), 0.1 * (np.eye(m) + 0.5 * rng.normal(size=(m, m)))
        noise = root @ root.T + 1e-3 * np.eye(m)
        yield phi, phi @ THETA + np.linalg.cholesky(noise) @ rng.normal(size=m), noise


def stacked(count, seed=0, channels=2):
    return map(np.array, zip(*measurements(count, seed, channels), strict=True))


def markov(data, ages=None):
    """Generalised least squares on all the channels that are present."""
    ages = np.ones(len(data)) if ages is None else ages
    phi, y = np.vstack([each[0] for each in data]), np.concatenate([each[1] for each in data])
    noise = block_diag(*(each[2] / age for each, age in zip(data, ages, strict=True)))
    kept = np.isfinite(y)
    weighted = np.linalg.solve(noise[np.ix_(kept, kept)], phi[kept])
    covariance = np.linalg.inv(phi[kept].T @ weighted)
    return covariance @ weighted.T @ y[kept], covariance


def fed(est, data):
    for phi, y, noise in data:
        est.update(phi, y, noise=noise)
    return est


def test_measurements_of_any_size_give_the_markov_estimate():
    data = list(measurements(60))
    est, (theta, covariance) = fed(Fusion(3), data), markov(data)
    assert_allclose(est.theta, theta, rtol=1e-10)
    assert_allclose(est.covariance, covariance, rtol=1e-9)
    assert (est.samples, est.rejected, est.status) == (60, 0, "ok")
    assert est.describe()["stderr"] == pytest.approx(np.sqrt(covariance.diagonal()))


def test_innovations_are_a_priori_and_in_the_channels_units():
    *data, (phi, y, noise) = measurements(10, channels=3)
    est = fed(Fusion(3, upper=0.9), data)
    expected = y - phi @ est.theta
    assert_allclose(est.update(phi, y, noise=noise), expected)
    assert est.theta[0] == 0.9


@pytest.mark.parametrize("lost", ["y", "phi", "noise", "overflow"])
def test_a_missing_channel_is_marginalised(lost):
    data, est = list(measurements(30, channels=3)), Fusion(3)
    for k, (phi, y, noise) in enumerate(data):
        given = {"phi": phi.copy(), "y": y.copy(), "noise": noise.copy()}
        given["y" if lost == "overflow" else lost][k % 3] = 1e300 if lost == "overflow" else np.nan
        assert np.isnan(est.update(**given)).tolist() == [channel == k % 3 for channel in range(3)]
        y[k % 3] = np.nan
    assert_allclose(est.theta, markov(data)[0], rtol=1e-10)
    assert_allclose(est.P, markov(data)[1], rtol=1e-9)


def test_a_measurement_with_no_channel_left_changes_nothing():
    est = fed(Fusion(3, forgetting=0.9), measurements(10))
    before = est.P
    assert np.isnan(est.update(np.ones((2, 3)), [np.nan, np.inf], noise=1)).all()
    assert_array_equal(est.P, before)
    assert (est.samples, est.rejected) == (10, 1)


def test_forgetting_applies_once_a_measurement():
    data, ages = list(measurements(80)), 0.97 ** np.arange(80)[::-1]
    est = fed(Fusion(3, forgetting=0.97), data)
    assert_allclose(est.theta, markov(data, ages)[0], rtol=1e-9)
    assert_allclose(est.P, markov(data, ages)[1], rtol=1e-8)
    assert est.forgetting == 0.97


def test_the_clock_ages_once_a_measurement():
    data, times = list(measurements(80)), np.cumsum(np.random.default_rng(1).uniform(0, 0.1, 80))
    est = Fusion(3, memory_seconds=2.0)
    for (phi, y, noise), t in zip(data, times, strict=True):
        est.update(phi, y, t=t, noise=noise)
    assert_allclose(est.theta, markov(data, np.exp((times - times[-1]) / 2))[0], rtol=1e-9)


def test_drift_and_prior_are_those_of_the_kalman_filter():
    data, theta, covariance = list(measurements(40)), np.zeros(3), 4 * np.eye(3)
    for phi, y, noise in data:
        gain = covariance @ phi.T @ np.linalg.inv(phi @ covariance @ phi.T + noise)
        theta, covariance = theta + gain @ (y - phi @ theta), covariance - gain @ phi @ covariance
        covariance = covariance + 1e-3 * np.eye(3)
    est = fed(Fusion(3, P0=4, drift=1e-3), data)
    assert_allclose(est.theta, theta, rtol=1e-9)
    assert_allclose(est.covariance, covariance, rtol=1e-8)


@pytest.mark.parametrize("rows", [2, 5])
def test_every_way_to_give_the_same_noise_agrees(rows):
    phi, y, _ = stacked(rows)
    variances = np.array([0.1, 0.4])
    expected = markov([(*each, np.diag(variances)) for each in zip(phi, y, strict=True)])[0]
    forms = [variances, np.diag(variances), np.tile(variances, (rows, 1)), [np.diag(variances)] * rows]
    for noise in forms:
        assert_allclose(Fusion(3).run(phi, y, noise=noise).theta, expected)
        flat = Fusion(3).run(phi.tobytes(), y, noise=np.array(noise).tobytes())
        assert_allclose(flat.theta, expected)
    for noise in forms[:2]:
        assert_allclose(Fusion(3, noise=noise).run(phi, y).theta, expected)
        assert_allclose(Fusion(3, noise=noise).run(phi.tobytes(), y.tobytes()).theta, expected)


def test_single_channels_need_no_axis():
    est = Fusion(1, noise=4.0)
    est.update(1, 10)
    est.run([1, 1], [20, 20], noise=[8, 8])
    assert_allclose([est.theta[0], est.P[0, 0]], [15, 2])
    assert_allclose(np.diff(est.prediction_interval([1.0])) / 2, 1.96 * 6**0.5, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"forgetting": 0.95, "robust": True}, {"drift": 1e-4, "lower": 0}])
def test_call_block_bank_and_snapshot_agree(options):
    phi, y, noise = stacked(50)
    y[7, 1], y[20, 0] = np.nan, 50
    single = Fusion(3, **options)
    innovations = [single.update(phi[k], y[k], noise=noise[k]) for k in range(50)]

    first = Fusion(3, **options)
    block = first.block(phi, y, noise=noise)
    first.run_block(block[:21])
    out = restore(first.snapshot()).run_block(block[21:], history=True)
    assert_allclose(out.innovations, innovations[21:])
    assert_allclose(out.theta[-1], single.theta)

    bank = Bank(Fusion(3, **options), 9)
    phis, ys, noises = (np.repeat(each[:, None], 9, axis=1) for each in (phi, y, noise))
    assert_allclose(bank.run(phis[:-1], ys[:-1], noise=noises[:-1]).innovations[:, 8], innovations[:-1])
    bank.update(phis[-1, :1], ys[-1, :1], noise=noise[-1], members=[4])
    assert_allclose(bank.theta[4], single.theta)


def test_producers_share_a_declared_estimator_across_a_restart(start_server, connect, tmp_path):
    config = tmp_path / "fusion.toml"
    config.write_text('[estimators.pose]\nmodel = "fusion"\nn = 3\nnoise = [[2, 1], [1, 2]]\n')
    declared = load_config(config).estimators
    server, local = start_server(estimators=declared), Fusion(3, noise=[[2, 1], [1, 2]])
    wire = connect(server.endpoint)
    with Client(server.endpoint, timeout=PATIENCE) as one, Client(server.endpoint, timeout=PATIENCE) as two:
        for k, (phi, y, noise) in enumerate(measurements(20)):
            y[0] = np.nan if k == 5 else y[0]
            estimate = (one, two)[k % 2].update("pose", phi, y, noise=noise)
            assert_allclose(estimate.innovation, local.update(phi, y, noise=noise))
        phi, y, _ = stacked(40)
        assert_allclose(two.run("pose", phi, y).innovations, local.run(phi, y).innovations)
    reply = wire.ask("update", name="pose", phi=[1, 0, 0], y=1, noise=0.5)
    assert_allclose(reply["innovation"], local.update([1, 0, 0], 1, noise=0.5))
    assert "positive" in wire.ask("update", name="pose", phi=[1, 0, 0], y=1, noise=-1)["message"]
    with Subscriber(server.endpoint, "pose") as subscriber:
        assert_allclose(next(iter(subscriber)).theta, local.theta)
    server.shut_down()
    reply = connect(start_server(estimators=declared).endpoint).ask("get", name="pose")
    assert_allclose([reply["theta"], reply["stderr"]], [local.theta, local.stderr])


def test_robust_down_weights_only_the_spiking_channel():
    data = list(measurements(100, channels=3))
    for k in range(40, 70):
        data[k][1][0] += 1000
    est = fed(Fusion(3, robust=True), data)
    for k in range(40, 70):
        data[k][1][0] = np.nan
    assert_allclose(est.theta, markov(data)[0], atol=1e-4)
    assert_allclose(est.P, markov(data)[1], atol=1e-8)
    assert est.outliers == 30


def test_robust_follows_a_lasting_step_that_one_channel_sees():
    y = np.random.default_rng(0).normal(0, 0.01, (400, 2))
    y[200:, 1] += 100
    est = Fusion(2, noise=1e-4, drift=1e-6, robust=True)
    history = est.run(np.tile(np.eye(2), (400, 1, 1)), y, history=True).theta
    assert_allclose(history[205], [0, 0], atol=0.02)
    assert_allclose(history[-1], [0, 100], atol=0.02)


def test_understated_noise_is_a_misfit_and_an_unseen_parameter_is_named():
    phi, y, noise = stacked(200)
    est = Fusion(3)
    est.run(phi, y, noise=noise / 100)
    assert est.status == "misfit"
    est = Fusion(3, names=["x", "y", "z"])
    est.run(phi * [1, 1, 0], y, noise=1)
    assert (est.status, est.unexcited) == ("unexcited", ("z",))


def test_frozen_holds():
    est = fed(Fusion(3, forgetting=0.9, robust=True), measurements(10))
    theta = est.theta
    est.freeze()
    assert_allclose(est.update(np.eye(3), [9, 9, 9], noise=1), 9 - theta)
    assert_array_equal(est.theta, theta)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": None}, "noise is missing"),
        ({"noise": [1, 0]}, "positive variances"),
        ({"noise": [1, 1, 1]}, "2 channels"),
        ({"noise": [[1, 2], [2, 1]]}, "positive definite"),
        ({"noise": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"noise": [[1, np.nan], [np.nan, 1]]}, "positive definite"),
        ({"phi": np.ones((3, 2))}, "phi must have shape"),
        ({"y": []}, "channels"),
        ({"nois": 1}, "nois"),
    ],
)
def test_a_bad_measurement_is_refused(change, message):
    est = Fusion(3)
    with pytest.raises((ValueError, TypeError), match=message):
        est.update(**{"phi": np.ones((2, 3)), "y": [1, 2], "noise": 1} | change)
    assert est.samples == est.rejected == 0


def test_ambiguous_blocks_are_refused():
    phi, y, _ = stacked(2)
    with pytest.raises(ValueError, match="could be one covariance"):
        Fusion(3).run(phi, y, noise=[[2, 1], [1, 2]])
    with pytest.raises(TypeError, match="y needs its shape"):
        Fusion(3).run(phi.tobytes(), y.tobytes(), noise=1)


@pytest.mark.parametrize(
    "option",
    [{"window": 9}, {"noise_variance": 1}, {"forgetting": "auto"}, {"noise": -1}, {"noise": np.ones((2, 3))}],
)
def test_options_that_make_no_sense_are_refused_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Fusion(3, **option)
