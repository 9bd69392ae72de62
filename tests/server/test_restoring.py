"""Creating an estimator from a snapshot."""

import shutil

import numpy as np
import pytest

from rigs.samples import ARX_SPEC, SPEC, local, regression
from rigs.servers import ANY_PORT, PATIENCE, wait_until
from rls_service import Client, ServiceError
from rls_service.cli import main
from rls_service.server import Limits
from tests.servers import free_endpoint

WIDE = {"n": 200, "forgetting": 0.999}  # Its snapshot has about 190 kB.


def fed(spec, *shape):
    estimator, phi = local(spec), np.random.default_rng(0).normal(size=shape)
    estimator.run(phi, phi.sum(axis=-1) if "n" in spec else np.roll(phi, 1, axis=0))
    return estimator


def test_a_snapshot_is_refused_by_a_name_that_holds_another_state(client):
    saved = fed(SPEC, 30, 3)
    for _ in range(2):  # As when it is resent.
        client.create("motor", saved)
    client.run("motor", *regression(5))
    with pytest.raises(ServiceError, match="motor exists, so the snapshot was not loaded") as refusal:
        client.create("motor", saved)
    assert refusal.value.code == "exists"
    client.create("motor", local(SPEC))  # It has learned nothing that could be lost.
    assert client.get("motor").k == 35


@pytest.mark.parametrize(("spec", "sample"), [(SPEC, (3,)), (ARX_SPEC, ())])
@pytest.mark.parametrize("chosen", [[19, 2], [4], list(range(9))])
def test_an_excerpt_of_a_bank_is_a_bank(client, spec, sample, chosen):
    bank = fed(spec | {"count": 21}, 40, 21, *sample)
    excerpt = bank.excerpt(chosen)
    client.create("part", excerpt)
    assert client.get("part").spec["count"] == len(excerpt) == len(chosen)
    phi, y = np.ones((21, *sample)), np.arange(21.0)
    bank.update(phi, y)
    excerpt.update(phi[chosen], y[chosen])
    for theta in (excerpt.theta, client.update("part", phi[chosen], y[chosen]).theta):
        np.testing.assert_allclose(theta, bank.theta[chosen], rtol=1e-9)


def test_what_was_saved_past_the_message_limit_is_restored_and_stored(start_server, tmp_path):
    server, path = start_server(), tmp_path / "wide.rls"
    saved = fed({"n": 2100, "forgetting": 0.9999}, 20, 2100)
    saved.save(path)
    assert path.stat().st_size > Limits().message_bytes
    assert main(["create", "wide", "--from", str(path), "--connect", server.endpoint]) == 0
    crashed = start_server(shutil.copytree(tmp_path / "state", tmp_path / "crashed"))
    for each in (server, crashed):
        with Client(each.endpoint, timeout=PATIENCE) as client:
            assert client.snapshot("wide").to_bytes() == path.read_bytes()


def test_pieces_may_be_resent_but_not_left_out(wire):
    data = fed(WIDE, 5, 200).snapshot().to_bytes()

    def upload(offset):
        return wire.ask("upload", name="wide", offset=offset, data=data[offset : offset + 70_000])

    def create():
        return wire.ask("create", name="wide", uploaded=True)

    assert "no snapshot has been uploaded" in create()["message"]
    assert [upload(offset)["received"] for offset in (0, 0)] == [70_000, 70_000]
    assert "has 70000 bytes" in upload(140_000)["message"]
    assert [upload(70_000)["received"] for _ in range(2)] == [140_000, 140_000]
    assert "checksum" in create()["message"]
    assert upload(140_000)["received"] == len(data)
    assert "only one of" in wire.ask("create", name="wide", uploaded=True, spec=WIDE)["message"]
    assert [create()["created"] for _ in range(2)] == [True, False]
    assert wire.ask("snapshot", name="wide")["snapshot"] == data


def test_uploads_are_bounded_and_expire(start_server, connect):
    server = start_server(limits=Limits(memory_bytes=100_000))
    wire = connect(server.endpoint)
    assert wire.ask("upload", name="a", offset=0, data=bytes(60_000))["ok"]
    assert "memory_bytes" in wire.ask("upload", name="b", offset=0, data=bytes(60_000))["message"]
    server.engine.uploads.by_name["a"].touched -= 3600
    wire.ask("info")
    wait_until(lambda: not server.engine.uploads.by_name)
    assert wire.ask("upload", name="b", offset=0, data=bytes(60_000))["ok"]


@pytest.mark.parametrize("moment", ["between pieces", "before create", "before its reply"])
def test_a_restart_during_an_upload_is_harmless(start_server, connect, monkeypatch, moment):
    settings = {"bind": free_endpoint(), "publish": ANY_PORT, "limits": Limits(message_bytes=65_536)}
    servers, saved = [start_server(**settings)], fed(WIDE, 5, 200)
    with Client(servers[0].endpoint, PATIENCE) as client:
        call = client._session.call

        def restarting(message, numbered=False):
            due = message.get("offset") if moment == "between pieces" else message["op"] == "create"
            if due and len(servers) == 1:
                if moment == "before its reply":  # It is taken, and another client moves the state on.
                    yield from call(dict(message))
                    connect(servers[0].endpoint).ask("update", name="wide", phi=[1.0] * 200, y=1.0)
                    saved.update(np.ones(200), 1.0)
                servers[0].shut_down()
                servers.append(start_server(**settings))
            return (yield from call(message, numbered))

        monkeypatch.setattr(client._session, "call", restarting)
        client.create("wide", saved)
        assert len(servers) == 2
        assert client.snapshot("wide") == saved.snapshot()
        estimate = client.update("wide", np.ones(200), 1.0)
        assert (estimate.gap, estimate.duplicate) == (False, False)
        with pytest.raises(ServiceError, match="exists"):
            client.create("wide", saved)
