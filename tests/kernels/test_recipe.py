"""Building a program from a recipe, and what is assumed of numba and CPython."""

import copy

import numba
import pytest

from rigs import ROOT
from rls_service.estimators.recipes import method_for
from rls_service.kernels.native import assumptions
from rls_service.kernels.native.layout import Layout
from rls_service.kernels.native.program import Program
from rls_service.kernels.native.recipe import Phase, Recipe
from rls_service.spec import parse_spec

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ({"n": 2, "window": 9}, "window_age"),
        ({"n": 2, "window": 9}, "absorb"),
        ({"n": 2, "lower": 0}, "cholesky"),  # used only by an inlined function
        ({"n": 2, "lower": 0}, "upper"),
        ({"n": 2, "P0": 1}, "prior_d"),  # needed only with a switch on
        ({"model": "oe", "nb": 1, "nf": 1}, "nc"),
    ],
)
def test_a_field_left_out_of_a_recipe_is_an_error_when_it_is_built(spec, name):
    recipe = copy.copy(method_for(parse_spec(spec), False).layout.recipe)
    recipe.fields = [field for field in recipe.fields if field.name != name]
    for table in ("settings", "constants", "called"):
        setattr(recipe, table, {key: value for key, value in getattr(recipe, table).items() if key != name})
    with pytest.raises(LookupError, match=f"uses the field '{name}'"):
        Program(Layout(recipe, interleaved=False), sized=False, single=True)


def test_stages_run_by_phase_in_whatever_order_they_were_added():
    recipe = Recipe({})
    for phase in (Phase.PUBLISH, Phase.BUILD, Phase.TRACK, Phase.RELEASE):
        recipe.add(phase, phase.name)
    assert recipe.stage_lists == {
        "before": ["RELEASE", "BUILD"],
        "after": ["TRACK"],
        "last": ["PUBLISH"],
    }


@pytest.mark.parametrize("position", ["TYPE", "LENGTH", "BYTES", "TUPLE_ITEMS", "DATA", "AXES", "DTYPE"])
def test_another_object_layout_is_refused(monkeypatch, position):
    monkeypatch.setattr(assumptions, position, getattr(assumptions, position) - 1)
    with pytest.raises(ImportError, match="object layout"):
        assumptions.check()


def test_a_numba_without_a_private_member_is_refused(monkeypatch):
    monkeypatch.delattr("numba.core.caching.Cache._load_overload")
    with pytest.raises(ImportError, match="_load_overload"):
        assumptions.check()


def test_only_the_tested_numba_is_installed_or_accepted(monkeypatch):
    assert f'"numba>={assumptions.TESTED_NUMBA[:-1]},<' in (ROOT / "pyproject.toml").read_text()
    monkeypatch.setattr(numba, "__version__", "0.99.0")
    with pytest.raises(ImportError, match=r"0\.99\.0 is installed"):
        assumptions.check()
