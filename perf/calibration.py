"""How often intervals cover the truth, and how often alarms are false, on a steady plant.

python -m perf.calibration
"""

from collections.abc import Iterator

import numpy as np
from scipy.signal import lfilter

from rls_service import RLS, Bank

from .timing import table

N = 4
OPTIONS = {
    "no forgetting": {},
    "λ = 0.98": {"forgetting": 0.98},
    "λ = 0.95": {"forgetting": 0.95},
    "window of 40": {"window": 40},
    "auto": {"forgetting": "auto"},
}


def _samples(rng: np.random.Generator, rows: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    phi = rng.standard_normal((rows, members, N))
    return phi, phi.sum(axis=2) + 0.1 * rng.standard_normal((rows, members))


def coverage(options: dict, rows: int, reset_after: int = 0, members: int = 3000) -> tuple[float, float]:
    """The shares of 95% confidence and prediction intervals that hold, after `rows` samples."""
    rng, bank = np.random.default_rng(rows), Bank(RLS(N, **options), members)
    if reset_after:
        bank.run(*_samples(rng, reset_after, members))
        bank.reset_covariance()
    bank.run(*_samples(rng, rows, members))
    (phi,), (y,) = _samples(rng, 1, members)
    (low, high), (least, most) = bank.confidence_interval(), bank.prediction_interval(phi)
    return float(np.mean((low <= 1) & (high >= 1))), float(np.mean((least <= y) & (y <= most)))


def _slow(rng: np.random.Generator, pole: float, *shape: int) -> np.ndarray:
    white = rng.standard_normal((shape[0] + 500, *shape[1:]))
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], white, axis=0)[500:]


# For each kind of noise: how slow the regressors are, and the noise given the first of them.
NOISES = {
    "coloured, ρ = 0.7": (0.8, lambda rng, x: _slow(rng, 0.7, *x.shape)),
    "coloured, ρ = 0.95": (0.95, lambda rng, x: _slow(rng, 0.95, *x.shape)),
    "in proportion to a regressor": (0.0, lambda rng, x: abs(x) * rng.standard_normal(x.shape)),
    "Student's t, 3 degrees": (0.0, lambda rng, x: rng.standard_t(3, x.shape)),
}


def coverage_under(noise: str, options: dict, rows: int, members: int = 1000) -> float:
    """The share of 95% confidence intervals that hold, for a constant and three regressors."""
    rng, bank, (pole, draw) = np.random.default_rng(rows), Bank(RLS(N, **options), members), NOISES[noise]
    phi = _slow(rng, pole, rows, members, N)
    phi[..., -1] = 1
    bank.run(phi, phi.sum(axis=2) + 0.1 * draw(rng, phi[..., 0]))
    low, high = bank.confidence_interval()
    return float(np.mean((low <= 1) & (high >= 1)))


def false_alarms(options: dict, members: int = 256, rows: int = 40_000) -> tuple[float, float]:
    """Changes, and spells of `misfit`, for each sample."""
    rng, bank = np.random.default_rng(0), Bank(RLS(N, **options), members)
    spells, before = 0, np.zeros(members, bool)
    for _ in range(rows // 16):
        bank.run(*_samples(rng, 16, members))
        now = np.array([status == "misfit" for status in bank.status])
        spells, before = spells + np.sum(now & ~before), now
    return float(bank.changes.sum() / bank.samples.sum()), float(spells / bank.samples.sum())


def _after_reset() -> Iterator[list]:
    for name, options in {
        "P0 = 100": {"P0": 100},
        "λ = 0.98": {"forgetting": 0.98},
        "no forgetting": {},
    }.items():
        yield [name, *(100 * coverage(options, rows, reset_after=500)[0] for rows in (10, 50, 200, 2000))]


def main(_: list[str]) -> None:
    header = ["options", "after 10", "50", "600", "new y", "changes in 10⁵", "misfits in 10⁵"]
    rows = (
        [
            name,
            *(100 * coverage(options, rows)[0] for rows in (10, 50)),
            *(100 * share for share in coverage(options, 600)),
            *(1e5 * rate for rate in false_alarms(options)),
        ]
        for name, options in OPTIONS.items()
    )
    table("Coverage of 95% intervals in percent, and false alarms", header, rows)
    rows = (
        [
            noise,
            *(100 * coverage_under(noise, OPTIONS[name], rows) for name in OPTIONS for rows in (200, 5000)),
        ]
        for noise in NOISES
    )
    table(
        "Coverage under other noise",
        ["noise", *(f"{name}, {k}" for name in OPTIONS for k in (200, 5000))],
        rows,
    )
    table("Coverage after a reset", ["options", "10 later", "50", "200", "2,000"], _after_reset())


if __name__ == "__main__":
    main([])
