"""Refusing a formula's request whose arrays would far outgrow its frame, before any of them is made."""

from typing import Any

import numpy as np

from rls_service.arrays import PACKED, numbers
from rls_service.language.expression import in_order
from rls_service.protocol import Code, ServiceError
from rls_service.protocol.requests import Predict, Run
from rls_service.server.engine.registry import Entry

_MOST_BYTES = 256 * 1024 * 1024


def check_block(entry: Entry, request: Run, size: int) -> int:
    """Returns its bytes, once a signal that a bank's members share is copied for each."""
    signals, width = (request.signals or {}).values(), entry.declared.count or 1
    if request.members is not None:
        width = max(1, numbers(request.members, "members").size)
    spread = 8 * width * len(signals) * max(_rows_in(each, width) for each in signals)
    if spread > max(_MOST_BYTES, 8 * size):
        raise _refusal(f"with its shared signals copied for {width:,} members, this block has", spread)
    return spread


def check_prediction(entry: Entry, request: Predict) -> None:
    """Each of the formula's operations and slopes is an array, with a value for every row and member."""
    width, rows = entry.declared.count or 1, 1
    for name, signal in (request.signals or {}).items():
        if signal is not None and numbers(signal, f"the signal {name!r}").size != width:
            rows = max(rows, _rows_in(signal, width))
    if rows > 1:
        equation = entry.estimator.spec.equation
        arrays = len(in_order([equation.residual, *equation.slopes])) + len(equation.slopes)
        if (spread := 8 * rows * width * arrays) > _MOST_BYTES:
            raise _refusal(f"predicting {rows:,} rows of {entry.name} takes", spread)


def _rows_in(signal: Any, width: int) -> int:
    if isinstance(signal, PACKED):
        return (len(signal) // 8 if type(signal) is bytes else len(signal)) // width
    return len(signal) if type(signal) is list or np.ndim(signal) else 1


def _refusal(subject: str, spread: int) -> ServiceError:
    return ServiceError(
        Code.LIMIT, f"{subject} {spread:,} bytes, and the limit is {_MOST_BYTES:,}: send fewer rows at a time"
    )
