"""How often derived quantities' intervals cover the truth, and what reading one costs.

python -m perf.derived [coverage] [speed]
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.signal import cont2discrete, lfilter
from scipy.stats import t as student

from rls_service import ARX, FIR, RLS, Bank
from rls_service.estimators import build
from rls_service.spec import parse_spec

from .timing import race, regression, show

RUNS, ROWS, HOLD = 1000, 2000, 4
MEMORIES = (1.0, 0.995)
# G(s) = gain / denominator at a sample time of 1, and its constants.
PLANTS = {
    "lag": ([10, 1], {"gain": 2, "time_constant": 10}),
    "two lags": ([30, 13, 1], {"gain": 2, "time_constant": 10, "fast_time_constant": 3}),
    "resonance": ([4, 1.4, 1], {"gain": 2, "frequency": 0.5, "damping": 0.35}),
}
# Each method, the filter of its noise, and whether that passes through the plant's poles as well.
METHODS = {
    "ARX": ("arx", [1], [1], True),
    "ARMAX": ("armax", [1, 0.5], [1], True),
    "OE": ("oe", [1], [1], False),
    "OE, coloured noise": ("oe", [1], [1, -0.8], False),
    "IV": ("iv", [1], [1], False),
    "IV, coloured noise": ("iv", [1], [1, -0.8], False),
}
NOISE = 0.1  # of the response, in rms
Coverage = dict[str, tuple[float, float]]


def _covered(bank: Any, truth: dict[str, float]) -> Coverage:
    """The percentage of the intervals that hold, and that of the runs which give none."""
    quantile, found = student.ppf(0.975, bank.degrees_of_freedom), {}
    for name, true in truth.items():
        value, stderr = bank.derived[name]
        holds, absent = np.abs(value - true) <= quantile * stderr, np.isnan(value)
        found[name] = 100 * holds[~absent].mean(), 100 * absent.mean()
    return found


def of_dynamic(method: str, plant: str, forgetting: float, runs: int = RUNS) -> Coverage:
    (model, numerator, denominator, through_poles), (lags, truth) = METHODS[method], PLANTS[plant]
    (b,), a, _ = cont2discrete(([truth["gain"]], lags), 1.0)
    rng, order = np.random.default_rng(0), len(a) - 1
    u = rng.choice([-1.0, 1.0], (ROWS // HOLD, runs)).repeat(HOLD, axis=0)
    response = lfilter(b, a, u, axis=0)
    noise = lfilter(numerator, a if through_poles else denominator, rng.normal(size=u.shape), axis=0)
    orders = {"nf" if model == "oe" else "na": order, "nb": order} | ({"nc": 1} if model == "armax" else {})
    bank = build(parse_spec({"model": model, **orders, "forgetting": forgetting, "count": runs}))
    bank.run(u, response + noise * NOISE * response.std() / noise.std())
    return _covered(bank, truth)


def of_regression(colour: float, forgetting: float, runs: int = RUNS) -> Coverage:
    """Two correlated regressors, as slow as the noise."""
    signals = lfilter([1], [1, -colour], np.random.default_rng(0).normal(size=(ROWS, runs, 3)), axis=0)
    phi = signals[..., :2] @ [[1, 0.9], [0, 0.45]]
    derived = {"ratio": "M/Fv", "total": "M + Fv", "size": "hypot(M, Fv)"}
    bank = Bank(RLS(2, names=["M", "Fv"], derived=derived, forgetting=forgetting), runs)
    bank.run(phi, phi @ [3, 4] + 0.7 * signals[..., 2])
    return _covered(bank, {"ratio": 0.75, "total": 7, "size": 5})


def fir_under_drift(forgetting: float, runs: int = RUNS) -> tuple[Any, dict[str, float]]:
    """The bank and the truth. Slow noise moves the sum of B far more than it does any one coefficient."""
    rng, response = np.random.default_rng(0), 0.5 ** np.arange(8)
    u = rng.choice([-1.0, 1.0], (ROWS // HOLD, runs)).repeat(HOLD, axis=0)
    drift = lfilter([0.03], [1, -0.95], rng.normal(size=u.shape), axis=0)
    bank = Bank(FIR(len(response), forgetting=forgetting), runs)
    bank.run(u, lfilter(np.r_[0, response], 1, u, axis=0) + drift)
    return bank, {"gain": response.sum()}


def _range(found: list[Coverage]) -> str:
    shares, absent = zip(*(pair for each in found for pair in each.values()), strict=True)
    return f"{min(shares):.1f} to {max(shares):.1f}" + f" (up to {max(absent):.1f} NaN)" * any(absent)


def coverage_rows() -> Iterator[list[str]]:
    for name, colour in (("regression", 0.0), ("regression, coloured noise", 0.7)):
        yield [name, *(_range([of_regression(colour, each)]) for each in MEMORIES)]
    yield ["FIR, coloured noise", *(_range([_covered(*fir_under_drift(each))]) for each in MEMORIES)]
    for method in METHODS:
        yield [method, *(_range([of_dynamic(method, plant, each) for plant in PLANTS]) for each in MEMORIES)]


def speed_rows(reads: int = 5000) -> Iterator[list[Any]]:
    phi, y = regression(1000, 2)
    ratio = RLS(2, derived={"ratio": "theta1/theta2"})
    ratio.run(phi, y)
    cases: list[tuple[str, Any, str]] = [("RLS(2), one ratio", ratio, "ratio")]
    for order in (1, 2, 4):
        plant = ARX(order, order)
        plant.run(phi[:, 0], lfilter([0, 1], [1, -0.8], phi[:, 0]) + 0.1 * phi[:, 1])
        cases.append((f"ARX({order}, {order})", plant, "gain"))
    for label, estimator, name in cases:

        def read(estimator: Any = estimator, name: str = name) -> None:
            for _ in range(reads):
                estimator.derived[name]

        yield [label, 1e6 * race({label: read})[label] / reads]


if __name__ == "__main__":
    show(
        {
            "coverage": (
                "95% intervals that hold, in percent",
                ["", "no forgetting", "λ = 0.995"],
                coverage_rows,
            ),
            "speed": ("Reading one quantity", ["", "µs"], speed_rows),
        }
    )
