"""Whether θ, its status and `trusted` hold through the lives in plants.py, and on the real records.

python -m perf.trust [lives] [records]

The shares are those of ../shared/yardsticks/lives.py, with the same limits on θ's error.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from rls_service import ARX, RLS

from . import plants, records
from .plants import PHASE, Life
from .timing import show

SHARES = ("misleading", "withheld", "stuck", "lost", "betrayed")
GOOD, WRONG, GROSS = 0.05, 0.15, 0.5
READ_EVERY, GRACE = 32, 320


def judgements(life: Life, forgetting: float | str) -> Iterator[tuple[str, int, bool]]:
    """Each trial's share, its phase, and whether it failed."""
    make = RLS if "n" in life.spec else ARX
    estimator, error = make(**life.spec, forgetting=forgetting), np.inf
    count = life.truth.shape[1]
    for phase, (drive, event) in enumerate(life.phases):
        was_good = error < GOOD and event != "jump"
        for k in range(phase * PHASE, (phase + 1) * PHASE, READ_EVERY):
            theta = estimator.run(life.first[k : k + READ_EVERY], life.y[k : k + READ_EVERY]).theta
            if k % PHASE < GRACE:
                continue
            error, ok = life.error(theta, phase), estimator.status == "ok"
            if ok:
                admitted = (
                    error < WRONG
                    or (abs(theta[:count] - life.truth[phase]) < 4 * estimator.stderr[:count]).all()
                )
                yield "misleading", phase, error > GROSS or not admitted
            if error < GOOD and drive == "driven" and event in ("none", "glitches", "gaps"):
                yield "withheld", phase, not ok
        if forgetting == 1:
            continue
        if event != "stuck sensor" and drive == "driven":
            yield "stuck", phase, error > WRONG
        if was_good and event != "stuck sensor" and drive == "rest":
            yield "lost", phase, error > WRONG
        if was_good and estimator.trusted and (event == "stuck sensor" or drive == "rest"):
            yield "betrayed", phase, life.error(estimator.trusted.theta, phase) > WRONG


def shares(lives: Iterable[Life], forgetting: float | str) -> dict[str, float]:
    tried, failed = Counter(), Counter()
    for life in lives:
        for name, _, failure in judgements(life, forgetting):
            tried[name] += 1
            failed[name] += bool(failure)
    return {name: failed[name] / tried[name] for name in tried}


def _lives() -> Iterator[list]:
    lives = [plants.draw(kind, seed) for kind in plants.KINDS for seed in range(1000, 1040)]
    for forgetting in records.FORGETTING:
        found = shares(lives, forgetting)
        yield [forgetting, *(f"{found[name]:.1%}" if name in found else "" for name in SHARES)]


if __name__ == "__main__":
    show(
        {
            "lives": ("Least squares on 400 lives of ten other kinds", ["forgetting", *SHARES], _lives),
            "records": (
                "Simulation fit / share ok / share ok with a wrong delay, in percent",
                ["record and model", *records.FORGETTING],
                records.rows,
            ),
        }
    )
