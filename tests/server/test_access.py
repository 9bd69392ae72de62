"""Who can reach a server. Every socket here is on loopback."""

import socket
import stat

import msgpack
import pytest
import zmq

from rigs.samples import SPEC
from rls_service import Client, ServiceError, Subscriber
from rls_service.cli import main
from rls_service.protocol import keys
from rls_service.protocol.endpoints import split_tcp
from rls_service.server import Security
from rls_service.server.transport import sockets


@pytest.fixture
def keyring(tmp_path):
    assert main(["keygen", *(str(tmp_path / "keys" / n) for n in ("server", "plc", "hmi", "stranger"))]) == 0
    return tmp_path / "keys"


@pytest.fixture
def locked(start_server, keyring):
    reader = keys.public_key(keyring / "hmi.key").decode()
    security = Security(key=keyring / "server.key_secret", writers=(keyring / "plc.key",), readers=(reader,))
    return start_server(security=security)


def credentials(keyring, who):
    return {"key": keyring / f"{who}.key_secret", "server_key": keyring / "server.key"}


def test_secret_keys_are_private_and_never_replaced(keyring, capsys):
    secret = keyring / "plc.key_secret"
    before = secret.read_bytes()
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert main(["keygen", str(keyring / "plc")]) == 1
    assert "already exists" in capsys.readouterr().err
    assert secret.read_bytes() == before


def test_a_writer_writes_and_a_reader_only_reads(locked, keyring):
    with (
        Client(locked.endpoint, **credentials(keyring, "plc")) as writer,
        Client(locked.endpoint, **credentials(keyring, "hmi")) as reader,
        Subscriber(locked.endpoint, **credentials(keyring, "hmi")) as subscriber,
    ):
        writer.create("motor", SPEC)
        writer.update("motor", [1, 2, 3], 4)
        for change in (reader.freeze, reader.delete, lambda name: reader.update(name, [1, 2, 3], 4)):
            with pytest.raises(ServiceError, match="read-only"):
                change("motor")
        assert reader.get("motor").k == next(subscriber).k == 1


def test_a_client_without_the_right_keys_times_out_with_a_hint(locked, keyring, start_server, tmp_path):
    unlocked = start_server(tmp_path / "other")
    for server, given in ((locked, {}), (unlocked, credentials(keyring, "plc"))):
        for _ in range(3):
            with Client(server.endpoint, 0.3, **given) as client, pytest.raises(TimeoutError, match="key"):
                client.info()


@pytest.mark.parametrize("who", ["stranger", None])
@pytest.mark.parametrize("kind", [zmq.DEALER, zmq.SUB])
def test_an_unlisted_client_fails_the_handshake(locked, keyring, who, kind):
    with zmq.Context() as context, context.socket(kind) as outsider:
        outsider.linger = 0
        if who:
            outsider.curve_publickey, outsider.curve_secretkey = keys.key_pair(keyring / f"{who}.key_secret")
            outsider.curve_serverkey = keys.public_key(keyring / "server.key")
        outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with outsider.get_monitor_socket(outcomes) as monitor:
            outsider.connect(locked.endpoint if kind == zmq.DEALER else locked.publish_endpoint)
            assert int.from_bytes(monitor.recv_multipart()[0][:2], "little") == zmq.EVENT_DISCONNECTED
            outsider.disable_monitor()


@pytest.mark.parametrize(
    "endpoint", ["tcp://0.0.0.0:5750", "tcp://*:5750", "tcp://eth0:1", "tcp://[::]:5750"]
)
def test_other_addresses_need_keys_or_an_explicit_setting(endpoint):
    with pytest.raises(ValueError, match="--insecure"):
        sockets._check_exposure(Security(), "tcp://127.0.0.1:5750", endpoint)
    sockets._check_exposure(Security(insecure=True), endpoint)
    sockets._check_exposure(Security(key="server.key_secret", readers=("hmi.key",)), endpoint)


def test_an_unversioned_peer_such_as_http_delivers_nothing(server, client):
    # ZMTP 1.0 reads "P" as the length of an identity frame, and what follows it as frames.
    frame = msgpack.packb({"op": "create", "name": "planted", "spec": SPEC})
    request = (
        b"POST / HTTP/1.1\r\nX: ".ljust(1 + ord("P"), b"x") + b"\2\0x" + bytes([len(frame) + 1, 0]) + frame
    )
    with socket.create_connection(split_tcp(server.endpoint), timeout=30) as browser:
        browser.sendall(request)
        try:
            while browser.recv(4096):
                pass
        except ConnectionResetError:
            pass
    assert client.list() == []


def test_a_port_in_use_is_named(server, start_server, tmp_path):
    with pytest.raises(OSError, match=server.endpoint):
        start_server(tmp_path / "other", bind=server.endpoint)


def test_an_ipc_path_is_not_taken_from_a_file_or_a_live_server(start_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(OSError, match="in the way"):
        start_server(bind="ipc://notes")
    start_server(bind="ipc://rls")
    with pytest.raises(OSError, match="another server"):
        start_server(tmp_path / "other", bind="ipc://rls")
    with Subscriber("ipc://rls") as subscriber:
        assert subscriber.latest() == {}
    assert (tmp_path / "notes").read_text() == "mine"
