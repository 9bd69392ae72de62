import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pandas as pd
import pytest
import zmq

from rigs.samples import SPEC, THETA, local, regression
from rigs.servers import PATIENCE
from rls_service import AsyncClient, Client, ServiceError, Status
from rls_service.estimators import restore
from rls_service.server import Limits
from tests.servers import free_endpoint


def test_updates_equal_a_local_estimator(client):
    client.create("motor", SPEC)
    twin = local()
    for k, (phi, y) in enumerate(zip(*regression(40), strict=True)):
        estimate = client.update("motor", [phi, phi.tolist(), tuple(phi)][k % 3], y, t=np.int64(k))
        assert (estimate.k, estimate.t, estimate.innovation) == (k + 1, k, twin.update(phi, y))
    np.testing.assert_array_equal(estimate.theta, twin.theta)
    assert estimate.status is Status.ok
    described = client.get("motor", covariance=True)
    np.testing.assert_array_equal(described.stderr, twin.stderr)
    np.testing.assert_array_equal(described.P, twin.P)
    assert described.names == list(twin.names)
    assert client.predict("motor", [1, 1, 1]) == twin.predict([1, 1, 1])


def test_an_estimator_travels_both_ways_with_what_it_has_learned(client):
    twin = local()
    twin.run(*regression(100))
    client.create("motor", twin)
    phi, y = regression(50, seed=1)
    np.testing.assert_array_equal(client.run("motor", phi, y).innovations, twin.run(phi, y).innovations)
    np.testing.assert_array_equal(restore(client.snapshot("motor")).P, twin.P)


def test_a_block_past_the_message_limit_goes_in_pieces(start_server):
    phi, y = regression(10_000)
    weight = np.linspace(1, 2, len(y))
    with Client(start_server(limits=Limits(message_bytes=65_536)).endpoint) as client:
        client.create("motor", SPEC)
        estimate = client.run("motor", phi, y, weight)
        np.testing.assert_array_equal(estimate.innovations, local().run(phi, y, weight).innovations)
        with pytest.raises(ServiceError, match="message_bytes"):
            client.set_theta("motor", np.zeros(10_000))
        assert not client.update("motor", phi[0], y[0]).gap


def test_a_transposed_block_is_refused(client):
    client.create("motor", SPEC)
    phi, y = regression(100)
    with pytest.raises(ServiceError, match="shape"):
        client.run("motor", phi.T, y)


def test_named_columns_are_matched_by_name(client):
    client.create("motor", SPEC | {"names": ["a", "b", "c"]})
    phi, y = regression(100)
    table = pd.DataFrame(phi, columns=["a", "b", "c"])[["c", "a", "b"]]
    assert client.run("motor", table, y).theta == pytest.approx(THETA, abs=0.01)
    assert abs(client.update("motor", table.iloc[0], y[0]).innovation) < 0.1


def test_a_refusal_names_its_cause_and_leaves_no_gap(client):
    client.create("motor", SPEC)
    with pytest.raises(ServiceError, match="phi") as refusal:
        client.update("motor", [1.0], 2.0)
    assert refusal.value.code == "bad_request"
    with pytest.raises(TypeError, match="phi"):
        client.update("motor", ["1", "2", "3"], 2.0)
    with pytest.raises(ServiceError, match="colour"):
        client.update("motor", [1, 2, 3], 2.0, colour=1.0)
    estimate = client.update("motor", [1, 2, 3], 2.0)
    assert (estimate.k, estimate.gap) == (1, False)


def test_a_restarted_program_is_not_taken_for_a_repeat(server):
    for run in (1, 2):
        with Client(server.endpoint) as client:
            client.create("motor", SPEC)
            assert client.update("motor", [1, 2, 3], 4).k == run


def test_sending_returns_every_estimate_in_order(client):
    client.create("motor", SPEC)
    phi, y = regression(3000)
    estimates = [estimate for row in zip(phi, y, strict=True) for estimate in client.send("motor", *row)]
    estimates += client.flush()
    assert [estimate.innovation for estimate in estimates] == local().run(phi, y).innovations.tolist()


def test_after_a_refused_sample_those_sent_behind_it_are_not_taken(client):
    for name in ("a", "b"):
        client.create(name, SPEC)
    for phi in ([1, 2, 3], [1], [1, 2, 3], [1, 2, 3]):
        client.send("a", phi, 1.0)
        client.send("b", [1, 2, 3], 1.0)
    with pytest.raises(ServiceError, match="the 2 sent to a after it"):
        client.flush()
    assert [(entry["name"], entry["k"]) for entry in client.list()] == [("a", 1), ("b", 4)]
    assert client.update("a", [1, 2, 3], 1.0).gap


def test_several_outputs_keep_their_shape(client):
    spec = SPEC | {"outputs": 2}
    client.create("pair", spec)
    phi, y = regression(100)
    both = np.column_stack([y, -y])
    estimate, expected = client.run("pair", phi, both), local(spec).run(phi, both)
    np.testing.assert_array_equal(estimate.theta, expected.theta)
    np.testing.assert_array_equal(estimate.innovations, expected.innovations)
    assert client.update("pair", phi[0], both[0]).innovation.shape == (2,)


def test_a_bank_is_one_name_and_members_choose_from_it(client):
    spec = SPEC | {"count": 50}
    client.create("cells", spec)
    twin = local(spec)
    for seed in range(5):
        phi, y = regression(50, seed)
        estimate = client.update("cells", phi, y)
        np.testing.assert_array_equal(estimate.innovation, twin.update(phi, y))
    np.testing.assert_array_equal(estimate.theta, twin.theta)
    for members in ([7, 3], list(range(20))):
        few = client.update("cells", phi[members], y[members], members=members)
        np.testing.assert_array_equal(few.innovation, twin.update(phi[members], y[members], members=members))
        np.testing.assert_array_equal(few.theta, twin.theta[members])
        assert few.members == members
    client.freeze("cells", members=np.arange(50) == 4)
    assert [i for i, status in enumerate(client.get("cells").status) if status == "frozen"] == [4]


def test_listing_crosses_pages(client):
    names = [f"cell.{i:03}" for i in range(250)]
    for name in ["other", *reversed(names)]:
        client.create(name, SPEC)
    client.delete("cell.100")
    assert [entry["name"] for entry in client.list("cell.")] == names[:100] + names[101:]


def test_threads_may_share_a_client(client):
    client.create("motor", SPEC)
    with ThreadPoolExecutor(4) as pool:
        ks = pool.map(lambda _: client.update("motor", [1, 2, 3], 4).k, range(200))
    assert sorted(ks) == list(range(1, 201))


def test_an_absent_server_is_a_timeout_that_names_it():
    endpoint = free_endpoint()
    with Client(endpoint, timeout=0.05) as client, pytest.raises(TimeoutError, match=endpoint):
        client.create("motor", SPEC)


def test_a_sample_that_timed_out_is_not_delivered_later(start_server):
    first = start_server(bind=free_endpoint(), publish="tcp://127.0.0.1:*")
    with Client(first.endpoint, timeout=PATIENCE) as client:
        client.create("motor", SPEC)
        first.shut_down()
        client._session.timeout = 0.05
        with pytest.raises(TimeoutError):
            client.update("motor", [1, 0, 0], 99.0)
        start_server(bind=first.endpoint, publish="tcp://127.0.0.1:*")
        client._session.timeout = PATIENCE
        estimate = client.update("motor", [1, 0, 0], 1.0)
    assert (estimate.k, estimate.gap, estimate.theta[0]) == (1, True, pytest.approx(1.0))


def test_lost_requests_and_replies_count_once(server):
    """A relay drops some messages each way, as a cut connection does."""
    context = zmq.Context()
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    port = front.bind_to_random_port("tcp://127.0.0.1")
    back.connect(server.endpoint)
    phi, y = regression(1500)

    def feed():
        with Client(f"tcp://127.0.0.1:{port}", timeout=PATIENCE) as client:
            client.create("motor", SPEC)
            for row in zip(phi, y, strict=True):
                client.send("motor", *row)
            return client.snapshot("motor")

    lose_requests, lose_replies = {1, 700, 701}, {300, 1500}
    with ThreadPoolExecutor(1) as pool:
        fed = pool.submit(feed)
        while not fed.done():
            for ready in zmq.select([front, back], [], [], 0.05)[0]:
                if ready is front:
                    peer, frame = front.recv_multipart()
                    if (seq := msgpack.unpackb(frame).get("seq")) not in lose_requests:
                        back.send(frame)
                    lose_requests.discard(seq)
                else:
                    frame = back.recv()
                    if (k := msgpack.unpackb(frame).get("k")) not in lose_replies:
                        front.send_multipart([peer, frame])
                    lose_replies.discard(k)
    context.destroy(0)
    twin = local()
    twin.run(phi, y)
    assert (lose_requests, lose_replies) == (set(), set())
    assert server.counters.duplicates >= 2
    np.testing.assert_array_equal(restore(fed.result()).theta, twin.theta)
    assert restore(fed.result()).samples == 1500


def test_tasks_may_share_an_async_client_and_cancel(server):
    async def main():
        async with AsyncClient(server.endpoint) as client:
            await client.create("motor", SPEC)
            estimates = await asyncio.gather(*(client.update("motor", [1, 2, 3], 4, t=k) for k in range(100)))
            assert [(each.k, each.t) for each in estimates] == [(k + 1, k) for k in range(100)]
            cancelled = asyncio.create_task(client.run("motor", *regression(100_000)))
            await asyncio.sleep(0)
            cancelled.cancel()
            assert (await client.update("motor", [1, 2, 3], 4, t=500)).t == 500

    asyncio.run(main())


def test_a_client_imports_neither_numba_nor_the_server(server):
    program = f"""
import sys
from rls_service import Client, Subscriber
with Client({server.endpoint!r}) as client:
    client.create("motor", {SPEC})
    client.update("motor", [1, 2, 3], 4)
assert next(Subscriber({server.endpoint!r})).k == 1
assert not {{"numba", "rls_service.server"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("endpoint", ["localhost:5750", "tcp://localhost", "tcp://localhost:*", "http://a:1"])
def test_a_mistyped_endpoint_is_named(endpoint):
    with pytest.raises(ValueError, match=r"endpoint|port"):
        Client(endpoint)
