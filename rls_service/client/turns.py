"""The lock by which threads or tasks that share a client take turns."""

import os
import weakref
from collections.abc import Callable
from typing import Any


class TakingTurns:
    _new_lock: Callable[[], Any]

    def __init__(self) -> None:
        self._turn = type(self)._new_lock()
        _everyone.add(self)


_everyone: weakref.WeakSet[TakingTurns] = weakref.WeakSet()


def _unlock_all() -> None:
    """A forked child has none of the other threads, so a lock that one of them held would stay locked."""
    for each in _everyone:
        each._turn = type(each)._new_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
