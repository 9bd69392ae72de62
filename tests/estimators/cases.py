"""The estimators that the contract suite crosses with every way in, each with data that it should fit."""

from dataclasses import dataclass, field

import numpy as np
from scipy.signal import lfilter

from tests.estimators.reference import THETA, base

ROWS = 400


@dataclass(frozen=True)
class Case:
    spec: dict
    first: np.ndarray  # φ, u or a formula's signals
    y: np.ndarray
    truth: np.ndarray
    tolerance: float = 0.02
    fields: dict = field(default_factory=dict)  # further arrays with a row for each sample, such as t

    def samples(self, rows, convert=np.asarray):
        """The positional arguments of `update` or `run`."""
        if self.first.dtype.names:
            return ({name: convert(np.asarray(self.first[name][rows])) for name in self.first.dtype.names},)
        return tuple(convert(np.asarray(array[rows])) for array in (self.first, self.y))


def regression(theta=THETA, fields=None, **options):
    phi, y = base(ROWS, theta=theta)
    y[50] = np.nan
    spec = {"model": "rls", "n": phi.shape[1], **options}
    return Case(spec, phi, y, np.asarray(theta), fields=fields or {})


def arx(delay=1, **options):
    rng = np.random.default_rng(1)
    u, a, b = rng.choice([-1.0, 1.0], ROWS), [1, -1.5, 0.7], [0, 1, 0.5]
    y = lfilter([0] * (delay - 1) + b, a, u) + lfilter([1], a, 0.01 * rng.standard_normal(ROWS))
    y[50] = np.nan
    return Case({"model": "arx", "na": 2, "nb": 2, **options}, u, y, np.array(a[1:] + b[1:]))


def fusion(**options):
    rng = np.random.default_rng(3)
    phi, roots = rng.standard_normal((ROWS, 2, 3)), 0.01 * (np.eye(2) + 0.2 * rng.random((ROWS, 2, 2)))
    y = phi @ THETA + np.einsum("kij,kj->ki", roots, rng.standard_normal((ROWS, 2)))
    y[50], y[60, 0] = np.nan, np.nan
    noise = roots @ roots.transpose(0, 2, 1)
    return Case({"model": "fusion", "n": 3, **options}, phi, y, np.asarray(THETA), fields={"noise": noise})


def coloured(model, num, den, noise_theta=(), **options):
    """The classic plant under the noise num/den·e. The noise's own parameters stay rough in so few rows."""
    rng = np.random.default_rng(1)
    u, a, b = rng.choice([-1.0, 1.0], ROWS), [1, -1.5, 0.7], [0, 1, 0.5]
    y = lfilter(b, a, u) + lfilter(
        num, np.convolve(den, [1] if "nf" in options else a), rng.normal(0, 0.02, ROWS)
    )
    y[50] = np.nan
    plant = b[1:] + a[1:] if "nf" in options else a[1:] + b[1:]
    truth = np.array([*plant, *noise_theta, *[0.0] * options.get("offset", 0)])
    fields = {"instrument": u} if options.get("instruments") == "own" else {}
    return Case({"model": model, "nb": 2, **options}, u, y, truth, 0.2 if noise_theta else 0.02, fields)


def formula(text, parameters, response, truth, **options):
    """`response` gives y from a smooth x, its rate of change and θ."""
    k, rng = np.arange(ROWS), np.random.default_rng(4)
    x, rate = (
        1.5 + np.sin(0.11 * k) + 0.4 * np.sin(0.25 * k),
        0.11 * np.cos(0.11 * k) + 0.1 * np.cos(0.25 * k),
    )
    y = response(x, rate, truth) + rng.normal(0, 0.003, ROWS)
    y[50] = np.nan
    spec = {"model": "formula", "formula": text, "parameters": list(parameters), **options}
    return Case(spec, np.rec.fromarrays([x, y], names="x,y"), y, np.array(truth))


_FILTERED = {"sample_time": 1, "bandwidth": 0.1}
_LINEAR = ("y = a*x + b*d(x) + c", "abc", lambda x, rate, p: p[0] * x + p[1] * rate + p[2], [2, 1, -1])
_DECAY = ("y = a*exp(-b*x)", "ab", lambda x, rate, p: p[0] * np.exp(-p[1] * x), [3, 0.7])
_SENSOR = ([1, -1.5, 0.7], [1])  # white noise on y, as an equation error
_RNG = np.random.default_rng(2)

CASES = {
    "plain": regression(),
    "forgetting": regression(forgetting=0.98),
    "textbook": regression(forgetting=0.98, guard=False),
    "weights": regression(forgetting=0.99, fields={"weight": _RNG.uniform(0.5, 2, ROWS)}),
    "prior": regression(theta0=[1, -2, 0], P0=(10 * np.eye(3) + 1).tolist(), noise_variance=1e-4),
    "outputs": regression(np.array([THETA, -2 * THETA]), outputs=2, forgetting=0.98),
    "large": regression(np.linspace(-1, 1, 37), forgetting=0.995),
    "auto": regression(forgetting="auto"),
    "robust": regression(forgetting=0.99, robust=True),
    "window": regression(window=30),
    "drift": regression(drift=[1e-3, 0, 1e-4]),
    "timed": regression(memory_seconds=5, fields={"t": _RNG.exponential(0.1, ROWS).cumsum()}),
    "bounds": regression(forgetting=0.99, lower=[0, -2, 0], upper=1),
    "resets": regression(reset_every=70, reset_on_change=True),
    "arx": arx(forgetting=0.99),
    "arx auto delay": arx(4, nk="auto", max_delay=8, forgetting=0.99),
    "arx window": arx(window=60),
    "gradient": regression(model="gradient"),
    "gradient falling": regression(model="gradient", rule="falling"),
    "gradient integral": regression(model="gradient", rule="integral", forgetting=0.95),
    "gradient continuous": regression(
        model="gradient", rule="plain", gain=2, continuous=True, fields={"t": np.arange(ROWS) / 10}
    ),
    "gradient arx": arx(model="gradient_arx", rule="integral", gain=1e3, continuous=True, sample_time=1),
    "fusion": fusion(),
    "fusion robust": fusion(forgetting=0.98, robust=True),
    "arx prefilter": arx(prefilter=[[1, 1], [2, -1]]),
    "els": coloured("els", [1, 0.5], [1], [0.5], na=2, nc=1),
    "armax": coloured("armax", [1, 0.5], [1], [0.5], na=2, nc=1, forgetting=0.995),
    "armax bounds": coloured("armax", [1, 0.5], [1], [0.5], na=2, nc=1, lower=-1.5, upper=1),
    "gls": coloured("gls", [1], [1, -0.6], [-0.6], na=2, nd=1),
    "oe": coloured("oe", [1], [1], nf=2),
    "oe offset": coloured("oe", [1], [1], nf=2, offset=True, drift=1e-6),
    "bj": coloured("bj", [1], [1, -0.6], [-0.6], nc=0, nd=1, nf=2),
    "iv": coloured("iv", *_SENSOR, na=2, forgetting=0.995),
    "iv delayed": coloured("iv", *_SENSOR, na=2, instruments="delayed"),
    "iv own": coloured("iv", *_SENSOR, na=2, instruments="own"),
    "corls": coloured("corls", *_SENSOR, na=2),
    "bcls": coloured("bcls", *_SENSOR, na=2),
    "formula": formula(
        "y = a*x^2 + b", "ab", lambda x, rate, p: p[0] * x * x + p[1], [2, 1], forgetting=0.99
    ),
    "formula filtered": formula(*_LINEAR, **_FILTERED, window=200),
    "formula nonlinear": formula(*_DECAY),
    "formula tracking": formula(*_DECAY, forgetting=0.98, lower={"b": 0}),
    "formula nonlinear filtered": formula("y = a*(x + b*d(x)) + c", *_LINEAR[1:3], [1, 1, -1], **_FILTERED),
}
