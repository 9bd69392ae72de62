"""Fault trials of checkpoints: the memory that a large one takes, and how it delays other clients."""

import contextlib
import gc
import resource
import shutil
import time

import numpy as np

from perf.fault_rig import SPECS, megabytes, served, wired
from rigs.servers import PATIENCE, wait_until
from rls_service.server.storage import manifest

_LOG_BYTES = 65536
_BANK = {"model": "rls", "n": 4, "forgetting": 0.99}
_SAMPLE = {"phi": [1.0, 2.0, 3.0], "y": 4.0}


def _ask(wire, op, **fields):
    reply = wire.ask(op, **fields)
    assert reply["ok"], reply
    return reply


def big_checkpoint(folder, members, seed):
    """A bank is checkpointed under a cap on the address space, and restored after a stop and a kill."""
    random = np.random.default_rng(seed)
    chosen = {"name": "bank", "members": [0, members // 2, members - 1]}
    with served(folder, memory_bytes=2**31) as server, wired(server.endpoint) as wire:
        _ask(wire, "create", name="small", spec=_BANK | {"count": 8})
        server.stop()
        server.start()
        base = megabytes(server)
        _ask(wire, "create", name="bank", spec=_BANK | {"count": members})
        state = _ask(wire, "info")["memory_bytes"] / 2**20
        peaks = {}
        for how, end in (("a stop", server.stop), ("a kill", server.kill)):
            _ask(wire, "update", phi=random.normal(size=(3, 4)).tolist(), y=[1, 2, 3], **chosen)
            before = _ask(wire, "get", covariance=True, **chosen)
            # The writer's thread and its allocator's arena exist by now.
            cap = int((megabytes(server, "VmSize") + 0.3 * state + 16) * 2**20)
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
            killed_in = manifest.read(server.state).log
            end()
            server.start()
            assert not [line for line in server.log if "failed" in line], server.log
            assert repr(_ask(wire, "get", covariance=True, **chosen)) == repr(before)
            peaks[f"restoring after {how}"] = megabytes(server, "VmHWM")
        wait_until(lambda: manifest.read(server.state).oldest > killed_in, PATIENCE)
        peaks["and the checkpoint after it"] = megabytes(server, "VmHWM")
    assert max(peaks.values()) - base < 1.3 * state + 16, (peaks, base, state)
    shares = ", ".join(f"{(peak - base) / state:.2f} {when}" for when, peak in peaks.items())
    return f"a bank of {members:,} in {state:,.0f} MiB; the peak over the state: {shares}"


def checkpoint_delay(folder, size, seed):
    """A 1 kHz loop beside the checkpoints of a bank of this size, then of a window half as long again."""
    heavy = {"bank": _BANK | {"count": size}, "window": {"model": "rls", "n": 4, "window": size * 20 // 13}}
    lines = []
    for name, spec in heavy.items():
        (place := folder / name).mkdir()
        with served(place, log_bytes=_LOG_BYTES) as server, wired(server.endpoint) as wire, _no_collection():
            _ask(wire, "create", name="motor", spec=SPECS["motor"])
            quiet, beside = [], []
            for _ in range(1 + size // 300_000):
                _ask(wire, "create", name=name, spec=spec)
                time.sleep(0.2)
                before = manifest.read(server.state).log
                while manifest.read(server.state).log == before:
                    _loop(wire, 20, quiet)  # The log grows until a checkpoint is due.
                del quiet[-20:]
                while (found := manifest.read(server.state)).oldest != found.log:
                    _loop(wire, 50, beside)
                _loop(wire, 50, beside)
                _ask(wire, "delete", name=name)
                server.stop()  # Or the next would wait for a log as long as this checkpoint.
                server.start()
                _ask(wire, "info")
        shutil.rmtree(place)
        (calm, busy), worst = (np.percentile(each, 99) for each in (quiet, beside)), max(beside)
        lines.append(
            f"{name} of {spec.get('count') or spec['window']:,}: {len(beside):,} round trips, the worst "
            f"{worst * 1e3:.1f} ms (quiet: {max(quiet) * 1e3:.1f}), "
            f"99% {busy * 1e6:.0f} µs, {busy / calm:.1f} times the quiet one"
        )
    return "; ".join(lines)


def _loop(wire, count, times):
    start = time.perf_counter()
    for k in range(count):
        time.sleep(max(0.0, start + k / 1000 - time.perf_counter()))
        sent = time.perf_counter()
        _ask(wire, "update", name="motor", **_SAMPLE)
        times.append(time.perf_counter() - sent)


@contextlib.contextmanager
def _no_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
