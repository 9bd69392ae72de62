"""A shard's process: the ordinary server, on state that it has claimed. `process` starts it.

It reads an Order from stdin, writes one Outcome to stdout, and stops when stdin closes.
"""

import logging
import os
import signal
import sys
import threading
import time

import msgspec
from msgspec.structs import replace

from rls_service.cluster.fence import Claim
from rls_service.cluster.layout import ServiceRun
from rls_service.cluster.process import Order, Outcome
from rls_service.cluster.settings import for_shard
from rls_service.protocol.shards import Shard, shard_of
from rls_service.server import Server, serve

log = logging.getLogger("rls_service.cluster")

_WATCH_SECONDS = 0.25
_MAP_CHECK_SECONDS = 0.02


def main() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    logging.basicConfig(format=f"%(asctime)s %(levelname)s shard {order.index}: %(message)s")
    logging.getLogger("rls_service").setLevel(logging.INFO)
    logging.getLogger(serve.__module__).addFilter(_is_not_ready_line)
    orphaned = threading.Event()
    threading.Thread(target=_stop_with_parent, args=(orphaned,), daemon=True).start()
    try:
        _serve(order, orphaned)
    except (OSError, ValueError, TypeError) as error:
        _tell(Outcome(problem=str(error)))
        sys.exit(1)


def _serve(order: Order, orphaned: threading.Event) -> None:
    run, index = order.run, order.index
    run.check_current()
    claim = Claim(run.shard_folder(index))

    def join(server: Server) -> None:
        address = {"endpoint": server.endpoint, "publish": server.publish_endpoint}
        run.announce(run.address_file(index), [address | {"instance": server.instance}])
        log.info("process %d listens on %s", os.getpid(), server.endpoint)
        _tell(Outcome(endpoint=server.endpoint))
        while not (shards := run.announced(run.map_file)):
            if orphaned.wait(_MAP_CHECK_SECONDS):
                server.stop()
                return
        server.engine.shard = Shard(index, shards)
        server.engine.journal.confirm = claim.confirm
        threading.Thread(target=_watch, args=(run, claim, server.engine.shard), daemon=True).start()

    config = replace(for_shard(run.config, index, run.count, order.host), state=str(claim.state))
    serve(config, [name for name in order.discard if shard_of(name, run.count) == index], join)


def _watch(run: ServiceRun, claim: Claim, shard: Shard) -> None:
    """Keep the map fresh, and keep a replaced shard from answering questions with old estimates."""
    while True:
        time.sleep(_WATCH_SECONDS)
        try:
            claim.confirm()
        except OSError as error:
            log.error("stopping: %s", error)
            os._exit(1)
        shard.shards = run.announced(run.map_file) or shard.shards


def _stop_with_parent(orphaned: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    orphaned.set()
    os.kill(os.getpid(), signal.SIGTERM)


def _is_not_ready_line(record: logging.LogRecord) -> bool:
    """Scripts wait for that line, and must get the directory's."""
    return not str(record.msg).startswith("ready on")


def _tell(outcome: Outcome) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode(outcome) + b"\n")


if __name__ == "__main__":
    main()
