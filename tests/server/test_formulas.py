"""Formulas through a real server: on the bare wire, by the clients, and in storage."""

import asyncio
import re
import shutil
import threading

import msgpack
import numpy as np
import pandas as pd
import polars as pl
import pytest

from rigs.axis import AXIS, EMPS_PUBLISHED, TRUTH, emps, samples, simulated
from rigs.samples import SPEC, local
from rigs.servers import PATIENCE
from rls_service import AsyncClient, Client, ServiceError
from rls_service.client.pipelining import estimate_of
from rls_service.client.samples import signal_fields, with_fields
from rls_service.estimators import restore
from rls_service.language.equation import Equation
from rls_service.protocol import MAX_LIST_BYTES
from rls_service.protocol.requests import decode_request, is_same
from rls_service.server import load_config
from rls_service.server.config import Limits
from rls_service.server.storage.recording import rerun
from rls_service.spec import parse_spec
from rls_service.spec.derived import Quantities
from tests.public_data import public

CELL = {"formula": "v = ocv - R*i", "parameters": ["ocv", "R"]}
LAGGED = {"formula": "y = a*y[-1] + b*u[-1]", "parameters": ["a", "b"]}
DECAY = {"formula": "y = a*exp(-b*x)", "parameters": ["a", "b"], "theta0": {"b": 0.5}}
RESISTANCES = np.array([0.1, 0.2, 0.3])


def cells(rows, resistance=0.1):
    """One current, through one resistance or several."""
    i = np.random.default_rng(0).normal(size=rows)
    return {"v": 3.7 - np.multiply.outer(i, resistance), "i": i}


def decay(rows):
    x = np.random.default_rng(0).uniform(0, 4, rows)
    return {"y": 2 * np.exp(-0.7 * x) + 0.01 * np.random.default_rng(1).normal(size=rows), "x": x}


def packed(table):
    return {name: column.tobytes() for name, column in table.items()}


def part(table, rows):
    return {name: column[rows] for name, column in table.items()}


def test_the_emps_axis_through_the_server_gives_the_published_mass_and_frictions(client):
    client.create("axis", **AXIS)
    for sample in samples(emps(public("records/DATA_EMPS.mat"))):
        client.send("axis", sample)
    client.flush()
    np.testing.assert_allclose(client.get("axis").theta[:3], EMPS_PUBLISHED, rtol=0.02)


@pytest.mark.parametrize(
    ("spec", "table"), [(AXIS, simulated(1200)), (DECAY, decay(1200))], ids=["axis", "decay"]
)
def test_samples_lists_and_bin_give_what_a_local_estimator_does(wire, spec, table):
    twin = local(spec)
    expected = twin.run(table).innovations
    assert wire.ask("create", name="f", spec=spec)["created"]
    singly = [wire.ask("update", name="f", signals=each) for each in samples(part(table, slice(400)))]
    lists = wire.ask("run", name="f", signals={name: each[400:800].tolist() for name, each in table.items()})
    bins = wire.ask("run", name="f", signals=packed(part(table, slice(800, None))))
    found = [each["innovation"] for each in singly], lists["innovations"], np.frombuffer(bins["innovations"])
    np.testing.assert_allclose(np.concatenate(found), expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(np.frombuffer(bins["theta"]), twin.theta, rtol=1e-12)


def test_nil_is_a_missing_value_and_an_integer_a_number(wire):
    wire.ask("create", name="cell", spec=CELL)
    assert np.isnan(wire.ask("update", name="cell", signals={"v": None, "i": 1})["innovation"])
    reply = wire.ask("run", name="cell", signals={"v": [4, None, 2], "i": [0, 5, 1]})
    assert np.isnan(reply["innovations"]).tolist() == [False, True, False]
    assert reply["theta"] == pytest.approx([4, 2])
    assert wire.ask("get", name="cell")["rejected"] == 2


@pytest.mark.parametrize(
    ("op", "fields", "message"),
    [
        ("update", {"signals": {"force": 1}}, "'q' is missing"),
        ("update", {"signals": {"Force": 1, "q": 1}}, "'force' is missing (is it 'Force'?)"),
        ("update", {"signals": {"force": 1, "q": 1, "heat": 1}}, "'heat' is unknown"),
        ("update", {"signals": {"force": 1, "q": "1"}}, "the signal 'q'"),
        ("update", {"signals": {"force": True, "q": 1}}, "the signal 'force'"),
        ("update", {"signals": {"force": [1, 2], "q": 1}}, "the signal 'force'"),
        ("update", {"signals": [1, 2]}, "signals"),
        ("update", {"signals": {f"s{i}": 1 for i in range(257)}}, "256"),
        ("update", {"signals": {"force": 1, "q": 1}, "y": 1}, "takes no y"),
        ("update", {"signals": {"force": 1, "q": 1}, "members": [0]}, "takes no members"),
        ("update", {"x": [1, 2], "y": 1}, "a map of force, q"),
        ("update", {}, "'force' is missing"),
        ("run", {"signals": {"force": [1, 2]}}, "'q' is missing"),
        ("run", {"signals": {"force": [1, 2], "q": [1]}}, "'q' has 1 rows"),
        ("run", {"signals": {"force": bytes(16), "q": bytes(15)}}, "'q' has 15 bytes"),
        ("run", {"signals": {"force": [], "q": []}}, "at least one sample"),
        ("run", {"signals": {"force": bytes(16), "q": bytes(16)}, "shapes": {"signals.q": [3]}}, "signals.q"),
        ("input", {"u": 1}, "takes signals"),
        ("predict", {"signals": {"q": 1}}, "without d()"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(wire, op, fields, message):
    wire.ask("create", name="axis", spec=AXIS)
    wire.ask("run", name="axis", signals=packed(simulated(300)), producer="p", seq=1)
    before = wire.ask("snapshot", name="axis")
    after_a_gap = {} if op == "predict" else {"producer": "p", "seq": 5}
    for numbering in ({}, after_a_gap):
        reply = wire.ask(op, name="axis", **fields, **numbering)
        assert (reply["error"], message in reply["message"]) == ("bad_request", True), reply
    assert wire.ask("snapshot", name="axis") == before
    assert "gap" not in wire.ask("update", name="axis", signals={"force": 1, "q": 0}, producer="p", seq=2)


@pytest.mark.parametrize("op", ["update", "run"])
@pytest.mark.parametrize("spec", [SPEC, {"model": "fusion", "n": 3}, {"model": "fir", "nb": 2}])
def test_other_models_refuse_signals_and_still_need_y(wire, op, spec):
    wire.ask("create", name="motor", spec=spec)
    x = 1 if "nb" in spec else [1, 2, 3]
    assert "signals are for a formula" in wire.ask(op, name="motor", x=x, y=1, signals={"q": 1})["message"]
    assert "y is missing" in wire.ask(op, name="motor", x=x)["message"]


@pytest.mark.parametrize("op", ["update", "run"])
def test_a_skipped_seq_refills_the_lags_also_after_a_crash(wire, start_server, connect, tmp_path, op):
    u, y = np.random.default_rng(0).normal(size=100), np.zeros(100)
    for k in range(1, 100):
        y[k] = 0.9 * y[k - 1] + 0.5 * u[k - 1]
    wire.ask("create", name="plant", spec=LAGGED)
    for seq, sample in enumerate(samples({"u": u, "y": y}), start=1):
        if seq % 10:
            reply = wire.ask(op, name="plant", signals=sample, producer="p", seq=seq)
            assert wire.ask(op, name="plant", signals=sample, producer="p", seq=seq)["duplicate"]
    assert (reply["k"], reply["theta"]) == (90, pytest.approx([0.9, 0.5], abs=1e-12))
    recovered = connect(start_server(shutil.copytree(tmp_path / "state", tmp_path / "crashed")).endpoint)
    assert recovered.ask("snapshot", name="plant") == wire.ask("snapshot", name="plant")


def test_every_sample_counts_once_through_kill_9(start_process):
    process, tables = start_process(), {"axis": simulated(3000), "decay": decay(3000)}
    twins = {"axis": local(AXIS), "decay": local(DECAY)}
    with Client(process.endpoint, PATIENCE) as client:
        for name, twin in twins.items():
            client.create(name, twin.spec)
            client.run(name, part(tables[name], slice(2000)))
            for sample in samples(part(tables[name], slice(2000, 2400))):
                client.send(name, sample)
        process.kill()
        process.start()
        for name, twin in twins.items():
            estimate = client.run(name, part(tables[name], slice(2400, None)))
            twin.run(tables[name])
            assert (estimate.k, estimate.gap) == (twin.samples, False)
            np.testing.assert_allclose(estimate.theta, twin.theta, rtol=1e-10)


def test_a_large_block_is_recorded_and_recovered(start_server, connect, tmp_path):
    table = simulated(MAX_LIST_BYTES // 12)
    wire = connect(start_server(record=tmp_path / "tapes").endpoint)
    wire.ask("create", name="axis", spec=AXIS)
    wire.ask("run", name="axis", signals=packed(table), shapes={"signals.q": [len(table["q"])]})
    reply = wire.ask("update", name="axis", signals={"force": None, "q": 0})
    np.testing.assert_allclose(reply["theta"], local(AXIS).run(table).theta, rtol=1e-10)
    recovered = connect(start_server(shutil.copytree(tmp_path / "state", tmp_path / "crashed")).endpoint)
    assert recovered.ask("get", name="axis")["theta"] == reply["theta"]
    *_, last = rerun(next((tmp_path / "tapes").iterdir()))
    assert last.estimator.theta.tolist() == reply["theta"]


def test_a_large_frames_signals_stay_where_they_are_and_its_lists_are_limited():
    column = np.arange(MAX_LIST_BYTES / 8)
    frame = msgpack.packb({"op": "run", "name": "f", "signals": {"a": column.tobytes(), "b": [1, None]}})
    request = decode_request(frame)
    assert np.shares_memory(request.signals["a"], np.frombuffer(frame, np.uint8))
    assert (request.signals["a"].tolist(), request.signals["b"]) == (column.tolist(), [1, None])
    assert is_same(request, decode_request(frame))
    with pytest.raises(ServiceError, match="bytes of lists"):
        decode_request(msgpack.packb({"op": "run", "name": "f", "signals": {"a": column.tolist()}}))


def test_a_bank_takes_shared_signals_and_chosen_members(client):
    client.create("pack", **CELL, count=3)
    estimate = client.run("pack", cells(100, RESISTANCES))
    assert estimate.innovations.shape == (100, 3)
    np.testing.assert_allclose(estimate.theta[:, 1], RESISTANCES)
    assert client.update("pack", {"v": [3.6, None, 3.5], "i": 1}).innovation[2] == pytest.approx(0.1)
    assert client.update("pack", {"v": [3.6], "i": 1.0}, members=[0]).innovation == pytest.approx([0])
    assert client.predict("pack", {"i": [2.0] * 3})[0] == pytest.approx(3.5)
    bins = {"v": np.full((40, 3), 3.7).tobytes(), "i": np.zeros((40, 3)).tobytes()}
    assert client.run("pack", bins).innovations.shape == (40, 3)
    with pytest.raises(ServiceError, match="'v' must have shape"):
        client.run("pack", {"v": np.ones((3, 40)), "i": np.ones(40)})


def test_shared_signals_cannot_spread_past_the_memory(wire):
    wire.ask("create", name="pack", spec=CELL | {"count": 2000})
    reply = wire.ask("run", name="pack", signals={name: [0] * 10_000 for name in "vi"})
    assert (reply["error"], "fewer rows" in reply["message"]) == ("limit", True)


def test_a_prediction_cannot_spread_past_the_memory(wire):
    waves = "+".join(f"a{k}*sin({k}*i)" for k in range(1, 41))
    wire.ask(
        "create", name="long", spec={"formula": f"v = {waves}", "parameters": re.findall(r"a\d+", waves)}
    )
    wire.ask("create", name="pack", spec=CELL | {"count": 5000})
    for name, most, too_many in (("long", 10_000, 200_000), ("pack", 100, 4999)):
        assert len(wire.ask("predict", name=name, signals={"i": [0] * most})["prediction"]) == most
        reply = wire.ask("predict", name=name, signals={"i": [0] * too_many})
        assert (reply["error"], "fewer rows" in reply["message"]) == ("limit", True)
    assert np.shape(wire.ask("predict", name="pack", signals={"i": [0] * 5000})["prediction"]) == (5000,)


def test_parsed_formulas_count_against_the_memory_limit(start_server, connect):
    wire = connect(start_server(limits=Limits(memory_bytes=1_000_000)).endpoint)
    long = CELL | {"formula": "v = ocv - R*(" + "+".join(f"sin(i + {k})" for k in range(80)) + ")"}
    assert wire.ask("create", name="long", spec=long)["error"] == "limit"
    assert wire.ask("create", name="short", spec=CELL)["ok"]


@pytest.mark.parametrize("origin", ["spec", "snapshot"])
def test_others_are_served_while_a_formula_is_parsed(server, wire, connect, monkeypatch, origin):
    spec = CELL | {"formula": f"v = ocv - R*new_{origin}"}
    snapshot = local(CELL).snapshot()._replace(spec=spec).to_bytes()
    wire.ask("create", name="motor", spec=SPEC)
    begun, allowed, parse = threading.Event(), threading.Event(), Equation.__init__

    def slowly(*arguments):
        begun.set()
        assert allowed.wait(PATIENCE)
        parse(*arguments)

    monkeypatch.setattr(Equation, "__init__", slowly)
    try:
        wire.send("create", name="cell", **{origin: spec if origin == "spec" else snapshot})
        assert begun.wait(PATIENCE)
        other = connect(server.endpoint, rcvtimeo=20_000)
        assert other.ask("update", name="motor", phi=[1, 2, 3], y=1)["k"] == 1
    finally:
        allowed.set()
    assert wire.receive()["created"]


@pytest.mark.parametrize(
    "spec", [SPEC, CELL | {"parameters": ["theta1", "R"], "formula": "v = theta1 - R*i"}]
)
def test_derived_quantities_are_parsed_away_from_the_loop(wire, monkeypatch, spec):
    threads, parse = set(), Quantities.__init__

    def noting(*arguments):
        threads.add(threading.current_thread().name)
        parse(*arguments)

    monkeypatch.setattr(Quantities, "__init__", noting)
    assert wire.ask("create", name="f", spec=spec | {"derived": {"unseen": "theta1*17"}})["created"]
    assert threads == {"parser_0"}


def test_a_formula_in_use_is_never_parsed_again(wire, monkeypatch):
    wire.ask("create", name="cell", spec=CELL)
    for index in range(300):
        parse_spec(CELL | {"formula": f"v = ocv - R*i{index}"})
    monkeypatch.setattr(Equation, "__init__", lambda *_: pytest.fail("parsed again"))
    assert wire.ask("run", name="cell", signals=packed(cells(10)))["ok"]
    assert wire.ask("set_forgetting", name="cell", forgetting=0.9)["ok"]


def test_a_formula_that_does_not_parse_is_refused_with_its_place(client):
    with pytest.raises(ServiceError, match="at column 15"):
        client.create("cell", formula="v = ocv - R*i @ 2", parameters=["ocv", "R"])
    with pytest.raises(TypeError, match="or else options"):
        client.create("cell", CELL, forgetting=0.9)


def test_a_declared_formula_goes_on_after_a_restart(start_server, tmp_path):
    (tmp_path / "serve.toml").write_text(
        '[estimators.decay]\nformula = "y = a*exp(-b*x)"\nparameters = ["a", "b"]\ntheta0 = { b = 0.5 }\n'
    )
    table, declared = decay(400), load_config(tmp_path / "serve.toml").estimators
    for rows in (slice(200), slice(200, None)):
        server = start_server(estimators=declared)
        with Client(server.endpoint, PATIENCE) as client:
            estimate = client.run("decay", part(table, rows))
        server.shut_down()
    np.testing.assert_allclose(estimate.theta, local(DECAY).run(table).theta, rtol=1e-10)


def test_a_snapshot_moves_between_a_server_and_a_program(client):
    table, twin = simulated(2000), local(AXIS)
    twin.run(part(table, slice(700)))
    client.create("axis", twin)
    client.run("axis", part(table, slice(700, 1400)))
    theta = restore(client.snapshot("axis")).run(part(table, slice(1400, None))).theta
    np.testing.assert_allclose(theta, local(AXIS).run(table).theta, rtol=1e-10)
    np.testing.assert_allclose(theta[:3], TRUTH[:3], rtol=0.05)


def _records(table):
    return pd.DataFrame(table).to_records(index=False)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, _records])
def test_a_table_may_have_columns_of_text_and_dates(client, kind):
    days = np.datetime64("2025-01-01") + np.arange(50)
    table = kind({"note": ["fine"] * 50, "day": days, **cells(50)})
    client.create("cell", **CELL)
    assert client.run("cell", table).theta == pytest.approx([3.7, 0.1])
    np.testing.assert_allclose(client.predict("cell", table), cells(50)["v"])
    with pytest.raises(TypeError, match="the signal 'i'"):
        client.run("cell", kind({"v": np.ones(50), "i": ["high"] * 50}))
    with pytest.raises(ValueError, match="'i' is missing"):
        client.run("cell", kind({"v": np.ones(50), "note": ["fine"] * 50}))


def test_a_sample_may_hold_any_kind_of_number_or_be_a_row_of_a_frame(client):
    client.create("cell", CELL)
    client.update("cell", {"v": np.float32(4), "i": False}, t=1.0)
    client.update("cell", {"v": None, "i": 1})
    estimate = client.update("cell", pd.DataFrame({"i": [1], "v": [3]}).iloc[0], weight=2)
    assert estimate.theta == pytest.approx([4, 1])
    assert client.predict("cell", {"i": 2}) == pytest.approx(2)
    with pytest.raises(ServiceError, match="takes no y"):
        client.update("cell", {"i": 1.0}, 3.0)


def test_a_block_past_the_message_limit_goes_in_pieces(start_server):
    table, t = simulated(10_000), 0.001 * np.arange(10_000)
    with Client(start_server(limits=Limits(message_bytes=65_536)).endpoint, PATIENCE) as client:
        client.create("axis", AXIS)
        innovations = client.run("axis", table | {"gain": 35.0}, t=t).innovations
    np.testing.assert_allclose(innovations, local(AXIS).run(table, t=t).innovations, rtol=1e-9)


@pytest.mark.parametrize("rows", [5, 50])
@pytest.mark.parametrize("members", [(), (3,)])
def test_innovations_of_a_reply_that_was_lost_keep_their_shape(rows, members):
    table = {"i": np.ones(rows), "v": np.ones((rows, *members))}
    message = with_fields({"op": "run", "name": "cell"}, signal_fields(table))
    reply = {"k": rows, "theta": np.ones((*members, 2)).tolist(), "status": "ok", "duplicate": True}
    assert estimate_of((message, reply)).innovations.shape == (rows, *members)


def test_the_asyncio_client_takes_the_same(server):
    async def feed():
        async with AsyncClient(server.endpoint, PATIENCE) as client:
            await client.create("cell", **CELL)
            await client.send("cell", {"v": 3.7, "i": 0.0})
            await client.update("cell", {"v": 3.6, "i": 1.0})
            estimate = await client.run("cell", pd.DataFrame(cells(50)).assign(note="fine"))
            return estimate.k, await client.predict("cell", {"i": 10.0})

    assert asyncio.run(feed()) == (52, pytest.approx(2.7))
