"""Random lives of plants that lives.py lacks: other dynamics, other controllers and other regressors.

A life is four phases. In each the plant is driven, faintly driven or left at rest, and one thing may happen.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.signal import lfilter

PHASE = 2560
DRIVES = {"driven": 1.0, "faint": 0.2, "rest": 0.0}
EVENTS = ("none", "jump", "load step", "stuck sensor", "glitches", "gaps")


@dataclass(frozen=True)
class Life:
    spec: dict  # of the least-squares estimator
    first: np.ndarray  # φ or u
    y: np.ndarray
    truth: np.ndarray  # θ in each phase, without the offset
    response: Callable[[np.ndarray], np.ndarray]  # of a θ, by which its error is measured
    phases: list[tuple[str, str]]

    def error(self, theta: np.ndarray, phase: int) -> float:
        with np.errstate(all="ignore"):
            true = self.response(self.truth[phase])
            miss = self.response(theta[: self.truth.shape[1]]) - true
            return float(np.nan_to_num(np.linalg.norm(miss) / np.linalg.norm(true), nan=np.inf))


class _Course:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        later = zip(rng.choice(list(DRIVES), 3, p=[0.45, 0.2, 0.35]), rng.choice(EVENTS, 3), strict=True)
        self.phases = [("driven", "none"), *((str(drive), str(event)) for drive, event in later)]
        self.drive = np.repeat([DRIVES[drive] for drive, _ in self.phases], PHASE)
        self.gains = np.cumprod(np.where(self._has("jump"), rng.choice([0.65, 1.5], 4), 1.0))
        self.load = np.repeat(np.cumsum(self._has("load step") * rng.uniform(-1, 1, 4)), PHASE)

    def _has(self, event: str) -> np.ndarray:
        return np.array([each == event for _, each in self.phases])

    def white(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal((4 * PHASE, *shape))

    def slow(self, pole: float, *shape: int) -> np.ndarray:
        return lfilter([np.sqrt(1 - pole**2)], [1, -pole], self.white(*shape), axis=0)

    def steps(self, hold: int) -> np.ndarray:
        return np.repeat(self.rng.uniform(-1.7, 1.7, 4 * PHASE), hold)[: 4 * PHASE]

    def measured(self, y: np.ndarray) -> np.ndarray:
        for (_, event), part in zip(self.phases, y.reshape(4, PHASE), strict=True):
            if event == "stuck sensor":
                part[:] = part[0]
            elif event == "glitches":
                part[self.rng.integers(PHASE, size=4)] = self.rng.choice([-9999, 65535, 3.4e38, 0], 4)
            elif event == "gaps":
                part[self.rng.random(PHASE) < 0.02] = np.nan
        return y


@njit
def _close_loop(a, b, delay, gains, command, load, noise, kp, limit):  # type: ignore[no-untyped-def]
    """u = kp·(command − y), within ±limit. A huge kp makes that an on-off controller."""
    u, x = np.zeros(len(command)), np.zeros(len(command))
    for k in range(delay + len(a), len(u)):
        for i in range(len(a)):
            x[k] += gains[k // PHASE] * b[i] * (u[k - delay - i] + load[k]) - a[i] * x[k - 1 - i]
        u[k] = min(max(kp * (command[k] - x[k] - noise[k]), -limit), limit) if kp else command[k]
    return u, x + noise


def _process(course: _Course, a: list, b: list, hold: int, kp: float = 0.0, limit: float = 1e9) -> Life:
    rng, delay = course.rng, int(course.rng.integers(1, 4))
    noise, load = 10 ** rng.uniform(-3, -2.2) * course.white(), 0.3 * course.load + 0.005 * course.slow(0.98)
    command = course.drive * course.steps(hold)
    u, y = _close_loop(np.array(a), np.array(b), delay, course.gains, command, load, noise, kp, limit)
    truth = np.array([[*a, *(gain * np.array(b))] for gain in course.gains])

    def step_response(theta: np.ndarray) -> np.ndarray:
        return lfilter(theta[len(a) :], [1, *theta[: len(a)]], np.ones(4 * hold))

    spec = {"na": len(a), "nb": len(b), "nk": delay, "offset": True}
    return Life(spec, u + 30, course.measured(np.round(y + 60, 3)), truth, step_response, course.phases)


def _regression(course: _Course, columns: np.ndarray, usual: np.ndarray, constant: bool = True) -> Life:
    """`usual` holds the columns as they are while driven."""
    rng, count = course.rng, columns.shape[1]
    root = np.linalg.cholesky(np.atleast_2d(np.cov(usual.T) if constant else usual.T @ usual / len(usual))).T
    slopes = rng.choice([-1, 1], count) * rng.uniform(0.5, 1.5, count) / usual.std(axis=0)
    truth = np.outer(course.gains, slopes / np.linalg.norm(root @ slopes))
    noise = 10 ** rng.uniform(-2.3, -1.4) * (course.white() + course.slow(0.9))
    y = (columns * np.repeat(truth, PHASE, axis=0)).sum(axis=1) + noise + constant * (3 + course.load)
    phi = columns + 0.002 * usual.std(axis=0) * course.white(count)
    phi = np.c_[phi, np.ones(len(phi))] if constant else phi
    return Life(
        {"n": phi.shape[1]}, phi, course.measured(y), truth, lambda theta: root @ theta, course.phases
    )


def resonant(course: _Course) -> Life:
    radius, angle = course.rng.uniform(0.85, 0.95), course.rng.uniform(0.3, 0.7)
    a = [-2 * radius * np.cos(angle), radius**2]
    return _process(course, a, [0.5 * (1 + sum(a))] * 2, 7)


def inverse_response(course: _Course) -> Life:
    a = np.poly([course.rng.uniform(0.8, 0.9), 0.5])[1:].tolist()
    return _process(course, a, [-2 * (1 + sum(a)), 3 * (1 + sum(a))], 8)


def integrating(course: _Course) -> Life:
    return _process(course, [-1.0], [course.rng.uniform(0.05, 0.1)], 20, kp=1.5)


def unstable(course: _Course) -> Life:
    return _process(course, [-course.rng.uniform(1.005, 1.02)], [0.1], 12, kp=1.5)


def saturating(course: _Course) -> Life:
    pole = course.rng.uniform(0.9, 0.96)
    return _process(course, [-pole], [2 * (1 - pole)], 30, kp=1.2, limit=1.0)


def two_inputs(course: _Course) -> Life:
    """The second input rests whenever the first is not fully driven."""
    pole = course.rng.uniform(0.8, 0.95)
    u = np.c_[course.drive * course.steps(12), (course.drive == 1) * course.steps(19)]
    b = np.outer(course.gains, [1 - pole, -0.6 * (1 - pole)])
    driven = (u * np.repeat(b, PHASE, axis=0)).sum(axis=1) + (1 - pole) * 0.3 * course.load
    y = lfilter([0, 1], [1, -pole], driven) + 0.003 * course.white() + 0.005 * course.slow(0.98)

    def step_responses(theta: np.ndarray) -> np.ndarray:
        return np.outer(theta[1:], lfilter([1], [1, theta[0]], np.ones(60)))

    spec = {"na": 1, "nb": [1, 1], "offset": True}
    truth = np.c_[np.full(4, -pole), b]
    return Life(spec, u + np.array([20, 50]), course.measured(y + 7), truth, step_responses, course.phases)


def polynomial(course: _Course) -> Life:
    motion = course.slow(0.8)
    return _regression(course, *((2 + x[:, None]) ** [1, 2] for x in (course.drive * motion, motion)))


def through_zero(course: _Course) -> Life:
    motion = course.slow(0.9, 2)
    return _regression(course, course.drive[:, None] * motion, motion, constant=False)


def switched(course: _Course) -> Life:
    """One regressor is a valve that is open a fifth of the time."""
    usual = np.c_[course.slow(0.7), course.steps(6) > 1]
    return _regression(course, course.drive[:, None] * usual, usual)


def twelve_regressors(course: _Course) -> Life:
    motion = course.slow(0.5, 12) + course.slow(0.9, 1)
    return _regression(course, course.drive[:, None] * motion + course.rng.uniform(-3, 3, 12), motion)


KINDS = (
    *(resonant, inverse_response, integrating, unstable, saturating, two_inputs),
    *(polynomial, through_zero, switched, twelve_regressors),
)


def draw(kind: Callable[[_Course], Life], seed: int) -> Life:
    return kind(_Course(np.random.default_rng([seed, KINDS.index(kind)])))
