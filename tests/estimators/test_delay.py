"""nk="auto": finding a delay, following it, and saying when the data don't show it."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import cont2discrete, lfilter

from perf.delay import PLANTS, Plant, change, real_records, trace
from rls_service import ARX, FIR, RLS, Bank
from rls_service.estimators import build
from rls_service.spec import parse_spec
from tests.public_data import require_data

MEMORY = 200
FAST = Plant("slow prbs")
A1, B1 = -np.exp(-0.1), 2 * (1 - np.exp(-0.1))


def moved(before=3, after=9, plant=FAST, seed=0, at=600):
    return plant.record(np.repeat([before, after], at), seed)


def lag(u, delay, pole=0.9):
    return lfilter([0] * delay + [2 * (1 - pole)], [1, -pole], u)


def codes(estimator):
    return [reason.code for reason in estimator.reasons]


@pytest.mark.parametrize("ends", [(3, 9), (9, 3)])
@pytest.mark.parametrize("name", PLANTS)
def test_a_change_is_followed_within_three_memories(name, ends):
    for seed in range(2):
        found = change(PLANTS[name], *ends, seed)
        assert found.followed <= 3 * MEMORY
        assert found.misleading <= 48
        assert found.switches <= 2


@pytest.mark.parametrize("name", ["PRBS", "steps", "PI loop", "two lags, ARX(2, 2)", "FIR(15)"])
def test_so_it_is_with_a_short_memory(name):
    for seed in range(4):
        assert change(PLANTS[name], 3, 9, seed, forgetting=0.98).followed <= 3 * 50


def test_a_neighbour_that_was_guessed_first_soon_gives_way():
    hardest = PLANTS["PI loop, disturbance 0.2, load steps 1"]
    assert change(hardest, 9, 3, seed=27).followed <= 3 * MEMORY


@pytest.mark.parametrize("ends", [(3, 4), (4, 3), (1, 30)])
def test_so_is_the_least_change_and_the_largest(ends):
    assert change(FAST, *ends, 0).followed <= 3 * MEMORY


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"forgetting": 1},
        {"forgetting": "auto"},
        {"forgetting": 1, "drift": 1e-6},
        {"forgetting": 1, "memory_seconds": 200},
        {"robust": True},
        {"lower": [-1, 0, -100], "upper": 100},
        {"P0": 1e8, "theta0": [-0.5, 1, 0]},
    ],
    ids=str,
)
def test_theta_is_right_for_the_new_delay_as_soon_as_it_switches(options):
    u, y = moved()
    y[600:] = 200 + (y[600:] - 200) / 2  # the gain changes too
    estimator = FAST.estimator(**options)
    for k in range(len(y)):
        estimator.update(u[k], y[k], t=k)
        if estimator.nk == 9:
            assert_allclose(estimator.theta[:2], [A1, B1 / 2], atol=0.02)
    assert (estimator.nk, estimator.status) == (9, "ok")


def test_models_and_predictions_use_the_delay_of_their_theta():
    u, y = moved()
    estimator, seen = FAST.estimator(), set()
    estimator.run(u[:500], y[:500])
    for k in range(500, len(y)):
        predicted = estimator.predict()
        innovation = estimator.update(u[k], y[k])
        assert_allclose(y[k] - predicted, innovation, atol=1e-9 if np.isfinite(innovation) else np.inf)
        trusted = estimator.trusted
        now, confirmed = (np.flatnonzero(each.model().B.ravel())[0] for each in (estimator, trusted))
        assert now == estimator.nk
        assert_allclose(trusted.theta[:2], [A1, B1], atol=0.02)
        seen.add((now, confirmed))
    assert seen == {(3, 3), (9, 3), (9, 9)}


@pytest.mark.parametrize(
    "plant",
    [
        Plant("prbs", fraction=0.5),
        Plant(fraction=0.5),
        Plant(load_steps=2),
        Plant("rare steps", feedback=0.3, load_steps=1),
        Plant(second_lag=4, noise=0.03, orders=(2, 2)),
        Plant("prbs", orders=(1, 3)),
    ],
)
def test_a_steady_delay_stays_put(plant):
    for seed in range(3):
        nk, ok = trace(plant.estimator(), *plant.record(np.full(5000, 6), seed))
        assert len(set(nk[len(nk) // 3 :])) == 1
        assert plant.is_right(nk[-1], 6)
        assert (abs(nk[ok] - 6) <= 1).all()


def test_a_few_steps_of_a_coarse_sensor_choose_no_delay():
    rng, members = np.random.default_rng(0), 20
    u = np.stack([rng.uniform(-1, 1, 200).repeat(rng.integers(20, 100, 200))[:4000] for _ in range(members)])
    y = np.c_[lag(u, 4, 0.88)[:, :2000], lag(u, 12, 0.88)[:, 2000:]]
    bank, found = Bank(FAST.estimator(), members), []
    for rows in np.split(np.arange(4000), 250):
        bank.run(u.T[rows], (4 * y.T[rows]).round() / 4)
        found.append(bank.nk)
        assert {*bank.nk[np.equal(bank.status, "ok")]} <= {3, 4, 5, 11, 12, 13}
    assert np.count_nonzero(np.diff(found, axis=0)) <= 3 * members
    assert (found[-1] == 12).all()


def test_an_inverse_response_is_not_taken_for_dead_time():
    rng, members = np.random.default_rng(1), 100
    u = np.stack([rng.uniform(-1, 1, 60).repeat(rng.integers(20, 100, 60))[:1200] for _ in range(members)])
    (b,), a, _ = cont2discrete(([-8, 2], [40, 14, 1]), 1.0)
    late = np.c_[np.roll(u, 3, axis=1)[:, :500], np.roll(u, 11, axis=1)[:, 500:]]
    y = lfilter(b, a, late) + rng.normal(0, 0.02, u.shape)
    bank = Bank(ARX(2, 2, "auto", offset=True, forgetting=0.98), members)
    for rows in np.split(np.arange(1200), 150):
        bank.run(u.T[rows], y.T[rows])
        assert (bank.nk[np.equal(bank.status, "ok")] <= 13).all()
    assert (abs(bank.nk - 12) <= 1).all()


@pytest.mark.parametrize("orders", [(1, 1), (0, 12)])
@pytest.mark.parametrize("jitter", [0, 0.002])
def test_a_rest_leaves_the_delay_alone(orders, jitter):
    rng = np.random.default_rng(0)
    u = np.r_[np.repeat(rng.choice([-1.0, 1.0], 300), 2), np.ones(8000)]
    y = (lag(u, 6, 0.6) + lfilter([0.01], [1, -0.995], rng.normal(size=len(u)))).round(1)
    nk, _ = trace(Plant(orders=orders).estimator(), u + rng.normal(0, jitter, len(u)), y)
    assert set(nk[100:]) == {6}


@pytest.mark.parametrize("u", [np.sin(np.arange(2000) / 5), np.tile(np.repeat([-1.0, 1.0], 10), 100)])
def test_an_input_that_repeats_within_max_delay_confirms_nothing(u):
    y = lag(u, 7) + np.random.default_rng(0).normal(0, 0.02, len(u))
    estimator = FAST.estimator()
    assert not trace(estimator, u[200:], y[200:]).ok.any()
    assert "uncertain_delay" in codes(estimator)
    assert estimator.trusted is None


@pytest.mark.parametrize("delay", [11, 14, 25])
def test_a_delay_past_the_limit_is_never_ok(delay):
    u, y = Plant().record(np.full(2000, delay), 0)
    assert not trace(FAST.estimator(max_delay=10), u, y).ok.any()
    assert trace(FAST.estimator(max_delay=delay), u, y).ok[-1]


def test_each_input_has_its_own_delay():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.choice([-1.0, 1.0], (400, 2)), 3, axis=0) @ [[1, 0.5], [0, 1]]
    y = np.r_[lag(u[:, 0], 3)[:600], lag(u[:, 0], 9)[600:]] - lag(u[:, 1], 14) / 2 + rng.normal(0, 0.02, 1200)
    estimator = ARX(1, [1, 2], "auto", forgetting=0.995)
    estimator.run(u[:600], y[:600])
    assert estimator.nk == (3, 14)
    estimator.run(u[600:-1], y[600:-1])
    assert (estimator.nk, estimator.status) == ((9, 14), "ok")
    assert_allclose(estimator.theta, [-0.9, 0.2, -0.1, 0], atol=0.01)
    assert_allclose(y[-1] - estimator.predict(), estimator.update(u[-1], y[-1]))


def test_each_member_of_a_bank_has_its_own_delay():
    delays = [1, 4, 17]
    u, y = np.stack([FAST.record(np.full(400, delay), delay) for delay in delays], axis=-1)
    bank = Bank(FAST.estimator(), 3)
    bank.run(u[:-1], y[:-1])
    assert bank.nk.tolist() == [bank[member].nk for member in range(3)] == delays
    assert_allclose(y[-1] - bank.predict(), bank.update(u[-1], y[-1]))


def test_a_copy_made_at_any_stage_of_a_change_continues_identically():
    u, y = moved()
    whole, estimator = FAST.estimator(), FAST.estimator()
    whole.run(u, y)
    for start in range(0, len(y), 7):
        estimator = copy.deepcopy(estimator)
        estimator.run(u[start : start + 7], y[start : start + 7])
    assert estimator.snapshot() == whole.snapshot()


def test_an_input_that_is_set_later_gives_the_same():
    u, y = moved(1, 5)
    together, apart = FAST.estimator(), FAST.estimator()
    together.run(u, y)
    for k in range(len(y)):
        apart.update(None, y[k])
        apart.set_input(u[k])
    assert apart.nk == 5
    assert_allclose(apart.theta, together.theta)


@pytest.mark.parametrize(("of_u", "of_y"), [(2.0**-60, 2.0**40), (1e9, -1e-9)])
def test_units_change_nothing(of_u, of_y):
    u, y = moved(plant=Plant())
    assert_array_equal(trace(FAST.estimator(), of_u * u, of_y * y).nk, trace(FAST.estimator(), u, y).nk)


def test_glitches_holes_and_gaps_do_not_hide_a_change():
    (u, y), rng = moved(at=1000), np.random.default_rng(0)
    y[rng.random(len(y)) < 0.02] = u[rng.random(len(y)) < 0.02] = np.nan
    y[300::170] += 50
    u[350::400] += 100
    estimator = FAST.estimator()
    for start in range(0, len(y), 250):
        estimator.run(u[start + 20 : start + 250], y[start + 20 : start + 250])
        assert estimator.nk == (3 if start < 1000 else 9)
        estimator.mark_gap()
    assert_allclose(estimator.theta[:2], [A1, B1], atol=0.02)


def test_a_frozen_estimator_keeps_its_delay():
    u, y = moved()
    estimator = FAST.estimator()
    estimator.run(u[:600], y[:600])
    estimator.freeze()
    estimator.run(u[600:900], y[600:900])
    assert estimator.nk == 3
    estimator.resume()
    estimator.run(u[900:], y[900:])
    assert estimator.nk == 9


def test_one_load_step_that_looks_like_a_late_response_moves_nothing():
    plant = Plant("rare steps")
    u, y = plant.record(np.full(2000, 3), 0)
    move = next(k for k in np.flatnonzero(np.diff(u)) + 1 if k > 1000)
    y += lag(5.0 * (np.arange(len(y)) >= move), 20, -A1)
    assert set(trace(plant.estimator(), u, y).nk[100:]) == {3}


@pytest.mark.parametrize("name", ["dryer", "gas furnace"])
@pytest.mark.parametrize("orders", [(2, 2), (2, 3), (0, 25)])
def test_the_published_delay_of_a_real_record(name, orders):
    require_data()
    nk, _ = trace(replace(FAST, orders=orders).estimator(), *real_records()[name])
    assert set(nk[40:]) == {3}


def test_a_fixed_delay_reads_the_same_way():
    assert (ARX(1, 1, 4).nk, FIR([1, 2], [0, 3]).nk) == (4, (0, 3))
    assert not hasattr(RLS(2), "nk")


def test_the_spec_survives_being_sent():
    spec = {"model": "arx", "na": 1, "nb": 1, "nk": "auto", "max_delay": 12}
    assert build(parse_spec(spec)).spec.to_dict() == spec


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "armax", "nc": 1}, "only arx and fir"),
        ({"model": "iv"}, "only arx and fir"),
        ({"model": "gradient_arx"}, "only arx and fir"),
        ({"window": 50}, "window"),
        ({"prefilter": [1, -1]}, "prefilter"),
        ({"outputs": 2}, "outputs"),
        ({"degree": 2}, "degree"),
        ({"nb": 0}, "nb of at least 1"),
        ({"nb": [1, 0]}, "nb of at least 1"),
        ({"nb": 70}, "number of parameters"),
        ({"max_delay": 0}, "max_delay"),
        ({"max_delay": 257}, "max_delay.*256"),
        ({"nk": 2, "max_delay": 5}, "max_delay"),
        ({"nk": "find"}, '"auto" for all'),
        ({"nb": [1, 1], "nk": [2, "auto"]}, '"auto" for all'),
    ],
)
def test_what_the_search_cannot_do_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        parse_spec({"model": "arx", "na": 1, "nb": 1, "nk": "auto"} | options)
