"""Many independent estimators of one spec, updated together."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..arrays import shaped
from ..checks import whole_number
from ..kernels.native.simd import LANES
from ..packing import labelled, plain
from ..spec import parse_spec
from ..status import STATUS_NAMES
from . import verdict
from .estimator import Estimator
from .recipes import method_for

# Multiply-adds that pay for waking a thread: about a quarter of a millisecond.
_WORK_PER_THREAD = 2_000_000


class Bank(Estimator, model="bank"):
    """`count` copies of an estimator, each starting from what that one has learned.

    Arrays gain an axis for the members, after time. `members=` limits a call to a chosen few.
    Large calls are spread over `threads`, by default all cores.
    """

    threads: int | None = None

    def __init__(self, estimator: Estimator, count: int, *, threads: int | None = None) -> None:
        if not isinstance(estimator, Estimator) or isinstance(estimator, Bank):
            raise TypeError("a bank is made from one estimator, such as RLS(4)")
        self.threads = None if threads is None else whole_number("threads", threads, 1)
        self._start(method_for(parse_spec(estimator.spec.to_dict() | {"count": count}), True))
        self._memory.fill(estimator._memory)

    def __len__(self) -> int:
        return self._memory.count

    def __getitem__(self, index: int) -> Estimator:
        """A copy of one member, as an estimator of its own."""
        chosen = np.array([range(len(self))[index]])
        single = Estimator.from_spec(parse_spec(self.spec.to_dict() | {"count": None}), sized=False)
        for name in self._method.layout.saved:
            single._memory.write(name, self._memory.read(name, chosen))
        return single

    def excerpt(self, members: Any) -> "Bank":
        """A copy of some members, as a bank of their own. It costs by their number, not by this bank's."""
        chosen = self._chosen(members)
        if not 0 < len(chosen) <= len(self):
            raise ValueError(f"members must hold from 1 to {len(self)} indices")
        part = object.__new__(Bank)
        part._start(self._method.for_count(len(chosen)))
        for name in self._method.layout.saved:
            part._memory.write(name, self._memory.read(name, chosen))
        return part

    def update(self, phi: Any, y: Any = None, weight: Any = 1.0, t: Any = None, **fields: Any) -> Any:
        """Take one sample for each member, or for each of `members`, and return their innovations."""
        method = self._method
        usual = type(weight) is float and weight == 1 and t is None and not fields and type(phi) is np.ndarray
        if not usual or not method.layout.interleaved:
            return self._update_with(phi, y, weight, t, fields)
        # For a thousand small members, the general checks would take a fifth of the time.
        y, phi = shaped(y, "y", method.lead + method.y_shape), method.given(phi, method.lead, fields)
        innovations = np.empty(y.shape)
        self._advance((phi, y, None, None, None, innovations, None), 1)
        return innovations

    def _advance(self, feed: tuple[Any, ...], rows: int) -> None:
        members, advance = feed[4], self._method.program.advance
        width = self._memory.count if members is None else len(members)
        shares = rows * width * (self._method.layout.settings["triangle"] * 3 + 60) // _WORK_PER_THREAD
        # A member chosen twice must get its samples in order.
        shares = min(shares, self.threads or cores()) if shares > 1 and members is None else 1
        if shares == 1:
            advance(self._handle, feed, width, 0, rows, 0, width)
            return
        size = LANES * math.ceil(width / shares / LANES)
        starts = range(size, width, size)
        others = [self._memory.for_another_thread() for _ in starts]
        pool = _pool(os.getpid())
        jobs = [
            pool.submit(advance, other.handle, feed, width, 0, rows, start, min(start + size, width))
            for other, start in zip(others, starts, strict=True)
        ]
        for job, other in zip(jobs, others, strict=True):
            job.add_done_callback(lambda _, kept=(self, other): None)  # type: ignore[misc]  # outlive Ctrl-C
        advance(self._handle, feed, width, 0, rows, 0, min(size, width))
        for job in jobs:
            job.result()

    def brief(
        self, binary: bool = False, members: Any = None, bulk: bool = False
    ) -> tuple[int, Any, Any, int, int]:
        """(k, θ, statuses, changes, resets): k is the largest, and the events are summed over the bank."""
        chosen = None if members is None else self._chosen(members)
        theta = plain(self._public(self._memory.read("theta", chosen)), binary, bulk)
        statuses = labelled(STATUS_NAMES, self._codes(chosen).astype(int), bulk)
        k, changes, resets = (self._memory.read(name) for name in ("samples", "changes", "resets"))
        return int(k.max()), theta, statuses, int(changes.sum()), int(resets.sum())

    def assurance(self, binary: bool = False, members: Any = None, bulk: bool = False) -> tuple[Any, Any]:
        chosen = None if members is None else self._chosen(members)
        return (
            verdict.plain_trusted(self._method, self._memory, binary, chosen, bulk),
            verdict.plain_reasons(self._method, self._memory, chosen, bulk),
        )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads don't survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="bank")
