"""An identified model, frozen: what a controller or a report asks of it.

    A(q) y(k) = Σᵢ Bᵢ(q)/Fᵢ(q) uᵢ(k) + products + C(q)/D(q) e(k) + offset

Coefficients run along the first axis in powers of q⁻¹, and B holds its delay as leading zeros.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from rls_service.arrays import numbers
from rls_service.checks import positive, whole_number
from rls_service.model.continuous import ContinuousModel, split_delay, undo_hold
from rls_service.model.difference_equation import DifferenceEquation, Factor, Product, divide
from rls_service.model.systems import System, control_system, scipy_system

FORMAT = 1
_ARRAYS = ("A", "B", "C", "D", "F", "offset")


class Model:
    """A polynomial model. With one output and one input every polynomial is a vector.

    With several inputs, B and F are (lags, inputs). With several outputs, A and C are
    (lags, outputs, outputs), B is (lags, outputs, inputs), and D and F are 1. Without B there is no input.
    """

    outputs: int
    inputs: int
    products: tuple[Product, ...]
    sample_time: float | None
    noise_variance: float | np.ndarray | None
    _a: np.ndarray
    _b: np.ndarray
    _c: np.ndarray
    _d: np.ndarray
    _f: np.ndarray
    _offset: np.ndarray

    def __init__(
        self,
        A: ArrayLike = (1.0,),
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        D: ArrayLike = (1.0,),
        F: ArrayLike | None = None,
        *,
        offset: ArrayLike = 0.0,
        products: Iterable[Any] = (),
        sample_time: float | None = None,
        noise_variance: ArrayLike | None = None,
    ) -> None:
        ny = np.shape(A)[-1] if np.ndim(A) == 3 else 1
        a = _polynomial("A", A, ny, ny, np.eye(ny))
        b = _polynomial("B", np.zeros((1, ny, 0)) if B is None else B, ny, None)
        nu = b.shape[2]
        c = _polynomial("C", np.eye(ny)[None] if C is None else C, ny, ny, np.eye(ny))
        d = _polynomial("D", D, 1, 1, 1.0)[:, 0, 0]
        f = _polynomial("F", np.ones((1, nu)) if F is None else F, 1, nu, 1.0)[:, 0]
        terms = tuple(_product(product, ny, nu) for product in products)
        if (ny > 1 or terms) and (len(d) > 1 or len(f) > 1):
            raise ValueError("D and F must be 1 in a model with several outputs or with products")
        level = _frozen("offset", offset)
        if level.shape not in ((), (ny,)):
            raise ValueError(f"offset must be one number per output, not of shape {level.shape}")
        self.__dict__.update(_a=a, _b=b, _c=c, _d=d, _f=f, _offset=np.broadcast_to(level, ny))
        self.__dict__.update(outputs=ny, inputs=nu, products=terms)
        self.__dict__.update(
            sample_time=None if sample_time is None else positive("sample_time", sample_time),
            noise_variance=_variance(noise_variance, ny),
        )

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a Model is immutable: cannot change {name}")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((*self._a.flat, *self._b.flat))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        fields = self.to_dict()
        del fields["format"]
        shown = (f"{name}={value}" for name, value in fields.items() if value not in (None, [], [1.0], 0.0))
        return f"Model({', '.join(shown)})"

    @property
    def A(self) -> np.ndarray:
        return self._a[:, 0, 0] if self.outputs == 1 else self._a

    @property
    def B(self) -> np.ndarray:
        return self._per_channel(self._b)

    @property
    def C(self) -> np.ndarray:
        return self._c[:, 0, 0] if self.outputs == 1 else self._c

    @property
    def D(self) -> np.ndarray:
        return self._d

    @property
    def F(self) -> np.ndarray:
        return self._f[:, 0] if self.inputs == 1 else self._f

    @property
    def offset(self) -> float | np.ndarray:
        return float(self._offset[0]) if self.outputs == 1 else self._offset

    @property
    def poles(self) -> np.ndarray:
        """The poles in z from u to y, including those that a delay puts at the origin."""
        denominator, _ = self._fraction("poles")
        moving = self._moving_poles()
        return np.concatenate([moving, np.zeros((len(denominator) - 1) * self.outputs - len(moving))])

    @property
    def zeros(self) -> np.ndarray:
        """The zeros in z of a model with one input and one output. For others see `channel`."""
        _, numerator = self._fraction("zeros")
        if self.inputs and (self.outputs, self.inputs) != (1, 1):
            raise ValueError("zeros belong to one input and output: use model.channel(output, input).zeros")
        return np.roots(numerator.ravel()).astype(complex)

    @property
    def stable(self) -> bool:
        """Whether every pole is inside the unit circle by more than rounding."""
        self._require_linear("stability test")
        return bool((np.abs(self._moving_poles()) < 1 - 1e-12).all())

    @property
    def dc_gain(self) -> Any:
        """The steady change in y per unit of u: a float, (inputs,) or (outputs, inputs)."""
        gain = self.frequency_response(0.0).real
        return gain if np.ndim(gain) else float(gain)

    def frequency_response(self, omega: ArrayLike) -> np.ndarray:
        """G(e^(jωT)) at `omega` in rad/s, or rad/sample without a sample time. Infinite at a pole."""
        self._require_linear("frequency response")
        angle = numbers(omega, "omega") * (self.sample_time or 1.0)
        shift = np.exp(-1j * angle.ravel())
        a, b, f = (np.tensordot(np.vander(shift, len(p), True), p, 1) for p in (self._a, self._b, self._f))
        regular = np.linalg.slogdet(a).sign != 0
        gain = np.full(b.shape, np.inf, dtype=complex)
        gain[regular] = np.linalg.solve(a[regular], b[regular])
        finite = regular[:, None, None] & (f[:, None] != 0)
        gain = self._per_channel(np.divide(gain, f[:, None], out=np.full_like(gain, np.inf), where=finite))
        return gain.reshape(angle.shape + gain.shape[1:])

    def channel(self, output: int = 0, input: int = 0) -> "Model":
        """The noise-free model from one input to one output, both counted from 0."""
        self._require_linear("transfer function")
        if not (0 <= output < self.outputs and 0 <= input < self.inputs):
            raise ValueError(
                f"no channel ({output}, {input}) among {self.outputs} outputs and {self.inputs} inputs"
            )
        if self.outputs == 1:
            b, f = (np.trim_zeros(p, "b") for p in (self._b[:, 0, input], self._f[:, input]))
            return Model(self.A, b if len(b) else [0.0], F=f, sample_time=self.sample_time)
        # G = adj(A) B / det A, so the numerator is the start of det A times the impulse response.
        determinant = np.atleast_1d(np.poly(self._moving_poles()).real)
        length = (len(self._a) - 1) * (self.outputs - 1) + len(self._b)
        impulse = divide(self._a, _padded(self._b, length)[:, :, input])[:, output]
        return Model(determinant, np.convolve(determinant, impulse)[:length], sample_time=self.sample_time)

    def noise_model(self) -> "Model":
        """The model from e to y, C/(A D), with e as its input."""
        self._require_linear("noise model")
        return Model(_times(self._d, self._a), self._c, sample_time=self.sample_time)

    def simulate(
        self, u: ArrayLike | None, *, noise: ArrayLike | None = None, y0: ArrayLike | None = None
    ) -> np.ndarray:
        """The response to `u`, and to the white `noise` e if given.

        It starts from rest, or continues `y0`: the outputs measured during the first rows of `u`. That is
        also how to forecast. A model with no input takes `u=None` and its length from `noise`.
        """
        if u is None and noise is None:
            raise ValueError("simulate needs u, or noise for a model with no input")
        e = None if noise is None else _signal("noise", noise, self.outputs)
        inputs = self._inputs(u, None if e is None else len(e), "noise")
        start = np.zeros((0, self.outputs)) if y0 is None else _signal("y0", y0, self.outputs)
        if len(start) > len(inputs):
            raise ValueError(f"y0 has {len(start)} samples, more than the {len(inputs)} to simulate")
        if e is None:
            e = np.zeros((len(inputs), self.outputs))
        return self._as_outputs(self.equation.simulate(inputs, e, start))

    def predict(self, u: ArrayLike | None, y: ArrayLike, steps: int = 1) -> np.ndarray:
        """ŷ(k | k − steps) for each k of a record. NaN until the lags are real samples, also after a gap."""
        steps = whole_number("steps", steps, 1)
        outputs = _signal("y", y, self.outputs)
        return self._as_outputs(self.equation.predict(self._inputs(u, len(outputs), "y"), outputs, steps))

    def residuals(self, u: ArrayLike | None, y: ArrayLike) -> np.ndarray:
        """The one-step prediction errors e(k) over a record."""
        outputs = _signal("y", y, self.outputs)
        return self._as_outputs(self.equation.residuals(self._inputs(u, len(outputs), "y"), outputs))

    def to_control(self) -> Any:
        """A python-control `TransferFunction` from u to y, or a `StateSpace` for several channels."""
        return control_system(self._system(), self.sample_time or True)

    def to_scipy(self) -> Any:
        """A `scipy.signal.dlti` from u to y: a transfer function, or state space for several channels."""
        return scipy_system(self._system(), self.sample_time or True)

    def to_continuous(self) -> ContinuousModel:
        """The plant from u to y that gives this model behind a zero-order hold, and its dead time."""
        self._require_transfer_function()
        if self.sample_time is None:
            raise ValueError("continuous time needs a sample_time: give it to the estimator or the model")
        a = self._a[: _degree(self._a) + 1]
        orders = [len(a) - 1 + _degree(f) for f in self._f.T]
        delays, rests = zip(*map(split_delay, np.moveaxis(self._b, 2, 0), orders), strict=True)
        b = np.stack([_padded(rest, max(orders) + 1) for rest in rests], axis=2)
        denominator, numerator = Model(a, b, F=self._f)._fraction("transfer function")
        length = len(a) + sum(map(_degree, self._f.T))  # what follows is padding
        discrete = _observer_form(numerator[:length], denominator[:length])
        return undo_hold(discrete, list(delays), self.sample_time)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON or MessagePack, which `from_dict` takes."""
        return {
            "format": FORMAT,
            **{name: np.asarray(getattr(self, name)).tolist() for name in _ARRAYS},
            "products": [[[list(factor) for factor in factors], list(c)] for factors, c in self.products],
            "sample_time": self.sample_time,
            "noise_variance": np.asarray(self.noise_variance).tolist(),
        }

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> "Model":
        fields = dict(values)
        if (found := fields.pop("format", None)) != FORMAT:
            raise ValueError(f"the model's format is {found!r}, and this version reads format {FORMAT}")
        return Model(**fields)

    @cached_property
    def equation(self) -> DifferenceEquation:
        """The same model with D and F multiplied out."""
        common, numerator = self._over_common_f()
        both = np.convolve(common, self._d)
        return DifferenceEquation(
            on_y=_times(both, self._a),
            on_u=_times(self._d, numerator),
            on_e=_times(common, self._c),
            on_one=_times(both, self._offset[None, :, None]),
            products=self.products,
        )

    def _over_common_f(self) -> tuple[np.ndarray, np.ndarray]:
        """Σ Bᵢ/Fᵢ as one numerator over the product of the Fᵢ."""
        each = [np.trim_zeros(f, "b") for f in self._f.T]
        common = reduce(np.convolve, each, np.ones(1))
        if len(common) == 1:
            return common, self._b
        others = (reduce(np.convolve, each[:i] + each[i + 1 :], np.ones(1)) for i in range(self.inputs))
        columns = [_times(other, self._b[:, :, i]) for i, other in enumerate(others)]
        length = max(map(len, columns))
        return common, np.stack([_padded(column, length) for column in columns], axis=2)

    def _fraction(self, wanted: str) -> tuple[np.ndarray, np.ndarray]:
        """G's denominator and numerator at equal length, so that they read as polynomials in z."""
        self._require_linear(wanted)
        common, numerator = self._over_common_f()
        denominator = _times(common, self._a)
        length = max(len(denominator), len(numerator))
        return _padded(denominator, length), _padded(numerator, length)

    def _moving_poles(self) -> np.ndarray:
        roots = [np.roots(np.trim_zeros(f, "b")) for f in self._f.T]
        return np.concatenate([np.linalg.eigvals(_companion(self._a)), *roots]).astype(complex)

    def _system(self) -> System:
        """(numerator, denominator) in z for one channel, otherwise the observer form (A, B, C, D)."""
        self._require_transfer_function()
        denominator, numerator = self._fraction("transfer function")
        if (self.outputs, self.inputs) == (1, 1):
            return numerator.ravel()[np.argmax(numerator != 0) :].copy(), denominator.ravel()
        return _observer_form(numerator, denominator)

    def _require_transfer_function(self) -> None:
        self._require_linear("transfer function")
        if not self.inputs:
            raise ValueError("this model has no input: convert model.noise_model() instead")

    def _require_linear(self, wanted: str) -> None:
        if self.products:
            raise ValueError(f"a model with nonlinear terms has no {wanted}: simulate it instead")

    def _inputs(self, u: ArrayLike | None, samples: int | None, beside: str) -> np.ndarray:
        if u is None and self.inputs:
            raise ValueError(f"u is needed: the model has {self.inputs} input(s)")
        inputs = np.zeros((samples or 0, 0)) if u is None else _signal("u", u, self.inputs)
        if samples is not None and len(inputs) != samples:
            raise ValueError(f"u has {len(inputs)} samples and {beside} has {samples}")
        return inputs

    def _as_outputs(self, signal: np.ndarray) -> np.ndarray:
        return signal[:, 0] if self.outputs == 1 else signal

    def _per_channel(self, stack: np.ndarray) -> np.ndarray:
        if self.outputs > 1:
            return stack
        return stack[:, 0, 0] if self.inputs == 1 else stack[:, 0]


def _frozen(name: str, values: ArrayLike) -> np.ndarray:
    array = numbers(values, name).copy()
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    array.flags.writeable = False
    return array


def _polynomial(
    name: str, values: ArrayLike, rows: int, columns: int | None, leading: ArrayLike | None = None
) -> np.ndarray:
    given = array = _frozen(name, values)
    while rows == 1 and array.ndim in (1, 2):
        array = array[:, None]
    if array.ndim != 3 or not len(array) or array.shape[1] != rows or columns not in (None, array.shape[2]):
        wanted = "inputs" if columns is None else columns
        raise ValueError(f"{name} must have shape (lags, {rows}, {wanted}), not {given.shape}")
    if leading is not None and (array[0] != leading).any():
        raise ValueError(f"{name} must start with {'1' if rows == 1 else 'the identity matrix'}")
    return array


def _product(product: Any, outputs: int, inputs: int) -> Product:
    factors = tuple(Factor(*factor) for factor in product[0])
    coefficients = _frozen("a product's coefficient", product[1]).ravel()
    channels = {"y": outputs, "u": inputs}
    known = all(
        0 <= channel < channels.get(signal, 0) and lag >= (signal == "y") for signal, channel, lag in factors
    )
    if not (factors and known and len(coefficients) == outputs):
        raise ValueError(f"a product needs lags of y and u, and one coefficient per output, not {product!r}")
    return Product(factors, tuple(coefficients.tolist()))


def _variance(values: ArrayLike | None, outputs: int) -> float | np.ndarray | None:
    """A number, one per output, or their covariance. An estimator that cannot tell yet gives NaN: unknown."""
    if values is None or not np.isfinite(values).all():
        return None
    array = _frozen("noise_variance", values)
    if array.shape not in ((), (outputs,), (outputs, outputs)):
        raise ValueError(f"noise_variance of shape {array.shape} does not suit {outputs} output(s)")
    if ((array.diagonal() if array.ndim == 2 else array) < 0).any():
        raise ValueError("noise_variance must not be negative")
    return array.item() if array.size == 1 else array


def _signal(name: str, values: ArrayLike, channels: int) -> np.ndarray:
    given = numbers(values, name, flags=True)
    array = given[:, None] if given.ndim == 1 else given
    if array.ndim != 2 or array.shape[1] != channels:
        raise ValueError(f"{name} must have shape (samples, {channels}), not {given.shape}")
    return np.where(np.isfinite(array), array, np.nan)


def _padded(polynomial: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([polynomial, np.zeros((length - len(polynomial), *polynomial.shape[1:]))])


def _times(scalar: np.ndarray, polynomial: np.ndarray) -> np.ndarray:
    out = np.zeros((len(scalar) + len(polynomial) - 1, *polynomial.shape[1:]))
    for lag, coefficient in enumerate(scalar):
        out[lag : lag + len(polynomial)] += coefficient * polynomial
    return out


def _degree(polynomial: np.ndarray) -> int:
    """That of one which starts with 1."""
    return int(np.nonzero(polynomial)[0].max())


def _observer_form(numerator: np.ndarray, denominator: np.ndarray) -> System:
    _, outputs, inputs = numerator.shape
    transition = _companion(denominator)
    drive = (numerator[1:] - denominator[1:] @ numerator[0]).reshape(-1, inputs)
    return transition, drive, np.eye(outputs, len(transition)), numerator[0]


def _companion(polynomial: np.ndarray) -> np.ndarray:
    size = polynomial.shape[1]
    matrix = np.eye((len(polynomial) - 1) * size, k=size)
    if len(matrix):
        matrix[:, :size] = -polynomial[1:].reshape(-1, size)
    return matrix
