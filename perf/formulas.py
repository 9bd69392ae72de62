"""Formulas: their speed beside `RLS`, NIST's nonlinear sets, and nonlinear curves through hard lives.

python -m perf.formulas [speed] [nist] [lives]
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perf.timing import race, regression, show
from rigs.nist import nonlinear_problem
from rls_service import RLS, Formula

_GAUSS = "b1*exp(-b2*x) + b3*exp(-((x - b4)/b5)^2) + b6*exp(-((x - b7)/b8)^2)"
NIST = {
    "Misra1a": "b1*(1 - exp(-b2*x))",
    "Misra1b": "b1*(1 - (1 + b2*x/2)^-2)",
    **dict.fromkeys(("Chwirut1", "Chwirut2"), "exp(-b1*x)/(b2 + b3*x)"),
    "Lanczos3": "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)",
    **dict.fromkeys(("Gauss1", "Gauss2"), _GAUSS),
    "DanWood": "b1*x^b2",
}
# Each curve's formula, the same in numpy, its θ and the range of x.
CURVES = {
    "decay": ("y = a*exp(-b*x) + c", lambda x, a, b, c: a * np.exp(-b * x) + c, [3, 0.7, 0.5], (0, 5)),
    "saturation": ("y = a*x/(b + x)", lambda x, a, b: a * x / (b + x), [20, 3], (0, 15)),
    "logistic": (
        "y = a/(1 + exp(b*(c - x)))",
        lambda x, a, b, c: a / (1 + np.exp(b * (c - x))),
        [5, 1.5, 4],
        (0, 10),
    ),
    "power": ("y = a*x^b", lambda x, a, b: a * x**b, [0.4, 2.2], (0.5, 10)),
    "wave": ("y = a*sin(b*x + c)", lambda x, a, b, c: a * np.sin(b * x + c), [2, 1.7, 0.4], (0, 6)),
    "peak": (
        "y = a*exp(-((x - b)/c)^2)",
        lambda x, a, b, c: a * np.exp(-(((x - b) / c) ** 2)),
        [4, 5, 1.2],
        (0, 10),
    ),
    "logarithm": ("y = a*log(x + b)", lambda x, a, b: a * np.log(x + b), [2, 1.5], (0, 10)),
    "Arrhenius": ("y = a*exp(-b/x)", lambda x, a, b: a * np.exp(-b / x), [1e4, 3000], (300, 400)),
}
LIVES = {
    "poor start": (1.0, 0.995, "auto"),
    "start at rest": (1.0, 0.99),
    "rest": (1.0, 0.99, "auto"),
    "jump": (0.99, "auto"),
    "drift": (0.99, "auto"),
    "glitches": (1.0, 0.99),
}
ROWS, READ_EVERY, JUMP, REST = 4000, 50, 2000, slice(1500, 3500)
WRONG = 0.2  # the curve's error over the whole range of x, as a share of its response


def nist_errors(name: str, passes: int) -> list[float]:
    """From each start, the largest error in certified standard deviations."""
    x, y, starts, certified, deviations = nonlinear_problem(name)
    errors, names = [], [f"b{j + 1}" for j in range(len(certified))]
    for start in starts:
        estimator = Formula(f"y = {NIST[name]}", names, theta0=start)
        estimator.run({"x": np.tile(x, passes), "y": np.tile(y, passes)})
        errors.append(float(np.max(abs(estimator.theta - certified) / deviations)))
    return errors


class Outcome(NamedTuple):
    ok: float  # shares of the readings
    misleading: float
    wrong: bool  # at the end
    lost: bool  # at the end of the rest


def live(name: str, life: str, forgetting: float | str, seed: int) -> Outcome:
    """Even seeds sweep x slowly, and odd ones draw it. From seed 4 the noise is 15% of the response."""
    formula, curve, truth, (low, high) = CURVES[name]
    rng, n, k = np.random.default_rng(seed), len(truth), np.arange(ROWS)
    x = low + (high - low) * (rng.random(ROWS) if seed % 2 else np.sin(k / rng.uniform(16, 50)) ** 2)
    noise = (0.03 if seed < 4 else 0.15) * curve(x, *truth).std()
    moved = {"jump": k >= JUMP, "drift": k / ROWS}.get(life, 0 * k)
    thetas = truth * np.exp(np.outer(moved, rng.uniform(-0.4, 0.4, n)))
    resting = {"rest": REST, "start at rest": slice(1000)}.get(life)
    if resting:
        x[resting] = x[resting.stop]
    y = curve(x, *thetas.T) + rng.normal(0, noise, ROWS)
    x = x + rng.normal(0, 0.002 * (high - low), ROWS) * bool(resting)
    if life == "glitches":
        y[rng.integers(0, ROWS - 500, 8)] += 1000 * noise
    theta0 = truth * (10.0 if life == "poor start" else 1.6) ** rng.uniform(-1, 1, n)
    estimator = Formula(
        formula, list("abc")[:n], theta0=theta0, forgetting=forgetting, robust=life == "glitches"
    )
    grid, ends, oks, wrongs = np.linspace(low, high, 100), k[READ_EVERY - 1 :: READ_EVERY], [], []
    for end in ends:
        estimator.run({"x": x[end + 1 - READ_EVERY : end + 1], "y": y[end + 1 - READ_EVERY : end + 1]})
        with np.errstate(all="ignore"):
            true = curve(grid, *thetas[end])
            wrongs.append(not np.mean((curve(grid, *estimator.theta) - true) ** 2) < WRONG**2 * true.var())
        oks.append(estimator.status == "ok")
    lost = life == "rest" and wrongs[REST.stop // READ_EVERY - 1]
    return Outcome(np.mean(oks), np.mean(np.logical_and(oks, wrongs)), wrongs[-1], lost)


def _lives() -> Iterator[list[object]]:
    for life, forgettings in LIVES.items():
        for forgetting in forgettings:
            runs = np.array([live(name, life, forgetting, seed) for name in CURVES for seed in range(8)])
            shares = [runs[:, 0].mean(), runs[:, 1].mean(), runs[:, 1].max()]
            yield [
                life,
                str(forgetting),
                *(f"{share:.1%}" for share in shares),
                int(runs[:, 2:].any(axis=1).sum()),
            ]


def _timed_formulas(rows: int) -> Iterator[tuple[str, str, dict, dict]]:
    rng = np.random.default_rng(0)
    (x, z, w), noise, t = rng.uniform(0.1, 5, (3, rows)), rng.normal(0, 0.02, rows), np.arange(rows) / 1000
    yield "y = a*x + b", "ab", {"x": x, "y": 2 * x + noise}, {}
    yield "y = a*y[-1] + b*y[-2] + c*x[-1] + e*x[-2]", "abce", {"x": x, "y": np.roll(x, 1) + noise}, {}
    surface = "y = a*x + b*z + c*w + e*x*z + f*z*w + g*x^2 + h*z^2 + i"
    yield surface, "abcefghi", {"x": x, "z": z, "w": w, "y": x * z + noise}, {}
    axis = {"q": np.sin(7 * t) + np.sin(31 * t), "F": -49 * np.sin(7 * t) - 961 * np.sin(31 * t) + noise}
    yield "F = a*d(q, 2) + b*d(q) + c*sign(d(q)) + e", "abce", axis, {"sample_time": 0.001}
    for formula, curve, truth, span in CURVES.values():
        y = curve(x := rng.uniform(*span, rows), *truth)
        yield (
            formula,
            "abc"[: len(truth)],
            {"x": x, "y": y + noise * y.std()},
            {"theta0": np.multiply(truth, 0.8)},
        )


def _times_rls(
    formula: str, names: str, table: dict, options: dict, calls: int = 20_000
) -> tuple[float, float]:
    """By `run` and by `update`, each from a new estimator, so that its start counts."""
    phi, y = regression(len(next(iter(table.values()))), len(names))
    pairs = list(zip(phi[:calls], y[:calls].tolist(), strict=True))
    samples = [
        dict(zip(table, row, strict=True)) for row in np.transpose(list(table.values()))[:calls].tolist()
    ]

    def plain() -> RLS:
        return RLS(len(names), forgetting=options["forgetting"])

    def plain_calls() -> None:
        update = plain().update
        for row, value in pairs:
            update(row, value)

    def formula_calls() -> None:
        update = Formula(formula, list(names), **options).update
        for sample in samples:
            update(sample)

    runs = race(
        {
            "RLS": lambda: plain().run(phi, y),
            "it": lambda: Formula(formula, list(names), **options).run(table),
        }
    )
    updates = race({"RLS": plain_calls, "it": formula_calls})
    return runs["it"] / runs["RLS"], updates["it"] / updates["RLS"]


def _speed() -> Iterator[list[object]]:
    for formula, names, table, options in _timed_formulas(200_000):
        ratios = [_times_rls(formula, names, table, options | {"forgetting": each}) for each in (1.0, 0.995)]
        yield [f"`{formula}`", *(f"{ratio:.1f}" for pair in zip(*ratios, strict=True) for ratio in pair)]


def _nist() -> Iterator[list[object]]:
    for name in NIST:
        yield [name, *(max(nist_errors(name, passes)) for passes in (1, 2, 5))]


if __name__ == "__main__":
    show(
        {
            "speed": (
                "Time over that of RLS",
                ["formula", "`run`", "λ = 0.995", "`update`", "λ = 0.995"],
                _speed,
            ),
            "nist": ("The largest error, in standard deviations", ["set", "1 pass", "2", "5"], _nist),
            "lives": (
                "64 runs of each life",
                ["life", "forgetting", "ok", "misleading", "at worst", "wrong"],
                _lives,
            ),
        }
    )
