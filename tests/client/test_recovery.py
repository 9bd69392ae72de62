"""A subscriber hears the server again after any restart or fork, or raises."""

import contextlib
import json
import multiprocessing
import signal
import threading

import pytest

from rigs.samples import SPEC
from rigs.servers import ANY_PORT, PATIENCE, wait_until
from rls_service import Client, Subscriber
from rls_service.cli import main
from rls_service.protocol import keys
from rls_service.server import Security
from tests.servers import free_endpoint

SAMPLE = ([1.0, 2.0, 3.0], 4.0)


def test_a_restart_without_its_key_and_one_with_it(start_server, tmp_path, caplog):
    for name in ("server", "plc", "hmi"):
        keys.generate(tmp_path / name)
    bind, publish = free_endpoint(), free_endpoint()

    def start(*readers):
        listed = tuple(tmp_path / f"{name}.key" for name in readers)
        security = Security(tmp_path / "server.key_secret", writers=(tmp_path / "plc.key",), readers=listed)
        return start_server(bind=bind, publish=publish, security=security)

    def keyed(name):
        return {"key": tmp_path / f"{name}.key_secret", "server_key": tmp_path / "server.key"}

    server = start("hmi")
    with (
        Client(bind, PATIENCE, **keyed("plc")) as client,
        Subscriber(bind, timeout=PATIENCE, **keyed("hmi")) as subscriber,
    ):
        client.create("motor", SPEC)
        server.shut_down()
        server = start()
        wait_until(lambda: caplog.text.count("not listed") >= 2)  # Both of its sockets.
        server.shut_down()
        start("hmi")

        def hears_a_sample_as_it_is_published():
            client.update("motor", *SAMPLE)
            return (got := subscriber.receive(0.1)) and not got.repeat

        wait_until(hears_a_sample_as_it_is_published, 60)


def test_a_publisher_that_stays_out_of_reach_raises(start_server):
    bind, publish = free_endpoint(), free_endpoint()
    server = start_server(bind=bind, publish=publish)
    with Subscriber(bind, publish=publish, timeout=2) as subscriber:
        server.shut_down()
        server = start_server(bind=bind, publish=ANY_PORT)
        with pytest.raises(TimeoutError, match=f"{publish}, where it publishes"):
            subscriber.receive(60)
        server.shut_down()
        start_server(bind=bind, publish=publish)
        with Client(bind, PATIENCE) as client:
            client.create("motor", SPEC)
            client.update("motor", *SAMPLE)
        assert subscriber.receive(60).k == 1


def test_an_instance_that_was_only_heard_does_not_outrank_the_next(start_server):
    settings = {"bind": free_endpoint(), "publish": free_endpoint()}
    server = start_server(**settings)
    with Client(server.endpoint, PATIENCE) as client, Subscriber(server.endpoint) as subscriber:
        server.shut_down()
        server = start_server(**settings)
        client.create("motor", SPEC)
        client.update("motor", *SAMPLE)
        wait_until(lambda: subscriber._listener.socket.poll(0))  # So it has no silence in which to ping.
        assert next(subscriber).instance == server.instance
        server.shut_down()
        server = start_server(**settings | {"publish": ANY_PORT})  # Only a ping can find it.
        assert subscriber.receive(30).instance == server.instance


def in_a_child(work):
    """What `work` returns in a forked process."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(work()))
    child.start()
    theirs.close()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@contextlib.contextmanager
def busy(driver, call):
    """Another thread is inside a call while the block runs. The block must make that call end."""
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    wait_until(driver._turn.locked)
    yield
    thread.join(PATIENCE)
    assert not thread.is_alive()


def test_a_subscriber_works_in_a_forked_child(server, client):
    client.create("motor", SPEC)
    client.update("motor", *SAMPLE)
    with Subscriber(server.endpoint) as subscriber:
        assert next(subscriber).k == 1

        def work():
            assert subscriber.latest()["motor"].k == 1
            assert subscriber.receive(0) is None
            client.update("motor", *SAMPLE)
            return next(subscriber).k

        heard = []
        with busy(subscriber, lambda: heard.append(next(subscriber).k)):
            assert in_a_child(work) == 2
        assert heard == [2]


@pytest.mark.parametrize("first", ["flush", "send", "close"])
def test_a_fork_during_a_call_leaves_the_samples_in_flight_to_the_parent(start_process, first):
    server = start_process()
    with Client(server.endpoint, PATIENCE) as client:
        client.create("motor", SPEC)
        server.process.send_signal(signal.SIGSTOP)
        for _ in range(512):
            client.send("motor", *SAMPLE)
        with busy(client, client.flush):
            arguments = ("other", *SAMPLE) if first == "send" else ()
            try:
                assert not in_a_child(lambda: getattr(client, first)(*arguments))
            finally:
                server.process.send_signal(signal.SIGCONT)
        assert in_a_child(lambda: client.update("motor", *SAMPLE).k) == 513


def test_watch_can_be_told_where_to_subscribe(server, client, capsys):
    client.create("motor", SPEC)
    client.update("motor", *SAMPLE)
    published, server.publish_endpoint = server.publish_endpoint, free_endpoint()
    command = ["watch", "--connect", server.endpoint, "--count", "1"]
    assert main([*command, "--timeout", "1"]) == 1
    assert "give that one as publish" in capsys.readouterr().err
    assert main([*command, "--publish", published]) == 0
    assert json.loads(capsys.readouterr().out)["k"] == 1
