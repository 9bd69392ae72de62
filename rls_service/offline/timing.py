"""What a log's time column says: its sample time, and where samples were lost."""

import numpy as np

from rls_service.arrays import Array
from rls_service.rows import Rows

# A step in time this many sample times long means that samples were lost.
GAP = 1.5


def sample_time_of(times: Array, column: str | None, given: float | None) -> tuple[float, list[str]]:
    """The sample time, which is `given` if the times bear that out, and any warning about them."""
    steps = np.diff(times)
    steps = steps[np.isfinite(steps)]
    typical = float(np.median(steps)) if len(steps) else 0.0
    if typical <= 0:
        raise ValueError(
            f"column {column!r} doesn't advance from row to row: put the oldest row first, "
            "or give --sample-time in place of --time"
        )
    if given and not 1 / GAP < given / typical < GAP:
        raise ValueError(
            f"--sample-time is {given:g} s, but column {column!r} steps by {typical:g} s: "
            "check it and --time-unit"
        )
    regular = steps[np.abs(steps - typical) < (GAP - 1) * typical]
    warnings = []
    if len(regular) < 0.9 * len(steps):
        warnings.append("The rows are unevenly spaced in time, which this model does not allow for.")
    # Rounded timestamps make a median off by up to their resolution, which a mean averages out.
    return given or float(f"{regular.mean() if len(regular) else typical:.6g}"), warnings


class GapMarker:
    """Puts a missing sample, with row number 0, wherever time jumps in consecutive chunks."""

    def __init__(self, sample_time: float | None) -> None:
        self.count = 0
        self._sample_time = sample_time
        self._last_time = np.nan

    def mark(self, chunk: Rows) -> Rows:
        if chunk.t is None or self._sample_time is None:
            return chunk
        times = np.concatenate([[self._last_time], chunk.t])
        self._last_time = times[-1]
        steps = np.diff(times)
        jumps = np.flatnonzero((steps > GAP * self._sample_time) | (steps < 0))
        self.count += len(jumps)
        chunk = chunk[np.insert(np.arange(len(chunk)), jumps, jumps)]
        added = jumps + np.arange(len(jumps))
        assert chunk.t is not None
        chunk.row[added], chunk.x[added], chunk.y[added], chunk.t[added] = 0, np.nan, np.nan, times[jumps]
        return chunk
