"""Derived quantities through a server: in replies, in `get`, and on the command line."""

import json

import numpy as np
import pytest
from rich.console import Console
from scipy.signal import lfilter

from rigs.samples import ARX_SPEC, plant
from rigs.servers import PATIENCE
from rls_service import ARX, RLS, Bank, Subscriber
from rls_service.cli import main
from rls_service.cli.watch import Board
from rls_service.estimators import build
from rls_service.spec import parse_spec
from tests.estimators.test_derived import AXIS, assert_same, axis_data

HEATER = ARX_SPEC | {"derived": {"[red]\x1b": "gain/2"}}


def test_replies_and_get_read_as_the_local_estimator_does(server, client):
    twin, (u, y) = build(parse_spec(HEATER)), plant(400)
    client.create("heater", HEATER)
    assert_same(client.get("heater").derived, twin.derived)
    with Subscriber(server.endpoint, "heater/") as subscriber:
        twin.run(u[:300], y[:300])
        assert_same(client.run("heater", u[:300], y[:300]).trusted.derived, twin.trusted.derived)
        assert_same(subscriber.receive(PATIENCE).trusted.derived, twin.trusted.derived)
    for sample in zip(u[300:], y[300:], strict=True):
        twin.update(*sample)
        assert_same(client.update("heater", *sample).trusted.derived, twin.trusted.derived)
    described = client.get("heater")
    assert_same(described.derived, twin.derived)
    assert_same(described.trusted.derived, twin.trusted.derived)
    assert described.spec["derived"] == HEATER["derived"]


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_banks_chosen_members(client, outputs):
    twin, (phi, y) = Bank(RLS(2, outputs=outputs, **AXIS), 9), axis_data(300, 9)
    y = np.stack([y, y + phi[..., 0]], axis=-1) if outputs == 2 else y
    client.create("pack", twin)
    twin.run(phi, y)
    assert_same(client.run("pack", phi, y).trusted.derived, twin.trusted.derived)
    assert_same(client.mark_gap("pack", [7, 2]).trusted.derived, twin.trusted.derived, [7, 2])
    assert_same(client.get("pack", members=[7, 2]).derived, twin.derived, [7, 2])


def test_a_banks_replies_leave_built_ins_to_get(client):
    client.create("pack", ARX_SPEC | {"count": 2})
    u, y = (np.c_[each, each] for each in plant(300))
    assert not client.run("pack", u, y).trusted.derived
    described = client.get("pack").trusted
    assert described.derived["gain"].value == pytest.approx(
        described.theta[:, 1] / (1 + described.theta[:, 0])
    )


def delayed_plant(delays, rows=1000):
    """A first-order lag whose delay takes each of `delays` in turn."""
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], rows * len(delays) // 2).repeat(2)
    late = u[np.arange(len(u)) - np.repeat(delays, rows)]
    return u, lfilter([0.4], [1, -0.8], late + rng.normal(0, 0.05, len(u)))


def test_a_found_delay_reaches_dead_time_and_the_models(client):
    twin = ARX(1, 1, "auto", sample_time=0.5, forgetting=0.99, derived={"ratio": "dead_time/time_constant"})
    client.create("heater", twin)
    assert np.isnan(twin.derived["dead_time"]).all()
    (u, y), seen = delayed_plant([3, 9]), set()
    for rows in np.split(np.arange(len(u)), 200):
        twin.run(u[rows], y[rows])
        client.run("heater", u[rows], y[rows])
        described = client.get("heater")
        assert_same(described.derived, twin.derived)
        assert described.nk == twin.nk == len(described.model().B) - 1 == len(described.model["B"]) - 1
        if (trusted := described.trusted) is not None:
            assert_same(trusted.derived, twin.trusted.derived)
            assert trusted.derived["dead_time"] == (trusted.model().to_continuous().dead_time, 0)
            seen.add((described.nk, trusted.derived["dead_time"].value))
    assert {(3, 1.0), (9, 1.0), (9, 4.0)} <= seen
    assert twin.derived["dead_time"] == (4.0, 0)
    assert twin.derived["ratio"].value == pytest.approx(4 / twin.derived["time_constant"].value)


def test_each_member_of_a_bank_has_its_own_delay(client):
    client.create("pack", {"model": "arx", "na": 1, "nb": 1, "nk": "auto", "count": 2})
    client.run("pack", *np.stack([delayed_plant([2]), delayed_plant([7])], axis=-1))
    described = client.get("pack")
    assert described.nk == described.fields["trusted"]["nk"] == [2, 7]
    assert described.trusted.derived["dead_time"].value.tolist() == [1, 6]
    assert client.get("pack", members=[1]).nk == [7]


def test_the_command_line_shows_them_as_text(server, client, capsys):
    client.create("heater", HEATER)
    client.run("heater", *plant(300))
    described = client.get("heater")
    now, trusted = described.derived["gain"], described.trusted.derived["gain"]

    def run(*arguments):
        assert main([*arguments, "--connect", server.endpoint, "--timeout", str(PATIENCE)]) == 0
        return capsys.readouterr().out

    text = run("get", "heater")
    (row,) = (line.split()[1:] for line in text.splitlines() if line.startswith("gain"))
    assert list(map(float, row)) == pytest.approx([*now, *trusted], rel=0.01)
    assert json.loads(run("get", "heater", "--json"))["derived"]["gain"] == list(now)
    assert json.loads(run("watch", "--count", "1"))["trusted"]["derived"]["gain"] == list(trusted)

    board, console = Board(), Console(width=160)
    board.take(client.latest("heater/")["heater"], now=0.0)
    with console.capture() as captured:
        console.print(board.table(now=0.0, width=157, height=10))
    assert f"gain={trusted.value:.4g}±{trusted.stderr:.2g}" in captured.get()
    assert all("[red] " in each and "[red]\x1b" not in each for each in (text, captured.get()))
