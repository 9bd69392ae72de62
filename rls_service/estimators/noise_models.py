"""Estimators with a model of the noise, or of the noise-free output."""

from typing import Any

from .dynamic import DynamicEstimator


class ELS(DynamicEstimator, model="els"):
    """Extended least squares for A(q)y(k) = B(q)u(k − nk) + C(q)e(k) + offset. θ = [a, b, c, offset].

    It takes several `outputs`, but converges only if 1/C − ½ is positive real. `ARMAX` needs no such thing.
    """

    def __init__(self, na: int, nb: Any, nc: int, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nc=nc, nk=nk, **options)


class ARMAX(DynamicEstimator, model="armax"):
    """Maximum likelihood for A(q)y(k) = B(q)u(k − nk) + C(q)e(k) + offset. θ = [a, b, c, offset]."""

    def __init__(self, na: int, nb: Any, nc: int, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nc=nc, nk=nk, **options)


class GLS(DynamicEstimator, model="gls"):
    """Generalised least squares for A(q)y(k) = B(q)u(k − nk) + e(k)/D(q) + offset. θ = [a, b, d, offset]."""

    def __init__(self, na: int, nb: Any, nd: int, nk: Any = 1, **options: Any) -> None:
        super().__init__(na=na, nb=nb, nd=nd, nk=nk, **options)


class OE(DynamicEstimator, model="oe"):
    """Maximum likelihood for y(k) = B(q)/F(q) u(k − nk) + e(k) + offset. θ = [b, f, offset]."""

    def __init__(self, nb: Any, nf: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(nb=nb, nf=nf, nk=nk, **options)


class BJ(DynamicEstimator, model="bj"):
    """Maximum likelihood for Box and Jenkins' y(k) = B(q)/F(q) u(k − nk) + C(q)/D(q) e(k) + offset.

    The orders come as in MATLAB's `bj`. θ = [b, f, c, d, offset].
    """

    def __init__(self, nb: Any, nc: int, nd: int, nf: Any, nk: Any = 1, **options: Any) -> None:
        super().__init__(nb=nb, nc=nc, nd=nd, nf=nf, nk=nk, **options)
