"""The worked examples, run as programs against real servers, do what docs/examples.md says."""

import runpy
import sys

import numpy as np
import pytest

from rigs import ROOT
from tests.public_data import public


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    """Runs one as a program, with its plot, and returns its variables."""

    def run(name, *arguments):
        picture = tmp_path / "plot.png"
        monkeypatch.chdir(ROOT)
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr(sys, "argv", [name, "--plot", str(picture), *map(str, arguments)])
        variables = runpy.run_path(f"examples/{name}.py", run_name="__main__")
        assert picture.read_bytes().startswith(b"\x89PNG")
        return variables

    return run


def test_the_self_tuner_recovers_holds_at_rest_and_outlives_the_server(run_example):
    example = run_example("adaptive_control")
    deviation, runs, spans = example["deviation"], example["runs"], example["spans"]
    ours, fixed, textbook = runs["self-tuning"], runs["fixed"], runs["textbook RLS"]
    for span in ("after it", "at rest", "moving again"):
        assert deviation(ours, *spans[span]) < 0.5
        assert deviation(fixed, *spans[span]) > 5
    assert deviation(textbook, *spans["at rest"]) > 5

    rest = slice(*spans["at rest"])
    assert ours["gain"][rest] == pytest.approx(3, rel=0.05)
    assert np.ptp(textbook["gain"][rest]) > 1
    assert (ours["status"][rest] == "unexcited").mean() > 0.7

    unserved = np.flatnonzero(ours["status"] == "no server")
    assert example["CRASH"] in unserved
    assert (ours["gain"][unserved] == ours["gain"][unserved - 1]).all()
    # The new server has what the old one had learned.
    assert "warming_up" not in ours["status"][example["CRASH"] :]
    assert "ok" in ours["status"][example["CRASH"] :]


def test_only_the_ageing_cell_is_flagged(run_example, capsys):
    example = run_example("battery_pack")
    thetas, flags, block = example["thetas"], example["flags"], example["BLOCK"]
    error = np.abs(thetas - example["log"][2][block - 1 :: block])
    assert np.nanmax(error[:, :, 0]) < 0.01
    assert np.nanmax(error[:, :, 1]) < 0.0015
    healthy = np.delete(error, example["AGEING"], axis=1)
    assert np.isfinite(healthy).mean() > 0.7
    assert (np.nanmax(healthy, axis=(0, 1)) < [0.01, 0.001, 0.002, 2.0]).all()
    assert np.flatnonzero(flags.any(axis=0)).tolist() == [example["AGEING"]]
    assert not flags[: len(flags) // 2].any()
    assert capsys.readouterr().out.count("AGEING") == 1


def test_a_real_cell_is_tracked_from_its_log(run_example):
    example = run_example("battery_pack", "--log", public("records/battery_us06.mat"))
    thetas = example["thetas"][:, 0]
    assert np.isfinite(thetas).mean() > 0.7
    assert (np.nanmin(thetas, axis=0) > [3.2, 0.015, 0.003, 1]).all()
    assert (np.nanmax(thetas, axis=0) < [4.2, 0.05, 0.05, 60]).all()
    (current, voltage), middle = example["log"], slice(20_000, 22_000)
    resistance = np.polyfit(current[middle], voltage[middle, 0], 1)[0]
    tracked = thetas[middle.start // example["BLOCK"] : middle.stop // example["BLOCK"]]
    assert np.nanmean(tracked[:, 1]) == pytest.approx(resistance, rel=0.1)


def test_the_fused_level_beats_every_gauge_through_dropout_and_spikes(run_example):
    example = run_example("sensor_fusion")
    for start, end in ((5, 120), example["DROPOUT"], (80, 120)):
        errors = example["rms_errors"](example["rows"], example["estimates"], start, end)
        assert errors.pop("fused") < 0.85 * min(errors.values())
