"""A 1 kHz loop beside each heavy thing that another client can do: python -m perf.stalls [WORD...]

The words choose the cases whose titles hold one. Each case has a server of its own, with the default limits
and durability. The target is a worst round trip under 20 ms, and a 99th percentile within 3 times the quiet
one. Each case runs again with the loop on a second server, which shows what sharing the cores alone costs.
A second table shows how soon a long block gives way. Linux only.
"""

import contextlib
import gc
import itertools
import multiprocessing
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np
import zmq

from perf.service import SPEC, connected, frames, ours
from perf.timing import regression, table
from rigs.servers import PATIENCE, Wire, wait_until

PERIOD = 0.001
SECONDS = 3.0  # A request is repeated for at least this long.
WORST_MS, MOST_RATIO = 20, 3

WIDE = {"n": 3000, "forgetting": 0.9999}
BANK = {"n": 4, "forgetting": 0.99, "count": 200_000}
WINDOW = {"n": 4, "window": 1_000_000}
FIR = {"model": "fir", "nb": 1024}
SOON = "limits.log_bytes = 65536"  # A checkpoint then begins once the log is as long as the last.


class Heavy(Wire):
    """The other client. It leaves large replies packed, so as not to take the core that the loop needs."""

    def frame(self, op, **fields):
        return msgpack.packb({"op": op, "name": "heavy", **fields})

    def call(self, frame):
        self.socket.send(frame, copy=False)
        self.expect()

    def expect(self):
        reply = self.socket.recv(copy=False).buffer
        assert b"\xa2ok\xc3" in bytes(reply[:8]), msgpack.unpackb(reply)


def samples(*shape):
    phi, y = regression(*shape)
    return {"phi": phi.tobytes(), "y": y.tobytes()}


def fir_block():
    u = np.random.default_rng(0).normal(size=900_000)
    return {"u": u.tobytes(), "y": np.roll(u, 1).tobytes()}


def repeating(op, fields=dict):
    def prepare(heavy):
        # Another change comes between, or a question would be answered from memory.
        frame, change = heavy.frame(op, **fields()), heavy.frame("set_publish_rate", publish_rate=None)

        def act():
            end = time.monotonic() + SECONDS
            while time.monotonic() < end:
                heavy.call(frame)
                if op in ("get", "snapshot", "predict"):
                    heavy.call(change)

        return act

    return prepare


def paging(op):
    def prepare(heavy):
        frame = msgpack.packb({"op": op, "prefix": "heavy"})
        return lambda: [heavy.call(frame) for _ in range(50)]

    return prepare


def running(rows, times):
    def prepare(heavy):
        frame = heavy.frame("run", **samples(rows, 4))
        return lambda: [heavy.call(frame) for _ in range(times)]

    return prepare


def long_block(heavy):
    frame = heavy.frame("run", **fir_block())
    return lambda: (heavy.socket.send(frame, copy=False), time.sleep(SECONDS))


def deserting(count, op, fields):
    def prepare(heavy):
        frame = heavy.frame(op, **fields())

        def act():
            for _ in range(count):
                heavy.socket.send(frame, copy=len(frame) < 65536)
            time.sleep(0.5)
            heavy.socket.close()
            time.sleep(2)

        return act

    return prepare


def creating_formulas(heavy):
    """Each is new, nearly as long as allowed, and slow to parse."""

    def act():
        end, numbers = time.monotonic() + SECONDS, itertools.count(1)
        while time.monotonic() < end:
            terms = "+".join(f"exp(a*x[-{9 * lag}])*z[-{9 * lag}]" for lag in range(70))
            spec = {"formula": f"y = {next(numbers)}*d({terms}, 4)", "parameters": ["a"], "sample_time": 1}
            heavy.call(heavy.frame("delete"))
            heavy.call(heavy.frame("create", spec=spec))

    return act


def checkpointing(heavy):
    """Fill the log through another name until the checkpoint has been replaced twice."""
    heavy.ask("create", name="filler", spec={"n": 400})
    frame = msgpack.packb({"op": "set_theta", "name": "filler", "theta": bytes(3200)})

    def act():
        seen = set()
        while len(seen) < 3:
            seen.update(heavy.state.glob("checkpoint-" + 10 * "[0-9]"))
            for _ in range(20):
                heavy.call(frame)

    return act


class Case(NamedTuple):
    spec: dict
    prepare: Callable  # Takes the other client, and returns what it does beside the loop.
    fed: int = 0  # Blocks of `first` that it takes beforehand.
    first: tuple = ()
    config: str = ""


def wide(prepare):
    return Case(WIDE, prepare, 1, (100, 3000))


def bank(prepare, config=""):
    return Case(BANK, prepare, 20, (2, 200_000, 4), config)


CASES = {
    "`get`, n = 3,000": wide(repeating("get")),
    "`get` with the covariance, n = 3,000": wide(repeating("get", lambda: {"covariance": True})),
    "`snapshot`, n = 3,000": wide(repeating("snapshot")),
    "`predict` of 500 rows, n = 3,000": wide(
        repeating("predict", lambda: {"phi": samples(500, 3000)["phi"]})
    ),
    "`update`, n = 3,000": wide(repeating("update", lambda: samples(1, 3000))),
    "`get`, a bank of 200,000": bank(repeating("get")),
    "`snapshot`, a bank of 200,000": bank(repeating("snapshot")),
    "`predict`, a bank of 200,000": bank(repeating("predict", lambda: {"phi": samples(200_000, 4)["phi"]})),
    "`latest`, a bank of 200,000": bank(paging("latest")),
    "`list`, a bank of 200,000": bank(paging("list")),
    "`update`, a bank of 200,000": bank(repeating("update", lambda: samples(200_000, 4))),
    "`reset_covariance`, a bank of 200,000": bank(repeating("reset_covariance")),
    "checkpoints of a bank of 200,000": Case(BANK, checkpointing, config=SOON),
    "filling and refitting `window=1e6`": Case(WINDOW, running(100_000, 100)),
    "checkpoints of `window=1e6`": Case(WINDOW, checkpointing, 10, (100_000, 4), SOON),
    "`update` with `drift`, n = 1,024": Case(
        {"n": 1024, "drift": 1e-6, "P0": 1.0}, repeating("update", lambda: samples(1, 1024))
    ),
    "a block of 900,000 into FIR(1024)": Case(FIR, long_block),
    "`create` of the longest formulas": Case(
        {"formula": "y = exp(a*d(x))", "parameters": ["a"], "sample_time": 1}, creating_formulas
    ),
    "400,000 updates unread, then a disconnect": Case(
        SPEC, deserting(400_000, "update", lambda: {"phi": [1.0] * SPEC["n"], "y": 1.0})
    ),
    "150 blocks of 14 MB unread, then a disconnect": Case(FIR, deserting(150, "run", fir_block)),
}


def other_client(title, endpoint, state, ready, go):
    case, heavy = CASES[title], Heavy(endpoint)
    heavy.state = state
    heavy.call(heavy.frame("create", spec=case.spec))
    for seed in range(case.fed):
        phi, y = regression(*case.first, seed=seed)
        heavy.call(heavy.frame("run", phi=phi.tobytes(), y=y.tobytes()))
    act = case.prepare(heavy)
    ready.set()
    go.wait()
    act()


def beating(socket, packed):
    """Each round trip in µs, and the share of beats that were skipped because a reply was still awaited."""
    times, clock = [], time.perf_counter
    for frame in packed:
        time.sleep(PERIOD - clock() % PERIOD)
        sent = clock()
        socket.send(frame)
        reply = socket.recv()
        times.append(clock() - sent)
    assert msgpack.unpackb(reply)["ok"]
    skipped = np.sum(np.array(times) // PERIOD)
    return np.array(times) * 1e6, float(skipped / (skipped + len(times)))


def megabytes(server, field):
    status = Path(f"/proc/{server.child.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1000


def beside_heavy_work(title, apart):
    """With `apart` the loop has a server of its own, and shares only the machine with the other client."""
    spawning = multiprocessing.get_context("spawn")
    ready, go = spawning.Event(), spawning.Event()
    # Unnumbered, so that they can be sent over and over.
    packed = [msgpack.packb(msgpack.unpackb(each) | {"producer": None, "seq": None}) for each in frames(2000)]
    with (
        ours(config=CASES[title].config) as server,
        ours() if apart else contextlib.nullcontext(server) as own,
        server.awake(),
        connected(own) as socket,
    ):
        state = Path(server.child.args[server.child.args.index("--state") + 1])
        other = spawning.Process(target=other_client, args=(title, server.endpoint, state, ready, go))
        other.start()
        try:
            wait_until(lambda: ready.is_set() or not other.is_alive(), 2 * PATIENCE)
            time.sleep(2)  # A checkpoint of what it has sent.
            quiet, _ = beating(socket, packed)
            Path(f"/proc/{server.child.pid}/clear_refs").write_text("5")  # The peak starts afresh.
            before = megabytes(server, "VmRSS")
            go.set()
            meanwhile = itertools.takewhile(lambda _: other.is_alive(), itertools.cycle(packed))
            beside, skipped = beating(socket, meanwhile)
            assert other.exitcode == 0, "the other client failed"
        finally:
            other.kill()
        grown = megabytes(server, "VmHWM") - before
    return quiet, beside, skipped, grown


def measure(title):
    quiet, beside, skipped, grown = beside_heavy_work(title, False)
    apart = np.percentile(beside_heavy_work(title, True)[1], 99)
    usual, late, worst = np.percentile(quiet, 99), np.percentile(beside, 99), float(beside.max() / 1000)
    met = worst < WORST_MS and late <= MOST_RATIO * usual
    return (
        title,
        float(usual),
        float(late),
        float(late / usual),
        float(apart),
        worst,
        100 * skipped,
        grown,
        "yes" if met else "NO",
    )


def giving_way():
    for way in ("`delete`", "SIGTERM"):
        with ours() as server, server.awake():
            heavy, other = Heavy(server.endpoint), Wire(server.endpoint)
            heavy.call(heavy.frame("create", spec=FIR))
            heavy.socket.send(heavy.frame("run", **fir_block()))
            wait_until(lambda other=other: other.ask("list", prefix="heavy")["estimators"][0]["k"] > 5000)
            start = time.perf_counter()
            if way == "SIGTERM":
                server.child.terminate()
                assert server.child.wait(PATIENCE) == 0
            else:
                assert other.ask("delete", name="heavy")["ok"]
            yield way, time.perf_counter() - start


if __name__ == "__main__":
    gc.disable()  # The measuring process must not pause either.
    words = sys.argv[1:] or [""]
    table(
        "A 1 kHz loop beside another client",
        [
            "the other client",
            "quiet 99%, µs",
            "99%, µs",
            "ratio",
            "99% on another server, µs",
            "worst, ms",
            "beats skipped, %",
            "peak growth, MB",
            "met",
        ],
        (measure(title) for title in CASES if any(word in title for word in words)),
    )
    if any(word in "giving way" for word in words):
        table("A block of 900,000 into FIR(1024) giving way", ["to", "seconds"], giving_way())
    zmq.Context.instance().destroy(0)
