"""The demo's server, as a program: it prints its endpoint, and lives until its standard input closes.

So however the demo ends, even by `kill -9`, no server and no state folder is left behind.
"""

import os
import shutil
import sys
import tempfile
import threading

from rls_service.cli.demo.plant import NAME, SPEC


def _vanish_at_end_of_input(state: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(state, ignore_errors=True)
    os._exit(0)


def _serve() -> None:
    with tempfile.TemporaryDirectory(prefix="rls-service-demo-") as state:
        threading.Thread(target=_vanish_at_end_of_input, args=(state,), daemon=True).start()
        from rls_service.server import Config, serve

        config = Config(bind="tcp://127.0.0.1:*", state=state, estimators={NAME: SPEC})
        serve(config, ready=lambda server: print(server.endpoint, flush=True))


if __name__ == "__main__":
    _serve()
