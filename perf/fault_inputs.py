"""Fault trials with bad input: malformed and fuzzed requests, damaged state, and requests past the limits."""

import math
import random
import resource
import time
from collections import Counter

import msgpack
import numpy as np

from perf.fault_rig import SPECS, megabytes, samples_for, served, wired
from rls_service.server import Limits
from rls_service.server.engine.registry import Registry
from rls_service.server.storage import manifest, records
from rls_service.server.storage.store import Store
from rls_service.snapshot import Snapshot

MIB = 2**20
_NUMBERS = [
    0,
    1,
    -1,
    0.5,
    3,
    21,
    2**31,
    2**53,
    2**64 - 1,
    -(2**63),
    1e308,
    -1e308,
    5e-324,
    math.inf,
    math.nan,
]
_ODD_VALUES = [
    *_NUMBERS,
    None,
    True,
    "",
    "auto",
    "../x",
    b"",
    b"\0" * 7,
    b"\xff" * 24,
    [],
    [[]],
    [1, [2]],
    {},
]
_ODD_VALUES += [
    {"phi": [3, 1]},
    [1e308] * 3,
    [0, 0],
    [4],
    msgpack.ExtType(1, b"x"),
    "motor",
    "cells",
    "dryer",
]
_FIELDS = [
    "weight",
    "t",
    "members",
    "noise",
    "instrument",
    "shapes",
    "u",
    "x",
    "seq",
    "producer",
    "strict",
    "id",
]
_OPTIONS = ["n", "na", "nb", "nk", "outputs", "window", "count", "forgetting", "P0", "theta0", "drift"]


def _sample(name, generator, rows=None):
    x, y = samples_for(name, rows or 1, generator)
    x, y = (x, y) if rows else (x[0], y[0])
    op, field = "run" if rows else "update", "u" if name == "dryer" else "phi"
    return {"op": op, "name": name, field: x.tolist(), "y": y.tolist()}


def _populate(wire, generator):
    for name, spec in SPECS.items():
        assert wire.ask("create", name=name, spec=spec)["ok"]
        assert wire.ask(**_sample(name, generator, 50))["ok"]


def _state(wire):
    return {each["name"]: wire.ask("snapshot", name=each["name"]) for each in wire.ask("list")["estimators"]}


def _mangled(data, chance):
    """`data` with a few bytes flipped, replaced, zeroed, inserted or removed, or its end cut off."""
    at, length = chance.randrange(len(data)), chance.choice((1, 1, 2, 8, 600))
    head, tail = data[:at], data[at + length :]
    return chance.choice(
        [
            head + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            head + chance.randbytes(length) + tail,
            head + bytes(length) + tail,
            head + chance.randbytes(length) + data[at:],
            head + tail,
            head,
        ]
    )


def _malformed_message(chance):
    """Frames that are sure to be wrong."""
    good = {"op": "update", "name": "motor", "phi": [1.0, 2.0, 3.0], "y": 4.0}
    packed, field = msgpack.packb(good), chance.choice(list(good))
    spec = {
        "n": 3,
        chance.choice(["n", "forgetting", "window", "count"]): chance.choice([0, -1, "x", math.nan]),
    }
    frames = chance.choice(
        [
            [chance.randbytes(chance.randrange(200))],
            [packed[: chance.randrange(len(packed))]],
            [packed + chance.randbytes(chance.randrange(1, 9))],
            [packed, packed],
            [packed[:-9] + b"\x91" * chance.choice((10, 5000)) + b"\x01"],
            [packed[:-9] + chance.choice((b"\xdd", b"\xdf", b"\xc6", b"\xdb")) + b"\xff" * 4],
            [packed.replace(b"motor", b"mo\xff\xfer")],
            [chance.choice(_ODD_VALUES[:17])],
            [good | {field: chance.choice([None, True, "text", {}, ["a"], b"odd"])}],
            [{key: value for key, value in good.items() if key != field}],
            [good | {"phi": [1.0] * chance.choice((0, 2, 4, 1000))}],
            [
                good
                | chance.choice([{"wieght": 1}, {"weight": -1}, {"seq": 1}, {"producer": "p", "seq": 0.5}])
            ],
            [good | {"op": "run", "phi": [[1, 2, 3], [1, 2]], "y": [1, 2]}],
            [{"op": "create", "name": "new", "spec": spec}],
            [{"op": "create", "name": "new", "snapshot": chance.randbytes(40)}],
            [{"op": "create", "name": chance.choice(["../x", "", "a/b", "x" * 129]), "spec": SPECS["motor"]}],
        ]
    )
    return [frame if isinstance(frame, bytes) else msgpack.packb(frame) for frame in frames]


def malformed(folder, count, seed):
    chance, codes = random.Random(seed), Counter()
    with served(folder) as server, wired(server.endpoint) as wire:
        _populate(wire, np.random.default_rng(seed))
        before, memory = _state(wire), megabytes(server)
        for done in range(0, count, 500):
            batch = [_malformed_message(chance) for _ in range(min(500, count - done))]
            for frames in batch:
                wire.socket.send_multipart(frames)
            for frames in batch:
                reply = wire.receive()
                assert reply.get("error") in ("malformed", "bad_request", "unknown_name"), (frames, reply)
                codes[reply["error"]] += 1
        assert _state(wire) == before
        growth = megabytes(server) - memory
    return f"{count:,} messages refused ({_tally(codes)}); no state changed; memory grew {growth:.1f} MB"


def _fuzzed_request(chance, generator):
    name = chance.choice(list(SPECS))
    request = chance.choice(
        [
            _sample(name, generator),
            _sample(name, generator, rows=3),
            {"op": "set_theta", "name": name, "theta": [1, 2, 3]},
            {"op": "set_forgetting", "name": name, "forgetting": 0.9},
            {"op": "set_publish_rate", "name": name, "publish_rate": 10},
            {"op": "input", "name": name, "u": 1.0},
            {"op": "predict", "name": name, "phi": [1, 2, 3]},
            {"op": "get", "name": name, "covariance": True},
            {
                "op": chance.choice(["freeze", "resume", "resume", "reset_covariance", "mark_gap"]),
                "name": name,
            },
            {"op": chance.choice(["list", "latest"]), "prefix": "", "after": ""},
            {"op": "create", "name": name, "spec": SPECS[name] | {chance.choice(_OPTIONS): _odd(chance)}},
        ]
    )
    if request["op"] == "create":  # Under a name in use, so that the spec is read but never compiled.
        return msgpack.packb(request)
    if chance.random() < 0.2:
        request |= {"producer": "p", "seq": chance.randrange(1, 10**6)}
    if chance.random() < 0.3:
        return _mangled(msgpack.packb(request), chance)
    return msgpack.packb(
        request | {chance.choice([*list(request)[1:], chance.choice(_FIELDS)]): _odd(chance)}
    )


def _odd(chance):
    return chance.choice(_ODD_VALUES)


def fuzz_requests(folder, count, seed):
    """Near misses of good requests. One that is refused must change nothing; one that is taken must last."""
    chance, generator, codes = random.Random(seed), np.random.default_rng(seed), Counter()
    with served(folder) as server:
        with wired(server.endpoint) as wire:
            _populate(wire, generator)
            state = _state(wire)
            for _ in range(count):
                wire.socket.send(frame := _fuzzed_request(chance, generator))
                reply, before, state = wire.receive(), state, _state(wire)
                assert reply.get("error") != "internal", (frame, reply)
                assert reply["ok"] or state == before, (frame, reply)
                codes[reply.get("error", "taken")] += 1
        for end in (server.kill, server.stop):  # Restored from the log, then from a checkpoint.
            end()
            server.start()
            with wired(server.endpoint) as wire:
                assert _state(wire) == state
    return f"{count:,} requests ({_tally(codes)}); no refusal changed state, and the rest survived restarts"


def fuzz_snapshots(folder, count, seed):
    """Snapshots with a right checksum and wrong values. Those that are accepted are then run."""
    chance, generator, codes = random.Random(seed), np.random.default_rng(seed), Counter()
    with served(folder) as server, wired(server.endpoint, rcvtimeo=60_000) as wire:
        _populate(wire, generator)
        before = _state(wire)
        for _ in range(count):
            name = chance.choice(list(SPECS))
            snapshot = Snapshot.from_bytes(before[name]["snapshot"])
            values = np.frombuffer(snapshot.values).copy()
            for _ in range(chance.choice((1, 1, 3))):
                values[chance.randrange(len(values))] = chance.choice(_NUMBERS)
            packed = _mangled(snapshot.values, chance) if chance.random() < 0.1 else values.tobytes()
            replies = [
                wire.ask("create", name="fuzzed", snapshot=snapshot._replace(values=packed).to_bytes())
            ]
            codes[replies[0].get("error", "taken")] += 1
            if replies[0]["ok"]:
                replies.append(wire.ask(**_sample(name, generator, 45) | {"name": "fuzzed"}))
                replies += [wire.ask(op, name="fuzzed") for op in ("get", "delete")]
                assert replies[-1]["ok"], replies
            assert "internal" not in [reply.get("error") for reply in replies], replies
        assert _state(wire) == before
    return f"{count:,} snapshots ({_tally(codes)}); no crash, and no other estimator changed"


def fuzz_state(folder, count, seed):
    """A damaged folder is refused untouched, or gives a state that the server once had.

    Every other case has its checksums put right, to reach the readers behind them: it must only not crash.
    """
    chance, generator, outcomes = random.Random(seed), np.random.default_rng(seed), Counter()
    with served(folder) as server:
        with wired(server.endpoint) as wire:
            _populate(wire, generator)
        server.stop()
        server.start()
        with wired(server.endpoint) as wire:
            states = [_state(wire)]
            for step, name in enumerate([*SPECS] * 3):
                assert wire.ask(**_sample(name, generator, step % 3), producer="p", seq=step + 1)["ok"]
                states.append(_state(wire))
    history = [{name: reply["snapshot"] for name, reply in state.items()} for state in states]
    files = {path: path.read_bytes().rstrip(b"\0") for path in manifest.stored_files(server.state)}
    sealed = {path: _records_in(path) for path in files if path.name != manifest.NAME}
    for case in range(count):
        resealed = case % 2
        path = chance.choice(sorted(sealed if resealed else files))
        data = files[path]
        damaged = files | {
            path: _resealed(data, *sealed[path], chance) if resealed else _mangled(data, chance)
        }
        for each, data in damaged.items():
            each.write_bytes(data)
        recovered = _recover(server.state)
        assert {each: each.read_bytes() for each in files} == damaged
        assert resealed or recovered is None or recovered in history, (case, path)
        outcomes["refused" if recovered is None else "resealed and read" if resealed else "a past state"] += 1
    return f"{count:,} damaged folders ({_tally(outcomes)}); no crash, and no file changed"


def _records_in(path):
    with records.Reader(path) as reader:
        return reader.seed, list(reader)


def _resealed(data, seed, found, chance):
    header = data[: records.HEADER_BYTES]
    victim = chance.choice(found) if found else None
    bodies = [_mangled(bytes(r.body), chance) if r is victim else bytes(r.body) for r in found]
    pairs = zip(found, bodies, strict=True)
    return header + b"".join(records.pack(seed, r.number, r.synced, body) for r, body in pairs)


def _recover(state):
    registry = Registry(Limits())
    store = Store(state, registry, lambda: None)
    try:
        store.recover()
    except records.StateError:
        return None
    finally:
        store.close()
    return {name: entry.estimator.snapshot().to_bytes() for name, entry in registry.entries.items()}


def limits(folder, blocks, seed):
    """The server may map only 1 GB more than it has, with limits.memory_bytes at 256 MB.

    It is asked for too much of everything, and flooded with `blocks` of the largest size.
    """
    spec = SPECS["motor"]
    too_much = [
        {"op": "create", "name": "big", "spec": spec | options}
        for options in (
            {"n": 10**6},
            {"n": 4096, "count": 10**7},
            {"count": 10**7},
            {"count": 10**12},
            {"forgetting": 1, "window": 10**7},
            {"forgetting": 1, "window": 10**12},
            {"outputs": 10**6},
        )
    ]
    too_much.append({"op": "create", "name": "big", "spec": SPECS["dryer"] | {"nk": 10**12}})
    too_much.append({"op": "run", "name": "motor", "phi": [[]] * (12 * MIB), "y": 1})
    with served(folder, memory_bytes=256 * MIB) as server, wired(server.endpoint, rcvtimeo=60_000) as wire:
        _populate(wire, np.random.default_rng(seed))
        assert wire.ask("create", name="flooded", spec=spec)["ok"]
        before, memory = _state(wire), megabytes(server)
        cap = int(megabytes(server, "VmSize") + 1024) * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))

        slowest = 0.0
        for frame in map(msgpack.packb, too_much):
            began = time.monotonic()
            wire.socket.send(frame)
            reply = wire.receive()
            slowest = max(slowest, time.monotonic() - began)
            assert reply.get("error") in ("limit", "bad_request"), (frame[:99], reply)
        with wired(server.endpoint, linger=5000) as oversize:
            oversize.socket.send(bytes(64 * MIB))

        filled = 0
        while (reply := wire.ask("create", name=f"fill.{filled}", spec=spec | {"n": 1000}))["ok"]:
            filled += 1
        assert "limits.memory_bytes" in reply["message"], reply

        phi, y = samples_for("motor", 500_000, np.random.default_rng(seed))
        block = msgpack.packb({"op": "run", "name": "flooded", "phi": phi.tobytes(), "y": y.tobytes()})
        taken = _flood(server, block, blocks)
        assert wire.ask("get", name="flooded")["k"] == taken * len(y)
        for name in SPECS:
            assert wire.ask("snapshot", name=name) == before[name]
        growth = megabytes(server, "VmHWM") - memory
    return (
        f"{len(too_much)} requests past a limit, the slowest refused in {slowest * 1e3:.0f} ms; full after "
        f"{filled} estimators of n = 1000; {taken} of {blocks} blocks of 16 MB taken; "
        f"peak growth {growth:.0f} MB"
    )


def _flood(server, frame, count):
    """Send without waiting, and return how many were taken. Every one must be answered."""
    with wired(server.endpoint, rcvtimeo=30_000) as wire:
        for _ in range(count):
            wire.socket.send(frame, copy=False)
        return sum(wire.receive()["ok"] for _ in range(count))


def _tally(counts):
    return ", ".join(f"{count:,} {what}" for what, count in counts.most_common())
