"""With the JIT off the kernels give the same answers, and a stray index or field is an error."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rigs import ROOT
from rls_service import Bank
from rls_service.estimators.recipes import method_for
from rls_service.kernels.native import interpreted
from rls_service.kernels.native.state import Form
from rls_service.spec import parse_spec
from tests.estimators.cases import CASES
from tests.estimators.test_contract import fresh, run

ROWS = 70


def answers():
    """Every case alone, and a bank whose members share vectors."""
    found = {}
    for name, case in CASES.items():
        estimator = fresh(case)
        found[name] = (*run(estimator, case, slice(ROWS)), estimator.stderr, estimator.changes)
    bank, case = Bank(fresh(CASES["forgetting"]), 9), CASES["forgetting"]
    found["bank"] = (*run(bank, case, np.add.outer(np.arange(ROWS), np.arange(9))), bank.stderr)
    return found


def test_interpreted_kernels_equal_compiled_ones():
    script = f"import pickle, sys, {__name__} as this; pickle.dump(this.answers(), sys.stdout.buffer)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    slow = pickle.loads(done.stdout)
    for name, parts in answers().items():
        for compiled, other in zip(parts, slow[name], strict=True):
            assert_allclose(other, compiled, rtol=1e-6, atol=1e-8, err_msg=name)


@pytest.fixture
def s():
    method = method_for(parse_spec({"n": 5}), False)
    layout = method.layout
    handle = interpreted.Handle(
        layout, *method.program.tables, layout.fresh.copy(), np.zeros(layout.scratch_size)
    )
    return interpreted.InterpretedState(Form(False, ()), handle)


@pytest.mark.quick
@pytest.mark.parametrize(
    "stray",
    [
        lambda s: s.d[8],
        lambda s: s.d[-1],
        lambda s: s.tiled.d[2],
        lambda s: s.theta[1, 0],
        lambda s: s.U[4, 3],
        lambda s: s.U[0, 8],
        lambda s: s.squares.U[3],
        lambda s: interpreted.address_of(s.y)[1],
    ],
)
def test_an_index_outside_its_field_is_an_error(s, stray):
    assert (s.d[7], s.U[4, 4], s.tiled.diffuse[1][0]) == (0, 1, 1)
    with pytest.raises(IndexError, match="outside"):
        stray(s)


@pytest.mark.quick
def test_a_field_that_the_recipe_lacks_is_an_error(s):
    with pytest.raises(LookupError, match="'window_age'"):
        s.window_age  # noqa: B018
    with pytest.raises(LookupError, match="'window_age'"):
        s.window_age = 1.0
