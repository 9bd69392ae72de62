"""Metrics and the log."""

import http.client
import logging
from urllib.parse import urlsplit

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rigs import ROOT
from rigs.samples import SPEC, regression
from rigs.servers import PATIENCE, wait_until
from rls_service.client import Client
from rls_service.server.observing import reporter


def scrape(server):
    connection = http.client.HTTPConnection(urlsplit(server.metrics.url).netloc, timeout=PATIENCE)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


def test_metrics_count_what_happened(start_server, connect):
    server = start_server(metrics=0)
    assert server.metrics.url.startswith("http://127.0.0.1:")
    with Client(server.endpoint, timeout=PATIENCE) as client:
        client.create("motor", SPEC)
        client.create("bank", SPEC | {"count": 4})
        client.run("motor", *regression(300))
        client.update("motor", [1, 2, 3], np.nan)
        client.update("bank", np.ones((4, 3)), [np.nan, np.nan, 1, 1])
        client.freeze("bank", members=[0])
    connect(server.endpoint).ask("get", name="nobody")
    connect(server.endpoint).ask("info")  # A reply is counted just after it is sent.
    found = scrape(server)
    assert found["rls_samples_total"] == 302
    assert found["rls_rejected_samples"] == 3
    assert (found["rls_refusals_total unknown_name"], found["rls_refusals_total storage"]) == (1, 0)
    assert [found[f"rls_estimators {status}"] for status in ("ok", "warming_up", "frozen")] == [1, 3, 1]
    assert found["rls_reply_seconds_bucket +Inf"] == found["rls_reply_seconds_count"] >= 7
    assert not any("motor" in name for name in found)

    manual = (ROOT / "docs" / "operations.md").read_text()
    names = {name.split()[0] for name in found if name.startswith("rls_") and "reply_seconds_" not in name}
    assert not [name for name in names if name not in manual]


def test_a_wrong_or_busy_metrics_address_is_named(start_server, tmp_path):
    with pytest.raises(ValueError, match="HOST:PORT"):
        start_server(metrics="http://127.0.0.1:9750/")
    taken = urlsplit(start_server(metrics=0).metrics.url).netloc
    with pytest.raises(OSError, match=f"metrics on {taken}"):
        start_server(tmp_path / "other", metrics=taken)


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(reporter, "ROUND_SECONDS", 0.005)
    monkeypatch.setattr(reporter, "_STATUS_SECONDS", 0.0)
    caplog.set_level(logging.INFO, reporter.__name__)
    return caplog


def test_the_log_has_commands_and_changes_of_status(logged, client):
    client.create("motor", SPEC)
    phi, y = regression(4000)
    client.run("motor", phi[:1000], y[:1000] * np.where(np.arange(1000) < 960, 1, 3))
    wait_until(lambda: "motor is now misfit" in logged.text)
    client.run("motor", phi[1000:], y[1000:])
    wait_until(lambda: "motor is now ok" in logged.text)
    client.delete("motor")
    wait_until(lambda: "motor: delete at k = 4000" in logged.text)
    assert "motor: create at k = 0" in logged.text


def test_a_flood_makes_few_lines_and_cannot_forge_one(logged, monkeypatch, start_server, connect):
    monkeypatch.setattr(reporter, "ROUND_SECONDS", 1000)
    server = start_server()
    wire = connect(server.endpoint)
    wire.ask("create", name="motor", spec=SPEC)
    for _ in range(500):
        wire.ask("freeze", name="motor")
        wire.ask("info", **{"x\nERROR forged": 1})
    server.shut_down()
    lines = [record.getMessage() for record in logged.records if record.name == reporter.__name__]
    assert len(lines) < 25
    assert "481 commands that are not listed" in lines
    assert any(line.startswith("refused 500 as bad_request") for line in lines)
    assert not any("\n" in line for line in lines)


def test_a_stop_is_not_lost_among_other_wake_ups(server, monkeypatch):
    waiter = server._waiter
    review = waiter.review

    def stop_meanwhile(now):
        server.stop()
        return review(now)

    monkeypatch.setattr(waiter, "review", stop_meanwhile)
    waiter.wake()
    server._thread.join(10)
    assert not server._thread.is_alive()
