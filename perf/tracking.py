"""Tracking error against the textbook recursion, and against the best classical estimator in hindsight.

python -m perf.tracking [SEED ...]
"""

import sys
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from rls_service.estimators import build
from rls_service.spec import parse_spec

from .scenarios import Scenario, classical, scenarios
from .timing import table

FORGETTING = 0.98
CANDIDATES = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 1.0)
TARGETS = {
    "guarded / textbook, worst excited scenario": 1.2,
    "guarded / steady textbook, worst resting scenario": 2.0,
    "auto / hindsight, geometric mean": 0.75,
    "auto / hindsight, worst": 1.3,
}

Scores = dict[tuple[str, bool], np.ndarray]  # textbook, guarded, hindsight and auto, by name and rest


def ours(scenario: Scenario, forgetting: float | str) -> np.ndarray:
    estimator = build(parse_spec({"n": scenario.phi.shape[1], "forgetting": forgetting}))
    return estimator.run(scenario.phi, scenario.y, history=True).theta


def scores_by_seed(seeds: Iterable[int]) -> Scores:
    scores = defaultdict(list)
    for case in (case for seed in seeds for case in scenarios(seed)):
        hindsight = min(
            case.score(classical(case, value, kind)) for value in CANDIDATES for kind in (False, True)
        )
        runs = (classical(case, FORGETTING), ours(case, FORGETTING), ours(case, "auto"))
        textbook, guarded, auto = map(case.score, runs)
        scores[case.name, case.rests].append([textbook, guarded, hindsight, auto])
    return {key: np.array(rows) for key, rows in scores.items()}


def median_scores(by_seed: Scores) -> Scores:
    return {key: np.median(rows, axis=0) for key, rows in by_seed.items()}


def ratios(scores: Scores) -> dict[str, float]:
    rests = np.array([rests for _, rests in scores])
    textbook, guarded, hindsight, auto = np.transpose(list(scores.values()))
    found = (
        (guarded / textbook)[~rests].max(),
        guarded[rests].max() / scores["steady", False][0],
        np.exp(np.log(auto / hindsight).mean()),
        (auto / hindsight).max(),
    )
    return dict(zip(TARGETS, map(float, found), strict=True))


def main(seeds: list[str]) -> None:
    chosen = list(map(int, seeds or range(500, 540)))
    by_seed = scores_by_seed(chosen)
    scores = median_scores(by_seed)
    each = [ratios({key: rows[index] for key, rows in by_seed.items()}) for index in range(len(chosen))]
    header = ["scenario", "textbook", "guarded", "hindsight", "auto"]
    table(
        "Median error, in noise standard deviations",
        header,
        ([name, *row] for (name, _), row in scores.items()),
    )
    rows = (
        [name, found, TARGETS[name], float(np.percentile([one[name] for one in each], 95))]
        for name, found in ratios(scores).items()
    )
    table("Ratios", ["ratio", "of the medians", "target", "95th percentile of single seeds"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
