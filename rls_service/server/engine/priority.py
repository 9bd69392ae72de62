"""Making a thread give way to the loop. Only Linux schedules each thread by settings of its own."""

import contextlib
import ctypes
import os
import platform
import struct
import sys

_NICENESS = 10
_SLICE_NANOSECONDS = 10_000_000
# Python has no sched_setattr, and nor has glibc before 2.41.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
# Its size, policy, flags, niceness, priority, slice, deadline and period.
_SCHED_ATTR = struct.Struct("IIQiIQQQ")


def give_way() -> None:
    """For the calling thread. Where it is not allowed, the thread just competes as an equal."""
    if sys.platform != "linux":
        return
    with contextlib.suppress(OSError):
        niceness = os.nice(_NICENESS)
        # Niceness alone leaves a waking loop to wait for the next tick. Since Linux 6.12, a thread takes
        # the core at once from one whose slice is longer.
        if number := _SCHED_SETATTR.get(platform.machine()):
            settings = _SCHED_ATTR.pack(
                _SCHED_ATTR.size, os.SCHED_OTHER, 0, niceness, 0, _SLICE_NANOSECONDS, 0, 0
            )
            ctypes.CDLL(None).syscall(number, 0, settings, 0)
