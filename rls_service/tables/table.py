"""Opening a file of any supported kind, and streaming the chosen columns as float64."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from .arrays import ArraySource, ParquetSource, open_mat, open_npy, open_npz
from .cells import ColumnParser, blank_out_markers
from .options import ReadOptions, TableError
from .text import TextSource

STANDARD_INPUT = "-"

_BINARY: dict[str, Callable[[Path], ArraySource | ParquetSource]] = {
    ".parquet": ParquetSource,
    ".pq": ParquetSource,
    ".npy": open_npy,
    ".npz": open_npz,
    ".mat": open_mat,
}
_COMPRESSED: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_READ_FAILURES = (ValueError, OSError, EOFError, zlib.error, lzma.LZMAError, pl.exceptions.PolarsError)


class Table:
    """The chosen columns of an open file. Iterate once, for arrays of shape (rows, columns).

    A missing or damaged value is NaN and its row stays in place, so that a dynamic model sees the gap.
    """

    def __init__(
        self,
        origin: str,
        source: TextSource | ArraySource | ParquetSource,
        columns: Sequence[str],
        options: ReadOptions,
        file: io.BufferedReader | None = None,
    ) -> None:
        self.origin = origin
        self.rows = 0
        self._source, self._options, self._file = source, options, file
        self._indices = [source.header.find(column) for column in columns]
        self.names = ["+".join(map(source.header.label, indices)) for indices in self._indices]
        self._parsers = [ColumnParser(name, options, source.tally, source.likely_mark) for name in self.names]
        self._has_values = np.zeros(len(columns), dtype=bool)
        for column, (index, *_) in zip(columns, self._indices, strict=True):
            if column.isdecimal() and int(column) != index + 1:
                source.tally.remarks.append(
                    f"{column} is taken as the name of column {index + 1}; write '#{column}' for a position"
                )

    def __iter__(self) -> Iterator[NDArray[np.float64]]:
        with _naming(self.origin):
            for frame in self._source.frames(sorted({i for indices in self._indices for i in indices})):
                if len(frame):
                    yield self._convert(frame)
            if not self.rows:
                raise TableError("it has no rows")
            if not self._has_values.all():
                raise TableError(f"column {self.names[self._has_values.argmin()]!r} holds no numbers")

    def read(self) -> NDArray[np.float64]:
        """All the rows at once."""
        return np.concatenate(list(self))

    def notes(self) -> list[str]:
        """What was skipped or assumed so far, in words for the user."""
        return self._source.tally.sentences()

    def fraction_read(self) -> float | None:
        """From 0 to 1, or None for a pipe."""
        if not isinstance(self._source, TextSource):
            return self.rows / max(self._source.length, 1)
        if self._file is None or not self._file.seekable():
            return None
        return self._file.tell() / max(os.fstat(self._file.fileno()).st_size, 1)

    def _convert(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        chunk = np.empty((len(frame), len(self.names)))
        for position in range(len(self.names)):
            chunk[:, position] = self._column(frame, position)
        blank_out_markers(chunk, self._options)
        absent = np.isnan(chunk)
        incomplete = np.flatnonzero(absent.any(axis=1))
        self._source.tally.add("rows with a missing value", frame["place"].gather(incomplete))
        self._has_values |= ~absent.all(axis=0)
        self.rows += len(chunk)
        return chunk

    def _column(self, frame: pl.DataFrame, position: int) -> NDArray[np.float64]:
        column, *clock = (frame[str(i)] for i in self._indices[position])
        if clock:
            column = (
                column.cast(pl.String).str.strip_chars() + " " + clock[0].cast(pl.String).str.strip_chars()
            )
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            return self._parsers[position].parse(column.cast(pl.String), frame["place"])
        if column.dtype in (pl.Datetime, pl.Date):
            column = column.dt.epoch("us") / 1e6
        elif column.dtype in (pl.Duration, pl.Time):
            column = column.cast(pl.Duration("ns")).dt.total_nanoseconds() / 1e9
        elif not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
            raise TableError(f"column {self.names[position]!r} holds {column.dtype}, not numbers")
        return column.cast(pl.Float64).to_numpy()


@contextmanager
def _naming(origin: str, failures: tuple[type[Exception], ...] = _READ_FAILURES) -> Iterator[None]:
    """Make any failure to read one line that starts with the file's name."""
    try:
        yield
    except failures as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise TableError(f"{origin}: {reason}") from error


@contextmanager
def open_table(
    path: str | Path, columns: Sequence[str], options: ReadOptions | None = None, *, live: bool = False
) -> Iterator[Table]:
    """Open `path`, or standard input for "-". Each of `columns` is a name, or a number from 1.

    With `live`, a pipe's rows are handed on as they arrive, from the first one.
    """
    options = options or ReadOptions()
    origin = "standard input" if path == STANDARD_INPUT else str(path)
    suffix = Path(path).suffix.lower()
    with ExitStack() as stack:
        if suffix in _BINARY:
            with _naming(origin):
                open(path, "rb").close()
            # The libraries raise errors of many types for a damaged file.
            with _naming(f"{origin} can't be read as a {suffix} file", (Exception,)):
                source = _BINARY[suffix](Path(path))
            with _naming(origin):
                table = Table(origin, source, columns, options)
        else:
            with _naming(origin, (*_READ_FAILURES, LookupError)):
                if suffix in _WORKBOOKS:
                    raise TableError("workbooks aren't read; save the sheet as CSV")
                codecs.lookup(options.encoding)
                file: Any = (
                    sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
                )
                stream = stack.enter_context(_COMPRESSED[suffix](file)) if suffix in _COMPRESSED else file
                if suffix == ".rec" and file.peek().startswith(b"RLSSTORE"):
                    raise TableError("it is a server's recording, which `rls-service rerun` reads")
                text = TextSource(stream, columns, options, live and not file.seekable())
                table = Table(origin, text, columns, options, file)
        yield table
