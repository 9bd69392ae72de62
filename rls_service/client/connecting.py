"""Opening a client's sockets, with its keys if the server requires them."""

import zmq

from rls_service.protocol import keys
from rls_service.protocol.endpoints import keep_alive, split_tcp


def check_connectable(endpoint: str) -> None:
    if not endpoint.startswith("ipc://") and not split_tcp(endpoint)[1]:
        raise ValueError(f"{endpoint} needs a port")


class Connector:
    def __init__(self, key: keys.KeySource | None, server_key: keys.KeySource | None) -> None:
        if (key is None) != (server_key is None):
            raise ValueError(
                "key, this client's secret, and server_key, the server's public key, go together"
            )
        self._keys = (*keys.key_pair(key), keys.public_key(server_key)) if key and server_key else None

    @property
    def has_keys(self) -> bool:
        return self._keys is not None

    def connect(self, kind: int, endpoint: str) -> zmq.Socket:
        check_connectable(endpoint)
        socket: zmq.Socket = zmq.Context.instance().socket(kind)
        socket.linger, socket.ipv6 = 0, "[" in endpoint
        socket.sndhwm = 0  # The window of requests bounds it, and a send must never block.
        keep_alive(socket)
        if self._keys:
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = self._keys
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            socket.close()
            raise ValueError(f"cannot connect to {endpoint}: {zmq.strerror(error.errno or 0)}") from None
        return socket
