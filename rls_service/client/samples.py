"""Putting a user's arrays into a request, and cutting a block that is too large for one."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rls_service.arrays import numbers
from rls_service.client.plans import Message
from rls_service.protocol.requests import SIGNAL_PREFIX

# Up to here a list is as quick as bin, and it is easier on subscribers in other languages.
_LONGEST_LIST = 32
_NUMBERS = (float, int)
_PLAIN_SIGNALS = {float, type(None)}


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


def with_signals(message: Message, signals: Mapping[str, Any]) -> Message:
    """Add a formula's signals, each in the form of any other array."""
    if _PLAIN_SIGNALS.issuperset(map(type, signals.values())):
        message["signals"] = dict(signals)
        return message
    return with_fields(message, signal_fields(signals))


def signal_fields(signals: Mapping[str, Any]) -> dict[str, Any]:
    """Each signal as an array, under the name that `shapes` has for it. Bytes stay without a shape."""
    return {
        f"{SIGNAL_PREFIX}{name}": value
        if type(value) is bytes
        else numbers(math.nan if value is None else value, f"the signal {name!r}", flags=True)
        for name, value in signals.items()
    }


def with_fields(message: Message, arrays: dict[str, Any]) -> Message:
    """`with_arrays`, where some may be `signal_fields`."""
    with_arrays(message, arrays)
    for field, value in arrays.items():
        if field.startswith(SIGNAL_PREFIX):
            sent = message.pop(field)
            signals = message.setdefault("signals", {})
            signals[field.removeprefix(SIGNAL_PREFIX)] = value if type(value) is bytes else sent
    return message


def rows_of(arrays: dict[str, Any]) -> int | None:
    """A block's length, if its samples' arrays agree on one."""
    samples = (
        array for field, array in arrays.items() if field in ("x", "y") or field.startswith(SIGNAL_PREFIX)
    )
    lengths = {len(array) if np.ndim(array) else None for array in samples}
    return lengths.pop() if len(lengths) == 1 else None


def innovations_shape(message: Message, theta_shape: tuple[int, ...]) -> tuple[int, ...]:
    """For a block that was taken."""
    shapes = message.get("shapes", {})
    if "signals" not in message:
        return shapes.get("y") or np.shape(message["y"])
    name, signal = next(iter(message["signals"].items()))
    members = theta_shape[:-1]
    if type(signal) is bytes and SIGNAL_PREFIX + name not in shapes:
        return (len(signal) // 8 // math.prod(members), *members)
    return (*(shapes.get(SIGNAL_PREFIX + name) or np.shape(signal) or (1,))[:1], *members)


def framing_bytes(arrays: dict[str, Any]) -> int:
    """The most that a request takes beside its float64. A signal has its name twice, and may be a list."""
    return 4096 + sum(
        8 * len(field) + 2 * _LONGEST_LIST for field in arrays if field.startswith(SIGNAL_PREFIX)
    )


def pieces(arrays: dict[str, Any], rows: int, limit: int) -> Iterator[dict[str, Any]]:
    """A block, cut along time into pieces of under `limit` bytes."""
    timed = {
        field: array
        for field, array in arrays.items()
        if field != "members" and np.shape(array)[:1] == (rows,)
    }
    fixed = sum(np.asarray(array).nbytes for field, array in arrays.items() if field not in timed)
    step = max(
        1, (limit - fixed - framing_bytes(arrays)) * rows // sum(array.nbytes for array in timed.values())
    )
    for start in range(0, rows, step):
        yield arrays | {field: array[start : start + step] for field, array in timed.items()}
