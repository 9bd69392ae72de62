"""Polynomial fits, solved in a Chebyshev basis on the data's own range to stay well conditioned."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from rls_service.arrays import numbers
from rls_service.checks import whole_number
from rls_service.offline.arrays import columns, complete, row_weights
from rls_service.offline.linear import LinearFit, lstsq
from rls_service.offline.triangle import standard_errors

MAX_DEGREE = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class PolynomialFit(LinearFit):
    """θ holds the powers of x from the highest down, as `numpy.polyval` takes them."""

    domain: tuple[float, float]
    chebyshev: np.ndarray = field(repr=False)  # the same polynomial over `domain`, lowest order first

    def predict(self, X: Any) -> np.ndarray:
        """The polynomial at X, from the Chebyshev form: far from the origin, the powers would cancel."""
        unit = _to_unit(numbers(X, "x"), self.domain)
        values = chebyshev.chebval(unit, self.chebyshev.T)
        return values if self.theta.ndim == 1 else np.moveaxis(values, 0, -1)


def polyfit(x: Any, y: Any, degree: int, weights: Any = None) -> PolynomialFit:
    """The least-squares polynomial of `degree` through (x, y), with `weights` as in `lstsq`."""
    degree = whole_number("degree", degree, 0, MAX_DEGREE)
    outputs = columns("y", y).values
    abscissa = columns("x", x, len(outputs))
    if len(abscissa.names) != 1:
        raise ValueError(f"x must be one column, not {len(abscissa.names)}")
    used = complete(abscissa.values, outputs) & (row_weights(weights, len(outputs)) > 0)
    sites = np.unique(abscissa.values[used])
    if len(sites) <= degree:
        raise ValueError(
            f"degree {degree} needs {degree + 1} different values of x, and there are {len(sites)}"
        )
    domain = (float(sites[0]), float(sites[-1])) if degree else (-1.0, 1.0)
    with np.errstate(invalid="ignore"):
        basis = chebyshev.chebvander(_to_unit(abscissa.values[:, 0], domain), degree)
    fit = lstsq(basis, y, weights)
    if fit.dependent:
        raise ValueError(f"the values of x lie too close together for degree {degree}: lower it")

    to_powers = np.zeros((degree + 1, degree + 1))
    for order in range(degree + 1):
        powers = Chebyshev.basis(order, domain).convert(kind=Polynomial).coef
        to_powers[degree + 1 - len(powers) :, order] = powers[::-1]
    covariance = to_powers @ fit.covariance @ to_powers.T
    name = abscissa.names[0]
    in_powers = {
        "theta": fit.theta @ to_powers.T,
        "covariance": covariance,
        "stderr": standard_errors(covariance, np.zeros(degree + 1, bool)),
        "P": to_powers @ fit.P @ to_powers.T,
        "names": (*(f"{name}^{power}" if power > 1 else name for power in range(degree, 0, -1)), "intercept"),
        "intercept": True,
    }
    return PolynomialFit(**vars(fit) | in_powers, domain=domain, chebyshev=fit.theta)


def _to_unit(x: np.ndarray, domain: tuple[float, float]) -> np.ndarray:
    """Subtracting before scaling keeps the digits of an x such as Unix time; numpy's `mapdomain` does not."""
    return 2 * (x - domain[0]) / (domain[1] - domain[0]) - 1
