"""The one filter of a formula with derivatives: a Butterworth low-pass of fourth order."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array

WIDEST, USUAL, NARROWEST = 1 / 4, 1 / 20, 1 / 10_000  # bandwidths, as shares of the sampling rate
LONGEST_BRIDGE = 64
_DAMPINGS = (math.sin(3 * math.pi / 8), math.sin(math.pi / 8))


class Lowpass(NamedTuple):
    """`delay` is that of slow signals, in samples. It is also the time constant of the slowest mode."""

    delay: int

    @classmethod
    def nearest(cls, share: float) -> "Lowpass":
        """For a bandwidth that is this share of the sampling rate. A whole delay can be matched by a lag."""
        return cls(max(1, round(sum(_DAMPINGS) / math.tan(math.pi * share))))

    @property
    def sections(self) -> Array:
        """Two rows of (b₀, b₁, b₂, 1, a₁, a₂), by the bilinear transform."""
        k, rows = sum(_DAMPINGS) / self.delay, []
        for damping in _DAMPINGS:
            row = (
                k * k,
                2 * k * k,
                k * k,
                1 + 2 * damping * k + k * k,
                2 * (k * k - 1),
                1 - 2 * damping * k + k * k,
            )
            rows.append(np.array(row) / row[3])
        return np.array(rows)

    @property
    def longest_bridge(self) -> int:
        """The most missing samples that a straight line may stand for."""
        return min(self.delay // 4, LONGEST_BRIDGE)

    @property
    def stride(self) -> int:
        """The samples over which it averages noise. So far apart, its outputs are nearly independent."""
        return math.ceil(1 / self.noise_share(0))

    def settling(self, order: int) -> int:
        """Samples until its start is below the noise. A high difference begins with a large error."""
        return 8 + math.ceil(self.delay * (2 + max(order - 0.5, 0) * math.log(self.delay)))

    def noise_share(self, order: int) -> float:
        """What it leaves of the power of white noise's central difference of that order."""
        angles = np.geomspace(1e-3 / self.delay, math.pi - 1e-6, 2000)
        passed = 1 / (1 + (np.tan(angles / 2) * self.delay / sum(_DAMPINGS)) ** 8)
        power = np.sin(angles / 2) ** (4 * (order // 2)) * np.sin(angles) ** (2 * (order % 2))
        return float(np.trapezoid(passed * power, angles) / np.trapezoid(power, angles))
