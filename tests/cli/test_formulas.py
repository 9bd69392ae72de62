"""A formula on the command line: `create`, `replay` and `fit`."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import loadmat

from rigs import ROOT
from rigs.axis import AXIS, EMPS_PUBLISHED, FORMULA, PARAMETERS, simulated
from rigs.samples import local
from rigs.servers import PATIENCE
from rls_service import Client, offline
from rls_service.cli import main
from rls_service.server import load_config
from tests.cli.logs import ORDERS, plant, regression, save
from tests.public_data import public

OPTIONS = ["--formula", FORMULA, "--parameters", *PARAMETERS, "--bandwidth", "20"]
DECAY = ["--formula", "y = a*exp(-b*x)", "--parameters", "a,b=0.5"]


def timed(rows=3000, **options):
    return {"t": 0.001 * np.arange(rows)} | simulated(rows, **options)


def decay(rows=400, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 4, rows)
    return {"x": x, "y": 2 * np.exp(-0.7 * x) + 0.01 * random.normal(size=rows)}


@pytest.fixture
def command(tmp_path, capsys):
    """Runs one on a table or a file. Returns what it printed as JSON, or its error if it must fail."""

    def run(name, source, *arguments, fails=False):
        path = save(tmp_path / "log.csv", source) if isinstance(source, dict) else source
        status = main([name, *map(str, [path, *arguments]), "--json"])
        printed = capsys.readouterr()
        assert status == int(fails), printed.err
        return printed.err if fails else json.loads(printed.out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def replay(command, server):
    def run(source, *arguments, fails=False):
        return command("replay", source, *arguments, "--name", "f", "--connect", server.endpoint, fails=fails)

    return run


def emps_arguments():
    """The file holds the motor's voltage, and the force for each volt as a lone number."""
    path = public("records/DATA_EMPS.mat")
    gain = loadmat(path)["gtau"].item()
    formula = FORMULA.replace("force", f"{gain}*vir")
    return path, *OPTIONS, "--formula", formula, "--signal", "q=qm", "--time", "t"


def test_replay_gives_the_published_mass_and_frictions_of_the_emps_axis(replay):
    result = replay(*emps_arguments())
    np.testing.assert_allclose(result["theta"][:3], EMPS_PUBLISHED, rtol=0.02)


def test_fit_gives_the_published_mass_and_frictions_of_the_emps_axis(command):
    result = command("fit", *emps_arguments())
    np.testing.assert_allclose(result["theta"][:3], EMPS_PUBLISHED, rtol=0.02)
    assert (result["sample_time"], result["signals"]["q"], result["warnings"]) == (0.001, "qm", [])


def test_create_takes_a_formula_with_starts_and_bounds(server, client, capsys):
    given = ["--formula", FORMULA, "--parameters", "M=90,Fv,Fc,bias", "--lower", "M=1", "--bandwidth", "20"]
    arguments = ["create", "f", *given, "--sample-time", "0.001", "forgetting=0.999"]
    assert main([*arguments, "--connect", server.endpoint]) == 0
    expected = AXIS | {"theta0": {"M": 90}, "lower": {"M": 1}, "forgetting": 0.999}
    assert client.get("f").spec == local(expected).spec.to_dict()
    assert (
        main(["create", "g", "--formula", "y = a*x)", "--parameters", "a", "--connect", server.endpoint]) == 1
    )
    assert capsys.readouterr().err.endswith("at column 8: ')' can't stand here   y = a*x)\n")


@pytest.mark.parametrize("lists", ["--parameters a b", "--parameters a,b --lower a=0 b=0"])
def test_create_asks_for_commas_between_names(server, capsys, lists):
    assert main(["create", "f", *DECAY[:2], *lists.split(), "--connect", server.endpoint]) == 1
    assert "with commas" in capsys.readouterr().err


def test_options_take_a_name_between_backticks_as_the_formula_does(command):
    formula = ["--formula", "y = `a, b`*exp(-`rate 1`*`x=1`)", "--parameters", "`a, b`=2,`rate 1`"]
    result = command("fit", decay(), *formula, "--signal", "`x=1`=x", "--upper", "`rate 1` = 0.5")
    assert (result["names"], result["at_bounds"]) == (["a, b", "rate 1"], ["rate 1"])


@pytest.mark.parametrize("ticks", [1, 1e3, 1e6, 1e9])
def test_times_since_1970_give_the_same_mass_in_any_unit(command, ticks):
    log = timed()
    result = command("fit", log | {"t": (1.7e9 + log["t"]) * ticks}, *OPTIONS, "--time", "t")
    assert result["theta"] == pytest.approx(command("fit", log, *OPTIONS, "--time", "t")["theta"], rel=1e-4)
    assert any("--time-unit" in note for note in result["notes"]) == (ticks > 1)


def test_replay_says_which_sample_time_it_found(server, tmp_path, capsys):
    arguments = ["replay", save(tmp_path / "log.csv", timed()), *OPTIONS, "--time", "t", "--name", "f"]
    for is_new in (True, False):
        assert main([*arguments, "--connect", server.endpoint]) == 0
        assert ("the sample time is 0.001 s" in capsys.readouterr().err) == is_new


def test_a_start_with_no_slope_is_named(command):
    log = decay()
    assert "no parameter has an effect" in command("fit", log | {"x": log["x"] + 1.7e9}, *DECAY, fails=True)


def test_replay_feeds_a_formula_that_exists_by_name_and_marks_the_gap(replay, client):
    first, second, twin = simulated(), simulated(seed=1), local(AXIS)
    client.create("f", AXIS)
    replay(first)
    result = replay({"spare": first["q"], "x": second["q"], "Force (N)": second["force"]}, "--signal", "q=x")
    twin.run(first)
    twin.mark_gap()
    np.testing.assert_allclose(result["theta"], twin.run(second).theta, rtol=1e-9)


def test_the_same_replay_takes_a_second_log_whose_clock_differs_a_little(replay, client):
    replay(timed(), *OPTIONS, "--time", "t", "--forgetting", "0.9999")
    later = timed() | {"t": 0.0010001 * np.arange(3000)}
    assert replay(later, *OPTIONS, "--time", "t", "--forgetting", "0.9999")["k"] == 6000
    assert client.get("f").spec["sample_time"] == 0.001
    assert "steps by 1 s" in replay(later | {"t": np.arange(3000)}, "--time", "t", fails=True)
    assert "another spec" in replay(later, *OPTIONS, fails=True)


def test_times_leave_a_formula_without_a_sample_time_as_it_is(replay, client):
    client.create("f", formula="force = a*q[-1]", parameters=["a"])
    assert replay(timed(), "--time", "t")["k"] == 3000


def test_a_pipe_needs_its_sample_time_given(server, tmp_path):
    text = (tmp_path / save(tmp_path / "log.csv", timed())).read_text()
    arguments = [sys.executable, "-m", "rls_service", "replay", "-", *OPTIONS, "--time", "t", "--json"]
    arguments += ["--name", "f", "--connect", server.endpoint]
    refused, taken = (
        subprocess.run(each, input=text, capture_output=True, text=True, cwd=ROOT, timeout=PATIENCE)
        for each in (arguments, [*arguments, "--sample-time", "0.001"])
    )
    assert "give --sample-time" in refused.stderr
    np.testing.assert_allclose(json.loads(taken.stdout)["theta"], local(AXIS).run(timed()).theta, rtol=1e-9)


def test_replay_refuses_the_columns_of_another_kind_of_model(replay, client):
    assert "f does not exist: give --y" in replay(timed(), fails=True)
    client.create("f", AXIS)
    assert "f is a formula" in replay(timed(), "--y", "force", "--u", "q", fails=True)
    assert "--intercept" in replay(timed(), "--intercept", fails=True)
    assert client.get("f").k == 0


def test_fit_is_the_offline_fit_and_the_online_run_ends_beside_it(command, tmp_path):
    log = {name: np.delete(column, [700, *range(1500, 1600)]) for name, column in timed().items()}
    result = command("fit", log, *OPTIONS, "--time", "t", "--estimates", tmp_path / "theta.csv")
    expected = offline.fit_formula(table=log, t=log["t"], **AXIS)
    np.testing.assert_allclose(
        [result["theta"], result["stderr"]], [expected.theta, expected.stderr], rtol=1e-9
    )
    np.testing.assert_allclose(result["online"]["theta"], expected.theta, rtol=1e-8)
    assert result["rows"] + result["skipped"] == len(log["t"])
    assert result["warnings"] == ["Time jumps in 2 place(s), where samples are taken to be missing."]
    heading, *lines = csv.reader((tmp_path / "theta.csv").read_text().splitlines())
    assert (heading[:4], len(lines)) == (["row", "time", "innovation", "theta M"], len(log["t"]))


def test_fit_prints_each_parameter_with_its_standard_error(tmp_path, capsys):
    path = save(tmp_path / "log.csv", timed())
    assert main(["fit", path, *OPTIONS, "--time", "t"]) == 0
    lines, fit = capsys.readouterr().out.splitlines(), offline.fit_formula(table=timed(), **AXIS)
    assert lines[0] == f"Fit of {FORMULA}"
    assert lines[3].split() == ["M", f"{fit.theta[0]:.7g}", f"{fit.stderr[0]:.3g}"]
    assert ["bandwidth", "20", "Hz"] in [line.split() for line in lines]


def test_derived_quantities_reach_the_output_the_report_and_the_config(command, replay, tmp_path, capsys):
    arguments, files = (
        [*OPTIONS, "--time", "t", "--derived", "tau = M/Fv"],
        [tmp_path / "c.toml", tmp_path / "r.html"],
    )
    result = command("fit", timed(), *arguments, "--write-config", files[0], "--report", files[1])
    value, stderr = result["derived"]["tau"]
    assert abs(value - 95 / 200) < 3 * stderr < 0.02
    assert replay(timed(), *arguments)["derived"]["tau"][0] == pytest.approx(value)
    assert load_config(files[0]).estimators["plant"]["derived"] == {"tau": "M/Fv"}
    assert f"<td>tau</td><td>{value:.7g}</td>" in files[1].read_text("utf-8")
    assert main(["fit", str(tmp_path / "log.csv"), *arguments]) == 0
    assert ["tau", f"{value:.7g}", f"{stderr:.3g}"] in map(str.split, capsys.readouterr().out.splitlines())


def test_other_models_take_derived_quantities_too(command, tmp_path, capsys):
    found = command("fit", plant(), "--u", "u", "--y", "y", *ORDERS, "--derived", "rate=1/time_constant")[
        "derived"
    ]
    for name, truth in {"gain": 5, "rate": -np.log(0.9)}.items():
        assert abs(found[name][0] - truth) < 3 * found[name][1] < 0.2 * truth
    log = regression() | {"z": 2 * regression()["y"]}
    arguments = ["--x", "p", "q", "--y", "y", "z", "--intercept", "--derived", "sum=p+q", "--forgetting", "1"]
    values, errors = command("fit", log, *arguments)["derived"]["sum"]
    assert (values, errors[1]) == (pytest.approx([-1, -2], abs=0.01), pytest.approx(2 * errors[0]))
    assert main(["fit", str(tmp_path / "log.csv"), *arguments]) == 0
    assert ["z:", "sum", f"{values[1]:.7g}"] in [
        line.split()[:3] for line in capsys.readouterr().out.splitlines()
    ]


def test_fit_log_takes_the_same_from_python(command, tmp_path):
    printed = command("fit", decay(), *DECAY, "--upper", "b=0.6", "--signal", "x=1")
    options = {"parameters": ["a", "b"], "theta0": {"b": 0.5}, "upper": {"b": 0.6}, "signals": {"x": 1}}
    result = offline.fit_log(tmp_path / "log.csv", formula=DECAY[1], **options)
    assert (result.fit.theta.tolist(), printed["at_bounds"]) == (printed["theta"], ["b"])
    assert result.warnings == ["The fit is held by the bounds of b."]
    with pytest.raises(ValueError, match="parameters needs a formula"):
        offline.fit_log(tmp_path / "log.csv", y="y", x="x", **options)


def test_fit_warns_when_noise_in_a_derivative_biases_the_mass(command):
    log = timed(10_000, position_noise=4e-5)
    wide = command("fit", log, *OPTIONS, "--time", "t", "--bandwidth", "80")
    narrow = command("fit", log, *OPTIONS, "--time", "t", "--bandwidth", "16")
    assert (wide["theta"][0] < 80, "At half the bandwidth, 40 Hz" in wide["warnings"][0]) == (True, True)
    assert (narrow["theta"][0], narrow["warnings"]) == (pytest.approx(95, rel=0.01), [])


def test_fit_warns_of_a_sample_time_that_the_log_contradicts(command):
    result = command("fit", timed(), *OPTIONS, "--time", "t", "--sample-time", "0.0011")
    assert "steps by 0.001 s" in result["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "logs"),
    [
        ([*OPTIONS, "--sample-time", "0.001"], [simulated(seed=seed) for seed in (0, 1)]),
        (
            [*OPTIONS, "--sample-time", "0.001", "--lower", "bias=-3", "--upper", "bias=-3"],
            [simulated(seed=seed) for seed in (0, 1)],
        ),
        (DECAY, [decay(seed=seed) for seed in (0, 1)]),
    ],
    ids=["axis", "fixed", "decay"],
)
def test_a_server_continues_from_the_written_config(command, start_server, tmp_path, arguments, logs):
    first = command("fit", logs[0], *arguments, "--write-config", tmp_path / "serve.toml")
    both = {name: np.concatenate([logs[0][name], np.full(20, np.nan), logs[1][name]]) for name in logs[0]}
    whole = command("fit", both, *arguments)
    server = start_server(estimators=load_config(tmp_path / "serve.toml").estimators)
    with Client(server.endpoint, PATIENCE) as client:
        assert client.get("plant").theta.tolist() == first["theta"]
        assert client.get("plant").memory == pytest.approx(first["rows"])
        theta = client.run("plant", logs[1]).theta
    assert (np.abs(theta - whole["theta"]) <= 0.1 * np.array(whole["stderr"])).all()


def test_a_formulas_text_stays_text_in_the_config_and_the_report(command, tmp_path):
    name = '</script><b injected>"\n[security]\\$$x$$'
    formula, files = f"`{name}` = a*x", [tmp_path / "serve.toml", tmp_path / "fit.html"]
    arguments = ["--formula", formula, "--parameters", "a", "--signal", f"{name}=y"]
    command("fit", decay(), *arguments, "--write-config", files[0], "--report", files[1])
    assert load_config(files[0]).estimators["plant"]["formula"] == formula
    page = files[1].read_text("utf-8")
    assert ("<b injected>" in page, "&lt;b injected&gt;" in page) == (False, True)


def test_a_stored_formula_cannot_steer_the_terminal_through_an_error(replay, client):
    client.create("f", formula="y = a*`x\x1b[2J`", parameters=["a"])
    assert "--signal x [2J=COL" in replay(decay(), fails=True)


def test_a_fit_of_nothing_is_a_wrong_command(command):
    assert "give --y, with the measured column, or --formula" in command("fit", timed(), fails=2)


def test_the_report_of_a_filtered_formula_tests_no_whiteness(command, tmp_path):
    command("fit", timed(), *OPTIONS, "--time", "t", "--report", tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == ["Data", "Fit", "Parameters over time", "Residual"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (OPTIONS, "give --sample-time, or --time"),
        (OPTIONS[:2], "needs --parameters"),
        (["--y", "force", "--x", "q", "--bandwidth", "20"], "--bandwidth needs --formula"),
        (["--y", "force", "--x", "q", "--signal", "q=t"], "--signal is for a formula"),
        ([*OPTIONS, "--y", "force"], "leave out --y"),
        ([*OPTIONS, "--na", "1"], "--na is not for a formula"),
        ([*OPTIONS, "--intercept"], "add a parameter for the offset"),
        ([*OPTIONS, "--signal", "x=q"], "no signal 'x', only force, q"),
        ([*OPTIONS, "--signal", "q"], "NAME=COL"),
        ([*OPTIONS, "--lower", "M"], "NAME=VALUE"),
        ([*OPTIONS, "--derived", "M/Fv"], "NAME=EXPRESSION"),
        ([*OPTIONS, "--time", "t", "--derived", "tau=M/Fw"], "'Fw' is unknown"),
        ([*OPTIONS, "--time", "t", "--lower", "m=0"], "did you mean 'M'"),
        ([*OPTIONS, "--time", "t", "--set", "bandwidth=5"], "--set can't change bandwidth"),
        ([*OPTIONS, "--time", "t", "--set", "count=5"], "not a bank"),
        (
            ["--formula", "force = M*q + bias", "--parameters", "M"],
            "--signal bias=COL, or add it to --parameters",
        ),
        (["--formula", "force = a*q + b*Q", "--parameters", "a,b"], "no column 'Q', and 'q' is another"),
        (
            ["--formula", "force = a*T", "--parameters", "a", "--time", "t"],
            "no column 'T', and 't' is --time",
        ),
        ([*OPTIONS, "--signal", "q=t", "q=q"], "--signal has 'q' twice"),
        ([*OPTIONS, "--lower", "M=1,M=2"], "--lower has 'M' twice"),
    ],
)
def test_a_mistake_is_named(command, arguments, message):
    assert message in command("fit", timed(), *arguments, fails=True)
