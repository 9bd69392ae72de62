"""`rls-service replay` into a real server."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

from perf.delay import Plant
from rigs import ROOT
from rigs.servers import PATIENCE, wait_until
from rls_service import Client
from rls_service.cli import main
from rls_service.cli import replay as command
from tests.cli.logs import ORDERS, PLANT, plant, regression, save
from tests.public_data import public
from tests.servers import free_endpoint


@pytest.fixture
def replay(tmp_path, server, capsys):
    def replay(columns, *arguments, status=0):
        path = save(tmp_path / "log.csv", columns)
        found = main(["replay", path, "--name", "p", "--connect", server.endpoint, "--json", *arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return replay


def test_the_hair_dryer_through_a_real_server_gives_the_batch_fit(tmp_path, start_process, capsys):
    record = np.loadtxt(public("records/dryer.dat"))[:300]
    path = save(tmp_path / "dryer.csv", dict(zip("uy", (record - record.mean(axis=0)).T, strict=True)))
    arguments = f"--name dryer --u u --y y --na 2 --nb 2 --nk 3 --json --connect {start_process().endpoint}"
    assert main(["replay", path, *arguments.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(result["theta"], [-1.27374, 0.39355, 0.06662, 0.04448], atol=1e-5)


def test_every_row_counts_once(replay):
    log = regression(10_000)
    result = replay(log, "--x", "p", "q", "--y", "y", "--intercept")
    expected = np.linalg.lstsq(np.c_[log["p"], log["q"], np.ones(10_000)], log["y"])[0]
    np.testing.assert_allclose(result["theta"], expected, rtol=1e-10)
    assert result["k"] == result["rows"] == 10_000


def test_an_existing_estimator_takes_its_columns_by_name(replay, client):
    client.create("p", {"model": "rls", "n": 3, "names": ["q", "intercept", "p"], "forgetting": 0.99})
    result = replay(regression(), "--x", "p", "q", "--y", "y")
    np.testing.assert_allclose(result["theta"], [-2, 0.5, 1], atol=0.01)


def test_nk_auto_finds_the_delay_and_goes_on_in_the_next_file(replay, client):
    options = "--u u --y y --na 1 --nb 1 --nk auto --intercept --forgetting 0.995 --set sample_time=2"
    for delay in (4, 11):
        u, y = Plant().record(np.full(1000, delay), seed=delay)
        result = replay({"u": u, "y": y}, *options.split(), "--set", "max_delay=12")
        assert (result["status"], client.get("p").nk) == ("ok", delay)
        assert result["derived"]["dead_time"] == [2 * (delay - 1), 0]
        assert result["derived"]["time_constant"][0] == pytest.approx(20, rel=0.05)
    assert "only arx and fir" in replay({"u": u, "y": y}, *options.split(), "--nc", "1", status=1)


def test_lags_span_neither_a_missing_row_nor_two_files(replay):
    log = plant(noise=0)
    log["y"][::17] = np.nan
    replay(log, "--u", "u", "--y", "y", *ORDERS)
    result = replay(plant(noise=0, seed=1), "--u", "u", "--y", "y")
    np.testing.assert_allclose(result["theta"], PLANT, rtol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--u u", "is a static model"),
        ("--x u t", "takes 1 regressor(s)"),
        ("--x u --forgetting 0.9", "exists"),
        ("--x u --speed 1", "needs --time"),
        ("--u u --name new", "to create new"),
    ],
)
def test_a_mismatch_is_refused_before_any_row(replay, client, arguments, message):
    client.create("p", {"model": "rls", "n": 1})
    assert message in replay(plant(), "--y", "y", *arguments.split(), status=1)
    assert [(each["name"], each["k"]) for each in client.list()] == [("p", 0)]


def test_an_absent_server_is_one_line(tmp_path, capsys):
    arguments = f"--name p --x u --y y --timeout 0.1 --connect {free_endpoint()}".split()
    assert main(["replay", save(tmp_path / "log.csv", plant()), *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "no reply" in line


@pytest.mark.parametrize("pace", [["--rate", "20"], ["--time", "t", "--speed", "2"]])
def test_pacing_sends_each_row_when_it_is_due(replay, monkeypatch, pace):
    clock = [0.0]
    monkeypatch.setattr(command, "monotonic", lambda: clock[-1])
    monkeypatch.setattr(command, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    assert replay(plant(10), "--x", "u", "--y", "y", *pace)["k"] == 10
    np.testing.assert_allclose(clock[1:], 0.05 * np.arange(10), atol=1e-9)


def test_a_live_pipe_is_passed_on_row_by_row_and_a_bad_row_loses_nothing_before_it(server, client):
    client.create("p", {"model": "rls", "n": 1})
    arguments = f"-m rls_service replay - --name p --x x --y y --connect {server.endpoint}".split()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, **pipes) as process:
        process.stdin.write("x,y\n")
        for k in (1, 2, 3):
            process.stdin.write(f"{k},{2 * k}\n")
            wait_until(lambda k=k: client.get("p").k == k, PATIENCE)
        _, printed = process.communicate("4,8?\n")
    assert "stopped after 3 rows" in printed
    assert "line 5" in printed
    assert client.get("p").theta == pytest.approx([2])


@pytest.mark.parametrize("answered", [0, 1])
def test_rows_whose_reply_is_lost_are_not_said_to_be_untaken(replay, client, monkeypatch, answered):
    run, blocks = Client.run, itertools.count()

    def run_and_lose_the_reply(*arguments):
        run(*arguments)
        if next(blocks) == answered:
            raise TimeoutError("no reply")

    monkeypatch.setattr(Client, "run", run_and_lose_the_reply)
    said = replay(regression(10_000), "--x", "p", "q", "--y", "y", status=1)
    assert f"stopped after {4096 * answered:,} rows, which p has taken; the next 4,096 got no answer" in said
    assert client.get("p").k == 4096 * (answered + 1)


def test_refused_rows_are_in_no_doubt(replay):
    log = regression(5000) | {"w": np.r_[np.ones(4999), -1]}
    said = replay(log, "--x", "p", "q", "--y", "y", "--weight", "w", status=1)
    assert "stopped after 4,096 rows, which p has taken\n" in said


def test_a_recording_is_sent_to_rerun(start_server, tmp_path, capsys):
    server = start_server(record=tmp_path / "tapes")
    (path,) = (tmp_path / "tapes").iterdir()
    assert main(["replay", str(path), *f"--name p --x 1 --y 2 --connect {server.endpoint}".split()]) == 1
    assert "rls-service rerun" in capsys.readouterr().err
