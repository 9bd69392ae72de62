"""Readers for NIST's Statistical Reference Datasets, whose headers hold certified answers."""

import re

import numpy as np

from rigs import DATA

LINEAR = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]


def _read(relative, parameter_line):
    lines = (DATA / relative).read_text().splitlines()
    found = [match.groups() for line in lines[:60] if (match := re.match(parameter_line, line))]
    table = np.array([[index, *values.split()] for index, values in found], dtype=float)
    data = np.loadtxt(lines[60:])
    return data[:, 1:], data[:, 0], table


def linear_problem(name):
    """X, y, the certified θ and its standard deviations. Columns are in NIST's order: the intercept first."""
    x, y, table = _read(f"nist_linear/{name}.dat", r"\s*B(\d+)\s+(\S+\s+\S+)\s*$")
    powers, theta, deviations = table.T
    X = x**powers if x.shape[1] == 1 else np.column_stack([np.ones(len(y)), x])
    return X, y, theta, deviations


def nonlinear_problem(name):
    """x, y, the two starts, the certified θ and its standard deviations. Nelson models log y."""
    x, y, table = _read(f"nist_nonlinear/{name}.dat", r"\s*b(\d+)\s*=(.*)")
    return x.squeeze(), np.log(y) if name == "Nelson" else y, table.T[1:3], table[:, 3], table[:, 4]


def digits(estimate, certified):
    """The correct digits of the worst entry, at most 15. Against a zero the error is absolute."""
    certified = np.asarray(certified)
    error = np.abs(estimate - certified) / np.where(certified == 0, 1, np.abs(certified))
    return float(-np.log10(np.maximum(np.max(error), 1e-15)))


def _saturating(x, b):
    return b[0] * (1 - np.exp(-b[1] * x))


def _chwirut(x, b):
    return np.exp(-b[0] * x) / (b[1] + b[2] * x)


def _gauss(x, b):
    return b[0] * np.exp(-b[1] * x) + sum(b[i] * np.exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))


def _lanczos(x, b):
    return sum(b[i] * np.exp(-b[i + 1] * x) for i in (0, 2, 4))


def _rational(x, b):
    top = len(b) // 2 + 1
    return np.polyval(b[:top][::-1], x) / np.polyval([*b[top:][::-1], 1], x)


def _enso(x, b):
    cycles = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * np.cos(2 * np.pi * x / T) + s * np.sin(2 * np.pi * x / T) for T, c, s in cycles)


NONLINEAR = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": _saturating,
    "Chwirut1": _chwirut,
    "Chwirut2": _chwirut,
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": _enso,
    "Eckerle4": lambda x, b: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    **{f"Gauss{i}": _gauss for i in (1, 2, 3)},
    "Hahn1": _rational,
    "Kirby2": _rational,
    **{f"Lanczos{i}": _lanczos for i in (1, 2, 3)},
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * np.exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Misra1a": _saturating,
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[:, 0] * np.exp(-b[2] * x[:, 1]),
    "Rat42": lambda x, b: b[0] / (1 + np.exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
    "Thurber": _rational,
}
