"""Fixtures that start real servers on free ports, and stop them."""

import pytest

from rigs.servers import PATIENCE, ProcessServer, Wire
from rls_service.client import Client
from tests.servers import ThreadServer


@pytest.fixture
def start_server(tmp_path):
    """`start_server(**config)` runs one in a thread, with its state in tmp_path/"state"."""
    started = []

    def start(state=tmp_path / "state", **settings):
        started.append(ThreadServer(state, **settings))
        return started[-1]

    yield start
    for server in started:
        server.shut_down()


@pytest.fixture
def start_process(tmp_path):
    """`start_process(*arguments)` runs `rls-service serve`, with its state in tmp_path/"state"."""
    started = []

    def start(*arguments, state=tmp_path / "state", **popen):
        started.append(ProcessServer(state, *arguments, **popen))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def client(server):
    with Client(server.endpoint, timeout=PATIENCE) as connected:
        yield connected


@pytest.fixture
def connect():
    """`connect(endpoint, kind, **socket_options)` gives a Wire."""
    opened = []

    def open_wire(*arguments, **options):
        opened.append(Wire(*arguments, **options))
        return opened[-1]

    yield open_wire
    for each in opened:
        each.socket.close()


@pytest.fixture
def wire(server, connect):
    return connect(server.endpoint)
