"""Handing a linear system to python-control or scipy."""

from functools import partial
from typing import Any

import numpy as np

System = tuple[np.ndarray, ...]  # (numerator, denominator) for one channel, otherwise (A, B, C, D)


def control_system(system: System, interval: float | bool) -> Any:
    """`interval` is 0 in continuous time, and True for a sample time that is unknown."""
    try:
        import control
    except ImportError as error:
        raise ImportError("to_control needs python-control: pip install 'rls-service[control]'") from error
    return (control.tf if len(system) == 2 else control.ss)(*system, interval)


def scipy_system(system: System, interval: float | bool) -> Any:
    """`interval` is as for `control_system`."""
    from scipy.signal import dlti, lti

    kind = partial(dlti, dt=interval) if interval else lti
    if len(system) != 2:
        return kind(*(part.copy() for part in system))
    # Its constructor drops a numerator's leading terms below 1e-14, which small units or slow poles give.
    numerator, denominator = system
    function = kind([1.0], denominator)
    function.num = numerator / denominator[0]
    return function
