"""The demo's simulated plant, which changes midway, and the estimator that identifies it."""

import random
from collections.abc import Iterator

NAME = "plant"
SPEC = {"model": "arx", "na": 2, "nb": 2, "nk": 1, "forgetting": 0.98}
NAMES = ("a1", "a2", "b1", "b2")
BEFORE, AFTER = (-1.5, 0.7, 1.0, 0.5), (-1.2, 0.5, 0.6, 0.9)
NOISE = 0.05


def truth_at(k: int, samples: int) -> tuple[float, ...]:
    return BEFORE if k <= samples // 2 else AFTER


def simulate(samples: int) -> Iterator[tuple[float, float]]:
    chance = random.Random(0)
    phi = [0.0] * 4
    for k in range(1, samples + 1):
        u = chance.choice((-1.0, 1.0))
        y = sum(a * b for a, b in zip(phi, truth_at(k, samples), strict=True)) + chance.gauss(0, NOISE)
        yield u, y
        phi = [-y, phi[0], u, phi[2]]
