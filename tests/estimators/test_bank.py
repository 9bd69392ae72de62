import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rls_service import RLS, Bank


def samples(rows, count, n=4, seed=0):
    rng = np.random.default_rng(seed)
    phi = rng.standard_normal((rows, count, n))
    return phi, np.vecdot(phi, np.arange(count)[:, None] + np.zeros(n)) + 0.01 * rng.standard_normal(
        (rows, count)
    )


@pytest.mark.parametrize("forgetting", [0.97, "auto"])
def test_chosen_members_alone_are_updated(forgetting):
    phi, y = samples(300, 21)
    bank, singles = (
        Bank(RLS(4, forgetting=forgetting), 21),
        [RLS(4, forgetting=forgetting) for _ in range(21)],
    )
    rng = np.random.default_rng(1)
    for k in range(300):
        chosen = np.arange(21) if k % 2 else rng.choice(21, 5)
        innovations = bank.update(phi[k, chosen], y[k, chosen], members=None if k % 2 else chosen)
        assert_allclose(innovations, [singles[i].update(phi[k, i], y[k, i]) for i in chosen], atol=1e-9)
    assert bank.samples.tolist() == [single.samples for single in singles]
    assert_allclose(bank.stderr, [single.stderr for single in singles])


def test_members_rest_and_change_independently():
    phi, y = samples(2000, 16)
    phi[500:, 3, 1] = 0.0
    y[:, 3] = 3 * phi[:, 3].sum(axis=1) + 0.01 * np.random.default_rng(1).standard_normal(2000)
    y[1950:, 9] += 10 * phi[1950:, 9, 0]
    bank = Bank(RLS(4, forgetting=0.98), 16)
    bank.run(phi, y)
    assert {i: status for i, status in enumerate(bank.status) if status != "ok"} == {
        0: "unexcited",  # its θ is 0, so there is no response to measure an error by
        3: "unexcited",
        9: "misfit",
    }
    assert bank.unexcited[3] == ("theta2",)
    assert np.flatnonzero(bank.changes).tolist() == [9]
    single = RLS(4, forgetting=0.98)
    single.run(phi[:, 3], y[:, 3])
    assert_allclose(bank.P[3], single.P, atol=1e-12)


def test_commands_reach_only_the_chosen():
    bank = Bank(RLS(4), 10)
    bank.run(*samples(200, 10))
    bank.freeze([1])
    bank.reset_covariance([2, 9])
    bank.set_theta([7, 7, 7, 7], members=[1])
    bank.set_forgetting(0.9, members=np.arange(10) == 4)
    bank.run(*samples(5, 10))
    assert np.flatnonzero(bank.resets).tolist() == [2, 9]
    assert np.flatnonzero(bank.forgetting < 1).tolist() == [4]
    assert_allclose(bank.theta[:, 0], [0, 7, *range(2, 10)], atol=0.01)


@pytest.mark.parametrize("members", [[10], [-1], [0.5], [np.nan]])
def test_an_unknown_member_is_refused(members):
    with pytest.raises(ValueError, match="members must be whole numbers from 0 to 9"):
        Bank(RLS(4), 10).update(np.ones((1, 4)), [1.0], members=members)


def test_threads_change_nothing():
    phi, y = samples(40, 3001)
    one, three = (Bank(RLS(4, forgetting=0.98), 3001, threads=threads) for threads in (1, 3))
    assert_array_equal(one.run(phi, y).innovations, three.run(phi, y).innovations)
    assert one.snapshot() == three.snapshot()


def test_a_member_of_four_parameters_needs_about_a_kilobyte():
    assert len(Bank(RLS(4, forgetting=0.99), 1000).snapshot().values) < 1000 * 1300
