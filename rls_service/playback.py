"""Running an online estimator over a log, beside the batch fit, and writing its estimates.

It is not in `offline`, which loads no compiled code.
"""

import csv
import io
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from rls_service.offline.logs.batch import Batch
from rls_service.rows import Rows
from rls_service.spec import Spec

_TRAJECTORY_POINTS = 500
# θ after every sample is kept for this many values at a time.
_HISTORY_VALUES = 1 << 20


class Trajectory:
    """(row, time, θ, standard errors) at even steps, which double whenever there are too many."""

    def __init__(self, settings: dict[str, Any], rows_so_far: int) -> None:
        self.settings = settings
        self.step = max(rows_so_far // _TRAJECTORY_POINTS, 1)
        self.points: list[tuple[int, float, np.ndarray, np.ndarray]] = []

    def add(self, last: Rows, theta: np.ndarray, stderr: np.ndarray) -> None:
        time = 0.0 if last.t is None else last.t[0]
        if last.row[0] and np.isfinite(time):
            self.points.append((last.row[0], time, theta.ravel(), stderr.ravel()))
        if len(self.points) >= 2 * _TRAJECTORY_POINTS:
            self.points, self.step = self.points[1::2], 2 * self.step


class OnlineRun:
    def __init__(
        self, batch: Batch, spec: Spec, estimates: BinaryIO | None, trajectory: Trajectory | None
    ) -> None:
        from rls_service import estimators  # A fit that runs no estimator does not wait for numba.

        if not estimators.is_prepared(spec):
            batch.log.doing("compiling the estimator, once")
        self.estimator = estimators.build(spec)
        self._batch, self._estimates, self._trajectory = batch, estimates, trajectory
        if estimates:
            estimates.write(self._heading())

    def take(self, chunk: Rows) -> None:
        start, most = 0, max(_HISTORY_VALUES // self.estimator.theta.size, 1)
        while start < len(chunk):
            part = chunk[start : start + min(self._trajectory.step if self._trajectory else most, most)]
            start += len(part)
            history = self._estimates is not None
            result = self.estimator.run(*self._batch.samples(part), **part.arguments() | {"history": history})
            if self._estimates:
                self._write(self._estimates, part, result.innovations, result.theta)
            if self._trajectory:
                self._trajectory.add(part[-1:], self.estimator.theta, self.estimator.stderr)

    def summary(self) -> dict[str, Any]:
        estimator = self.estimator
        values = {
            name: getattr(estimator, name) for name in ("names", "theta", "stderr", "samples", "changes")
        }
        if estimator.derived:
            values["derived"] = dict(estimator.derived)
        return {"spec": estimator.spec.to_dict(), "status": estimator.status.value, **values}

    def _heading(self) -> bytes:
        """Each name from the file follows a word of ours, so a spreadsheet never takes it for a formula."""
        log = self._batch.log
        outputs = [f" {name}" for name in log.y_names] if len(log.y_names) > 1 else [""]
        names = ["row", *["time"] * bool(log.time_name), *(f"innovation{output}" for output in outputs)]
        names += [f"theta{output} {name}" for output in outputs for name in self._batch.names]
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(names)
        return line.getvalue().encode()

    @staticmethod
    def _write(file: BinaryIO, part: Rows, innovations: np.ndarray, theta: np.ndarray) -> None:
        columns = [*([] if part.t is None else [part.t]), innovations, theta.reshape(len(part), -1)]
        frame = pl.DataFrame(np.column_stack(columns), orient="row").fill_nan(None)
        frame = frame.insert_column(0, pl.Series("row", part.row)).filter(pl.col("row") > 0)
        file.write(frame.write_csv(include_header=False).encode())
