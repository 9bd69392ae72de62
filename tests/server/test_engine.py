"""The protocol as a bare socket sees it."""

import gc
import weakref

import msgpack
import numpy as np
import pytest
import zmq

from rigs.samples import SPEC, THETA, local, regression
from rls_service.server import Limits

SAMPLE = {"name": "motor", "phi": [1.0, 2.0, 3.0], "y": 4.0}


@pytest.fixture
def motor(wire):
    assert wire.ask("create", name="motor", spec=SPEC) == {"ok": True, "created": True}
    return wire


def test_each_reply_equals_a_local_estimator(motor):
    twin = local()
    for k, (phi, y) in enumerate(zip(*regression(50), strict=True), start=1):
        reply = motor.ask("update", name="motor", phi=phi.tolist(), y=y, weight=2, t=k / 10, id=f"s{k}")
        innovation = twin.update(phi, y, 2.0, k / 10)
        trusted, reasons = reply.pop("trusted", None), reply.pop("reasons", [])
        assert [reason["message"] for reason in reasons] == list(map(str, twin.reasons))
        assert trusted == (
            twin.trusted
            and {
                "k": twin.trusted.k,
                "theta": twin.trusted.theta.tolist(),
                "stderr": twin.trusted.stderr.tolist(),
            }
        )
        assert reply == {
            "ok": True, "k": k, "theta": twin.theta.tolist(), "innovation": innovation,
            "status": twin.status, "t": k / 10, "id": f"s{k}",
        }  # fmt: skip
    assert motor.ask("get", name="motor")["stderr"] == twin.stderr.tolist()


@pytest.mark.parametrize("binary", [False, True])
def test_a_block_run_in_slices_equals_one_run_whole(motor, binary):
    phi, y = regression(20_000)
    pack, unpack = (np.ndarray.tobytes, np.frombuffer) if binary else (np.ndarray.tolist, np.array)
    reply = motor.ask("run", name="motor", phi=pack(phi), y=pack(y))
    expected = local().run(phi, y)
    assert reply["k"] == 20_000
    assert isinstance(reply["theta"], bytes) == binary
    np.testing.assert_array_equal(unpack(reply["innovations"]), expected.innovations)
    np.testing.assert_array_equal(unpack(reply["theta"]), expected.theta)


@pytest.mark.parametrize("options", [{}, {"req_correlate": 1, "req_relaxed": 1}])
def test_a_req_socket_is_answered(server, connect, options):
    assert connect(server.endpoint, zmq.REQ, **options).ask("info")["protocol"] == 1


def test_numbers_as_matlab_and_javascript_send_them(wire):
    assert wire.ask("create", name="one", spec={"model": "rls", "n": 1.0})["ok"]
    reply = wire.ask("update", name="one", phi=2, y=6, producer="octave", seq=1.0)
    assert reply["theta"] == pytest.approx([3.0])
    assert wire.ask("update", name="one", phi=[2], y=6, producer="octave", seq=1)["duplicate"]


def test_creating_again_changes_nothing_and_another_spec_is_refused(motor):
    motor.ask("update", **SAMPLE)
    assert motor.ask("create", name="motor", spec=SPEC) == {"ok": True, "created": False}
    assert motor.ask("create", name="motor", spec=SPEC | {"n": 4})["error"] == "exists"
    assert motor.ask("get", name="motor")["k"] == 1


def nested(depth):
    return b"\x83\xa2op\xa6create\xa4name\xa1a\xa4spec\x81\xa1n" + b"\x91" * depth + b"\x01"


def request(op="update", **fields):
    return msgpack.packb({"op": op, **(SAMPLE if op in ("update", "run") else {"name": "motor"}), **fields})


@pytest.mark.parametrize(
    ("frame", "code", "word"),
    [
        (b"", "malformed", "map"),
        (b"\xc1", "malformed", "map"),
        (msgpack.packb([1, 2]), "malformed", "map"),
        (request() + b"\0", "malformed", "trailing"),
        (nested(100_000), "malformed", "map"),
        (nested(50), "bad_request", "n"),
        (b"\x82\xa2op\xa3get\xa4name\xa1\xff", "bad_request", "get"),
        (msgpack.packb({}), "bad_request", "op"),
        (request("fit"), "bad_request", "fit"),
        (request(wieght=2), "bad_request", "wieght"),
        (request(y="4"), "bad_request", "y"),
        (request(y=True), "bad_request", "y"),
        (request(phi=[1, 2]), "bad_request", "phi"),
        (request(phi=None), "bad_request", "phi"),
        (request(phi=b"123"), "bad_request", "phi"),
        (request(phi=[[1], 2, 3]), "bad_request", "phi"),
        (request(u=1), "bad_request", "takes phi"),
        (request(weight=-1), "bad_request", "weight"),
        (request(members=[0]), "bad_request", "members"),
        (request(seq=1), "bad_request", "producer"),
        (request(producer="p"), "bad_request", "seq"),
        (request(producer="p", seq=0), "bad_request", "seq"),
        (request(producer="p", seq=1.5), "bad_request", "seq"),
        (request(producer="p", seq=float("nan")), "bad_request", "seq"),
        (request(producer="p", seq=3, strict=True), "out_of_order", "seq 1"),
        (request(name="nobody"), "unknown_name", "nobody"),
        (request("run", phi=[], y=[]), "bad_request", "sample"),
        (request("run", phi=bytes(48), y=bytes(16), shapes={"phi": [3, 2]}), "bad_request", "phi"),
        (request("run", phi=bytes(48), y=bytes(16), shapes={"phi": [3, 3]}), "bad_request", "shape"),
        (request("run", phi=[[]] * 3_000_000), "limit", "bin"),
        (request("create", name="../up", spec=SPEC), "bad_request", "name"),
        (request("create", name="a\n", spec=SPEC), "bad_request", "name"),
        (request("create", name="a"), "bad_request", "spec"),
        (request("create", name="a", spec=SPEC | {"forgeting": 0.9}), "bad_request", "forgeting"),
        (request("create", name="a", spec=SPEC | {"n": 10**9}), "bad_request", "n"),
        (request("create", name="a", snapshot=b"junk"), "bad_request", "snapshot"),
        (request("set_forgetting", forgetting=1.5), "bad_request", "forgetting"),
        (request("set_theta", theta=[1, float("nan"), 3]), "bad_request", "theta"),
        (request("input", u=1), "bad_request", "dynamic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_explained_and_changes_nothing(motor, frame, code, word):
    motor.ask("update", **SAMPLE)
    before = motor.ask("snapshot", name="motor"), motor.ask("list")
    motor.socket.send(frame)
    reply = motor.receive()
    assert (reply["ok"], reply["error"]) == (False, code)
    assert word in reply["message"]
    assert (motor.ask("snapshot", name="motor"), motor.ask("list")) == before
    assert "duplicate" not in motor.ask("update", **SAMPLE, producer="p", seq=1)


def test_an_error_echoes_the_id(motor):
    assert motor.ask("update", **SAMPLE, colour="red", id=7)["id"] == 7


def test_a_request_of_several_frames_is_refused(motor):
    motor.socket.send_multipart([request()] * 50)
    assert motor.receive()["error"] == "malformed"
    assert motor.ask("get", name="motor")["k"] == 0


def test_a_repeat_is_answered_but_not_taken(motor):
    first = motor.ask("update", **SAMPLE, producer="a", seq=1)
    assert motor.ask("update", **SAMPLE, producer="a", seq=1) == first | {"duplicate": True}
    assert motor.ask("update", **SAMPLE, producer="b", seq=1)["k"] == 2
    late = motor.ask("update", **SAMPLE, producer="a", seq=1)
    assert (late["k"], late["duplicate"], "innovation" in late) == (2, True, False)


def test_resending_a_delete_and_what_followed_is_harmless(motor):
    for _ in range(2):
        motor.ask("delete", name="motor", producer="a", seq=1)
        motor.ask("create", name="motor", spec=SPEC, producer="a", seq=2)
        motor.ask("update", **SAMPLE, producer="a", seq=3)
        motor.ask("update", **SAMPLE)
    assert motor.ask("get", name="motor")["k"] == 3


def test_commands_say_where_they_took_effect(motor):
    phi, y = regression(100)
    theta = motor.ask("run", name="motor", phi=phi.tolist(), y=y.tolist())["theta"]
    assert theta == pytest.approx(THETA, abs=0.01)
    frozen = motor.ask("freeze", name="motor")
    assert (frozen["k"], frozen["status"]) == (100, "frozen")
    assert motor.ask("update", **SAMPLE)["theta"] == theta
    assert motor.ask("resume", name="motor")["k"] == 101
    assert motor.ask("reset_covariance", name="motor")["events"] == ["reset_covariance", "reset"]
    assert motor.ask("set_theta", name="motor", theta=[1, 2, 3])["theta"] == [1, 2, 3]
    motor.ask("set_forgetting", name="motor", forgetting=0.9)
    assert motor.ask("get", name="motor")["forgetting"] == 0.9


def test_requests_keep_their_order_behind_a_long_block_while_others_are_served(server, motor, connect):
    other = connect(server.endpoint)
    other.ask("create", name="other", spec=SPEC)
    motor.ask("create", name="wide", spec={"n": 400, "forgetting": 0.99})
    phi = np.random.default_rng(0).normal(size=(4000, 400))
    motor.send("run", name="wide", phi=phi.tobytes(), y=phi[:, 0].tobytes(), id=1)
    motor.send("nonsense", id=2)
    motor.send("update", **SAMPLE, id=3)
    part_way = set()
    while not motor.socket.poll(0):
        other.ask("update", **SAMPLE | {"name": "other"})
        part_way.add(other.ask("list", prefix="wide")["estimators"][0]["k"])
    assert [motor.receive()["id"] for _ in range(3)] == [1, 2, 3]
    assert part_way - {0, 4000}


def test_a_flood_of_blocks_is_slowed_down_and_none_is_lost(start_server, connect):
    wire = connect(start_server(limits=Limits(queue_bytes=1024 * 1024)).endpoint)
    wire.ask("create", name="motor", spec=SPEC)
    phi, y = regression(3000)
    for _ in range(100):
        wire.send("run", name="motor", phi=phi.tobytes(), y=y.tobytes())
    assert [wire.receive().get("k") for _ in range(100)] == list(range(3000, 300_001, 3000))


def test_a_client_that_reads_late_gets_every_reply(motor):
    for _ in range(30_000):
        motor.send("update", **SAMPLE)
    assert [motor.receive()["k"] for _ in range(30_000)] == list(range(1, 30_001))


def test_a_client_that_never_reads_is_refused_and_others_are_served(start_server, connect):
    server = start_server(limits=Limits(queue_bytes=1024 * 1024))
    deaf, other = connect(server.endpoint, rcvhwm=1, rcvbuf=4096), connect(server.endpoint)
    other.ask("create", name="bank", spec=SPEC | {"count": 1000})
    while not server.counters.errors["busy"]:
        deaf.send("snapshot", name="bank")
        assert other.ask("freeze", name="bank")["ok"]  # It waits its turn at the bank, which sets the pace.
    assert server.counters.replies < 1000


@pytest.mark.parametrize(
    ("limits", "word"),
    [({"estimators": 1}, "estimators"), ({"memory_bytes": 100_000}, "memory_bytes")],
)
def test_past_a_limit_creation_is_refused_until_there_is_room(start_server, connect, limits, word):
    wire = connect(start_server(limits=Limits(**limits)).endpoint)
    replies = [wire.ask("create", name=f"e{i}", spec=SPEC) for i in range(60)]
    assert replies[0]["ok"]
    assert replies[-1]["error"] == "limit"
    assert word in replies[-1]["message"]
    wire.ask("delete", name="e0")
    assert wire.ask("create", name="last", spec=SPEC)["ok"]


def test_producers_are_limited_and_idle_ones_expire(start_server, connect):
    server = start_server(limits=Limits(producers=1))
    wire = connect(server.endpoint)
    wire.ask("create", name="motor", spec=SPEC)
    wire.ask("update", **SAMPLE, producer="a", seq=1)
    assert wire.ask("update", **SAMPLE, producer="b", seq=1)["error"] == "limit"
    producers, day = server.registry.producers, Limits().producer_idle_seconds
    producers.age(producers.aged_at + day, day)
    assert wire.ask("update", **SAMPLE, producer="a", seq=1)["duplicate"]
    producers.age(producers.aged_at + day, day)
    assert wire.ask("update", **SAMPLE, producer="b", seq=1)["k"] == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_a_deleted_name_gives_up_its_producers_slots(start_server, connect, restarts):
    server = start_server(limits=Limits(producers=3))
    wire = connect(server.endpoint)
    wire.ask("create", name="motor", spec=SPEC)
    wire.ask("update", **SAMPLE, producer="a", seq=1)
    for index in range(6):
        name = {"name": f"e{index % 4}"}
        wire.ask("create", **name, spec=SPEC)
        for producer in (f"b{index}", f"c{index}"):
            assert wire.ask("update", **SAMPLE | name, producer=producer, seq=1)["ok"]
        assert wire.ask("update", **SAMPLE, producer="d", seq=1)["error"] == "limit"
        wire.ask("delete", **name)
        if restarts:
            server.shut_down()
            server = start_server(limits=Limits(producers=3))
            wire = connect(server.endpoint)
    assert wire.ask("update", **SAMPLE, producer="a", seq=1)["duplicate"]


def test_a_name_that_is_created_again_keeps_its_producers(start_server, connect):
    wire = connect(start_server(limits=Limits(producers=1)).endpoint)
    wire.ask("create", name="motor", spec=SPEC)
    wire.ask("delete", name="motor", producer="a", seq=1)
    wire.ask("create", name="motor", spec=SPEC)
    assert wire.ask("update", **SAMPLE, producer="b", seq=1)["error"] == "limit"
    assert wire.ask("delete", name="motor", producer="a", seq=1)["duplicate"]


def test_a_deleted_estimator_is_freed_without_the_collector(server, motor):
    # A served process exempts its estimators from collection, so they must hold no cycle.
    gc.disable()
    try:
        estimator = weakref.ref(server.registry.entries["motor"].estimator)
        motor.ask("update", **SAMPLE)
        motor.ask("delete", name="motor")
        motor.ask("info")
        assert estimator() is None
    finally:
        gc.enable()


def test_memory_is_counted_with_shared_tables_and_given_back(wire):
    used = []
    for op, name in [("create", "a"), ("create", "b"), ("delete", "a"), ("delete", "b")]:
        wire.ask(op, name=name, **({"spec": SPEC | {"n": 200}} if op == "create" else {}))
        used.append(wire.ask("info")["memory_bytes"])
    assert used[1] - used[0] < used[0] / 2
    assert used[2:] == [used[0], 0]


@pytest.mark.parametrize(("spec", "chosen"), [(SPEC, [19, 2]), (SPEC, [4]), (SPEC | {"outputs": 2}, [19, 2])])
def test_get_describes_chosen_members_as_it_does_the_whole_bank(client, wire, spec, chosen):
    client.create("pack", spec | {"count": 21})
    random = np.random.default_rng(0)
    y = random.normal(size=(40, 21, spec.get("outputs", 1))).squeeze()
    client.run("pack", random.normal(size=(40, 21, 3)), y)
    client.update("pack", [[1.0, 2.0, 3.0]], y[0, :1], members=[4])
    client.reset_covariance("pack", [4])
    client.freeze("pack", [19])
    whole = wire.ask("get", name="pack", covariance=True)
    some = wire.ask("get", name="pack", covariance=True, members=chosen)
    assert some.pop("members") == chosen
    assert client.get("pack", members=chosen).reasons == [client.get("pack").reasons[each] for each in chosen]
    for field in whole.keys() - {"reasons", "trusted"}:
        value = whole[field]
        by_member = isinstance(value, list) and len(value) == 21
        np.testing.assert_equal(some[field], [value[each] for each in chosen] if by_member else value, field)
    for members in ([], [21], [0] * 22):
        assert "members must" in wire.ask("get", name="pack", members=members)["message"]
    assert client.list()[0]["samples"] == 40 * 21 + 1
    assert client.latest("pack/")["pack"].theta.tolist() == whole["theta"]


def test_only_a_bank_has_members_to_get(motor):
    assert "only in a bank" in motor.ask("get", name="motor", members=[0])["message"]


@pytest.mark.parametrize(
    ("fields", "words"), [({"name": "a/b"}, "letters, digits"), ({"name": "a", "id": b"x"}, "$.id")]
)
def test_a_wrong_name_or_id_is_explained(wire, fields, words):
    reply = wire.ask("create", spec=SPEC, **fields)
    assert reply["error"] == "bad_request"
    assert words in reply["message"]
