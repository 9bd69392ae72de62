"""Cases that a real server gives only by chance or slowly, made from its real messages."""

from dataclasses import replace

import numpy as np
import pytest

from rigs.samples import SPEC, regression
from rls_service import Subscriber
from rls_service.dashboard.detail import detail
from rls_service.dashboard.follower import MOST_TRACES, Follower, Part


@pytest.fixture
def messages(server, client):
    client.create("motor", SPEC)
    with Subscriber(server.endpoint, "motor") as subscriber:
        client.run("motor", *regression(300))
        return client.get("motor"), next(subscriber)


def test_a_change_in_a_missed_message_is_marked_and_the_loss_is_told(messages):
    description, published = messages
    follower = Follower(description, 100.0)
    follower.digest([published], 100.0)
    follower.digest([replace(published, missed=1200, changes=published.changes + 1)], 101.0)
    shown = detail(follower, Part(), 30, 0, 103.0)
    assert shown["marks"]["change"].tolist() == [-2]
    assert "1,200 were missed" in shown["notes"][0]
    assert detail(follower, Part(), 30, 0, 140.0)["notes"] == []


def test_nothing_is_drawn_across_an_outage(messages):
    follower = Follower(messages[0], 100.0)
    follower.describe(messages[0], 120.0)
    data = detail(follower, Part(), 30, 0, 120.0)["parameters"][0]["data"]
    assert np.isnan(data["estimate"]).tolist() == [False, False, True, True, False, False]
    assert data["low"][2:4].tolist() == data["high"][2:4].tolist()


def test_a_wild_start_does_not_set_the_scale(messages):
    description, _ = messages
    follower = Follower(replace(description, theta=np.full(3, 1e6), status="warming_up"), 100.0)
    follower.describe(description, 101.0)
    assert detail(follower, Part(), 30, 0, 101.0)["parameters"][0]["range"] == pytest.approx((1, 1), abs=0.02)


def test_the_pasts_of_a_bank_s_members_are_bounded(client):
    client.create("pack", SPEC | {"count": 50})
    follower = Follower(client.get("pack"), 100.0)
    traces = [follower.trace(Part(member), 100.0) for member in range(MOST_TRACES + 1)]
    assert follower.trace(Part(1), 100.0) is traces[1]
    assert follower.trace(Part(0), 100.0) is not traces[0]


def test_a_member_is_drawn_only_once_it_has_been_described(client):
    client.create("pack", SPEC | {"count": 50})
    client.set_theta("pack", [7, 8, 9], members=[30])
    follower = Follower(client.get("pack", members=[0]), 100.0)
    assert detail(follower, Part(30), 30, 0, 100.0)["part"]["member"] == 0
    follower.describe(client.get("pack", members=follower.shown), 101.0)
    shown = detail(follower, Part(30), 30, 0, 101.0)
    assert [parameter["value"] for parameter in shown["parameters"]] == [7, 8, 9]
    assert (shown["bank"]["count"], shown["bank"]["chosen"]) == (50, {"member": [30], "value": [7]})
