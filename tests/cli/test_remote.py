"""The commands that look at and control a server."""

import json
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console

from rigs import ROOT
from rigs.samples import SPEC, regression
from rigs.servers import ANY_PORT, PATIENCE
from rls_service import load
from rls_service.cli import main
from rls_service.cli.watch import Board
from rls_service.client import Published
from tests.servers import free_endpoint


@pytest.fixture
def run(server, capsys, monkeypatch):
    """Runs a command, and returns its output, or its one line of error if it was to fail."""
    monkeypatch.setenv("RLS_SERVICE_CONNECT", server.endpoint)
    monkeypatch.setenv("RLS_SERVICE_TIMEOUT", str(PATIENCE))

    def run_command(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        assert not status or len(err.splitlines()) == 1
        return err if status else out

    return run_command


@pytest.fixture
def motor(client):
    client.create("motor", SPEC)
    return client.run("motor", *regression(300))


def test_get_shows_the_estimate(run, motor, client):
    found = json.loads(run("get", "motor", "--json", "--covariance"))
    assert (found["k"], found["theta"]) == (300, motor.theta.tolist())
    assert found["P"] == client.get("motor", covariance=True).P.tolist()
    text = run("get", "motor", "--covariance")
    assert all(f"{value:.7g}" in text for value in motor.theta)


@pytest.mark.parametrize(
    "spec",
    ["n=2", "n=2 outputs=2", "n=2 count=1", "n=2 count=12", "n=2 count=3 outputs=2", "model=arx na=1 nb=1"],
)
def test_every_shape_is_shown_before_its_first_sample(run, spec):
    assert "Created" in run("create", "new", *spec.split())
    assert "warming_up" in run("get", "new")
    assert "warming_up" in run("list")
    assert json.loads(run("get", "new", "--json"))["k"] == 0


def test_a_parameter_name_cannot_steer_the_terminal(run, client):
    client.create("odd", {"n": 1, "names": ["\x1b[2Jgain"]})
    assert "\x1b" not in run("get", "odd")


def test_list_selects_by_prefix_and_status(run, motor):
    run("create", "cell.1", "n=2")
    assert [line.split()[0] for line in run("list").splitlines()] == ["name", "cell.1", "motor"]
    for selection in (["cell."], ["cell*"], ["--status", "warming_up"]):
        assert [each["name"] for each in json.loads(run("list", *selection, "--json"))] == ["cell.1"]


def test_commands_take_effect_and_say_where(run, motor, client):
    assert "k = 300" in run("freeze", "motor")
    assert client.get("motor").status == "frozen"
    run("resume", "motor")
    run("reset", "motor")
    run("set", "motor", "forgetting=0.9")
    run("set", "motor", "theta=[1,2,3]")
    run("set", "motor", "publish_rate=5")
    after = client.get("motor")
    assert after.status != "frozen"
    assert (after.resets, after.forgetting, after.theta.tolist(), after.publish_rate) == (
        1,
        0.9,
        [1, 2, 3],
        5,
    )
    run("delete", "motor")
    assert client.list() == []


def test_a_command_can_choose_members(run, client):
    run("create", "bank", "n=2", "count=3")
    run("freeze", "bank", "--member", 0, "--member", 2)
    assert client.get("bank").status == ["frozen", "warming_up", "frozen"]


def test_a_saved_estimator_loads_in_python_and_on_a_server(run, motor, client, tmp_path):
    file = tmp_path / "motor.rls"
    run("save", "motor", file)
    np.testing.assert_array_equal(load(file).theta, motor.theta)
    run("create", "copy", "--from", file)
    np.testing.assert_array_equal(client.get("copy").theta, motor.theta)
    assert "was not loaded" in run("create", "copy", "--from", file, status=1)


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("get nobody", "nobody"),
        ("reset nobody", "nobody"),
        ("create new", "--from"),
        ("create new 3", "OPTION=VALUE"),
        ("create new n=2 forgeting=0.9", "forgetting"),
        ("create motor n=9", "another spec"),
        ("create a/b n=2", "name"),
        ("set motor window=3", "forgetting"),
        ("set motor forgetting=2", "forgetting"),
        ("save motor /no/such/folder/file", "folder"),
        ("watch --count 0", "--count"),
    ],
)
def test_a_mistake_gets_one_line(run, motor, command, word):
    assert word in run(*command.split(), status=1)


def test_health_fails_for_an_absent_server_and_a_full_disk(run, server):
    assert run("health").startswith("healthy")
    assert json.loads(run("health", "--json"))["instance"] == server.instance
    absent = free_endpoint()
    assert absent in run("health", "--connect", absent, "--timeout", 0.05, status=1)
    server.engine.journal.full = True
    assert "disk is full" in run("health", status=1)


def test_watch_in_a_pipe_prints_every_estimate_and_ends_with_its_reader(server, client, motor):
    command = [sys.executable, "-m", "rls_service", "watch", "motor", "--connect", server.endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as watching:
        try:
            assert json.loads(watching.stdout.readline())["k"] == 300
            replies = [client.update("motor", [1, 2, 3], y) for y in (1.0, np.nan, 2.0)]
            lines = [json.loads(watching.stdout.readline()) for _ in replies]
            assert [line["theta"] for line in lines] == [reply.theta.tolist() for reply in replies]
            assert lines[1]["innovation"] is None
            watching.stdout.close()
            client.update("motor", [1, 2, 3], 4)
            watching.wait(PATIENCE)
            assert watching.stderr.read() == b""
        finally:
            watching.kill()


def test_watch_stops_after_a_count(run, motor):
    assert json.loads(run("watch", "--count", 1))["theta"] == motor.theta.tolist()


def test_the_live_table_fits_the_screen_and_cuts_no_number():
    board, console = Board(), Console(width=80)
    for index in range(30):
        board.take(Published(f"cell.{index:02}", 7, np.full(50, -1.234e-17), 0.0, "ok"), now=0.0)
    board.take(Published("cell.00", 7, np.zeros(50), 0.0, "ok", events=("delete",)), now=1.0)
    board.take(Published("cell.10", 7, np.zeros((1, 2)), 0.0, ["frozen"], members=[4]), now=1.0)
    with console.capture() as captured:
        console.print(board.table(now=3.0, width=77, height=10))
    _, *rows, caption = captured.get().splitlines()
    assert [row.split()[0] for row in rows] == [f"cell.{index:02}" for index in range(1, 10)] + ["cell.10[4]"]
    assert set(rows[0].split()[5:]) == {"-1.234e-17", "-1.234e-17…"}
    assert "19 more" in caption


def test_a_missing_file_is_named_plainly(run):
    assert (
        run("create", "a", "--from", "absent.rls", status=1)
        == "error: absent.rls: No such file or directory\n"
    )


def test_a_wrong_choice_is_told_the_right_ones(run, tmp_path):
    assert "0.98, or \"auto\", not '0,98'" in run("create", "a", "n=1", "forgetting=0,98", status=1)
    own = "--state", tmp_path / "other", "--bind", ANY_PORT
    assert "crash, power or none" in run("serve", *own, "--durability", "x", status=1)
