"""A checked run of samples, and what running it gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, numbers, shaped
from ..kernels.core.fields import TIME_REQUIRED
from .recipes import Method


@dataclass(frozen=True, slots=True)
class Block:
    """Contiguous arrays whose first axis is time and, for a bank, whose second is the member."""

    given: Array
    y: Array
    weights: Array | None
    times: Array | None
    members: Array | None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice) -> "Block":
        arrays = (self.given, self.y, self.weights, self.times)
        parts: Any = (None if array is None else np.ascontiguousarray(array[rows]) for array in arrays)
        return Block(*parts, members=self.members)  # type: ignore[misc]


class Result(NamedTuple):
    innovations: Array  # one for each sample
    theta: Array  # after each sample if the history was asked for, else after the last


def checked_members(members: Any, count: int) -> Array:
    chosen = shaped(members, "members", (-1,))
    if getattr(members, "dtype", None) == np.bool_:
        chosen = np.flatnonzero(shaped(members, "members", (count,))).astype(float)
    if not ((chosen >= 0) & (chosen < count) & (chosen == np.floor(chosen))).all():
        raise ValueError(f"members must be whole numbers from 0 to {count - 1}")
    return chosen


def checked_arrays(
    method: Method, rows: tuple[int, ...], first: Any, y: Any, weight: Any, t: Any, fields: dict[str, Any]
) -> tuple[Array, Array, Array | None, Array | None, Array | None]:
    """A Block's arrays. `rows` is (-1,) for a block, or () for one sample, which has no time axis."""
    spec, lead, members = method.spec, rows + method.lead, None
    if fields:
        fields = {name: value for name, value in fields.items() if value is not None}
        for name in fields.keys() - set(spec.sample_fields):
            raise TypeError(f"a sample of the model {spec.model!r} has no field {name!r}")
        if "members" in fields:
            members = checked_members(fields.pop("members"), lead[-1])
            lead = (*rows, len(members))
    given, y = method.sample_arrays(first, y, lead, fields)
    if rows:
        lead = (len(y), *lead[1:])
    if t is None and method.layout.settings.get("needs_time") == TIME_REQUIRED:
        cause = "memory_seconds" if spec.memory_seconds else "continuous=True and no sample_time"
        raise TypeError(f"t is missing: with {cause}, every sample needs its time")
    weights = (
        None if weight is None or (type(weight) is float and weight == 1) else _each(weight, "weight", lead)
    )
    if weights is not None and (weights < 0).any():
        raise ValueError("weight must not be negative")
    return given, y, weights, None if t is None else _each(t, "t", lead, bool(rows)), members


def _each(value: Any, name: str, lead: tuple[int, ...], per_row: bool = False) -> Array:
    """A number for each sample and member. One weight may stand for all, and one time for all members."""
    array = numbers(value, name)
    if per_row and array.size == lead[0]:
        array = array.reshape(lead[0], *[1] * (len(lead) - 1))
    elif array.size == 1 and not per_row:
        array = array.reshape(())
    else:
        return shaped(value, name, lead)
    return np.broadcast_to(array, lead).copy()
