"""Test inputs for identification, and a measure of how much an input can reveal."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rls_service.arrays import numbers
from rls_service.checks import positive, whole_number

MAX_SAMPLES = 100_000_000
_CLIPPING_ROUNDS = 300


def m_sequence(bits: int, samples: int | None = None, *, amplitude: float = 1.0, hold: int = 1) -> np.ndarray:
    """A maximum-length sequence of ±amplitude, each value held for `hold` samples.

    It repeats after hold·(2^bits − 1) samples, which is also the default length.
    """
    from scipy.signal import max_len_seq

    bits, hold = whole_number("bits", bits, 2, 32), whole_number("hold", hold, 1, MAX_SAMPLES)
    length = _length(hold * (2**bits - 1) if samples is None else samples)
    values = max_len_seq(bits, length=math.ceil(length / hold))[0]
    return positive("amplitude", amplitude) * (2.0 * values - 1)[np.arange(length) // hold]


def multisine(
    period: int, harmonics: ArrayLike, *, amplitude: float = 1.0, spectrum: ArrayLike = 1.0, periods: int = 1
) -> np.ndarray:
    """A sum of sines that peaks at `amplitude`, with phases chosen for a low crest factor.

    Harmonic h makes h cycles in `period` samples. `spectrum` gives the harmonics' relative amplitudes.
    """
    period, periods = (
        whole_number("period", period, 3, MAX_SAMPLES),
        whole_number("periods", periods, 1, MAX_SAMPLES),
    )
    _length(period * periods)
    peak = positive("amplitude", amplitude)
    lines = np.array([whole_number("a harmonic", h, 1, (period - 1) // 2) for h in np.ravel(harmonics)])
    if not len(lines) or len(set(lines)) < len(lines):
        raise ValueError("harmonics must hold at least one number, and none twice")
    sizes = numbers(spectrum, "spectrum")
    if sizes.shape not in ((), lines.shape) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise ValueError("spectrum must hold one positive number per harmonic")
    order = np.argsort(lines)
    lines, sizes = lines[order], np.broadcast_to(sizes / sizes.max(), lines.shape)[order]

    def wave(phases: np.ndarray, samples: int) -> np.ndarray:
        transform = np.zeros(samples // 2 + 1, complex)
        transform[lines] = sizes * np.exp(1j * phases)
        return np.fft.irfft(transform, samples)

    # From Schroeder's phases, clip the peaks and restore the spectrum, over and over.
    power = sizes**2 / (sizes**2).sum()
    phases = best = -2 * np.pi * (np.cumsum(np.cumsum(power)) - np.cumsum(power))
    grid, lowest = min(period, 32 * int(lines[-1])), math.inf
    for level in np.linspace(0.75, 0.98, _CLIPPING_ROUNDS):
        signal = wave(phases, grid)
        top = np.abs(signal).max()
        if top < lowest:
            best, lowest = phases, top
        phases = np.angle(np.fft.rfft(np.clip(signal, -level * top, level * top))[lines])
    signal = wave(best, period)
    return np.tile(signal / np.abs(signal).max() * peak, periods)


def white_noise(
    samples: int, *, std: float = 1.0, distribution: str = "normal", seed: Any = None
) -> np.ndarray:
    """Independent samples of zero mean: "normal", "uniform" (within ±√3 std) or "binary" (±std)."""
    length, scale, rng = _length(samples), positive("std", std), np.random.default_rng(seed)
    match distribution:
        case "normal":
            return rng.normal(0.0, scale, length)
        case "uniform":
            return math.sqrt(3) * rng.uniform(-scale, scale, length)
        case "binary":
            return rng.choice([-scale, scale], length)
    raise ValueError(f'distribution must be "normal", "uniform" or "binary", not {distribution!r}')


def crest_factor(signal: ArrayLike) -> float:
    """The peak over the root mean square: 1 for a binary signal, √2 for a sine."""
    values = np.abs(numbers(signal, "signal"))
    if values.ndim != 1 or not (values.any() and np.isfinite(values).all()):
        raise ValueError("signal must be a vector of finite numbers, not all zero")
    return float(np.mean(np.square(values / values.max())) ** -0.5)


def excitation_order(u: ArrayLike, max_order: int = 50, *, tolerance: float = 1e-6) -> int:
    """The order of persistent excitation: how many successive lags of u are linearly independent.

    Several inputs, as columns, are judged together. A combination of lags counts if its size exceeds
    `tolerance` times the input's standard deviation, so raise that above the noise of a measured u.
    The answer is at most `max_order`, and at most what the record is long enough to show.
    """
    given = numbers(u, "u", flags=True)
    if given.ndim not in (1, 2) or not given.size:
        raise ValueError(f"u must be a vector or have one row per sample, not shape {given.shape}")
    values = given.reshape(len(given), -1)
    present = np.isfinite(values).all(axis=1)
    if not present.any():
        raise ValueError("u has no complete row")
    threshold, channels = positive("tolerance", tolerance), values.shape[1]
    # The second term keeps the rounding of a constant from counting as variation.
    unit = values[present].std(axis=0) + 1e-13 / threshold * np.abs(values[present]).max(axis=0)
    values = values / np.where(unit > 0, unit, 1.0)

    def excites(order: int) -> bool:
        windows = np.lib.stride_tricks.sliding_window_view(values, order, axis=0).reshape(
            -1, channels * order
        )
        windows = windows[np.isfinite(windows).all(axis=1)]
        enough = len(windows) >= channels * order
        return enough and np.linalg.svdvals(windows)[-1] > threshold * math.sqrt(len(windows))

    orders = range(1, min(whole_number("max_order", max_order, 1, 1000), len(values)) + 1)
    return bisect_left(orders, True, key=lambda order: not excites(order))


def _length(samples: int) -> int:
    return whole_number("the number of samples", samples, 1, MAX_SAMPLES)
