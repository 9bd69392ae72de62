"""Delimited text as a stream: blocks of whole lines in, columns of cells out."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import polars as pl

from .cells import DATE, MISSING
from .layout import COMMENT, WHITESPACE, TextLayout, find_layout, is_plain_sample, split_line
from .options import ReadOptions, TableError, Tally

BLOCK_BYTES = 1 << 21
LONGEST_LINE = 1 << 22
HEAD_LINES = 200
MOST_PREAMBLE_LINES = 3_200

_JOINER = "\x1f"
_TOTALS = r"(?i)^((grand |sub)?totals?|sum|summe|gesamt):?$"


def _blocks(stream: io.BufferedIOBase, encoding: str) -> Iterator[str]:
    """Whole lines, as many as have arrived, without the last line end."""
    # Bytes of another encoding mostly sit in a unit or a remark; in a number they make it unreadable.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)
    unfinished = ""
    while data := stream.read1(BLOCK_BYTES):
        lines, line_end, unfinished = (unfinished + decoder.decode(data)).rpartition("\n")
        if line_end:
            yield lines
        if len(unfinished) > LONGEST_LINE:
            raise TableError(f"a line is longer than {LONGEST_LINE:,} characters; this is not a text table")
    if last := unfinished + decoder.decode(b"", final=True):
        yield last.removesuffix("\n")


class TextSource:
    """A text table. With `live`, reading starts as soon as the lines so far show where `wanted` are."""

    def __init__(
        self, stream: io.BufferedIOBase, wanted: Sequence[str], options: ReadOptions, live: bool
    ) -> None:
        self.tally = Tally("line")
        self._options = options
        self._blocks = _blocks(stream, options.encoding)
        self._head: list[str] = []
        self._layout = self._read_head(wanted, live)
        self.header = self._layout.header
        self.likely_mark = self._layout.likely_mark

    def _read_head(self, wanted: Sequence[str], live: bool) -> TextLayout:
        to_skip = self._options.skip
        for block in self._blocks:
            lines = block.split("\n")
            self._head += lines[to_skip:]
            to_skip = max(0, to_skip - len(lines))
            if len(self._head) >= MOST_PREAMBLE_LINES:
                break
            if live and (layout := self._find_layout()) and self._is_certain(layout, wanted):
                return layout
        if layout := self._find_layout():
            return layout
        if not any(line.strip() for line in self._head):
            raise TableError("there is nothing to read: it is empty")
        if "\0" in "".join(self._head[:HEAD_LINES]):
            raise TableError("it is not UTF-8 text; if it is text, give --encoding (such as utf-16)")
        raise TableError(
            f"found no row of numbers in the first {min(len(self._head), MOST_PREAMBLE_LINES):,} line(s); "
            "if there are some, give --separator or --skip"
        )

    def _find_layout(self) -> TextLayout | None:
        """Look further until the lines end in plain samples, since a long preamble can pass as a table."""
        count = HEAD_LINES
        while True:
            lines = self._head[:count]
            layout = find_layout(lines, self._options)
            if count >= min(len(self._head), MOST_PREAMBLE_LINES):
                return layout
            if layout and any(is_plain_sample(line, layout, self._options) for line in lines[-5:]):
                return layout
            count *= 4

    def _is_certain(self, layout: TextLayout, wanted: Sequence[str]) -> bool:
        if len(self._head) >= HEAD_LINES:
            return True
        plain = is_plain_sample(self._head[-1], layout, self._options)
        try:
            for column in wanted:
                layout.header.find(column)
        except TableError:
            return plain and any(layout.header.names)
        return plain or not all(re.fullmatch(r"#?\d+", column) for column in wanted)

    def frames(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Chunks with each row's line number in "place", and each column's cells under its index."""
        layout = self._layout
        line = self._options.skip + layout.start + 1
        if line > 2 or (line == 2 and not any(layout.header.names)):
            self.tally.remarks.append(f"the data start at line {line}")
        first = [cell for cell in split_line(self._head[layout.start], layout.separator) if cell]
        if not any(layout.header.names) and len(first) > 1 and first == list(map(str, range(len(first)))):
            # That is how pandas heads columns that have no names.
            self.tally.remarks.append(f"line {line} is read as data; if it is a header, give --skip {line}")
        head, self._head = "\n".join(self._head[layout.start :]), []
        open_quote = ""
        for block in chain([head], self._blocks):
            block = open_quote + block
            if (numbers := self._only_numbers(block, columns)) is not None:
                yield numbers.with_row_index("place", line)
                line += len(numbers)
                continue
            rows, open_quote = (
                self._split_quoted(block, line) if '"' in block else (self._split(block, line), "")
            )
            line += block.count("\n") + 1 - open_quote.count("\n")
            yield self._samples(rows, columns)
        if open_quote:
            raise TableError(f"line {line}: a quotation mark is never closed")

    def _only_numbers(self, block: str, columns: Sequence[int]) -> pl.DataFrame | None:
        """The usual block, with a plain number in every cell, is several times quicker to parse in one go."""
        layout, options = self._layout, self._options
        if (options.decimal or layout.likely_mark) != "." or options.date_format or '"' in block:
            return None
        schema = {str(i): pl.Float64 for i in range(max(layout.width, columns[-1] + 1))}
        try:
            frame = pl.read_csv(block.encode(), has_header=False, separator=layout.separator, schema=schema)
        except (pl.exceptions.PolarsError, ValueError):
            return None
        is_whole = len(frame) == block.count("\n") + 1 and not any(frame.null_count().row(0))
        return frame if is_whole else None

    def _split(self, block: str, first_line: int) -> pl.DataFrame:
        text = pl.Series("text", [block]).str.split("\n").explode().fill_null("")
        if self._layout.separator == WHITESPACE:
            cells = text.str.extract_all(r"[^ \t]+")
        else:
            cells = text.str.split(self._layout.separator)
        return pl.DataFrame({"text": text, "cells": cells}).with_row_index("place", first_line)

    def _split_quoted(self, block: str, first_line: int) -> tuple[pl.DataFrame, str]:
        """Like `_split`; also returns any last lines that end inside quotes, to go before the next block."""
        separator = self._layout.separator
        lines = ["#" if re.match(COMMENT, line) else line for line in block.split("\n")]
        if separator == WHITESPACE:
            lines = [line.replace("\t", " ").strip(" ") for line in lines]
        # The added empty line comes back as a row of its own unless a quotation swallows it.
        reader = csv.reader(
            (line + "\n" for line in [*lines, ""]), delimiter=separator, skipinitialspace=True
        )
        starts, records = [0], []
        try:
            for cells in reader:
                records.append(_JOINER.join(cells))
                starts.append(reader.line_num)
        except csv.Error:
            raise TableError(f"line {first_line + starts[-1]}: a quotation mark is never closed") from None
        text = pl.Series(records[:-1], dtype=pl.String)
        places = pl.Series(starts[:-2], dtype=pl.Int64) + first_line
        rows = pl.DataFrame({"place": places, "text": text, "cells": text.str.split(_JOINER)})
        self._refuse_swallowed_rows(rows)
        return rows, "".join(line + "\n" for line in lines[starts[-2] :])

    def _refuse_swallowed_rows(self, rows: pl.DataFrame) -> None:
        """Two stray quotation marks, such as ditto marks, would hide the samples between them in one cell."""
        for place, cells in rows.filter(pl.col("text").str.contains("\n")).select("place", "cells").rows():
            inner = (line for cell in cells for line in cell.split("\n")[1:])
            if any(line.count(self._layout.separator) >= max(self._layout.width - 1, 1) for line in inner):
                raise TableError(f"line {place}: a quotation mark is not closed before the next rows")

    def _samples(self, rows: pl.DataFrame, columns: Sequence[int]) -> pl.DataFrame:
        """Drop the lines that are no samples, and empty the damaged ones, so that they count as a gap."""
        layout, text, cells = self._layout, pl.col("text"), pl.col("cells")
        first = cells.list.first().str.strip_chars()
        is_words = ~text.str.contains(r"\d")
        if layout.starts_with_value:
            is_words = first.str.contains(r"^\p{L}") & ~first.str.contains(f"{DATE}|^(?i:true|false)$")
        is_words &= ~(first.str.contains(MISSING) | first.is_in(list(self._options.missing)))
        is_blank = ~text.str.contains(rf"[^\s\x1a{_JOINER}\x{{{ord(layout.separator):x}}}]")
        for reason, is_dropped in (
            ("blank lines skipped", is_blank),
            ("comment lines skipped", text.str.contains(COMMENT)),
            ("rows of totals skipped", first.str.contains(_TOTALS)),
        ):
            dropped = rows.select(is_dropped.fill_null(False)).to_series()
            if dropped.any():
                self.tally.add(reason, rows["place"].filter(dropped))
                rows = rows.filter(~dropped)

        damage = rows.select(words=is_words.fill_null(False), short=cells.list.len() < layout.width)
        words = damage["words"]
        short = damage["short"] & ~words
        long = self._too_long(rows, words)
        self.tally.add("lines of text among the data", rows["place"].filter(words))
        self.tally.add("rows with too few cells", rows["place"].filter(short))
        self.tally.add("rows with too many cells", rows["place"].filter(long))
        sound = pl.lit(~(words | short | long))
        return rows.select(
            "place",
            *(pl.when(sound).then(cells.list.get(i, null_on_oob=True)).alias(str(i)) for i in columns),
        )

    def _too_long(self, rows: pl.DataFrame, excused: pl.Series) -> pl.Series:
        names = self.header.names
        most = max(self._layout.width, *(i + 1 for i, name in enumerate(names) if name or not any(names)))
        long = (rows["cells"].list.len() > most) & ~excused
        if long.any():
            long &= rows["cells"].list.slice(most).list.join("").str.strip_chars() != ""
        if long.any() and not self._options.skip_bad_rows:
            place, text = rows.filter(long).select("place", "text").row(0)
            shown = text.replace(_JOINER, self._layout.separator)[:80]
            raise TableError(
                f"line {place} has more than the table's {most} cells: {shown!r}; "
                "correct it, or pass --skip-bad-rows"
            )
        return long
