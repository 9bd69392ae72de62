"""What the page is told about real estimators on a real server."""

import numpy as np
import pytest

from rigs.samples import ARX_SPEC, SPEC, THETA, plant, regression
from rigs.servers import PATIENCE, wait_until
from rls_service import Client
from rls_service.dashboard.monitor import MOST_FOLLOWED
from rls_service.protocol import keys
from rls_service.server import Security
from tests.client.test_remote_derived import delayed_plant
from tests.servers import free_endpoint


def highest(detail):
    return max(detail["innovations"]["data"]["high"], default=-np.inf)


def values(detail):
    return [parameter["value"] for parameter in detail["parameters"]]


def test_parameters_come_by_name_with_their_bands(client, dashboard):
    client.create("motor", SPEC | {"names": ["gain", "drag", "bias"]})
    assert [each["margin"] for each in dashboard.detail("motor")["parameters"]] == [None] * 3
    client.run("motor", *regression(300))
    truth = client.get("motor")
    detail = dashboard.detail("motor", lambda detail: values(detail) == truth.theta.tolist())
    assert [each["name"] for each in detail["parameters"]] == ["gain", "drag", "bias"]
    assert detail["roots"] is detail["bank"] is None
    for each, stderr in zip(detail["parameters"], truth.stderr, strict=True):
        assert each["data"]["high"][-1] - each["data"]["low"][-1] == pytest.approx(2 * 1.96 * stderr)
        assert each["range"][0] < each["value"] < each["range"][1]


def test_derived_quantities_are_those_of_the_member_and_output_on_show(client, dashboard):
    client.create("pack", {"n": 1, "outputs": 2, "count": 3, "derived": {"twice": "2*theta1"}})
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(300, 3, 1))
    client.run("pack", phi, phi * np.arange(1, 7).reshape(3, 2) + rng.normal(0, 0.01, (300, 3, 2)))
    wanted = {"member": 2, "output": 1}
    detail = dashboard.detail("pack", lambda detail: wanted.items() <= detail["part"].items(), **wanted)
    (twice,) = detail["derived"]
    assert twice["name"] == "twice"
    assert [twice["value"], twice["trusted"]["value"]] == pytest.approx([12, 12], abs=0.01)
    assert twice["margin"] == pytest.approx(2 * 1.96 * client.get("pack").stderr[2, 1, 0])


def test_the_poles_include_those_of_a_found_delay(client, dashboard):
    client.create("pack", {"model": "arx", "na": 1, "nb": 1, "nk": "auto", "count": 2})
    client.run("pack", *np.stack([delayed_plant([2]), delayed_plant([7])], axis=-1))
    detail = dashboard.detail("pack", lambda detail: detail["part"]["member"] == 1, member=1)
    assert sorted(detail["roots"]["data"]["real"]) == pytest.approx([0] * 6 + [0.8], abs=0.01)


@pytest.mark.parametrize("in_blocks", [True, False])
def test_one_spike_among_many_samples_is_drawn(client, dashboard, in_blocks):
    client.create("motor", SPEC)
    client.run("motor", *regression(300))
    dashboard.detail("motor")
    phi, y = regression(50_000 if in_blocks else 500, seed=1)
    y[321] += 50
    if in_blocks:
        client.run("motor", phi, y)
    else:
        for sample in zip(phi, y, strict=True):
            client.update("motor", *sample)
    detail = dashboard.detail("motor", lambda detail: highest(detail) > 1)
    assert highest(detail) == pytest.approx(50, abs=0.1)
    assert detail["innovations"]["range"][1] > 50


def test_resets_and_commands_are_marked(client, dashboard):
    client.create("motor", SPEC)
    client.run("motor", *regression(300))
    dashboard.detail("motor")
    client.run("motor", *regression(10))
    client.reset_covariance("motor")
    marks = dashboard.detail("motor", lambda detail: detail["marks"]["reset"])["marks"]
    assert {kind: len(times) for kind, times in marks.items()} == {
        "change": 0,
        "reset": 1,
        "command": 0,
        "restart": 0,
    }
    client.freeze("motor")
    dashboard.detail("motor", lambda detail: detail["marks"]["command"] and detail["status"] == "frozen")


def test_a_dynamic_model_has_poles(client, dashboard):
    client.create("plant", ARX_SPEC)
    client.run("plant", *plant(100))
    roots = dashboard.detail("plant")["roots"]
    assert roots["data"]["real"] == pytest.approx([0.9])
    assert roots["radius"] == pytest.approx(0.9)


def test_a_bank_shows_the_chosen_member_alone(client, dashboard):
    client.create("pack", SPEC | {"count": 5})
    phi, y = regression(200)
    client.run("pack", np.repeat(phi[:, None], 5, axis=1), y[:, None] * np.arange(5))
    client.freeze("pack", members=[4])
    for member in (1, 3):
        detail = dashboard.detail(
            "pack", lambda d, m=member: d["part"]["member"] == m, member=member, compared=1
        )
        assert values(detail) == pytest.approx(member * THETA, abs=0.02)
    assert detail["bank"]["data"]["value"] == pytest.approx(-2 * np.arange(5), abs=0.02)
    assert [4, "frozen"] in detail["bank"]["troubled"]
    client.update("pack", np.zeros((2, 3)), [30.0, 10.0], members=[3, 1])
    client.run("pack", np.zeros((2, 1, 3)), [[-7.0], [5.0]], members=[3])
    detail = dashboard.detail("pack", lambda detail: -7 in detail["innovations"]["data"]["low"], member=3)
    assert (highest(detail), highest(dashboard.detail("pack", member=1))) == (30, 10)


@pytest.mark.parametrize("lead", [(), (2,)])
def test_outputs_and_many_parameters_come_a_page_at_a_time(client, dashboard, lead):
    client.create("wide", {"model": "rls", "n": 8, "outputs": 2} | ({"count": 2} if lead else {}))
    theta, phi = np.arange(16.0).reshape(2, 8), np.random.default_rng(0).normal(size=(50, *lead, 8))
    client.run("wide", phi, phi @ theta.T)
    detail = dashboard.detail("wide", output=1, page=99)
    assert values(detail) == pytest.approx([14, 15])
    assert detail["pages"] == ["theta1 … theta6", "theta7 … theta8"]
    client.update("wide", np.zeros((*lead, 8)), np.broadcast_to([9.0, 4.0], (*lead, 2)))
    assert highest(dashboard.detail("wide", lambda detail: highest(detail) > 0, output=1, page=1)) == 4


@pytest.mark.parametrize(
    ("spec", "phi", "y"),
    [
        ({"model": "fusion", "n": 2, "noise": 1.0}, np.zeros((3, 2)), [1.0, 6.0, 2.0]),
        ({"model": "gradient", "n": 2}, [1.0, 0.0], 6.0),
        (SPEC | {"count": 1}, np.zeros((1, 3)), [6.0]),
    ],
)
def test_other_kinds_of_estimator(client, dashboard, spec, phi, y):
    client.create("other.", spec)
    dashboard.detail("other.")
    client.update("other.", phi, y)
    assert highest(dashboard.detail("other.", lambda detail: highest(detail) > 0)) == 6


def test_a_name_that_is_used_again_starts_afresh(client, dashboard):
    client.create("motor", SPEC)
    dashboard.detail("motor")
    client.update("motor", [0, 0, 0], 99)
    dashboard.detail("motor", lambda detail: highest(detail) == 99)
    client.delete("motor")
    client.create("motor", SPEC | {"n": 2})
    client.update("motor", [1, 0], 1)
    assert highest(dashboard.detail("motor", lambda detail: len(values(detail)) == 2)) < 99


def test_only_a_few_are_followed_at_once(client, dashboard, wire):
    names = [f"cell{index}" for index in range(MOST_FOLLOWED + 1)]
    for name in names:
        client.create(name, SPEC)
    for name in names:
        dashboard.detail(name)
    wait_until(lambda: not wire.ask("subscribed", topic="cell0/")["subscribed"])
    assert wire.ask("subscribed", topic="cell1/")["subscribed"]


def test_a_limit_on_publishing_is_pointed_out(client, dashboard):
    client.create("motor", SPEC, publish_rate=5)
    assert "at most 5 estimates a second" in dashboard.detail("motor")["notes"][0]


def test_a_block_too_large_to_publish_is_pointed_out(client, dashboard):
    client.create("motor", SPEC)
    dashboard.detail("motor")
    client.run("motor", *regression(100_000))
    client.update("motor", [0, 0, 0], 99)
    assert "too large" in dashboard.detail("motor", lambda detail: highest(detail) == 99)["notes"][0]


def test_it_waits_for_a_server_loses_it_and_finds_it_again(start_server, start_dashboard):
    endpoint = free_endpoint()
    dashboard = start_dashboard(endpoint, timeout=0.5)
    assert endpoint in wait_until(lambda: dashboard.state()["problem"])
    server = start_server(bind=endpoint, publish=free_endpoint())
    with Client(endpoint, PATIENCE) as client:
        client.create("motor", SPEC)
        dashboard.detail("motor")
        client.update("motor", [0, 0, 0], 1)
        dashboard.detail("motor", lambda detail: highest(detail) == 1)
        server.shut_down()
        wait_until(lambda: dashboard.state()["problem"])
        start_server(bind=endpoint, publish=free_endpoint())
        dashboard.detail(
            "motor", lambda detail: client.update("motor", [0, 0, 0], 2) and highest(detail) == 2
        )
    wait_until(lambda: dashboard.state()["problem"] is None)
    assert len(dashboard.detail("motor")["marks"]["restart"]) == 1


def test_a_read_only_key_is_enough(start_server, start_dashboard, tmp_path):
    public, secret = zip(*(keys.generate(tmp_path / name) for name in ("server", "plc", "hmi")), strict=True)
    server = start_server(security=Security(key=secret[0], writers=(public[1],), readers=(public[2],)))
    dashboard = start_dashboard(server.endpoint, key=secret[2], server_key=public[0])
    with Client(server.endpoint, PATIENCE, key=secret[1], server_key=public[0]) as client:
        client.create("motor", SPEC)
        dashboard.detail("motor")
        client.update("motor", [0, 0, 0], 3)
    assert highest(dashboard.detail("motor", lambda detail: highest(detail) > 0)) == 3


def test_a_bank_without_samples_shows_its_frozen_members(client, dashboard):
    client.create("pack", SPEC | {"count": 5})
    client.freeze("pack", members=[2])
    assert [2, "frozen"] in dashboard.detail("pack")["bank"]["troubled"]


@pytest.mark.usefixtures("proactor")
def test_it_works_on_the_default_event_loop_of_windows(server, client, start_dashboard):
    client.create("motor", SPEC)
    dashboard = start_dashboard(server.endpoint)
    dashboard.detail("motor")
    theta = client.run("motor", *regression(300)).theta.tolist()
    dashboard.detail("motor", lambda detail: values(detail) == theta and highest(detail) > 0)


def test_it_can_be_told_where_to_subscribe(server, client, start_dashboard):
    client.create("motor", SPEC)
    published, server.publish_endpoint = server.publish_endpoint, free_endpoint()
    misled = start_dashboard(server.endpoint)
    wait_until(lambda: "where it publishes" in (misled.state(name="motor")["fault"] or ""))
    start_dashboard(server.endpoint, publish=published).detail("motor")
