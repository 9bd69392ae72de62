"""Reading every estimator from another thread, without holding up the loop."""

import time
from collections.abc import Iterator

from rls_service.server.engine.registry import Entry, Registry

_ENTRIES_A_TURN = 32


def walk(registry: Registry) -> Iterator[Entry]:
    """The entries as of now, with pauses in which the loop has the interpreter's lock to itself."""
    for count, entry in enumerate(list(registry.entries.values()), start=1):
        yield entry
        if count % _ENTRIES_A_TURN == 0 or entry.declared.count:
            time.sleep(1e-4)
