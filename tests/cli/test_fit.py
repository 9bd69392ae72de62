"""`rls-service fit`, from its arguments to what it prints and writes."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

from rigs.servers import PATIENCE
from rls_service.cli import main
from rls_service.client import Client
from rls_service.offline.logs import batch
from rls_service.server import Limits, load_config
from rls_service.server.engine.declared import reconcile
from rls_service.server.engine.registry import Registry
from rls_service.tables import text
from tests.cli.logs import ORDERS, PLANT, plant, regression, save
from tests.public_data import public

DYNAMIC = ["--u", "u", "--y", "y"]
STATIC = ["--x", "p", "q", "--y", "y", "--intercept"]


@pytest.fixture
def fit(tmp_path, capsys):
    def fit(source, *arguments):
        path = save(tmp_path / "log.csv", source) if isinstance(source, dict) else str(source)
        status = main(["fit", path, *map(str, arguments), "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        fit.stderr = printed.err
        return json.loads(printed.out, parse_constant=pytest.fail)

    return fit


@pytest.mark.parametrize("columns", [["--x", "p", "q"], ["--x", "1,2"], ["--x", "P", "--x", "2"]])
def test_a_static_fit_is_least_squares_with_the_intercept_last(fit, columns):
    log = regression()
    expected = np.linalg.lstsq(np.c_[log["p"], log["q"], np.ones(200)], log["y"])[0]
    result = fit(log, *columns, "--y", "y", "--intercept")
    assert (result["names"], result["rows"]) == (["p", "q", "intercept"], 200)
    np.testing.assert_allclose(result["theta"], expected, rtol=1e-12)


def test_the_table_from_standard_input():
    command = [sys.executable, "-m", "rls_service", "fit", "-", "--x", "1", "--y", "2", "--intercept"]
    done = subprocess.run(command, input="0 2\n1 2\n\n2 3\n", capture_output=True, encoding="utf-8")
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert ["column1", "0.5"] in rows
    assert ["intercept", "1.833333"] in rows
    assert "blank lines skipped: 1" in done.stderr


def test_weights_and_missing_rows(fit):
    log = regression() | {"w": np.ones(200)}
    expected = fit({name: values[2:] for name, values in log.items()}, *STATIC)["theta"]
    log["y"][:2], log["w"][0] = (1000, -200), 0
    result = fit(log, *STATIC, "--weight", "w", "--missing", "-200")
    np.testing.assert_allclose(result["theta"], expected)
    assert (result["rows"], result["skipped"]) == (198, 2)
    assert "missing value: 1 (line 3)" in fit.stderr


def test_dependent_columns_are_named(fit):
    log = regression()
    result = fit(log | {"r": 2 * log["p"]}, "--x", "p,q,r", "--y", "y")
    assert result["stderr"][0] is None
    assert "cannot tell p, r apart" in result["warnings"][0]


@pytest.mark.parametrize("level", [0.0, 20.0])
def test_orders_delay_and_offset_are_chosen_with_reasons(fit, level):
    result = fit(plant(level=level), *DYNAMIC, "--time", "t")
    assert result["orders"] == {"na": 1, "nb": 1, "nk": 3} | ({"offset": True} if level else {})
    np.testing.assert_allclose(result["theta"][:2], PLANT, atol=0.01)
    assert "lowest BIC" in result["reasons"][0]
    assert (result["sample_time"], result["warnings"]) == (0.1, [])


def test_a_wrong_structure_is_warned_of(fit):
    assert "delay" in fit(plant(), *DYNAMIC, "--na", 1, "--nb", 1, "--nk", 1)["warnings"][0]
    assert "--intercept" in fit(plant(level=20), *DYNAMIC, *ORDERS)["warnings"][0]


def test_output_error_is_unbiased_under_sensor_noise(fit):
    log = plant(3000, noise=0)
    log["y"] += 0.5 * np.random.default_rng(1).normal(size=3000)
    result = fit(log, *DYNAMIC, "--nb", 1, "--nf", 1)
    assert result["orders"] == {"nb": 1, "nf": 1, "nk": 3}
    np.testing.assert_allclose(result["theta"], [0.5, -0.9], atol=0.02)


@pytest.mark.parametrize("held", [50, 1000])
@pytest.mark.parametrize(("name", "scale"), [("t", 1), ("t (ms)", 1000)])
def test_lags_never_span_a_jump_in_time(fit, monkeypatch, held, name, scale):
    monkeypatch.setattr(batch, "HELD_ROWS", held)
    kept = np.arange(600) % 51 != 50
    log = {key: values[kept] for key, values in plant(noise=0).items()}
    log[name] = scale * log.pop("t")
    result = fit(log, *DYNAMIC, *ORDERS, "--time", "t", "--forgetting", 0.99)
    np.testing.assert_allclose([result["theta"], result["online"]["theta"]], [PLANT, PLANT], rtol=1e-9)
    assert (result["sample_time"], result["rows"] + result["skipped"]) == (0.1, kept.sum())


@pytest.mark.parametrize(("log", "arguments"), [(regression(4000), STATIC), (plant(4000), DYNAMIC + ORDERS)])
def test_streaming_gives_the_same_fit_as_holding(fit, monkeypatch, log, arguments):
    whole = fit(log, *arguments)
    monkeypatch.setattr(batch, "HELD_ROWS", 300)
    monkeypatch.setattr(text, "BLOCK_BYTES", 10_000)
    streamed = fit(log, *arguments)
    for key in ("theta", "stderr", "rows", "skipped"):
        np.testing.assert_allclose(streamed[key], whole[key], rtol=1e-9)


def test_estimates_follow_a_change(fit, tmp_path):
    log = regression(600)
    log["y"][300:] += log["p"][300:]
    log["y"][5] = np.nan
    result = fit(log, *STATIC, "--set", "window=50", "--estimates", tmp_path / "out.csv")
    with open(tmp_path / "out.csv") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["row"]) for row in rows] == list(range(1, 601))
    assert rows[5]["innovation"] == ""
    assert float(rows[299]["theta p"]) == pytest.approx(1, abs=0.01)
    assert float(rows[-1]["theta p"]) == result["online"]["theta"][0] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        ("--na 1 --nc 1", "armax"),
        ("--na 1 --nd 1", "gls"),
        ("--nf 1", "oe"),
        ("--nf 1 --nd 1", "bj"),
        ("--na 1 --set model=iv --set instruments=own --field instrument=u", "iv"),
    ],
)
def test_each_structure_has_its_online_estimator_and_config(fit, tmp_path, arguments, model):
    config = tmp_path / "plant.toml"
    common = "--nb", 1, "--nk", 3, "--forgetting", 1, "--write-config", config
    result = fit(plant(3000), *DYNAMIC, *common, *arguments.split())
    np.testing.assert_allclose(result["online"]["theta"], result["theta"], atol=0.03)
    declared, registry = load_config(config).declared(), Registry(Limits())
    reconcile(registry, declared, ())
    started, spec = registry.entries["plant"].estimator, declared["plant"].spec
    more = plant(200, seed=5)
    fields = dict.fromkeys(spec.sample_fields, more["u"])
    np.testing.assert_allclose(started.run(more["u"], more["y"], **fields).theta, result["theta"], atol=0.1)
    assert spec.model == model
    assert list(spec.theta0) == (result["online"] if model == "iv" else result)["theta"]


def test_several_inputs_and_outputs(fit):
    first, second = plant(), plant(seed=1)
    log = {"u1": first["u"], "u2": second["u"], "y1": first["y"], "y2": second["y"]}
    result = fit(log, "--u", "u1", "u2", "--y", "y1", "y2", *ORDERS, "--forgetting", 1)
    np.testing.assert_allclose(result["theta"], [[-0.9, 0, 0.5, 0], [0, -0.9, 0, 0.5]], atol=0.01)
    np.testing.assert_allclose(result["online"]["theta"], result["theta"], atol=1e-9)


@pytest.mark.parametrize(("noise", "tracking"), [(0.05, []), (0, []), (0.05, ["--set", "window=80"])])
def test_the_server_starts_from_the_written_config(fit, tmp_path, start_process, noise, tracking):
    log, config = plant(noise=noise), tmp_path / "plant.toml"
    first = fit(
        log, *DYNAMIC, *ORDERS, "--rows", ":300", "--write-config", config, "--name", "a.b", *tracking
    )
    with Client(start_process("--config", config).endpoint) as client:
        np.testing.assert_array_equal(client.get("a.b").theta, first["theta"])
        continued = client.run("a.b", log["u"][297:], log["y"][297:]).theta
    whole = fit(log, *DYNAMIC, *ORDERS, "--rows", "518:" if tracking else "1:")
    np.testing.assert_allclose(continued, whole["theta"], rtol=1e-8)


@pytest.mark.parametrize("tracking", [[], ["--forgetting", 0.999]])
def test_a_reset_loosens_an_estimator_started_from_a_fit(fit, tmp_path, start_server, tracking):
    config, changed = tmp_path / "plant.toml", plant(400, seed=1)
    fit(plant(3000), *DYNAMIC, *ORDERS, "--write-config", config, *tracking)
    with Client(start_server(estimators=load_config(config).estimators).endpoint, PATIENCE) as client:
        client.run("plant", changed["u"][:100], changed["y"][:100])
        client.mark_gap("plant")
        client.reset_covariance("plant")
        theta = client.run("plant", changed["u"] / 2, changed["y"]).theta
    assert theta == pytest.approx([-0.9, 1.0], abs=0.12)


def test_the_hair_dryer(fit):
    dryer = public("records/dryer.dat"), "--u", 1, "--y", 2
    result = fit(*dryer, "--na", 2, "--nb", 2, "--nk", 3, "--rows", "1:300", "--remove-means")
    np.testing.assert_allclose(result["theta"], [-1.27374, 0.39355, 0.06662, 0.04448], atol=1e-5)
    assert fit(*dryer, "--na", 2, "--nb", 2)["orders"]["nk"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--y y", "give --x"),
        ("--y y --x u --u u", "not both"),
        ("--y z --u u", "the columns are 1 't', 2 'u', 3 'y'"),
        ("--y y --x u --na 2", "--na belongs to a dynamic model"),
        ("--y y --u u --nb two", "--nb must be a whole number"),
        ("--y y --u u --nc 1", "also need --na"),
        ("--y y --u u --rows 5:2", "--rows must be"),
        ("--y y --u u --rows 900:", "has 600 rows"),
        ("--y y --u u --rows 1:3", "too short"),
        ("--y y --u u --time u", "doesn't advance"),
        ("--y y --u u --time t --sample-time 5", "steps by 0.1 s"),
        ("--y y --u u --forgetting 1.5", "forgetting"),
        ("--y y --u u --set windw=5", "did you mean 'window'"),
        ("--y y --u u --estimates log.csv", "is the file being read"),
        ("--y y --u u --report nowhere/r.html", "folder that exists"),
        ("--y y --u u --write-config kept.txt", "exists"),
        ("--y y --u u --write-config c.toml --remove-means", "use --intercept"),
        ("--y y --x u --weight y --estimates kept.txt", "negative"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    save("log.csv", plant())
    (tmp_path / "kept.txt").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["fit", "log.csv", *arguments.split()]) != 0
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_spreadsheets_day_numbers_need_their_unit(fit, tmp_path, capsys):
    log = plant() | {"Date": 45_000 + np.arange(600) / 24}
    assert fit(log, *DYNAMIC, *ORDERS, "--time", "date", "--time-unit", "d")["sample_time"] == 3600
    assert main(["fit", str(tmp_path / "log.csv"), *DYNAMIC, "--time", "date"]) == 1
    assert "--time-unit d" in capsys.readouterr().err
