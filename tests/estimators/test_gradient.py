import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

from rls_service import Bank, Gradient, GradientARX
from rls_service.estimators import memory_needed, restore
from rls_service.spec import parse_spec

THETA = np.array([1.0, -2.0, 0.5])
HELD = {"continuous": True, "sample_time": 0.01}
RULES = [
    {},
    {"rule": "plain", "gain": 0.02},
    {"rule": "falling"},
    {"rule": "absolute", "gain": 0.002},
    {"rule": "integral", "forgetting": 0.95},
    {"gain": 10, **HELD},
    {"rule": "plain", "gain": 3, **HELD},
    {"rule": "absolute", "gain": 0.2, **HELD},
    {"rule": "integral", "gain": 20, "memory_seconds": 0.5, **HELD},
]
each_rule = pytest.mark.parametrize("options", RULES, ids=str)


def base(count, seed=0, noise=0.01):
    rng = np.random.default_rng(seed)
    phi = rng.normal(size=(count, 3))
    return phi, phi @ THETA + noise * rng.normal(size=count)


@pytest.mark.parametrize(
    ("options", "move"),
    [
        ({"rule": "plain", "gain": 0.05}, lambda x, e, past: 0.05 * e),
        ({"gain": 0.5, "epsilon": 0.001}, lambda x, e, past: 0.5 * e / (0.001 + x @ x)),
        ({"rule": "absolute", "gain": 0.05}, lambda x, e, past: 0.05 * np.sign(e)),
        (
            {"rule": "falling", "decay": 1},
            lambda x, e, past: e * min(1 / (len(past) * np.mean(past**2)), 1 / (x @ x)),
        ),
    ],
)
def test_discrete_laws_are_the_textbooks(options, move):
    (phi, y), theta, errors = base(100), np.zeros(3), []
    for k, x in enumerate(phi):
        errors.append(y[k] - x @ theta)
        theta = theta + x * move(x, errors[-1], phi[: k + 1])
    out = Gradient(3, **options).run(phi, y)
    assert_allclose(out.innovations, errors, atol=1e-12)
    assert_allclose(out.theta, theta)


def test_the_integral_law_reaches_weighted_least_squares():
    phi, y = base(3000, noise=1.0)
    root = np.sqrt(0.999 ** np.arange(3000)[::-1])
    expected = np.linalg.lstsq(phi * root[:, None], y * root)[0]
    assert_allclose(Gradient(3, rule="integral", forgetting=0.999).run(phi, y).theta, expected, atol=0.01)


@pytest.mark.parametrize("options", [{"rule": "plain"}, {"epsilon": 1.0}])
def test_instantaneous_continuous_laws_solve_their_equation(options):
    (phi, y), theta = base(20), np.zeros(3)
    times = np.cumsum(np.random.default_rng(0).uniform(0, 0.3, 20))
    for x, target, interval in zip(phi[1:], y[1:], np.diff(times), strict=True):
        gain = 4 / (1 + x @ x) if "epsilon" in options else 4

        def slope(_, now, x=x, target=target, gain=gain):
            return gain * x * (target - x @ now)

        theta = solve_ivp(slope, (0, interval), theta, rtol=1e-9, atol=1e-11).y[:, -1]
    assert_allclose(Gradient(3, gain=4, continuous=True, **options).run(phi, y, t=times).theta, theta, 1e-6)


def test_the_continuous_integral_law_follows_its_equation():
    def signals(t):
        return np.stack([np.sin(3 * t), np.cos(t), np.ones_like(t)], axis=-1)

    def slope(t, state):
        theta, moments, x = state[:3], state[3:].reshape(3, 3), signals(t)
        return np.append(2 * moments @ (THETA - theta), np.outer(x, x) - moments / 1.5)

    times = np.linspace(0, 3, 6001)
    est = Gradient(3, rule="integral", gain=2, continuous=True, memory_seconds=1.5)
    est.run(signals(times), signals(times) @ THETA, t=times)
    assert_allclose(est.theta, solve_ivp(slope, (0, 3), np.zeros(12), rtol=1e-8).y[:3, -1], atol=2e-3)


@pytest.mark.parametrize("rule", ["normalised", "plain", "absolute", "integral"])
@pytest.mark.parametrize("gain", [1e3, 1e12, 1e300])
def test_continuous_laws_are_stable_at_any_gain(rule, gain):
    history = Gradient(3, rule=rule, gain=gain, **HELD).run(*base(2000, noise=0), history=True).theta
    assert np.linalg.norm(history - THETA, axis=1).max() <= np.linalg.norm(THETA)
    assert_allclose(history[-1], THETA, atol=1e-6)


def test_late_times_add_nothing_and_a_clock_that_was_set_is_followed():
    phi, y = base(300)
    est = Gradient(3, gain=50, continuous=True)
    with pytest.raises(TypeError, match="t is missing"):
        est.update(phi[0], y[0])
    est.update(phi[0], y[0], t=1000)
    history = est.run(phi, y, t=np.arange(300) / 100, history=True).theta
    assert not history[:10].any()
    assert_allclose(history[-1], THETA, atol=0.05)


@each_rule
def test_it_converges_and_says_ok_only_then(options):
    est, (phi, y) = Gradient(3, **options), base(6000)
    for k in range(0, 6000, 10):
        est.run(phi[k : k + 10], y[k : k + 10])
        assert est.status != "ok" or np.linalg.norm(est.theta - THETA) < 0.1 * np.linalg.norm(THETA)
    assert est.status == "ok"
    assert est.noise_variance == pytest.approx(1e-4, rel=0.4)
    assert np.isnan(est.describe()["stderr"]).all()


@each_rule
def test_call_block_bank_and_snapshot_agree_and_skip_missing_samples(options):
    phi, y = base(100)
    expected = Gradient(3, **options).run(phi, y).theta
    phi, y = np.insert(phi, [9, 50], [[np.nan] * 3, [1e200] * 3], axis=0), np.insert(y, [9, 50], 1.0)
    est = Gradient(3, **options)
    for k in range(40):
        est.update(phi[k], y[k])
    bank = Bank(restore(est.snapshot()), 9)
    bank.run(np.repeat(phi[40:, None], 9, axis=1), np.repeat(y[40:, None], 9, axis=1))
    assert_allclose(bank.theta, np.tile(expected, (9, 1)))
    assert bank.describe()["rejected"] == [2] * 9


@each_rule
def test_bounds_freezing_and_several_outputs(options):
    phi, y = base(4000)
    est = Gradient(3, outputs=2, lower=-1, **options)
    history = est.run(phi, np.c_[y, -y], history=True).theta
    assert history.min() == -1
    assert_allclose(history[-1, 1], -THETA, atol=0.05)
    est.freeze()
    assert_allclose(est.update([1, 0, 0], [5, 5]), 5 - history[-1, :, 0])
    assert_array_equal(est.theta, history[-1])


@pytest.mark.parametrize("gain", [1.5, 1e6, 1e300])
def test_divergence_leaves_theta_finite_and_says_misfit(gain):
    est = Gradient(3, rule="plain", gain=gain)
    assert np.isfinite(est.run(*base(3000), history=True).theta).all()
    assert est.status == "misfit"


@pytest.mark.parametrize("options", [{}, {"rule": "falling"}, {"rule": "integral", "forgetting": 0.9}])
def test_the_default_gains_ignore_units_and_hold_at_rest(options):
    phi, y = base(1000)
    est = Gradient(3, **options)
    assert_allclose(est.run(phi * 1e-6, y * 1e-6).theta, Gradient(3, **options).run(phi, y).theta)
    rng = np.random.default_rng(1)
    est.run(1e-11 * rng.normal(size=(20_000, 3)), 1e-8 * rng.normal(size=20_000))
    assert_allclose(est.theta, THETA, atol=0.02)
    assert est.status == "unexcited"


def test_it_learns_again_after_the_signals_shrink_for_good():
    phi, y = base(4000)
    est = Gradient(3)
    est.run(phi[:100] * 1e4, -y[:100] * 1e4)
    assert_allclose(est.run(phi, y).theta, THETA, atol=0.02)
    assert est.status == "ok"


@pytest.mark.parametrize("at", [0, 500])
def test_one_huge_regressor_does_not_stall_the_default_rule(at):
    phi, y = base(8000)
    phi[at, 0], y[at] = 1e8, 1e8
    est = Gradient(3)
    assert_allclose(est.run(phi[:1000], y[:1000]).theta, THETA, atol=0.02)
    est.run(phi[1000:], y[1000:])
    assert est.status == "ok"


def test_idle_and_confounded_parameters_are_named():
    phi, y = base(1000)
    for rows, names in [(phi * [1, 0, 1], ("b",)), (phi * [1, 0, 0] + [0, 1, 2], ("b", "c"))]:
        est = Gradient(3, names=list("abc"))
        est.run(rows, y)
        assert (est.status, est.unexcited) == ("unexcited", names)


def test_regressors_that_are_always_zero_are_unexcited():
    est = Gradient(5)
    est.run(np.zeros((2000, 5)), np.zeros(2000))
    assert (est.status, len(est.unexcited)) == ("unexcited", 5)


def test_a_change_and_coloured_errors_are_noticed():
    phi, y = base(2000)
    est = Gradient(3)
    est.run(phi, y)
    est.run(phi[:32], -y[:32])
    assert (est.changes, est.status) == (1, "misfit")
    est.run(phi, -y)
    assert est.status == "ok"
    est.run(phi, np.sin(np.arange(2000) / 5) - y)
    assert [reason.code for reason in est.reasons] == ["too_noisy"]


def test_lags_make_an_adaptive_filter():
    u = np.random.default_rng(0).normal(size=1500)
    est = GradientARX(0, 3, nk=0, gain=0.5)
    est.run(u, lfilter(THETA, 1, u))
    assert_allclose(est.theta, THETA)
    assert est.model().dc_gain == pytest.approx(THETA.sum())
    assert est.describe()["status"] == "ok"


@pytest.mark.parametrize("options", [RULES[0], RULES[-1]], ids=str)
def test_the_service_gives_the_same(client, options):
    (phi, y), local = base(100), Gradient(3, **options)
    client.create("filter", {"model": "gradient", "n": 3, **options})
    assert_allclose(client.run("filter", phi, y).theta, local.run(phi, y).theta)
    assert client.update("filter", phi[0], y[0]).innovation == pytest.approx(local.update(phi[0], y[0]))
    assert np.isnan(client.get("filter").stderr).all()


def test_memory_is_linear_in_n():
    assert memory_needed(parse_spec({"model": "gradient", "n": 4096})) < 4096 * 8 * 40


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"rule": "plain"}, "gain is missing"),
        ({"continuous": True}, "gain is missing"),
        ({"gain": 2}, "below 2"),
        ({"gain": -1}, "gain"),
        ({"rule": "newton"}, "rule"),
        ({"rule": "falling", "decay": 0.5}, "decay"),
        *(({name: 9}, name) for name in ("P0", "drift", "window", "decay", "reset_every", "sample_time")),
        ({"forgetting": 0.9}, "forgetting"),
        ({"robust": True}, "robust"),
    ],
)
def test_options_that_make_no_sense_are_refused_by_name(options, name):
    with pytest.raises(ValueError, match=name):
        Gradient(3, **options)


@pytest.mark.parametrize("at", [0, 3, 2000])
def test_the_falling_rule_outlives_a_spike_in_a_regressor(at):
    rng = np.random.default_rng(0)
    phi = rng.standard_normal((10_000, 3))
    y = phi @ THETA + rng.normal(0, 0.01, len(phi))
    phi[at, 1] *= 1e6
    assert_allclose(Gradient(3, rule="falling").run(phi, y).theta, THETA, atol=2e-3)


@pytest.mark.parametrize("options", RULES)
def test_a_first_regressor_of_zeros_is_a_sample_that_moves_nothing(options):
    estimator = Gradient(3, **options)
    assert estimator.update([0.0, 0.0, 0.0], 0.5) == 0.5
    assert (estimator.samples, estimator.rejected, estimator.status) == (1, 0, "warming_up")
    assert_array_equal(estimator.theta, 0)


def test_a_clock_set_back_by_less_than_the_memory_is_followed():
    (phi, y), est = base(140), Gradient(3, rule="integral", gain=1, continuous=True, memory_seconds=200)
    est.update(phi[0], y[0], t=150)
    assert_allclose(est.run(phi, y, t=np.arange(140.0)).theta, THETA, atol=0.05)
