"""A mass with friction: as a formula, as a simulated record, and as the EMPS benchmark."""

import numpy as np
from scipy.io import loadmat

FORMULA = "force = M*d(q, 2) + Fv*d(q) + Fc*sign(d(q)) + bias"
PARAMETERS = ["M", "Fv", "Fc", "bias"]
AXIS = {"formula": FORMULA, "parameters": PARAMETERS, "sample_time": 0.001, "bandwidth": 20}
TRUTH = np.array([95.0, 200.0, 20.0, -3.0])
EMPS_PUBLISHED = [95.1089, 203.5034, 20.3935]  # M, Fv and Fc


def simulated(rows=3000, force_noise=1.0, position_noise=0.0, seed=0):
    """Three sines of position, and the force that they take."""
    random, t = np.random.default_rng(seed), 0.001 * np.arange(rows)[:, None]
    rates = 2 * np.pi * np.array([0.7, 1.9, 4.3])
    sizes, angles = 0.2 / rates, rates * t + random.uniform(0, 2 * np.pi, 3)
    q, speed = np.sin(angles) @ sizes, np.cos(angles) @ (sizes * rates)
    terms = [-np.sin(angles) @ (sizes * rates**2), speed, np.sign(speed), np.ones(rows)]
    force = TRUTH @ terms + force_noise * random.normal(size=rows)
    return {"force": force, "q": q + position_noise * random.normal(size=rows)}


def emps(path):
    """The raw position and force of DATA_EMPS.mat."""
    record = loadmat(path, simplify_cells=True)
    return {"force": record["gtau"] * record["vir"], "q": record["qm"]}


def samples(table):
    """A table's rows, each as a dict."""
    columns = (np.asarray(column).tolist() for column in table.values())
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
