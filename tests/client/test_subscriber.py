import asyncio

import msgpack
import numpy as np
import pytest
import zmq

from rigs.samples import SPEC, regression
from rls_service import AsyncSubscriber, Client, Subscriber
from rls_service.server import Limits
from tests.servers import free_endpoint

SAMPLE = ([1.0, 2.0, 3.0], 4.0)


@pytest.fixture
def motor(client):
    client.create("motor", SPEC)
    return client


def test_every_estimate_after_joining_arrives(server, motor):
    with Subscriber(server.endpoint, "motor") as subscriber:
        sent = [motor.update("motor", *row, t=k) for k, row in enumerate(zip(*regression(50), strict=True))]
        for expected, got in zip(sent, subscriber, strict=False):
            assert (got.k, got.t, got.innovation, got.missed) == (
                expected.k,
                expected.t,
                expected.innovation,
                0,
            )
            np.testing.assert_array_equal(got.theta, expected.theta)
        block = motor.run("motor", *regression(500))
        np.testing.assert_array_equal(next(subscriber).innovations, block.innovations)
        assert subscriber.receive(timeout=0) is None


def test_a_newcomer_gets_the_current_estimate_and_others_are_not_disturbed(server, motor):
    motor.update("motor", *SAMPLE)
    with Subscriber(server.endpoint, "motor") as first:
        assert next(first).k == 1
        with Subscriber(server.endpoint) as second:
            assert next(second).k == 1
        motor.update("motor", *SAMPLE)
        assert next(first).k == 2


def test_a_bare_socket_gets_a_topic_and_a_map(server, motor, connect):
    motor.update("motor", *SAMPLE)
    socket = connect(server.publish_endpoint, zmq.SUB, subscribe=b"motor/").socket
    topic, frame = socket.recv_multipart()
    message = msgpack.unpackb(frame)
    assert topic == b"motor/"
    assert (message["name"], message["instance"], message["counter"]) == ("motor", server.instance, 1)


def test_a_name_is_exact_and_a_family_is_a_prefix(server, client):
    names = ["cell.10", "cellar", "cell.1"]
    with Subscriber(server.endpoint, "cell.1") as one, Subscriber(server.endpoint, "cell.") as family:
        for name in names:
            client.create(name, SPEC)
            client.update(name, *SAMPLE)
        assert next(one).name == "cell.1"
        assert [next(family).name for _ in range(2)] == ["cell.10", "cell.1"]


def test_a_whole_fleet_reaches_a_newcomer(server, client):
    names = [f"cell.{i:04}" for i in range(1500)]
    for name in names:
        client.create(name, SPEC)
    for name in names:
        client.send(name, *SAMPLE)
    client.flush()
    with Subscriber(server.endpoint) as subscriber:
        assert sorted(next(subscriber).name for _ in names) == names


def test_events_pass_a_rate_limit_and_the_last_estimate_follows(server, client):
    client.create("motor", SPEC, publish_rate=1e-3)
    with Subscriber(server.endpoint, "motor") as subscriber:
        client.update("motor", *SAMPLE)
        client.update("motor", *SAMPLE)
        client.freeze("motor")
        assert [(got.k, got.events) for got in (next(subscriber), next(subscriber))] == [
            (1, ()),
            (2, ("freeze",)),
        ]
        client.set_publish_rate("motor", 20)
        for _ in range(200):
            client.send("motor", *SAMPLE)
        client.flush()
        seen = [next(subscriber)]
        while seen[-1].k < 202:
            seen.append(next(subscriber))
        assert len(seen) < 100
        assert not any(got.missed for got in seen)


def test_a_reset_by_the_estimator_is_an_event(server, client):
    client.create("motor", SPEC | {"reset_every": 20})
    with Subscriber(server.endpoint, "motor") as subscriber:
        for row in zip(*regression(50), strict=True):
            client.update("motor", *row)
        assert [next(subscriber).events for _ in range(50)].count(("reset",)) == 2


def flood(client):
    """More than the queues and TCP's buffers hold."""
    client.create("wide", {"n": 3, "forgetting": 0.99, "count": 400})
    phi, y = regression(400)
    for _ in range(4000):
        client.send("wide", phi, y)
    client.flush()


def test_a_stalled_subscriber_is_told_what_it_missed_and_ends_up_current(server, client):
    with Subscriber(server.endpoint, "wide") as subscriber:
        flood(client)
        seen = [next(subscriber)]
        while seen[-1].k < 4000:
            seen.append(next(subscriber))
    assert len(seen) < 4000
    assert len(seen) + sum(got.missed for got in seen) == 4000


def test_a_slow_reader_can_have_the_newest_of_each(server, motor):
    with Subscriber(server.endpoint, newest=True) as subscriber:
        flood(motor)
        motor.update("motor", *SAMPLE)
        assert {name: got.k for name, got in subscriber.latest().items()} == {"wide": 4000, "motor": 1}
        assert {got.name: got.k for got in (next(subscriber), next(subscriber))} == {"wide": 4000, "motor": 1}


def test_what_is_too_large_to_publish_is_named(start_server):
    server = start_server(limits=Limits(published_bytes=65_536))
    with Client(server.endpoint) as client, Subscriber(server.endpoint) as subscriber:
        client.create("motor", SPEC)
        client.run("motor", *regression(20_000))
        got = next(subscriber)
    assert (got.k, got.omitted, got.theta.shape) == (20_000, ("innovations",), (3,))


def test_silence_is_noticed_and_so_is_a_restart(start_server):
    first = start_server(bind=free_endpoint(), publish="tcp://127.0.0.1:*")
    with Client(first.endpoint) as client, Subscriber(first.endpoint, timeout=1.0) as subscriber:
        client.create("motor", SPEC)
        client.update("motor", *SAMPLE)
        assert not next(subscriber).restarted
        first.shut_down()
        with pytest.raises(TimeoutError, match=first.endpoint):
            next(subscriber)
        start_server(bind=first.endpoint, publish="tcp://127.0.0.1:*")
        got = next(subscriber)
    assert (got.k, got.restarted) == (1, True)


def test_a_name_used_again_is_followed(server, motor):
    with Subscriber(server.endpoint, "motor") as subscriber:
        motor.update("motor", *SAMPLE)
        motor.delete("motor")
        motor.create("motor", SPEC)
        motor.update("motor", *SAMPLE)
        assert [next(subscriber).events for _ in range(3)] == [(), ("delete",), ()]


def test_the_async_subscriber(server, motor):
    async def main():
        async with AsyncSubscriber(server.endpoint, "motor") as subscriber:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(subscriber), 0.01)
            for _ in range(3):
                motor.update("motor", *SAMPLE)
            assert [(await anext(subscriber)).k for _ in range(3)] == [1, 2, 3]

    asyncio.run(main())
