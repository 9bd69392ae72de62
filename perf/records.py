"""The status of models on the real records, with the right delay and with a wrong one."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.io
from scipy import signal

from rigs import DATA
from rls_service import ARMAX, ARX, BJ, FIR, OE, RLS
from rls_service.estimators import Estimator

RECORDS = DATA / "records"
FORGETTING = (1.0, 0.995, "auto")


def dryer() -> tuple[np.ndarray, np.ndarray]:
    u, y = np.loadtxt(RECORDS / "dryer.dat").T
    return u, y


def heater_board() -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(RECORDS / "tclab.txt", delimiter=",", skiprows=1)
    return table[:, 1:3], table[:, 4]


def axis_force() -> tuple[np.ndarray, np.ndarray]:
    """Acceleration, speed, its sign and 1, against the force. All pass one causal filter."""
    record, (b, a) = scipy.io.loadmat(RECORDS / "DATA_EMPS.mat"), signal.butter(4, 20, fs=1000)
    speed = 1000 * np.diff(record["qm"].ravel(), prepend=record["qm"][0])
    columns = np.c_[1000 * np.diff(speed, append=speed[-1]), speed, np.sign(speed)]
    force = signal.lfilter(b, a, record["gtau"].item() * record["vir"].ravel())
    return np.c_[signal.lfilter(b, a, columns, axis=0), np.ones(len(speed))][200:], force[200:]


def axis_speed() -> tuple[np.ndarray, np.ndarray]:
    record = scipy.io.loadmat(RECORDS / "DATA_EMPS.mat")
    speed = 1000 * np.diff(record["qm"].ravel(), prepend=record["qm"][0])
    return np.c_[record["vir"].ravel(), np.sign(speed)], speed


# Each record's models, with the number of samples by which a wrong delay is late.
CASES: dict[str, tuple[Callable[[], tuple], partial[Estimator], int]] = {
    "dryer, ARX(2, 2)": (dryer, partial(ARX, 2, 2, nk=3, offset=True), 2),
    "dryer, ARX(4, 4)": (dryer, partial(ARX, 4, 4, nk=2, offset=True), 3),
    "dryer, ARMAX(2, 2, 2)": (dryer, partial(ARMAX, 2, 2, 2, nk=3, offset=True), 2),
    "dryer, OE(2, 2)": (dryer, partial(OE, 2, 2, nk=3, offset=True), 2),
    "dryer, BJ(2, 1, 1, 2)": (dryer, partial(BJ, 2, 1, 1, 2, nk=3, offset=True), 2),
    "dryer, FIR(25)": (dryer, partial(FIR, 25, nk=2, offset=True), 4),
    "EMPS, force": (axis_force, partial(RLS, 4), 50),
    "EMPS, speed": (axis_speed, partial(ARX, 1, [1, 1], nk=1, offset=True), 100),
    "TCLab, ARX(2, 2)": (heater_board, partial(ARX, 2, [2, 2], nk=3, offset=True), 20),
}


def simulation_fit(estimator: Estimator, first: np.ndarray, y: np.ndarray) -> float:
    """In percent, for the last θ, with the best level and initial state."""
    free = np.ones((len(y), 1))
    if isinstance(estimator, RLS):
        miss = y - estimator.predict(first)
    else:
        model = estimator.model()
        poles = np.poly(model.poles).real
        free = np.c_[free, signal.lfilter([1], np.atleast_1d(poles), np.eye(len(y), 10), axis=0)]
        miss = y - model.simulate(first - first[0]).ravel()
    if not np.isfinite(np.c_[free, miss]).all():
        return -np.inf
    miss = miss - free @ np.linalg.lstsq(free, miss)[0]
    return float(100 * (1 - np.linalg.norm(miss) / np.linalg.norm(y - y.mean())))


def share_ok(estimator: Estimator, first: np.ndarray, y: np.ndarray) -> float:
    """In percent, of the readings after the first quarter."""
    statuses = []
    for k in range(0, len(y), 8):
        estimator.run(first[k : k + 8], y[k : k + 8])
        statuses.append(estimator.status)
    return float(100 * np.mean(np.array(statuses[len(statuses) // 4 :]) == "ok"))


def scores(name: str, forgetting: float | str) -> tuple[float, float, float]:
    """The simulation fit, the share that is `ok`, and that share with the wrong delay."""
    load, make, late = CASES[name]
    (first, y), estimator = load(), make(forgetting=forgetting)
    right = share_ok(estimator, first, y)
    if isinstance(estimator, RLS):
        wrong = share_ok(make(forgetting=forgetting), first[:-late], y[late:])
    else:
        wrong = share_ok(make(forgetting=forgetting, nk=make.keywords["nk"] + late), first, y)
    return simulation_fit(estimator, first, y), right, wrong


def rows() -> Iterator[list]:
    for name in CASES:
        yield [
            name,
            *(" / ".join(f"{each:.0f}" for each in scores(name, forgetting)) for forgetting in FORGETTING),
        ]
