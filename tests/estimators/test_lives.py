"""A sample of perf/trust.py's lives and records, held to the targets in the manual."""

import pytest

from perf import plants, records, trust
from tests.public_data import public

LIMITS = {"misleading": 0.005, "withheld": 0.05, "stuck": 0.02, "lost": 0.03, "betrayed": 0.03}


@pytest.mark.parametrize("forgetting", records.FORGETTING)
def test_theta_its_status_and_the_trusted_estimate_hold_through_realistic_lives(forgetting):
    found = trust.shares([plants.draw(kind, seed) for kind in plants.KINDS for seed in range(10)], forgetting)
    assert len(found) == (2 if forgetting == 1 else 5)
    assert {name: share for name, share in found.items() if share > LIMITS[name]} == {}


@pytest.mark.parametrize("forgetting", records.FORGETTING)
@pytest.mark.parametrize("model", ["ARX(2, 2)", "ARMAX(2, 2, 2)", "OE(2, 2)"])
def test_a_real_dryers_model_is_ok_only_with_the_right_delay(model, forgetting):
    public("records/dryer.dat")
    fit, right, wrong = records.scores(f"dryer, {model}", forgetting)
    assert fit > 85
    assert right >= 80
    assert wrong < 2
