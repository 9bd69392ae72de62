"""How soon and how surely nk="auto" finds a delay and follows it, and what that costs.

python -m perf.delay [changes] [memories] [steady] [records] [cost]
"""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from rigs import DATA
from rls_service import ARX, FIR

from .timing import show

RUNS = 40
SHORT_MEMORIES = (100, 50)  # samples
READ_EVERY = 4  # samples
HOLDS = {"prbs": (1, 2), "slow prbs": (5, 6), "steps": (30, 90), "rare steps": (120, 220)}  # samples


@dataclass(frozen=True)
class Plant:
    """A lag with a gain of 2 about an operating point, driven by moves of about ±1."""

    moves: str = "steps"
    time_constant: float = 10.0
    second_lag: float = 0.0
    fraction: float = 0.0  # of a sample, added to the delay
    noise: float = 0.02  # on the sensor
    quantum: float = 0.0
    disturbance: float = 0.0  # rms, with a time constant of 100 samples
    load_steps: float = 0.0  # rms, every 400 samples or so
    feedback: float = 0.0  # a PI controller's gain; the moves are then its setpoint's
    rest: int = 0  # samples before the first move
    orders: tuple[int, int] = (1, 1)  # of the model

    def estimator(self, nk: int | str = "auto", **options) -> ARX | FIR:
        (na, nb), options = self.orders, {"offset": True, "forgetting": 0.995} | options
        return ARX(na, nb, nk, **options) if na else FIR(nb, nk, **options)

    def record(self, delays: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """u and y, with one nk for each sample."""
        rng, rows = np.random.default_rng(seed), len(delays)
        steps = (-1.0) ** np.arange(rows) * rng.uniform(0.5, 1.2, rows)
        levels = rng.choice([-1.0, 1.0], rows) if "prbs" in self.moves else steps
        moves = np.repeat(levels, rng.integers(*HOLDS[self.moves], rows))[:rows] * (
            np.arange(rows) >= self.rest
        )
        slow = lfilter([self.disturbance * (1 - 0.99**2) ** 0.5], [1, -0.99], rng.normal(size=rows))
        error = slow + rng.normal(0, self.noise, rows)
        load = np.cumsum((rng.random(rows) < 1 / 400) * rng.normal(0, self.load_steps, rows))
        first, second = (
            1 - np.exp(-1 / lag) if lag else 1.0 for lag in (self.time_constant, self.second_lag)
        )
        u, y = np.zeros(rows + delays.max() + 1), np.zeros(rows)  # negative indices find zeros
        inner = outer = integral = 0.0
        for k, delay in enumerate(delays.tolist()):
            late = (1 - self.fraction) * u[k - delay] + self.fraction * u[k - delay - 1]
            inner += first * (2 * late + load[k] - inner)
            outer += second * (inner - outer)
            y[k] = (
                self.quantum * round((outer + error[k]) / self.quantum) if self.quantum else outer + error[k]
            )
            integral += (moves[k] - y[k]) / self.time_constant
            u[k] = self.feedback * (moves[k] - y[k] + integral) if self.feedback else moves[k]
        return 40 + u[:rows], 200 + y

    def is_right(self, found: np.ndarray, delay: np.ndarray | int) -> np.ndarray:
        return (found == delay) | ((found == delay + 1) & (self.fraction > 0))


PLANTS = {
    "PRBS": Plant("prbs"),
    "PRBS, noise 0.2": Plant("prbs", noise=0.2),
    "steps": Plant(),
    "steps, noise 0.15": Plant(noise=0.15),
    "steps, time constant 50": Plant(time_constant=50),
    "steps, quantum 0.1": Plant(quantum=0.1, noise=0.005),
    "steps, slow disturbance 0.3": Plant(disturbance=0.3),
    "steps, load steps 2": Plant(load_steps=2),
    "steps after a rest": Plant(rest=700),
    "steps, half a sample more": Plant(fraction=0.5),
    "rare steps": Plant("rare steps"),
    "PI loop": Plant(feedback=0.25),
    "PI loop, disturbance 0.2, load steps 1": Plant(feedback=0.25, disturbance=0.2, load_steps=1),
    "two lags, ARX(2, 2)": Plant("slow prbs", second_lag=3, orders=(2, 2)),
    "FIR(15)": Plant("prbs", time_constant=2, orders=(0, 15)),
}


class Trace(NamedTuple):
    """Readings after every `READ_EVERY` samples."""

    nk: np.ndarray
    ok: np.ndarray


def trace(estimator: ARX | FIR, u: np.ndarray, y: np.ndarray) -> Trace:
    readings = []
    for start in range(0, len(y), READ_EVERY):
        estimator.run(u[start : start + READ_EVERY], y[start : start + READ_EVERY])
        readings.append((estimator.nk, estimator.status == "ok"))
    return Trace(*map(np.array, zip(*readings, strict=True)))


class Change(NamedTuple):
    """In samples, but for `switches`."""

    followed: int  # from the change until nk is right for good
    misleading: int  # `ok` on the old delay, once the next move of u has shown the change
    switches: int


def change(plant: Plant, before: int, after: int, seed: int, at: int = 1500, **options) -> Change:
    u, y = plant.record(np.repeat([before, after], at), seed)
    shown = at + int(np.argmax(np.abs(np.diff(u[at - 1 :])) > 0.2)) + min(before, after)
    nk, ok = trace(plant.estimator(**options), u, y)
    wrong, first = ~plant.is_right(nk, after), at // READ_EVERY
    followed = READ_EVERY * (np.flatnonzero(wrong)[-1] + 2) - at
    misleading = READ_EVERY * (wrong & ok)[shown // READ_EVERY :].sum()
    return Change(int(followed), int(misleading), np.count_nonzero(np.diff(nk[first - 1 :])))


def _spread(values: np.ndarray) -> str:
    return f"{np.median(values):.0f} / {values.max():.0f}"


def _changes() -> Iterator[list]:
    for name, plant in PLANTS.items():
        up, down = (
            np.array([change(plant, *ends, seed) for seed in range(RUNS)]) for ends in ((3, 9), (9, 3))
        )
        both = np.r_[up, down]
        yield [name, _spread(up[:, 0]), _spread(down[:, 0]), _spread(both[:, 1]), int(both[:, 2].max())]


def _memories() -> Iterator[list]:
    for name, plant in PLANTS.items():
        cells = []
        for memory in SHORT_MEMORIES:
            cases = itertools.product(((3, 9), (9, 3)), range(RUNS))
            found = [change(plant, *ends, seed, forgetting=1 - 1 / memory) for ends, seed in cases]
            followed = np.array([each.followed for each in found])
            cells += [_spread(followed), f"{np.mean(followed <= 3 * memory):.0%}"]
        yield [name, *cells]


def _steady() -> Iterator[list]:
    for name, plant in PLANTS.items():
        runs = []
        for seed in range(RUNS // 2):
            nk, ok = trace(plant.estimator(), *plant.record(np.full(10_000, 6), 100 + seed))
            right = plant.is_right(nk, 6)
            found = int(np.argmax(right))
            left = np.count_nonzero(np.diff(nk[found:]))
            runs.append((READ_EVERY * (found + 1) - plant.rest, left, READ_EVERY * (ok & ~right).sum()))
        found, left, misleading = np.array(runs).T
        yield [name, _spread(found), int(left.sum()), int(misleading.max())]


def real_records() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    folder = DATA / "records"
    return {
        "dryer": tuple(np.loadtxt(folder / "dryer.dat").T),
        "gas furnace": tuple(np.loadtxt(folder / "gas-furnace.csv", delimiter=",").T),
        "TCLab": tuple(np.loadtxt(folder / "tclab.txt", delimiter=",", skiprows=1)[:, [1, 3]].T),
    }


MODELS = {"ARX(1, 1)": (1, 1), "ARX(2, 2)": (2, 2), "ARX(2, 3)": (2, 3), "FIR(25)": (0, 25)}


def _records() -> Iterator[list]:
    for name, (u, y) in real_records().items():
        traces = [trace(Plant(orders=orders).estimator(), u, y) for orders in MODELS.values()]
        found = [
            (nk[-1], READ_EVERY * (np.flatnonzero(np.r_[True, nk != nk[-1]])[-1] + 1), ok)
            for nk, ok in traces
        ]
        yield [name, *(f"{nk} / {k} / {ok[len(ok) // 4 :].mean():.0%}" for nk, k, ok in found)]


def _seconds(estimator: ARX | FIR, u: np.ndarray, y: np.ndarray, rows: int) -> list[float]:
    times = []
    for first in range(0, len(y), rows):
        block = estimator.block(u[first : first + rows], y[first : first + rows])
        start = time.thread_time()
        estimator.run_block(block)
        times.append(time.thread_time() - start)
    return times


def _cost() -> Iterator[list]:
    for name, orders in MODELS.items():
        plant = replace(PLANTS["steps, noise 0.15"], orders=orders)
        u, y = plant.record(np.repeat([3, 9], 4000), 0)
        fixed, usual, slowest = (
            1e6 * np.min([_seconds(plant.estimator(nk), u, y, rows) for _ in range(5)], axis=0).max() / rows
            for nk, rows in ((3, len(y)), ("auto", len(y)), ("auto", 1))
        )
        yield [name, f"{fixed:.2f}", f"{usual:.1f}", f"{slowest:.0f}"]


if __name__ == "__main__":
    show(
        {
            "changes": (
                "Samples after a change, median / worst",
                ["plant", "3 to 9", "9 to 3", "ok on the old delay", "most switches"],
                _changes,
            ),
            "memories": (
                "Samples after a change, median / worst, and the runs within three memories",
                ["plant", "λ = 0.99", "within 300", "λ = 0.98", "within 150"],
                _memories,
            ),
            "steady": (
                "A delay of 6 for 10,000 samples",
                ["plant", "found after", "later switches in all runs", "most samples ok on a wrong delay"],
                _steady,
            ),
            "records": ("The last nk / since which sample / share ok", ["record", *MODELS], _records),
            "cost": ("Microseconds a sample", ["model", "fixed nk", "auto", "slowest sample"], _cost),
        }
    )
