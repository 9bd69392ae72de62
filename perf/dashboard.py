"""The dashboard beside a 100 kHz stream: python -m perf.dashboard [--seconds S] [--browser] [BLOCK...]

Each BLOCK is a number of samples in a message; 0 is a 100 Hz stream, to compare with. The stream has a
one-sample spike each second, and those that the page is given are counted. Linux only. --browser watches in
headless Chromium, and otherwise the page's polls are made from here.
"""

import argparse
import contextlib
import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import msgpack
import numpy as np
import zmq

from perf.service import ours
from perf.service_peers import N
from perf.timing import table
from rigs.dashboard import browser_page, state_at
from rigs.servers import wait_until

RATE = 100_000
SPIKE = 1000.0
_FRAMES = """() => {
  window.gaps = []; window.draws = 0;
  Bokeh.documents[0].get_model_by_name("innovations.source").properties.data.change.connect(() => draws++);
  let last = performance.now();
  const note = (now) => { gaps.push(now - last); last = now; requestAnimationFrame(note); };
  requestAnimationFrame(note);
}"""


def stream(endpoint, block, rate, seconds, sent):
    """Frames are packed beforehand, so that the producer leaves the cores to the others."""
    random = np.random.default_rng(0)

    def frame(spike=0.0):
        phi = random.normal(size=(block, N))
        y = phi.sum(axis=1) + random.normal(0, 0.1, block)
        phi[block // 2] *= not spike  # So the spike leaves θ alone, and has no echo.
        y[block // 2] = spike or y[block // 2]
        fields = {"op": "run", "y": y.tobytes()} if block > 1 else {"op": "update", "y": float(y[0])}
        return msgpack.packb({"name": "motor", "phi": phi.tobytes(), **fields})

    frames, burst = [frame() for _ in range(max(50, 2000 // block))], max(1, rate // 500 // block)
    socket = zmq.Context().socket(zmq.DEALER)
    socket.connect(endpoint)
    start, count = time.monotonic(), 0
    while (now := time.monotonic() - start) < seconds:
        time.sleep(max(0.0, count * block / rate - now))
        is_due = now > sent[1] + 0.5
        sent[1] += is_due
        for index in range(burst):
            socket.send(
                frame(SPIKE + sent[1]) if is_due and not index else frames[(count + index) % len(frames)]
            )
        for _ in range(burst if count else 0):  # One burst is always in flight.
            socket.recv()
        count += burst
    sent[0] = count * block
    for _ in range(burst):
        socket.recv()


def usage(pid):
    """CPU seconds, and resident megabytes."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9, pages * 4096 / 1e6


def heap(page):
    tools = page.context.new_cdp_session(page)
    tools.send("HeapProfiler.collectGarbage")
    return tools.send("Runtime.getHeapUsage")["usedSize"] / 1e6


def measure(endpoint, pid, url, block, seconds, page):
    context = multiprocessing.get_context("spawn")
    sent, rate = context.Array("q", 2), RATE if block else 100
    producer = context.Process(target=stream, args=(endpoint, block or 1, rate, seconds, sent))
    producer.start()
    wait_until(lambda: sent[1])
    if page:
        page.evaluate("() => { gaps.length = draws = 0; }")
    start, (cpu, _), waits, memory, spikes = time.monotonic(), usage(pid), [], [], set()

    def poll():
        asked = time.monotonic()
        detail = state_at(url, name="motor")["detail"]
        waits.append(1000 * (time.monotonic() - asked))
        memory.append(usage(pid)[1])
        drawn = detail["innovations"]["data"]
        spikes.update(
            y for x, y in zip(drawn["x"], drawn["high"], strict=True) if y > SPIKE and x > start - asked - 0.3
        )
        time.sleep(1.0 if page else 0.2)
        return detail

    while producer.is_alive():
        poll()
    elapsed = time.monotonic() - start
    row = [f"blocks of {block}" if block > 1 else "single samples", sent[0] / seconds]
    row += [(usage(pid)[0] - cpu) / elapsed, *np.percentile(waits, [50, 100])]
    row += [f"{memory[len(memory) // 4]:.1f} → {memory[-1]:.1f}"]
    in_browser = []
    if page:
        gaps, draws = page.evaluate("[gaps, draws]")
        in_browser = [draws / elapsed, np.percentile(gaps, 99), heap(page)]
    time.sleep(0.5)
    missed = any("missed" in note for note in poll()["notes"])
    return [*row, f"{len(spikes)} of {sent[1]}", "some" if missed else "none", *in_browser]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("blocks", nargs="*", type=int, default=[0, 100, 1], metavar="BLOCK")
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--browser", action="store_true")
    options = parser.parse_args()
    header = [
        "stream",
        "samples/s",
        "cores",
        "answer, median ms",
        "worst ms",
        "memory, MB",
        "spikes",
        "missed",
    ]
    header += ["redraws/s", "frame, 99% ms", "page's heap, MB"] * options.browser
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(stack.enter_context(ours()).awake())
        command = [
            sys.executable,
            "-m",
            "rls_service",
            "dashboard",
            "--connect",
            server.endpoint,
            "--port",
            "0",
        ]
        dashboard = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(dashboard.terminate)
        url = dashboard.stdout.readline().strip()
        wait_until(lambda: state_at(url, name="motor")["detail"])
        page = stack.enter_context(browser_page()) if options.browser else None
        if page:
            page.goto(url + "#name=motor")
            page.locator("#parameters canvas").first.wait_for()
            page.evaluate(_FRAMES)
        runs = (
            measure(server.endpoint, dashboard.pid, url, block, options.seconds, page)
            for block in options.blocks
        )
        table(f"The dashboard beside a stream, n = {N}, {options.seconds:g} s each", header, runs)


if __name__ == "__main__":
    main()
