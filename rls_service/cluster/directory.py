"""The one address of a sharded service. It says where the shards are, and no sample passes through it."""

import contextlib
import secrets
import time
from typing import Any

import msgspec
import zmq

from rls_service import protocol
from rls_service.cluster.layout import ServiceRun
from rls_service.protocol import ServiceError, requests
from rls_service.protocol.replies import encode
from rls_service.protocol.shards import ShardMap, redirection
from rls_service.server import Config
from rls_service.server.assembly import installed_version
from rls_service.server.transport.sockets import Sockets

_TURN_SECONDS = 0.1
_MAX_MESSAGE_LENGTH = 1000


class Directory:
    def __init__(self, config: Config) -> None:
        self.shards: ShardMap = []  # Empty until every shard has started.
        self._announced: ShardMap = []
        self._sockets = Sockets(config, publishing=False)
        self.endpoint = self._sockets.endpoint
        self._started = time.monotonic()
        self._info = {
            "protocol": protocol.VERSION,
            "version": installed_version(),
            "instance": secrets.token_hex(6),
            "durability": config.durability,
            "limits": msgspec.to_builtins(config.limits),
        }

    def close(self) -> None:
        self._sockets.close(linger_ms=0)

    def take_a_turn(self, run: ServiceRun) -> None:
        """Look where the shards are, then answer for a tenth of a second."""
        self._gather(run)
        if not self.shards:
            time.sleep(_TURN_SECONDS)
            return
        router, until = self._sockets.router, time.monotonic() + _TURN_SECONDS
        while (left := until - time.monotonic()) > 0 and router.poll(int(left * 1000) + 1):
            *envelope, frame = router.recv_multipart()
            with contextlib.suppress(zmq.ZMQError):  # The client has gone, or does not read.
                router.send_multipart([*envelope, encode(self._answer(frame))], zmq.DONTWAIT)

    def _gather(self, run: ServiceRun) -> None:
        found = [each for index in range(run.count) for each in run.announced(run.address_file(index))]
        if len(found) == run.count and found != self._announced:
            self.shards = found
            with contextlib.suppress(OSError):  # On a full disk, clients are still told.
                run.announce(run.map_file, found)
                self._announced = found

    def _answer(self, frame: bytes) -> dict[str, Any]:
        reply: dict[str, Any]
        try:
            request = requests.decode_request(frame)
        except ServiceError as error:
            reply = {"ok": False, "error": error.code, "message": error.message[:_MAX_MESSAGE_LENGTH]}
        else:
            if isinstance(request, requests.Info):
                uptime = time.monotonic() - self._started
                reply = {"ok": True, **self._info, "uptime": uptime, "shards": self.shards}
            else:
                reply = {"ok": False, **redirection(getattr(request, "name", None), self.shards)}
        return reply if (id := requests.id_in(frame)) is None else reply | {"id": id}
