"""One call's failure leaves the other calls' samples alone, and no sample is lost without a word."""

import asyncio
import gc

import numpy as np
import pandas as pd
import pytest

from rigs.samples import SPEC, local, regression
from rigs.servers import ANY_PORT, PATIENCE
from rls_service import AsyncClient, Client, ServiceError
from rls_service.server import Limits
from tests.servers import free_endpoint

SAMPLE = ([1.0, 2.0, 3.0], 4.0)


class Restartable:
    def __init__(self, start_server):
        self.endpoint = free_endpoint()
        self._start = start_server
        self.start()
        with Client(self.endpoint, PATIENCE) as client:
            for name in ("a", "b"):
                client.create(name, SPEC)

    def start(self):
        limits = Limits(message_bytes=65_536)
        self.stop = self._start(bind=self.endpoint, publish=ANY_PORT, limits=limits).shut_down


@pytest.fixture
def service(start_server):
    return Restartable(start_server)


async def cancel(call):
    task = asyncio.ensure_future(call)
    assert not (await asyncio.wait([task], timeout=0.05))[0]
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def times_out(client, call, match=None):
    client._session.timeout = 0.05
    with pytest.raises(TimeoutError, match=match):
        call(client)
    client._session.timeout = PATIENCE


CALLS = {
    "get": lambda client: client.get("a"),
    "list": lambda client: client.list(),
    "flush": lambda client: client.flush(),
    "create": lambda client: client.create("c", SPEC),
    "update": lambda client: client.update("b", *SAMPLE),
    "run": lambda client: client.run("b", *regression(10_000)),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_call
def test_cancelling_a_call_during_a_restart_loses_no_sent_sample(service, call):
    phi, y = regression(100)

    async def main():
        async with AsyncClient(service.endpoint, PATIENCE) as client:
            service.stop()
            estimates = [each for row in zip(phi, y, strict=True) for each in await client.send("a", *row)]
            await cancel(call(client))
            service.start()
            estimates += await client.flush()
            assert (await client.get("b")).k == 0
            return estimates

    estimates = asyncio.run(main())
    assert [each.k for each in estimates] == list(range(1, 101))
    np.testing.assert_array_equal(estimates[-1].theta, local().run(phi, y).theta)


@each_call
def test_a_call_that_times_out_loses_no_sent_sample(service, call):
    with Client(service.endpoint, PATIENCE) as client:
        service.stop()
        for _ in range(100):
            client.send("a", *SAMPLE)
        times_out(client, call, match="100 given to send")
        service.start()
        assert [each.k for each in client.flush()] == list(range(1, 101))
        assert client.get("b").k == 0


LOST = {
    "update": lambda client: client.update("a", *SAMPLE),
    "send to a full window": lambda client: client.send("a", *SAMPLE),
    "labelled": lambda client: client.update("a", pd.Series([1.0, 2.0, 3.0], index=[*"xyz"]), 4.0),
    "block": lambda client: client.run("a", *regression(10)),
    "block in pieces": lambda client: client.run("a", *regression(10_000)),
}


@pytest.mark.parametrize("call", LOST.values(), ids=LOST)
def test_a_sample_that_timed_out_behind_others_leaves_a_gap(service, call):
    with Client(service.endpoint, PATIENCE) as client:
        service.stop()
        for _ in range(512):
            client.send("a", *SAMPLE)
        times_out(client, call)
        service.start()
        estimate = client.update("a", *SAMPLE)
        assert (estimate.k, estimate.gap) == (513, True)


def test_a_sample_cancelled_before_its_turn_leaves_a_gap(service):
    async def main():
        async with AsyncClient(service.endpoint, PATIENCE) as client:
            service.stop()
            asking = asyncio.create_task(client.get("b"))
            await cancel(client.update("a", *SAMPLE))
            service.start()
            await asking
            return await client.update("a", *SAMPLE)

    estimate = asyncio.run(main())
    assert (estimate.k, estimate.gap) == (1, True)


def test_a_cancelled_block_is_not_delivered_later(service):
    async def main():
        async with AsyncClient(service.endpoint, PATIENCE) as client:
            await client.run("b", *regression(10_000))
            service.stop()
            await cancel(client.run("a", *regression(10_000)))
            service.start()
            assert await client.flush() == []
            return await client.update("a", *SAMPLE)

    estimate = asyncio.run(main())
    assert (estimate.k, estimate.gap) == (1, True)


@pytest.mark.parametrize("end", ["flush", "close"])
def test_a_refusal_for_one_name_costs_another_nothing(service, end, caplog):
    with Client(service.endpoint, PATIENCE) as client:
        client.send("b", [1.0], 4.0)
        estimate = client.update("a", *SAMPLE)
        assert (estimate.k, estimate.gap) == (1, False)
        assert "sent earlier to b was refused" in caplog.text
        client.send("absent", *SAMPLE)
        for _ in range(1000):
            client.send("a", *SAMPLE)
        assert client.run("a", *regression(10_000)).k == 11_001
        with pytest.raises(ServiceError, match=r"to b was refused: .*phi.* to absent was refused") as refusal:
            getattr(client, end)()
    assert refusal.value.code == "bad_request"


@pytest.mark.parametrize("call", ["update", "send", "get"])
def test_the_next_call_for_the_name_raises_its_refusal(service, call):
    with Client(service.endpoint, PATIENCE) as client:
        client.send("b", [1.0], 4.0)
        client.list()
        with pytest.raises(ServiceError, match=r"to b was refused.*this call was not made"):
            getattr(client, call)("b", *(SAMPLE if call != "get" else ()))
        estimate = client.update("b", *SAMPLE)
        assert (estimate.k, estimate.gap) == (1, True)


def test_a_question_leaves_the_estimates_for_flush(service):
    with Client(service.endpoint, PATIENCE) as client:
        estimates = [each for _ in range(3) for each in client.send("a", *SAMPLE)]
        assert client.get("a").k == 3
        assert [each.k for each in estimates + client.flush()] == [1, 2, 3]


def test_closing_says_what_it_gives_up():
    client = Client(free_endpoint(), 0.05)
    client.send("a", *SAMPLE)
    with pytest.raises(TimeoutError, match="1 given to send"):
        client.close()


@pytest.mark.parametrize("end", ["cancelled", "forgotten"])
def test_a_client_that_cannot_wait_logs_what_it_leaves(end, caplog):
    async def feed():
        client = AsyncClient(free_endpoint(), 0.01)
        for _ in range(3):
            await client.send("a", *SAMPLE)
        if end == "cancelled":
            async with client:
                raise asyncio.CancelledError

    async def main():
        await asyncio.wait([asyncio.create_task(feed())])

    asyncio.run(main())
    gc.collect()
    assert caplog.text.count("closed with 3 samples that may not have been taken") == 1
