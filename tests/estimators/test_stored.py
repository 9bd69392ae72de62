"""The stored format: a core that stays, sections that may start afresh, and the migration from format 1.

The files of format 1 were written by 4c635ed. Never write them again: migrate instead.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from rls_service import RLS, load
from rls_service.estimators import restore
from rls_service.kernels.native.fields import FIELDS
from rls_service.snapshot import CORE, Snapshot
from tests.estimators.cases import CASES
from tests.estimators.test_contract import fresh, run
from tests.test_snapshot import by_section

HERE = Path(__file__).parent
READ_BY_FORMAT_1 = json.loads((HERE / "format_1.json").read_text())


def test_the_sections_hold_what_their_versions_say():
    """After changing a monitor's fields, raise its version and edit the file. The core needs a migration."""
    declared = {}
    for field in FIELDS.values():
        if field.section:
            shape = f"[{','.join(field.shape)}]" if field.shape else ""
            declared.setdefault(f"{field.section.name} {field.section.version}", []).append(
                field.name + shape
            )
    pinned = json.loads((HERE / "sections.json").read_text())
    assert {name: sorted(fields) for name, fields in declared.items()} == {
        name: fields.split() for name, fields in pinned.items()
    }


def test_the_core_is_small():
    core = by_section(RLS(4).snapshot())[CORE]
    assert sum(array.size for array in core.values()) <= 36


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("stop", [2, 137])
def test_any_section_of_another_version_starts_afresh(name, stop):
    case = CASES[name]
    original = fresh(case)
    run(original, case, slice(stop))
    sections = by_section(original.snapshot())
    monitors = [key for key in sections if key != CORE]
    for outdated in [*([key] for key in monitors), monitors]:
        renamed = {(key[0], 99) if key in outdated else key: arrays for key, arrays in sections.items()}
        estimator = restore(Snapshot.of(original.spec.to_dict(), renamed))
        untouched, now = by_section(fresh(case).snapshot()), by_section(estimator.snapshot())
        for key, arrays in now.items():
            for field, array in arrays.items():
                assert_array_equal(array, (untouched if key in outdated else sections)[key][field], field)
        assert_allclose(run(estimator, case, slice(stop, None)).theta, case.truth, atol=case.tolerance)


@pytest.mark.parametrize("name", READ_BY_FORMAT_1)
def test_what_format_1_stored_opens_whole_and_continues(name):
    """Each file holds its case after 137 rows."""
    case, estimator = CASES[name.replace("-", " ")], load(HERE / "format_1" / f"{name}.snapshot")
    for attribute, value in READ_BY_FORMAT_1[name].items():
        assert_allclose(getattr(estimator, attribute), value, rtol=1e-14, err_msg=attribute)
    assert_array_equal(restore(Snapshot.from_bytes(estimator.snapshot().to_bytes())).theta, estimator.theta)
    result = run(estimator, case, slice(137, None))
    assert np.isfinite(result.innovations).all()  # the lags came along
    assert (np.abs(result.theta - case.truth) < np.fmax(case.tolerance, 3 * estimator.stderr)).all()


@pytest.mark.parametrize("name", ["plain", "weights", "outputs", "large", "window", "drift", "timed", "arx"])
def test_a_migrated_fit_goes_on_as_if_it_had_never_been_stored(name):
    case, migrated = CASES[name], load(HERE / "format_1" / f"{name}.snapshot")
    whole = fresh(case)
    assert_allclose(run(migrated, case, slice(137, None)).theta, run(whole, case).theta, atol=1e-9)
    assert_allclose(migrated.P, whole.P, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("name", ["armax", "els", "gls", "oe", "bj"])
def test_a_migrated_start_does_not_throw_away_what_it_has_learned(name):
    estimator = load(HERE / "format_1" / f"{name}.snapshot")
    memory = estimator.memory
    run(estimator, CASES[name], slice(137, 142))
    assert estimator.memory > memory


def test_a_migrated_fit_still_tells_rounding_from_a_new_direction():
    """Its fourth regressor is 0.3 times the second plus 0.7 times the third."""
    estimator = load(HERE / "format_1_resting" / "dependent.snapshot")
    estimator.update([1, 0, 0, 0], 3.01)
    assert_allclose(estimator.theta, [3, 1, 2, 0], atol=0.01)


@pytest.mark.parametrize("name", ["forgetting", "auto", "timed", "resets", "bank"])
def test_a_migrated_cell_at_rest_goes_on_holding(name):
    """It was stored 5,000 samples into a constant current of 15."""
    cell, rng, rows = (
        load(HERE / "format_1_resting" / f"cell-{name}.snapshot"),
        np.random.default_rng(1),
        50_000,
    )
    lead = (rows, len(cell)) if name == "bank" else (rows,)
    phi = np.stack([np.ones(lead), rng.normal(-15, 0.05, lead)], axis=-1)
    history = cell.run(phi, rng.normal(16.5, 0.01, lead), t=5500 + np.arange(rows), history=True).theta
    assert np.abs(history[..., 1] - 0.02).max() < 0.002
    assert set(np.ravel(cell.status)) == {"unexcited"}


@pytest.mark.parametrize("name", ["arx", "armax", "oe", "iv", "bcls"])
def test_a_migrated_heater_at_rest_goes_on_holding_and_then_learns(name):
    """It was stored at rest, with a sensor whose steps are five times its noise."""
    heater, rng = load(HERE / "format_1_resting" / f"heater-{name}.snapshot"), np.random.default_rng(1)
    u = np.r_[np.zeros(50_000), np.repeat(rng.choice([-5, 5], 500), 4)]
    y = (220.03 + lfilter([0, 0.8], [1, -0.9], u) + rng.normal(0, 0.02, len(u))).round(1)
    stored = heater.theta[:2]
    assert np.abs(heater.run(40 + u[:50_000], y[:50_000], history=True).theta[:, :2] - stored).max() < 0.01
    assert heater.status == "unexcited"
    heater.run(40 + u[50_000:], y[50_000:])
    assert heater.parameters["b1"] == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("field", ["trusted_samples", "last_samples"])
def test_a_trusted_k_that_no_reply_could_carry_is_refused(field):
    original = fresh(CASES["plain"])
    sections = by_section(original.snapshot())
    forged = {
        key: {name: array + 1e300 * (name == field) for name, array in arrays.items()}
        for key, arrays in sections.items()
    }
    with pytest.raises(ValueError, match=field):
        restore(Snapshot.of(original.spec.to_dict(), forged))
