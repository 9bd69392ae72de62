import numpy as np
import pytest

from rls_service import RLS, Bank, load
from rls_service.snapshot import CORE, Snapshot
from tests.estimators.reference import base


@pytest.fixture
def estimator():
    fitted = RLS(3, window=10)
    fitted.run(*base(30))
    return fitted


def by_section(snapshot):
    arrays = snapshot.arrays()
    return {each[:2]: {name: arrays[name] for name, _ in each.fields} for each in snapshot.sections}


def edited(snapshot, **changes):
    sections = by_section(snapshot)
    sections[CORE] |= {name: np.array(value, float) for name, value in changes.items()}
    return Snapshot.of(snapshot.spec, sections)


def test_arrays_are_named_and_free_of_the_layout(estimator):
    arrays = estimator.snapshot().arrays()
    unit = np.eye(3)
    unit[np.triu_indices(3, 1)] = arrays["U"]
    np.testing.assert_allclose(unit * arrays["d"] @ unit.T, estimator.P)
    assert arrays["theta"].tolist() == [estimator.theta.tolist()]


def test_the_order_of_the_arrays_does_not_matter(estimator, tmp_path):
    snapshot = estimator.snapshot()
    turned = {key: dict(reversed(arrays.items())) for key, arrays in reversed(by_section(snapshot).items())}
    Snapshot.of(snapshot.spec, turned).save(tmp_path / "state")
    assert load(tmp_path / "state").snapshot() == snapshot


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda s: b"", "not an rls-service snapshot"),
        (lambda s: s.to_bytes()[:-1], "checksum"),
        (lambda s: s.to_bytes().replace(b"\n\2", b"\n\3", 1), "format 3"),
        (lambda s: s._replace(spec=s.spec | {"n": 4}).to_bytes(), "'theta' must have shape"),
        (lambda s: s._replace(values=s.values[:-8]).to_bytes(), "values have"),
        (lambda s: edited(s, theta=[[1, np.nan, 3]]).to_bytes(), "'theta' holds an impossible"),
        (lambda s: edited(s, d=[1, -1, 1]).to_bytes(), "'d' holds an impossible"),
        (lambda s: edited(s, window_taken=-5).to_bytes(), "'window_taken' holds an impossible"),
    ],
)
def test_a_damaged_file_is_refused_naming_the_cause(estimator, tmp_path, damage, cause):
    (tmp_path / "state").write_bytes(damage(estimator.snapshot()))
    with pytest.raises(ValueError, match=cause):
        load(tmp_path / "state")


def test_a_failed_save_keeps_the_previous_file(estimator, tmp_path, monkeypatch):
    estimator.save(tmp_path / "state")
    estimator.run(*base(5))

    def full(_):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="no space"):
        estimator.save(tmp_path / "state")
    assert load(tmp_path / "state").samples == 30
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_a_class_loads_only_its_own_kind(estimator, tmp_path):
    estimator.save(tmp_path / "state")
    assert RLS.load(tmp_path / "state").snapshot() == estimator.snapshot()
    with pytest.raises(ValueError, match="holds RLS, not Bank"):
        Bank.load(tmp_path / "state")
