"""Dynamic models, sensor fusion and detected changes, through a real server."""

import shutil

import numpy as np
import pytest

from rigs.samples import ARX_SPEC, SPEC, THETA, local, plant, regression
from rigs.servers import wait_until
from rls_service import Client, ServiceError, Subscriber
from tests.public_data import public


def test_the_hair_dryer_streamed_through_the_server_gives_the_batch_fit(client):
    record = np.loadtxt(public("records/dryer.dat"))[:300]
    client.create("dryer", {"model": "arx", "na": 2, "nb": 2, "nk": 3})
    for u, y in record - record.mean(axis=0):
        client.send("dryer", u, y)
    assert client.flush()[-1].theta == pytest.approx([-1.27374, 0.39355, 0.06662, 0.04448], abs=1e-4)


def test_a_controller_gives_y_first_and_gets_the_model(client):
    client.create("plant", ARX_SPEC)
    for u, y in zip(*plant(50), strict=True):
        client.update("plant", None, y)
        client.set_input("plant", u)
    assert client.get("plant").theta == pytest.approx([-0.9, 0.5])
    assert client.model("plant").poles == pytest.approx([0.9])
    assert client.predict("plant") == pytest.approx(0.9 * y + 0.5 * u)


@pytest.mark.parametrize("count", [None, 2])
def test_a_second_input_for_one_sample_is_refused(client, count):
    def each(value):
        return [value] * count if count else value

    client.create("plant", ARX_SPEC | {"count": count})
    for u, y in zip(*plant(50), strict=True):
        client.update("plant", None, each(y))
        client.set_input("plant", each(u))
        with pytest.raises(ServiceError, match="has its u already"):
            client.set_input("plant", each(u + 1))
    assert np.ravel(client.get("plant").theta)[:2] == pytest.approx([-0.9, 0.5])
    client.update("plant", each(1.0), each(1.0))
    with pytest.raises(ServiceError, match="has its u already"):
        client.set_input("plant", each(2.0))
    client.mark_gap("plant")
    client.set_input("plant", each(2.0))


def test_each_member_of_a_bank_takes_its_own_input(client):
    client.create("pack", ARX_SPEC | {"count": 3})
    client.update("pack", None, [1.0, 2.0, 3.0])
    client.set_input("pack", [1.0], members=[2])
    client.set_input("pack", [1.0], members=[0])
    with pytest.raises(ServiceError, match="has its u already"):
        client.set_input("pack", [1.0, 1.0], members=[1, 2])
    client.set_input("pack", [1.0], members=[1])


def test_a_controller_goes_on_after_an_input_that_was_taken_but_timed_out(server, client, monkeypatch):
    client.create("plant", ARX_SPEC)
    with Client(server.endpoint) as controller:
        controller.update("plant", None, 1.0)
        with monkeypatch.context() as patch:
            patch.setattr(server.loop._outbox, "send", lambda *_: None)
            patch.setattr(controller._session, "timeout", 0.1)
            with pytest.raises(TimeoutError):
                controller.set_input("plant", 1.0)
        wait_until(server.registry.entries["plant"].estimator.has_input)
        assert controller.set_input("plant", 2.0).gap  # The sample between them was never sent.
        assert controller.update("plant", None, 3.0).k == 2


def test_a_regression_has_no_model(client):
    client.create("motor", SPEC)
    with pytest.raises(TypeError, match="dynamic"):
        client.model("motor")


@pytest.mark.parametrize("op", ["update", "run"])
def test_a_skipped_seq_refills_the_lags_also_after_a_crash(wire, start_server, connect, tmp_path, op):
    wire.ask("create", name="plant", spec=ARX_SPEC)
    for seq, (u, y) in enumerate(zip(*plant(100), strict=True), start=1):
        if seq % 10:
            reply = wire.ask(op, name="plant", u=u, y=y, producer="p", seq=seq)
            assert ("gap" in reply) == (seq % 10 == 1 and seq > 1)
    assert reply["theta"] == pytest.approx([-0.9, 0.5], abs=1e-12)
    recovered = connect(start_server(shutil.copytree(tmp_path / "state", tmp_path / "crashed")).endpoint)
    assert recovered.ask("snapshot", name="plant") == wire.ask("snapshot", name="plant")


def test_a_refused_sample_after_a_skip_leaves_the_lags(wire):
    wire.ask("create", name="plant", spec=ARX_SPEC)
    wire.ask("update", name="plant", u=1, y=2, producer="p", seq=1)
    before = wire.ask("snapshot", name="plant")
    assert not wire.ask("update", name="plant", u=[1, 2], y=2, producer="p", seq=5)["ok"]
    assert wire.ask("snapshot", name="plant") == before


def test_sensors_with_their_own_channels_and_noise_feed_one_estimator(server):
    spec = {"model": "fusion", "n": 3}
    twin = local(spec)
    with Client(server.endpoint) as fast, Client(server.endpoint) as slow:
        fast.create("pose", spec)
        for step in range(12):
            sensor, channels, noise = (slow, 20, 0.5) if step % 3 == 2 else (fast, 2, [[1, 0.2], [0.2, 1]])
            phi, y = regression(channels, seed=step)
            estimate = sensor.update("pose", phi, y, noise=noise)
            np.testing.assert_array_equal(estimate.innovation, twin.update(phi, y, noise=noise))
        phi, y = regression(60)
        phi, y = phi.reshape(20, 3, 3), y.reshape(20, 3)
        block = fast.run("pose", phi, y, noise=1.0)
        np.testing.assert_array_equal(block.innovations, twin.run(phi, y, noise=1.0).innovations)
        np.testing.assert_array_equal(slow.get("pose").theta, twin.theta)
    with Subscriber(server.endpoint) as subscriber:
        np.testing.assert_array_equal(next(subscriber).innovation, block.innovations[-1])


def test_a_detected_change_reaches_subscribers_despite_a_rate_limit(server, client):
    client.create("motor", SPEC, publish_rate=1e-3)
    phi, y = regression(2000)
    y[1500:] += phi[1500:] @ THETA
    with Subscriber(server.endpoint) as subscriber:
        for row in zip(phi, y, strict=True):
            client.send("motor", *row)
        client.flush()
        first, event = next(subscriber), subscriber.receive(timeout=30)
    assert (first.k, event.events, event.changes) == (1, ("change",), 1)
    assert 1500 < event.k < 1600


def test_a_users_own_instruments_travel_with_the_samples(client):
    spec = ARX_SPEC | {"model": "iv", "instruments": "own"}
    client.create("loop", spec)
    twin, (u, y) = local(spec), plant(100)
    client.run("loop", u[:-1], y[:-1], instrument=u[:-1])
    twin.run(u, y, instrument=u)
    np.testing.assert_array_equal(client.update("loop", u[-1], y[-1], instrument=u[-1]).theta, twin.theta)
