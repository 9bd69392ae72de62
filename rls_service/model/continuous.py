"""The plant in continuous time whose samples, behind a zero-order hold, are those of a discrete model."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from rls_service.model.systems import System, control_system, scipy_system

_AT_ORIGIN = 1e-12
_ON_AXIS = 1e-3  # radians: rounding splits a pole of multiplicity m by about 10^(−16/m)
_ROUND_TRIP = 1e-8  # the error that sampling the result again may show, relative to the model
_NEGLIGIBLE = 1e-9  # a numerator's leading term, beside its largest, up to the sampling frequency


@dataclass(frozen=True, eq=False)
class ContinuousModel:
    """G(s)·exp(−s·dead_time), in seconds. `dead_time` is a float, or one for each of several inputs."""

    _system: System
    poles: np.ndarray
    dead_time: Any

    def to_control(self) -> Any:
        """G(s), without the dead time: a `TransferFunction`, or a `StateSpace` for several channels."""
        return control_system(self._system, 0)

    def to_scipy(self) -> Any:
        """The same as a `scipy.signal.lti`."""
        return scipy_system(self._system, 0)

    def __repr__(self) -> str:
        return (
            f"ContinuousModel(poles={self.poles.tolist()}, dead_time={np.asarray(self.dead_time).tolist()})"
        )


def split_delay(numerator: np.ndarray, order: int) -> tuple[int, np.ndarray]:
    """One input's whole samples of dead time, and the rest of its numerator over a denominator of `order`.

    The hold accounts for one sample of the delay, unless the numerator then needs a direct term.
    """
    lags = np.flatnonzero(numerator.any(axis=1))
    first, last = (int(lags[0]), int(lags[-1])) if len(lags) else (0, 0)
    if last - first > order:
        raise ValueError(
            f"the model has no equivalent in continuous time: B has {last - first + 1} coefficients for"
            f" {order} pole(s), which puts a pole at z = 0. Lower nb to at most {order + 1}, or add poles"
        )
    delay = max(first - 1, last - order, 0)
    rest = np.zeros((order + 1, numerator.shape[1]))
    rest[: last + 1 - delay] = numerator[delay : last + 1]
    return delay, rest


def undo_hold(discrete: System, delays: list[int], sample_time: float) -> ContinuousModel:
    """From (A, B, C, D) in discrete time, and each input's dead time in samples."""
    transition, drive, output, direct = discrete
    poles = np.linalg.eigvals(transition).astype(complex)
    _check_poles(poles)
    rates, pushes = _logarithm(transition, drive)
    system: System = (rates / sample_time, pushes / sample_time, output, direct)
    if direct.shape == (1, 1):
        system = _transfer_function(rates, pushes, output, direct, sample_time)
    dead_times = np.array(delays) * sample_time
    return ContinuousModel(
        system, np.log(poles) / sample_time, dead_times if len(delays) > 1 else float(dead_times[0])
    )


def _check_poles(poles: np.ndarray) -> None:
    for pole in poles:
        if abs(pole) < _AT_ORIGIN or np.pi - abs(np.angle(pole)) < _ON_AXIS:
            place = "0" if abs(pole) < _AT_ORIGIN else f"{pole.real:.4g}, on the negative real axis"
            raise ValueError(
                f"the model has no equivalent in continuous time: it has a pole at z = {place}."
                " Lower its order, or sample faster"
            )


def _logarithm(transition: np.ndarray, drive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A and B with a sample as the unit of time, from exp([A B; 0 0]) = [transition drive; 0 I].

    This form needs no inverse and no eigenvectors, so it holds for integrators and repeated poles.
    """
    from scipy.linalg import expm, logm

    states, inputs = drive.shape
    sizes = np.abs(drive).max(axis=0, initial=0.0)
    sizes[sizes == 0] = 1.0
    held = np.block([[transition, drive / sizes], [np.zeros((inputs, states)), np.eye(inputs)]])
    with warnings.catch_warnings(action="ignore"):  # its accuracy is checked here
        rates = logm(held).real
    if not np.abs(expm(rates) - held).max() <= _ROUND_TRIP * np.abs(held).max():
        raise ValueError(
            "the model's equivalent in continuous time is lost in rounding: its poles are too many, or too"
            " near z = 0 or the negative real axis. Lower its order"
        )
    return rates[:states, :states], rates[:states, states:] * sizes


def _transfer_function(
    rates: np.ndarray, pushes: np.ndarray, output: np.ndarray, direct: np.ndarray, sample_time: float
) -> System:
    """The numerator is the start of the denominator times the Markov parameters D, CB, CAB, ..."""
    denominator = np.atleast_1d(np.poly(np.linalg.eigvals(rates)).real)
    markov = [direct.item()]
    for _ in rates:
        markov.append((output @ pushes).item())
        pushes = rates @ pushes
    numerator = np.convolve(denominator, markov)[: len(markov)]
    first = np.argmax(np.abs(numerator) > _NEGLIGIBLE * np.abs(numerator).max()) if numerator.any() else -1
    in_seconds = sample_time ** -np.arange(len(markov))
    return (numerator * in_seconds)[first:], denominator * in_seconds
