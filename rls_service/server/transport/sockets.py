"""Opening a server's two sockets, and deciding who may connect to them."""

import ipaddress
import logging
import os
import socket
import stat

import zmq
from zmq.auth.thread import ThreadAuthenticator

from rls_service.protocol import keys
from rls_service.protocol.endpoints import keep_alive, split_tcp
from rls_service.server.config import Config, Limits, Security

log = logging.getLogger(__name__)

_DOMAIN = "rls-service"
_IO_THREADS = 4  # Connections are spread over them, so that a sample rarely waits behind megabytes.
# With the kernel's megabytes, copying a large message keeps a core for milliseconds on end. A buffer that is
# not well above loopback's 64 KiB segment would wait for delayed acknowledgements.
_LOOPBACK_BUFFER_BYTES = 128 * 1024
_MAX_SUBSCRIPTION_BYTES = 1024  # A CURVE handshake needs about half of this.
_REQUESTS_READ_AHEAD = 128


class _Keyring:
    def __init__(self, security: Security) -> None:
        self.writers = {keys.public_key(source).decode() for source in security.writers}
        self._known = self.writers | {keys.public_key(source).decode() for source in security.readers}

    def callback(self, domain: str, key: bytes) -> bool:
        if key.decode() not in self._known:
            log.warning("refused a client whose key is not listed: %s", key.decode())
        return key.decode() in self._known


class Sockets:
    """`writers` holds the keys that may change state, or is None when anyone who can connect may."""

    def __init__(self, config: Config, publishing: bool = True) -> None:
        security = config.security
        bind = _normalised(config.bind)
        publish = _normalised(config.publish) if config.publish else _beside(bind)
        _check_exposure(security, bind, publish)
        self.writers: set[str] | None = None
        self._authenticator: ThreadAuthenticator | None = None
        self._context = zmq.Context(_IO_THREADS)
        try:
            self.router = self._context.socket(zmq.ROUTER)
            self.router.router_mandatory = True  # Otherwise a reply to a full queue vanishes.
            self.router.maxmsgsize = config.limits.message_bytes + 64  # CURVE's framing counts too.
            self.router.rcvhwm = _read_ahead(config.limits)
            if bind.startswith("tcp://") and is_local(bind):
                self.router.sndbuf = self.router.rcvbuf = _LOOPBACK_BUFFER_BYTES
            self.publisher = self._context.socket(zmq.XPUB)
            self.publisher.xpub_verbose = True  # Report every subscriber that joins, not just the first.
            self.publisher.maxmsgsize = _MAX_SUBSCRIPTION_BYTES
            if security.key is not None:
                self._require_keys(security, security.key)
            self.endpoint = _bind(self.router, bind)
            self.publish_endpoint = _bind(self.publisher, publish) if publishing else ""
        except BaseException:
            self.close(linger_ms=0)
            raise

    def close(self, linger_ms: int = 200) -> None:
        if self._authenticator is not None:
            self._authenticator.stop()
        self._context.destroy(linger_ms)

    def _require_keys(self, security: Security, key: str) -> None:
        keyring = _Keyring(security)
        self.writers = keyring.writers
        _, secret = keys.key_pair(key)
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.configure_curve_callback(_DOMAIN, keyring)
        self._authenticator.start()
        for opened in (self.router, self.publisher):
            opened.curve_secretkey, opened.curve_server = secret, True
            opened.zap_enforce_domain = True  # Should the authenticator die, nobody gets in.


def _read_ahead(limits: Limits) -> int:
    """ZeroMQ counts messages, not bytes, and crashes when memory runs out. So allow for the largest."""
    return max(2, min(_REQUESTS_READ_AHEAD, limits.memory_bytes // 2 // limits.message_bytes))


def _check_exposure(security: Security, *endpoints: str) -> None:
    listed = security.writers or security.readers
    if security.key is None and listed:
        raise ValueError("security.writers and security.readers need security.key, the server's secret key")
    if security.key is not None and not listed:
        raise ValueError("security.key is set but no client is: list keys in security.writers or .readers")
    for endpoint in endpoints:
        if security.key is None and not is_local(endpoint):
            if not security.insecure:
                raise ValueError(
                    f"other machines could reach {endpoint}: set up [security] with keys from "
                    "`rls-service keygen`, or allow anyone with --insecure"
                )
            log.warning("anyone who can reach %s may read and change every estimator", endpoint)


def is_local(endpoint: str) -> bool:
    if endpoint.startswith("ipc://"):
        return True
    try:
        return ipaddress.ip_address(split_tcp(endpoint)[0].strip("[]")).is_loopback
    except ValueError:
        return False


def _normalised(endpoint: str) -> str:
    if endpoint.startswith("ipc://"):
        return endpoint
    host, port = split_tcp(endpoint)
    return f"tcp://{'127.0.0.1' if host == 'localhost' else host}:{port or '*'}"


def _beside(bind: str) -> str:
    if bind.startswith("ipc://"):
        return f"{bind}.publish"
    host, port = split_tcp(bind)
    return f"tcp://{host}:{port + 1 if port else '*'}"


def _bind(opened: zmq.Socket, endpoint: str) -> str:
    # Any domain shuts out ZMTP 1.0, through which a web page's HTTP request could deliver a frame.
    opened.zap_domain = _DOMAIN.encode()
    opened.ipv6 = "[" in endpoint
    keep_alive(opened)
    if endpoint.startswith("ipc://"):
        _check_path_is_free(endpoint.removeprefix("ipc://"))
    try:
        opened.bind(endpoint)
    except zmq.ZMQError as error:
        raise OSError(f"cannot listen on {endpoint}: {zmq.strerror(error.errno or 0)}") from None
    return opened.getsockopt_string(zmq.LAST_ENDPOINT)


def _check_path_is_free(path: str) -> None:
    # ZeroMQ would take the path from a live server, or delete a file that is there.
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(f"cannot listen on ipc://{path}: a file is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(path) == 0:
            raise OSError(f"cannot listen on ipc://{path}: another server is there")
