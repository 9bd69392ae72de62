"""The description of sensor fusion: measurements of several channels, each with its noise covariance."""

import math
from typing import Any, ClassVar

from ..arrays import numbers
from ..checks import whole_number
from .options import Spec, checked_covariance

MAX_CHANNELS = 1024


class FusionSpec(Spec, frozen=True, kw_only=True, tag="fusion"):
    n: int
    noise: Any = None  # for measurements that bring none: one variance, one for each channel, or a matrix

    model_fields: ClassVar[tuple[str, ...]] = ("noise",)

    @property
    def parameters(self) -> int:
        return self.n

    def __post_init__(self) -> None:
        self.refuse("fusion", ("noise_variance",), "give the channels' variances as noise")
        self.refuse("fusion", ("window",), "measurements differ in size; use forgetting or memory_seconds")
        self.refuse("fusion", ("reset_above_innovation",), "use reset_on_change, which sees every channel")
        if self.forgetting == "auto":
            raise ValueError('fusion needs a number for forgetting, not "auto"; or use drift')
        if self.noise is not None:
            noise = numbers(self.noise, "noise")
            channels = math.isqrt(noise.size) if noise.squeeze().ndim > 1 else noise.size
            whole_number("the channels of noise", channels, 1, MAX_CHANNELS)
            self.keep("noise", checked_covariance("noise", noise, channels).squeeze())
        super().__post_init__()
