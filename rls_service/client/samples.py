"""Putting a user's arrays into a request, and cutting a block that is too large for one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rls_service.arrays import numbers
from rls_service.client.plans import Message

# Up to here a list is as quick as bin, and it is easier on subscribers in other languages.
_LONGEST_LIST = 32
_NUMBERS = (float, int)


def with_arrays(message: Message, arrays: dict[str, Any]) -> Message:
    """Add each array that is not None: as a list if it is short, else as bin with its shape."""
    for field, value in arrays.items():
        if value is None:
            continue
        kind = type(value)
        if kind is float or (kind is list and 0 < len(value) <= _LONGEST_LIST and type(value[0]) in _NUMBERS):
            message[field] = value if kind is float else value.copy()  # A resend must not see later edits.
            continue
        if field == "members" and getattr(value, "dtype", None) == np.bool_:
            value = np.flatnonzero(value)
        array = numbers(value, "phi or u" if field == "x" else field)
        if array.size <= _LONGEST_LIST:
            message[field] = array.tolist()
        else:
            message[field] = array.astype("<f8", copy=False).tobytes()
            if kind is not bytes:
                message.setdefault("shapes", {})[field] = array.shape
    return message


def pieces(arrays: dict[str, Any], limit: int) -> Iterator[dict[str, Any]]:
    """A block, cut along time into pieces of under `limit` bytes."""
    rows = len(arrays["y"])
    timed = {
        field: array
        for field, array in arrays.items()
        if field != "members" and np.shape(array)[:1] == (rows,)
    }
    fixed = sum(np.asarray(array).nbytes for field, array in arrays.items() if field not in timed)
    step = max(1, (limit - fixed - 4096) * rows // sum(array.nbytes for array in timed.values()))
    for start in range(0, rows, step):
        yield arrays | {field: array[start : start + step] for field, array in timed.items()}
