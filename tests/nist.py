"""NIST's problems for tests, which are skipped where the public data are absent."""

from rigs import nist
from rigs.nist import LINEAR, NONLINEAR, digits
from tests.public_data import require_data

__all__ = ["LINEAR", "NONLINEAR", "digits", "linear_problem", "nonlinear_problem"]


def linear_problem(name):
    require_data()
    return nist.linear_problem(name)


def nonlinear_problem(name):
    require_data()
    return nist.nonlinear_problem(name)
