"""`fit_log` is the command's fit, for Python."""

import json
import subprocess
import sys

import numpy as np
import pytest

from rls_service import offline
from rls_service.cli import main
from rls_service.cli.fit_summary import plain
from rls_service.tables import ReadOptions
from tests.cli.logs import PLANT, plant, save


@pytest.fixture
def log(tmp_path):
    columns = plant(level=20)
    columns["y"][7] = -200
    columns["t"][400:] += 5
    save(tmp_path / "log.csv", columns | {"v": plant(seed=1)["u"], "w": np.linspace(1, 2, 600)})
    return tmp_path / "log.csv"


def test_it_chooses_checks_and_prints_nothing(log, capsys):
    result = offline.fit_log(log, u=2, y="Y", time="t", options=ReadOptions(missing=("-200",)))
    structure = result.structure
    assert (structure.na, structure.nb, structure.nk, structure.offset) == (1, (1,), (3,), True)
    np.testing.assert_allclose(result.fit.theta[:2], PLANT, atol=0.01)
    assert (result.x_names, result.y_names, result.sample_time) == (["u"], ["y"], 0.1)
    assert result.validation.white
    assert "lowest BIC" in result.reasons[0]
    assert result.warnings == ["Time jumps in 1 place(s); the lags refill after each."]
    assert result.notes == ["rows with a missing value: 1 (line 9)"]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("keywords", "options"),
    [
        ({"x": ["u", "v"], "intercept": True, "weight": "w"}, "--x u v --intercept --weight w"),
        ({"x": [], "intercept": True}, "--x , --intercept"),
        ({"u": ["u", "v"], "na": 1, "nb": [1, 2], "nk": (3, 1)}, "--u u v --na 1 --nb 1,2 --nk 3,1"),
        ({"u": "u", "nb": 1, "nf": 1, "remove_means": True}, "--u u --nb 1 --nf 1 --remove-means"),
        ({"u": "u", "criterion": "aic", "sample_time": 2}, "--u u --criterion aic --sample-time 2"),
        ({"na": 1, "nc": 1, "time": 1, "time_unit": "ms"}, "--na 1 --nc 1 --time 1 --time-unit ms"),
        ({"u": "u", "na": 1, "nb": 1, "nd": 1}, "--u u --na 1 --nb 1 --nd 1"),
    ],
)
def test_it_equals_the_command(log, capsys, keywords, options):
    assert main(["fit", str(log), "--y", "y", "--rows", "10:", "--json", *options.split()]) == 0
    summary = offline.fit_log(log, y="y", rows="10:", **keywords).summary()
    assert plain(summary) == json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "give --x"),
        ({"x": "u", "u": "u"}, "not both"),
        ({"x": "u", "na": 1}, "--na belongs to a dynamic model"),
        ({"nb": 1}, "--nb needs an input"),
        ({"u": "u", "weight": "w"}, "--weight needs a static model"),
        ({"u": "u", "na": -1}, "na"),
        ({"u": "u", "na": 1.5, "nb": 1, "nk": 1}, "na"),
        ({"u": "u", "rows": (1, 300)}, "FIRST:LAST"),
        ({"u": "nowhere"}, "the columns are"),
    ],
)
def test_a_mistake_is_named(log, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        offline.fit_log(log, y="y", **keywords)


def test_polars_is_loaded_only_to_read_and_numba_never(log):
    program = f"""
import sys
from rls_service import offline
assert "polars" not in sys.modules
offline.fit_log({str(log)!r}, u="u", y="y")
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
