"""Which lagged signals make up a dynamic model's regressor, and in which order.

    A(q) y(k) = Σᵢ Bᵢ(q)/Fᵢ(q) uᵢ(k − nkᵢ) + products + C(q)/D(q) e(k) + offset

θ = [a, b, products, f, c, d, offset]. The online and the offline regressors are both built from
`Structure.terms`, so that y(k) = φ(k)ᵀθ + e(k) over these signals:

    y, u   the measured outputs and inputs
    x      xᵢ = Bᵢ/Fᵢ uᵢ(k − nkᵢ), the noise-free response to input i
    v      the disturbance A y − Σᵢ xᵢ − offset, which is C/D e
    e      the residual
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rls_service.arrays import numbers
from rls_service.checks import whole_number
from rls_service.model.difference_equation import Factor, Product
from rls_service.model.polynomial import Model

MAX_TERMS = 10_000
MAX_LAG = 100_000
MAX_DEGREE = 10


class Term(NamedTuple):
    """One entry of φ: `sign` times the product of `factors`. The offset has no factors."""

    name: str
    group: str  # a, b, product, f, c, d or offset
    sign: float
    factors: tuple[Factor, ...]


def _order(name: str, value: Any) -> int:
    return whole_number(name, value, 0, MAX_LAG)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _per_input(**orders: Any) -> list[tuple[int, ...]]:
    """Each order as one number per input. A lone number serves every input."""
    lengths = {name: len(value) for name, value in orders.items() if _is_list(value)}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"nb, nk and nf need one entry per input, but {found}")
    inputs = max(lengths.values()) if lengths else min(_order("nb", orders["nb"]), 1)
    return [
        tuple(_order(name, each) for each in value) if name in lengths else (_order(name, value),) * inputs
        for name, value in orders.items()
    ]


@dataclass(frozen=True, init=False)
class Structure:
    """The orders of a polynomial model.

    `nb`, `nk` and `nf` hold one number per input; `nb=0` means no input. With several `outputs`, θ is
    (outputs, n) and all rows share one φ, whose lags run channel by channel. A `degree` above 1 adds
    every product of up to that many of the y and u lags.
    """

    na: int
    nb: tuple[int, ...]
    nk: tuple[int, ...]
    nc: int
    nd: int
    nf: tuple[int, ...]
    offset: bool
    outputs: int
    degree: int

    def __init__(
        self,
        na: int = 0,
        nb: int | Sequence[int] = 0,
        nk: int | Sequence[int] = 1,
        nc: int = 0,
        nd: int = 0,
        nf: int | Sequence[int] = 0,
        offset: bool = False,
        outputs: int = 1,
        degree: int = 1,
    ) -> None:
        if not isinstance(offset, bool | np.bool_):
            raise TypeError(f"offset must be true or false, not {offset!r}")
        nb_each, nk_each, nf_each = _per_input(nb=nb, nk=nk, nf=nf)
        if not nb_each and not _is_list(nf) and nf:
            raise ValueError("nf needs an input: give nb of at least 1")
        self.__dict__.update(
            na=_order("na", na),
            nb=nb_each,
            nk=nk_each,
            nc=_order("nc", nc),
            nd=_order("nd", nd),
            nf=nf_each,
            offset=bool(offset),
            outputs=whole_number("outputs", outputs, 1, MAX_TERMS),
            degree=whole_number("degree", degree, 1, MAX_DEGREE),
        )
        self._check()

    def _check(self) -> None:
        if any(nf and not nb for nb, nf in zip(self.nb, self.nf, strict=True)):
            raise ValueError("nf must be 0 for an input whose nb is 0")
        if self.nd or any(self.nf):
            if self.outputs > 1:
                raise ValueError("nd and nf need a single output: fit each output on its own")
            if self.degree > 1:
                raise ValueError("a degree above 1 cannot be combined with nd or nf")
        if self.n == self.offset:
            raise ValueError("the model has no lags: give na, nb or nc of at least 1")
        if self.n > MAX_TERMS:
            raise ValueError(f"these orders give {self.n} parameters, and the limit is {MAX_TERMS}")

    @property
    def inputs(self) -> int:
        return len(self.nb)

    @property
    def n(self) -> int:
        """The length of φ."""
        lags = self.na * self.outputs + sum(self.nb)
        monomials = math.comb(lags + self.degree, self.degree) - 1
        return monomials + sum(self.nf) + self.nc * self.outputs + self.nd + self.offset

    @property
    def is_regression(self) -> bool:
        """Whether φ holds only measured signals, so that plain least squares fits it."""
        return not (self.nc or self.nd or any(self.nf))

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The entries of φ, in θ's order."""
        ny, inputs = self.outputs, self.inputs
        a = _lag_terms("a", -1.0, "y", [1] * ny, [self.na] * ny)
        b = _lag_terms("b", 1.0, "u", self.nk, self.nb)
        products = [
            Term("*".join(map(self._factor_name, factors)), "product", 1.0, factors)
            for degree in range(2, self.degree + 1)
            for factors in combinations_with_replacement([term.factors[0] for term in a + b], degree)
        ]
        f = _lag_terms("f", -1.0, "x", [1] * inputs, self.nf)
        c = _lag_terms("c", 1.0, "e", [1] * ny, [self.nc] * ny)
        d = _lag_terms("d", -1.0, "v", [1], [self.nd])
        offset = [Term("offset", "offset", 1.0, ())] * self.offset
        return tuple(a + b + products + f + c + d + offset)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """a1, a2, b1, ...; with several channels a1_y2, b1_u2, ...; products such as y(k-1)*u(k-2)."""
        return tuple(term.name for term in self.terms)

    @cached_property
    def max_lag(self) -> int:
        """How many past samples φ reaches back."""
        return max(factor.lag for term in self.terms for factor in term.factors)

    def positions(self, group: str, channel: int | None = None) -> list[int]:
        """Where in θ a group's parameters are, optionally only those of one input or output channel."""
        return [
            index
            for index, term in enumerate(self.terms)
            if term.group == group and (channel is None or term.factors[0].channel == channel)
        ]

    def model(
        self, theta: ArrayLike, sample_time: float | None = None, noise_variance: ArrayLike | None = None
    ) -> Model:
        """The model that `theta`, of shape (n,) or (outputs, n), stands for."""
        ny = self.outputs
        rows = numbers(theta, "theta")
        if rows.shape != (ny, self.n) and (ny > 1 or rows.shape != (self.n,)):
            wanted = (ny, self.n) if ny > 1 else (self.n,)
            raise ValueError(f"theta must have shape {wanted}, not {rows.shape}")
        reach = max((nk + nb for nk, nb in zip(self.nk, self.nb, strict=True) if nb), default=1)
        polynomials = {
            "a": _monic(self.na, np.eye(ny)),
            "b": np.zeros((reach, ny, self.inputs)),
            "c": _monic(self.nc, np.eye(ny)),
            "d": _monic(self.nd, np.ones((ny, 1))),
            "f": _monic(max(self.nf, default=0), np.ones((ny, self.inputs))),
        }
        offset, products = np.zeros(ny), []
        for term, column in zip(self.terms, rows.reshape(ny, -1).T, strict=True):
            if term.group == "offset":
                offset = column
            elif term.group == "product":
                products.append(Product(term.factors, tuple(column.tolist())))
            else:
                polynomials[term.group][term.factors[0].lag, :, term.factors[0].channel] = column
        return Model(
            A=polynomials["a"],
            B=polynomials["b"],
            C=polynomials["c"],
            D=polynomials["d"][:, 0, 0],
            F=polynomials["f"][:, 0, :],
            offset=offset,
            products=products,
            sample_time=sample_time,
            noise_variance=noise_variance,
        )

    def _factor_name(self, factor: Factor) -> str:
        channels = self.outputs if factor.signal == "y" else self.inputs
        channel = factor.channel + 1 if channels > 1 else ""
        return f"{factor.signal}{channel}(k{-factor.lag or ''})"


def _lag_terms(
    group: str, sign: float, signal: str, first: Sequence[int], counts: Sequence[int]
) -> list[Term]:
    label = "u" if signal in "ux" else "y"
    return [
        Term(
            f"{group}{index + 1}" + (f"_{label}{channel + 1}" if len(counts) > 1 else ""),
            group,
            sign,
            (Factor(signal, channel, first[channel] + index),),
        )
        for channel, count in enumerate(counts)
        for index in range(count)
    ]


def _monic(order: int, leading: np.ndarray) -> np.ndarray:
    return np.concatenate([leading[None], np.zeros((order, *leading.shape))])
