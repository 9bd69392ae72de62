"""Heavy work holds up only its own client and its own estimator. perf/stalls.py measures by how much."""

import shutil
import threading

import msgpack
import numpy as np
import pytest
import zmq

from rigs.samples import SPEC, local
from rigs.servers import PATIENCE, wait_until
from rls_service import Client, ServiceError, Subscriber
from rls_service.kernels.native.memory import Memory
from rls_service.server import Limits
from rls_service.server.engine import fences

SAMPLE = {"name": "motor", "phi": [1.0, 2.0, 3.0], "y": 4.0}
WIDE = {"n": 500, "forgetting": 0.999}
BANK = {"n": 4, "forgetting": 0.99, "count": 20_000}
WINDOW = {"n": 4, "window": 1_000_000}
DRIFT = {"n": 300, "drift": 1e-6, "P0": 1.0}
FIR = {"model": "fir", "nb": 1024}


def samples(*shape):
    phi = np.random.default_rng(0).normal(size=shape)
    return {"phi": phi.tobytes(), "y": phi.sum(axis=-1).tobytes()}


class Gate:
    """Stops each call of a method until it is opened, so that slow work lasts as long as a test needs."""

    def __init__(self, monkeypatch, owner, method, concerns):
        self.calls, self.opened = 0, threading.Event()
        original = getattr(owner, method)

        def gated(first, *arguments, **options):
            if concerns(first):
                self.calls += 1
                assert self.opened.wait(PATIENCE)
            return original(first, *arguments, **options)

        monkeypatch.setattr(owner, method, gated)

    def await_call(self):
        wait_until(lambda: self.calls)


@pytest.fixture
def gate(server, monkeypatch):
    """`gate(method)` stops that method of the estimator `heavy`, or with "read" all reading of its state."""
    gates = []

    def close(method, server=server):
        estimator = server.registry.entries["heavy"].estimator
        owner, own = (Memory, estimator._memory) if method == "read" else (type(estimator), estimator)
        gates.append(Gate(monkeypatch, owner, method, lambda first: first is own))
        return gates[-1]

    yield close
    for each in gates:
        each.opened.set()


@pytest.fixture
def other(server, connect):
    """A second connection, with an estimator of its own."""
    wire = connect(server.endpoint, rcvtimeo=30_000)
    assert wire.ask("create", name="motor", spec=SPEC)["ok"]
    return wire


HEAVY = {
    "get": (WIDE, "get", {}, "describe"),
    "covariance": (WIDE, "get", {"covariance": True}, "_unit_covariance"),
    "snapshot": (WIDE, "snapshot", {}, "snapshot"),
    "predict": (WIDE, "predict", {"phi": samples(50, 500)["phi"]}, "predict"),
    "update": (WIDE, "update", samples(1, 500), "_advance"),
    "reply": (WIDE, "update", samples(1, 500), "assurance"),
    "bank get": (BANK, "get", {}, "read"),
    "bank members": (BANK, "get", {"members": [1]}, "brief"),
    "bank snapshot": (BANK, "snapshot", {}, "read"),
    "bank latest": (BANK, "latest", {}, "read"),
    "bank list": (BANK, "list", {}, "read"),
    "bank update": (BANK, "update", samples(20_000, 4), "_advance"),
    "bank reply": (BANK, "update", {"members": [1], **samples(1, 4)}, "read"),
    "bank command": (BANK, "reset_covariance", {}, "reset_covariance"),
    "bank delete": (BANK, "delete", {}, "read"),
    "window update": (WINDOW, "update", samples(1, 4), "_advance"),
    "window block": (WINDOW, "run", samples(3, 4), "_advance"),
    "drift": (DRIFT, "update", samples(1, 300), "_advance"),
    "long block": (SPEC, "run", samples(200_000, 3), "_advance"),
}


@pytest.mark.parametrize(("spec", "op", "fields", "method"), HEAVY.values(), ids=HEAVY)
def test_others_are_served_during_heavy_work(server, wire, other, gate, spec, op, fields, method):
    wire.ask("create", name="heavy", spec=spec)
    stopped = gate(method)
    wire.send(op, **fields, **({} if op in ("list", "latest") else {"name": "heavy"}), id=1)
    wire.send("update", **SAMPLE, id=2)
    stopped.await_call()
    assert [other.ask("update", **SAMPLE)["k"] for _ in range(3)] == [1, 2, 3]
    assert op == "list" or "heavy" in server.engine.lines.busy  # A checkpoint keeps away from it.
    stopped.opened.set()
    assert [(reply["ok"], reply["id"]) for reply in (wire.receive(), wire.receive())] == [
        (True, 1),
        (True, 2),
    ]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("spec", [BANK, {"n": 300, "outputs": 60}])
def test_large_replies_hold_what_a_local_estimator_does(wire, spec, binary):
    def same(found, wanted):
        assert msgpack.packb(found) == msgpack.packb(wanted)  # NaN equals NaN.

    twin, random = local(spec), np.random.default_rng(0)
    lead, outputs = ([spec["count"]], []) if "count" in spec else ([], [spec["outputs"]])
    phi = random.normal(size=(70, *lead, spec["n"])) * (random.random((*lead, spec["n"])) > 0.2)
    y = 0.01 * random.normal(size=(70, *lead, *outputs)) + (phi[..., :1] if outputs else phi[..., 0])
    wire.ask("create", name="heavy", spec=spec)
    for rows in np.split(np.arange(69), 23):
        assert wire.ask("run", name="heavy", phi=phi[rows].tobytes(), y=y[rows].tobytes())["ok"]
        twin.run(phi[rows], y[rows])
    form = np.ndarray.tobytes if binary else np.ndarray.tolist
    sample = {"name": "heavy", "phi": form(phi[-1]), "y": form(y[-1]), "producer": "p", "seq": 1}
    reply = wire.ask("update", **sample)
    same(reply["innovation"], form(twin.update(phi[-1], y[-1])))
    same([reply[field] for field in ("k", "theta", "status")], twin.brief(binary)[:3])
    same([reply.get(field) for field in ("trusted", "reasons")], twin.assurance(binary))
    reply.pop("events", None)
    same(wire.ask("update", **sample), {**reply, "duplicate": True})
    described = wire.ask("get", name="heavy")
    same({field: described[field] for field in twin.describe()}, twin.describe())
    same(wire.ask("predict", name="heavy", phi=form(phi[0]))["prediction"], twin.predict(phi[0]).tolist())
    assert wire.ask("snapshot", name="heavy")["snapshot"] == twin.snapshot().to_bytes()


def test_a_subscriber_gets_a_heavy_estimator_on_joining_and_after_each_sample(server, client):
    client.create("heavy", BANK)
    client.update("heavy", np.ones((20_000, 4)), np.ones(20_000))
    with Subscriber(server.endpoint, "heavy/") as subscriber:
        first = subscriber.receive(PATIENCE)
        client.update("heavy", np.ones((20_000, 4)), np.ones(20_000))
        second = subscriber.receive(PATIENCE)
    assert [(each.k, each.repeat, len(each.status)) for each in (first, second)] == [
        (1, True, 20_000), (2, False, 20_000),
    ]  # fmt: skip
    assert "theta" in second.omitted


def test_a_resent_question_is_computed_once_though_samples_keep_coming(server, wire, other, gate):
    wire.ask("create", name="heavy", spec=WIDE)
    stopped = gate("describe")
    for id in range(3):
        wire.send("get", name="heavy", id=id)
    wire.send("update", name="heavy", **samples(1, 500))
    wire.send("get", name="heavy", id=3)
    stopped.await_call()
    other.send("update", name="heavy", **samples(1, 500))
    wait_until(lambda: sorted(map(server.engine.lines.length, list(server.engine.lines.waiting))) == [0, 4])
    stopped.opened.set()
    replies = [wire.receive() for _ in range(5)]
    assert [(reply.get("id"), reply["k"]) for reply in replies] == [(0, 0), (1, 0), (2, 0), (None, 2), (3, 2)]
    assert stopped.calls == 2


def test_a_question_asked_again_on_a_new_connection_is_not_computed_again(wire, other, gate):
    wire.ask("create", name="heavy", spec=WIDE)
    counted = gate("describe")
    counted.opened.set()
    assert wire.ask("get", name="heavy")["k"] == other.ask("get", name="heavy", id=1)["k"] == 0
    assert counted.calls == 1
    assert "P" in other.ask("get", name="heavy", covariance=True)
    for k, op in enumerate(("update", "run"), start=1):
        wire.ask(op, name="heavy", **samples(1, 500))
        assert wire.ask("get", name="heavy")["k"] == k
    wire.ask("freeze", name="heavy")
    assert wire.ask("get", name="heavy")["status"] == "frozen"


@pytest.fixture
def in_a_long_block(server, wire, other):
    """Returns the snapshot from before the block, which would take over a minute."""
    u = np.random.default_rng(0).normal(size=900_000)
    wire.ask("create", name="heavy", spec=FIR)
    wire.ask("run", name="heavy", u=u[:1100].tobytes(), y=u[:1100].tobytes(), producer="p", seq=1)
    before = wire.ask("snapshot", name="heavy")["snapshot"]
    wire.send("run", name="heavy", u=u.tobytes(), y=u.tobytes(), producer="p", seq=2)
    wait_until(lambda: other.ask("list", prefix="heavy")["estimators"][0]["k"] > 1200)
    return before


def test_a_delete_does_not_wait_for_a_long_block(wire, other, in_a_long_block):
    assert other.ask("latest", prefix="heavy")["estimates"][0]["k"] == 1100
    assert other.ask("delete", name="heavy")["k"] == 1100
    refusal = wire.receive()
    assert refusal["error"] == "unknown_name"
    assert "deleted before this block" in refusal["message"]


def test_a_repeated_delete_leaves_a_long_block_alone(server, other, in_a_long_block):
    other.send("delete", name="heavy", producer="p", seq=1)
    wait_until(lambda: len(server.engine.lines.waiting) == 2)
    assert server.registry.entries["heavy"].interruption is None


def test_a_stop_undoes_a_long_block(server, wire, start_server, connect, in_a_long_block):
    server.shut_down()
    assert wire.receive()["error"] == "busy"
    again = connect(start_server().endpoint)
    assert again.ask("snapshot", name="heavy")["snapshot"] == in_a_long_block
    assert again.ask("update", name="heavy", u=1, y=1, producer="p", seq=2, strict=True)["k"] == 1101


def test_a_stop_waits_for_a_sample_in_a_thread_and_stores_it(server, wire, gate, start_server, connect):
    wire.ask("create", name="heavy", spec=WIDE)
    stopped = gate("_advance")
    wire.send("update", name="heavy", **samples(1, 500), producer="p", seq=1)
    stopped.await_call()
    server.stop()
    wait_until(lambda: server.registry.entries["heavy"].interruption)
    stopped.opened.set()
    server.shut_down()
    assert wire.receive()["k"] == 1
    reply = connect(start_server().endpoint).ask(
        "update", name="heavy", **samples(1, 500), producer="p", seq=1
    )
    assert (reply["k"], reply["duplicate"]) == (1, True)


def test_a_change_that_is_stored_holds_no_room_while_its_reply_is_built(server, wire, gate):
    wire.ask("create", name="heavy", spec=BANK)
    stopped = gate("assurance")
    wire.send("update", name="heavy", **samples(20_000, 4))
    stopped.await_call()
    assert server.engine.journal.held == 0


def test_checkpoints_beside_work_in_threads_hold_each_sample_once(start_server, tmp_path):
    server, twin = start_server(limits=Limits(log_bytes=65536)), local(WIDE)
    random = np.random.default_rng(0)
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.create("heavy", WIDE)
        while server.counters.checkpoints < 3:
            phi = random.normal(size=(20, 500))
            for row in phi:
                client.send("heavy", row, row[0])
                twin.update(row, row[0])
        client.flush()
    wait_until(lambda: server._store._job is None)
    crashed = start_server(shutil.copytree(tmp_path / "state", tmp_path / "crashed"))
    assert crashed.registry.entries["heavy"].estimator.snapshot() == twin.snapshot()


def test_one_connection_cannot_queue_past_the_limit_or_crowd_out_another(start_server, connect, gate):
    server = start_server(durability="none", limits=Limits(queue_bytes=2**20))
    flood, patient = connect(server.endpoint), connect(server.endpoint)
    flood.ask("create", name="heavy", spec=WIDE)
    stopped = gate("_advance", server)
    for _ in range(100):
        flood.send("run", name="heavy", **samples(25, 500))
    wait_until(lambda: server.counters.errors["busy"] >= 88)
    assert server.engine.lines.bytes < 1.2 * 2**20
    assert patient.ask("info")["ok"]
    for _ in range(3):
        patient.send("update", name="heavy", **samples(1, 500))
    stopped.opened.set()
    assert all(patient.receive()["ok"] for _ in range(3))
    replies = [flood.receive() for _ in range(100)]
    assert {reply.get("error") for reply in replies} == {None, "busy"}
    assert patient.ask("get", name="heavy")["k"] == 3 + 25 * sum(reply["ok"] for reply in replies)


def test_the_unread_replies_of_a_client_that_left_are_dropped_a_few_at_a_time(
    server, other, connect, monkeypatch
):
    outbox, dropped = server.loop._outbox, []
    retry = outbox.retry
    monkeypatch.setattr(outbox, "retry", lambda: (retry(), dropped.append(server.counters.dropped_replies)))
    deaf = connect(server.endpoint, zmq.DEALER, rcvhwm=1, rcvbuf=4096)
    for _ in range(60_000):
        deaf.send("update", **SAMPLE)
    wait_until(lambda: server.counters.samples == 60_000)
    deaf.socket.close()
    wait_until(lambda: not outbox.debts)
    assert server.counters.dropped_replies > 10_000
    assert np.diff([0, *dropped]).max() < 1000


def test_a_client_that_left_has_its_changes_made_and_its_questions_dropped(server, wire, other, gate):
    wire.ask("create", name="heavy", spec=WIDE)
    stopped = gate("predict")
    for index in range(50):
        wire.send("predict", name="heavy", phi=[float(index)] * 500)
    wire.send("update", **SAMPLE)
    lines = server.engine.lines
    wait_until(lambda: sum(map(lines.length, list(lines.waiting))) == 50)
    (peer,) = lines.waiting
    lines.desert(peer)
    stopped.opened.set()
    wait_until(lambda: other.ask("get", name="motor")["k"])
    assert stopped.calls == 1


@pytest.fixture
def held_up(server, wire, gate):
    """The gate at which `wire` is stopped, so that what it sends next waits in line."""
    wire.ask("create", name="heavy", spec=WIDE)
    stopped = gate("_advance")
    wire.send("update", name="heavy", **samples(1, 500))
    stopped.await_call()
    return stopped


@pytest.mark.parametrize("op", ["update", "run"])
@pytest.mark.parametrize("late", [0.0, 60.0])
def test_a_refused_sample_is_not_taken_from_an_older_connection(
    server, wire, held_up, connect, monkeypatch, op, late
):
    monkeypatch.setattr(fences, "_LATE_SECONDS", late)  # What waits in line is fenced however long it waits.
    numbered = {"name": "new", "producer": "p", "seq": 1}
    wire.send(op, **numbered, **samples(1, 3))
    newer = connect(server.endpoint)
    assert newer.ask(op, **numbered, **samples(1, 3))["error"] == "unknown_name"
    newer.ask("create", name="new", spec=SPEC)
    held_up.opened.set()
    assert [wire.receive().get("error") for _ in range(2)] == [None, "busy"]
    reply = newer.ask("update", **SAMPLE | numbered)
    assert (reply["k"], reply.get("duplicate")) == (1, None)


def test_a_producer_may_use_connections_in_turn(server, other, connect, monkeypatch):
    newer, sample = connect(server.endpoint), SAMPLE | {"producer": "p"}
    assert [each.ask("update", **sample, seq=k)["k"] for k, each in [(1, newer), (2, other)]] == [1, 2]
    assert not newer.ask("update", **sample | {"phi": [1.0]}, seq=3)["ok"]
    assert other.ask("update", **sample, seq=3)["error"] == "busy"  # It could be a copy that came late.
    assert other.ask("update", **SAMPLE, producer="q", seq=1)["k"] == 3
    monkeypatch.setattr(fences, "_LATE_SECONDS", 0.0)
    assert not newer.ask("update", **sample | {"phi": [1.0]}, seq=3)["ok"]
    assert other.ask("update", **sample, seq=3)["k"] == 4
    assert not server.engine._fences.by_stream


@pytest.mark.parametrize("refused", [False, True])
def test_a_sample_that_timed_out_is_not_taken_after_the_next_is_answered(server, wire, held_up, refused):
    with Client(server.endpoint, timeout=0.3) as client:
        with pytest.raises(TimeoutError):
            client.update("heavy", np.ones(500), 1.0)
        client._session.timeout = PATIENCE
        lines = server.engine.lines
        line = list(lines.waiting.values())[-1]
        line.awaited = "elsewhere"  # So that the client's new connection gets the name first.
        lines.busy.add("elsewhere")
        held_up.opened.set()
        if refused:
            with pytest.raises(ServiceError):
                client.update("heavy", np.ones(3), 1.0)
        else:
            assert client.update("heavy", np.ones(500), 2.0).gap
        line.awaited = "heavy"
        wait_until(lambda: client.info() and not lines.waiting)
        assert client.get("heavy").k == 2 - refused
        assert not client.update("heavy", np.ones(500), 3.0).duplicate


@pytest.mark.parametrize("stop", [False, True])
def test_a_block_that_only_refits_could_make_long_gives_way(server, wire, other, gate, stop):
    wire.ask("create", name="heavy", spec={"n": 200, "window": 3000})
    entry = server.registry.entries["heavy"]
    assert 1000 * entry.costs.row < 0.2
    entry.rows_a_second = 1e6  # As after quick rows, which say nothing of the refits to come.
    stopped = gate("_advance")
    wire.send("run", name="heavy", **samples(1000, 200))
    stopped.await_call()
    if stop:
        server.stop()
    else:
        other.send("delete", name="heavy")
    wait_until(lambda: entry.interruption)
    stopped.opened.set()
    assert wire.receive().get("error") == ("busy" if stop else "unknown_name")
    assert entry.estimator.brief(True)[0] == 0


def test_a_client_that_has_read_a_reply_past_the_limit_is_not_taken_to_be_behind(start_server, connect):
    wire = connect(start_server(limits=Limits(queue_bytes=65536)).endpoint)
    wire.ask("create", name="heavy", spec=BANK)
    for _ in range(10):
        assert len(wire.ask("snapshot", name="heavy")["snapshot"]) > 100 * 65536
        assert wire.ask("freeze", name="heavy", members=[0])["ok"]
