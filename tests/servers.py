"""A real server in a thread, which a test can look into, and an endpoint where there is none."""

import socket
import threading

from rigs.servers import ANY_PORT, PATIENCE
from rls_service.server import Config, Server


def free_endpoint():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


class ThreadServer(Server):
    """Starts in milliseconds. Takes Config's fields."""

    def __init__(self, state, discard=(), **settings):
        super().__init__(Config(**{"bind": ANY_PORT, "state": str(state), **settings}), discard)
        self._thread = threading.Thread(target=self.run, daemon=True)
        self._thread.start()

    def shut_down(self):
        self.stop()
        self._thread.join(PATIENCE)
        assert not self._thread.is_alive(), "the server did not stop"
        self.close()
