"""`trusted` and `reasons` read the same over the wire as they do locally."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rigs.servers import PATIENCE
from rls_service import ARX, RLS, Bank, Subscriber
from tests.estimators import loops


def assert_same(remote, twin, members=slice(None)):
    banked = isinstance(twin, Bank)
    assert remote.reasons == (
        np.array([*twin.reasons, None], object)[:-1][members].tolist() if banked else twin.reasons
    )
    assert (remote.trusted is None) == (twin.trusted is None)
    for field in ("theta", "stderr", "k") if twin.trusted else ():
        expected = getattr(twin.trusted, field)
        assert_array_equal(getattr(remote.trusted, field), expected[members] if banked else expected)


def test_every_reply_through_a_start_a_rest_and_a_freeze(client):
    twin, seen = ARX(1, 1, loops.DELAY, offset=True, forgetting=0.99, sample_time=2), set()
    client.create("heater", twin)
    for u, y in zip(*loops.heater(0, samples=1700), strict=True):
        twin.update(u, y)
        assert_same(client.update("heater", u, y), twin)
        seen |= {reason.code for reason in twin.reasons}
    assert {"too_few_samples", "at_rest"} <= seen
    twin.freeze()
    assert_same(client.freeze("heater"), twin)
    described = client.get("heater")
    assert_same(described, twin)
    assert described.trusted.model().dc_gain == twin.trusted.model().dc_gain == pytest.approx(2, rel=0.02)
    assert described.trusted.model().sample_time == 2
    with pytest.raises(TypeError, match="get"):
        client.resume("heater").trusted.model()


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_banks_members_each_have_their_own(server, client, outputs):
    twin, rng = Bank(RLS(2, outputs=outputs, names=["a", "b"], forgetting=0.98), 9), np.random.default_rng(0)
    phi = rng.standard_normal((600, 9, 2))
    phi[:, 2, 0] = phi[300:, 7, 1] = 0
    y = (phi.sum(axis=2)[..., None] + 0.01 * rng.standard_normal((600, 9, outputs))).squeeze()
    client.create("pack", twin)
    with Subscriber(server.endpoint, "pack/") as subscriber:
        twin.run(phi, y)
        assert_same(client.run("pack", phi, y), twin)
        assert_same(subscriber.receive(PATIENCE), twin)
    assert [[reason.parameters for reason in twin.reasons[each]] for each in (0, 7)] == [[], [("b",)]]
    assert twin.trusted.k[2] == 0 < twin.trusted.k[7] < 400
    assert np.isnan(twin.trusted.theta[2]).all()
    assert_same(client.latest("pack/")["pack"], twin)
    assert_same(client.get("pack", members=[7, 2, 0]), twin, [7, 2, 0])
    assert_same(client.mark_gap("pack", [7, 2, 0]), twin, [7, 2, 0])
