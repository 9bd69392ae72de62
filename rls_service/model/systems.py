"""Handing a linear system to python-control."""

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
