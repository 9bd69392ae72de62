"""Working out, from the first lines of a text file, its separator, its header and where its data begin."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from .cells import is_missing, is_value, marks_that_fit
from .names import Header
from .options import ReadOptions, TableError

WHITESPACE = " "
# A spreadsheet's error value, such as #N/A, may also open a line.
COMMENT = r"^\s*(#($|[^A-Z]|[A-Z][a-z])|%|//|```)"

# Earlier ones win a tie: where a file has semicolons or tabs, its commas are decimal marks.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%1]|°.?|(?i:units?|sec(ond)?s?|min|volts?|amps?|deg ?[cf]?|rpm|ppm|psi|counts?)"
    r"|[pnuµμmckMG]?(s|m|g|V|A|W|N|Nm|Pa|bar|Hz|K|C|F|T|J|L|l|h|rad|Ohm|Ω|Wh|Ah|dB)(/\S+)?"
)
_MOST_NUMERIC_PREAMBLE_ROWS = 5


@dataclass(frozen=True)
class TextLayout:
    separator: str
    header: Header
    start: int  # index of the first line of data
    width: int  # a row with fewer cells is cut short
    starts_with_value: bool  # so a row that starts with a word is a remark, not a sample
    likely_mark: str | None


def split_line(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        line = line.replace("\t", " ").strip(" ")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


class _Row:
    """One line split one way. `kinds` has a letter for each cell: value, empty or missing, or text."""

    def __init__(self, line: str, separator: str, options: ReadOptions) -> None:
        self.line = line
        self.cells = split_line(line, separator)
        self.kinds = "".join(
            "v" if is_value(cell) else "e" if is_missing(cell, options) else "t" for cell in self.cells
        )
        self.filled = max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)
        self.is_blank = not re.search(r"[^\s,;|=_\"-]", line)

    @cached_property
    def weight(self) -> float:
        """How much it looks like a sample. Preambles hold numbers too, but beside words."""
        values, words = self.kinds.count("v"), self.kinds.count("t")
        texts = (cell for cell, kind in zip(self.cells, self.kinds, strict=True) if kind == "t")
        if not values or re.match(COMMENT, self.line) or any(map(_is_several_numbers, texts)):
            return 0.0
        return 0.5 * values / (values + words) if words else 1.0


def _is_several_numbers(cell: str) -> bool:
    return all(marks_that_fit(part) for part in re.split(r"[\s;|,]+", cell))


def _settings_before_table(rows: Sequence[_Row]) -> int:
    """Where the first row of bare values follows a row of names, all above it is preamble, however long."""
    first = next((i for i, row in enumerate(rows) if row.weight == 1.0 and row.filled > 1), 0)
    return first if first and rows[first - 1].kinds.count("t") == rows[first].filled else 0


class _Reading:
    """The lines under one separator, and the commonest shape of a sample among them."""

    def __init__(self, lines: Sequence[str], separator: str, options: ReadOptions) -> None:
        self.separator = separator
        self.rows = [_Row(line, separator, options) for line in lines]
        self.preamble = _settings_before_table(self.rows)
        by_length: dict[int, list[_Row]] = defaultdict(list)
        for row in self.rows[self.preamble :]:
            if row.weight:
                by_length[len(row.cells)].append(row)
        self.samples = max(reversed(by_length.values()), key=_total_weight, default=[])
        self.score = _total_weight(self.samples)
        self.width = sorted(row.filled for row in self.samples)[len(self.samples) // 2] if self.samples else 0
        self.value_columns = [
            i for i in range(self.width) if self._weight_of("v", i) > self._weight_of("t", i)
        ]
        self.empty_columns = [i for i in range(self.width) if 2 * self._weight_of("e", i) > self.score]

    def score_from(self, first: int) -> float:
        return _total_weight(
            [row for row in self.rows[first:] if len(row.cells) == len(self.samples[0].cells)]
        )

    def _weight_of(self, kind: str, column: int) -> float:
        return _total_weight([row for row in self.samples if row.kinds[column] == kind])

    def value_kinds(self, row: _Row) -> set[str]:
        if len(row.cells) < self.width or re.match(COMMENT, row.line):
            return set()
        return {row.kinds[i] for i in self.value_columns}

    def is_sample(self, row: _Row) -> bool:
        kinds = self.value_kinds(row)
        return "v" in kinds and "t" not in kinds and all(row.kinds[i] != "t" for i in self.empty_columns)

    def names_in(self, row: _Row) -> list[str] | None:
        """The row's cells, if they could be one name for each column."""
        line = re.sub(r"^\s*(#+|%+|//)\s*", "", row.line)
        cells = split_line(line, self.separator)
        if self.separator == WHITESPACE:
            # Names may hold spaces, as in "Time (s)", or follow a label, as in "Data: y x".
            with_units = re.findall(r"\S+(?: ?[(\[][^)\]]*[)\]])?", line)
            unlabelled = cells[1:] if cells and cells[0].endswith(":") else cells
            choices = (unlabelled, with_units, re.split(r"\s{2,}|\t", line.strip()))
            cells = next((choice for choice in choices if len(choice) == self.width), [])
        named = [cell for cell in cells[: self.width] if cell]
        if len(cells) < self.width or all(map(is_value, named)):
            return None
        # A title padded with separators fills the first cell alone.
        return None if self.width > 1 and named == cells[:1] else cells


def _total_weight(rows: Sequence[_Row]) -> float:
    return sum(row.weight for row in rows)


def _best_reading(lines: Sequence[str], options: ReadOptions) -> _Reading | None:
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE) if lines else None
    given = options.separator or (declared and declared[1])
    text = "".join(lines)
    separators = [given] if given else [s for s in _SEPARATORS if s in text or s == WHITESPACE]
    readings = [r for s in separators if (r := _Reading(lines, s, options)).value_columns]
    if not readings:
        return None
    # Any separator reads "1,5" as a single column, which therefore has to win clearly.
    body = max(r.preamble for r in readings)
    scores = [r.score_from(body) * (1 if r.width > 1 else 0.2) for r in readings]
    best = next(r for r, score in zip(readings, scores, strict=True) if score >= 0.6 * max(scores))
    aligned_by_tabs = best.separator == "\t" and any(best.empty_columns) and readings[-1].score > best.score
    return readings[-1] if aligned_by_tabs else best


def _lines_above(reading: _Reading, start: int) -> list[int]:
    """Up to three adjoining lines that could be header rows, nearest first."""
    index = start - 1
    while index >= 0 and reading.rows[index].is_blank:
        index -= 1
    above: list[int] = []
    while index >= 0 and len(above) < 3 and not reading.rows[index].is_blank:
        above.append(index)
        index -= 1
    return above


def _header_above(reading: _Reading, start: int) -> Header | None:
    rows = [names for i in _lines_above(reading, start) if (names := reading.names_in(reading.rows[i]))]
    if not rows:
        return None

    def merit(names: list[str]) -> tuple[bool, int]:
        filled = [name for name in names[: reading.width] if name]
        units = sum(bool(_UNIT.fullmatch(name)) for name in filled)
        return 3 * units < 2 * len(filled), len(set(filled))

    names = max(rows, key=merit)
    return Header(names, [row for row in rows if row is not names])


def _first_sample(reading: _Reading) -> int | None:
    rows = reading.rows
    samples = [i for i, row in enumerate(rows) if i >= reading.preamble and reading.is_sample(row)]
    if not samples:
        return None
    start = samples[0]
    if _header_above(reading, start) is None:
        # A few bare numbers above the header, such as a row count, belong to the preamble.
        for later in samples[1 : min(_MOST_NUMERIC_PREAMBLE_ROWS, len(samples) // 2) + 1]:
            names = reading.names_in(rows[later - 1])
            if names and "v" not in rows[later - 1].kinds and len(set(names)) == len(names):
                return later
    while start and _is_damaged_sample(reading, rows[start - 1]):
        start -= 1
    return start


def _is_damaged_sample(reading: _Reading, row: _Row) -> bool:
    """Whether a row just above the first clean sample is one too, and so must not pass as a header."""
    kinds = reading.value_kinds(row)
    if "v" not in kinds:
        return (kinds == {"e"} and not row.is_blank) or row.weight == 1.0
    # Oscilloscopes name their channels by number: "x-axis,1,2".
    numbers = [row.cells[i] for i in reading.value_columns if row.kinds[i] == "v"]
    return not (row.kinds[0] == "t" and all(re.fullmatch(r"\d{1,2}", number) for number in numbers))


def _refuse_short_header(reading: _Reading, start: int) -> None:
    """Too few names suggests that commas inside numbers have split them."""
    row = reading.rows[start - 1]
    if reading.separator != WHITESPACE and row.kinds.count("t") == row.filled > 1:
        raise TableError(
            f"the header {row.line[:60]!r} has {row.filled} names, but the rows have {reading.width} cells; "
            "if it is no header, pass over it with --skip"
        )


def _likely_mark(reading: _Reading) -> str | None:
    """The decimal mark to assume for a column such as 1.234 that doesn't show its own."""
    fits = [marks_that_fit(cell) for row in reading.samples for cell in row.cells]
    shown = {mark for marks in fits if len(marks) == 1 for mark in marks}
    if shown:
        return shown.pop() if len(shown) == 1 else None
    return None if reading.separator == ";" else "."


def _with_quoted_breaks_joined(lines: Sequence[str]) -> list[str]:
    """Put a row with a line break inside quotes on its first line, and blank the others."""
    joined = list(lines)
    for i, line in enumerate(joined):
        if line.count('"') % 2 and re.search(r'(^|[,;|\t])"', line):
            last = next((j for j in range(i + 1, len(joined)) if joined[j].count('"') % 2), i)
            if not any(
                _Row(inner, s, ReadOptions()).weight for inner in joined[i + 1 : last] for s in ",;\t"
            ):
                joined[i : last + 1] = [" ".join(joined[i : last + 1]), *[""] * (last - i)]
    return joined


def find_layout(lines: Sequence[str], options: ReadOptions) -> TextLayout | None:
    """The layout of the table in `lines`, or None if they hold no row of numbers."""
    reading = _best_reading(_with_quoted_breaks_joined(lines), options)
    start = _first_sample(reading) if reading else None
    if reading is None or start is None:
        return None
    header = _header_above(reading, start)
    if header is None:
        if reading.score < 1 and len(reading.samples) == 1:  # A header alone, such as "Heater 1, Heater 2".
            return None
        if start and not re.match(COMMENT, lines[start - 1]):
            _refuse_short_header(reading, start)
        header = Header([""] * max(row.filled for row in reading.samples))
    return TextLayout(
        reading.separator, header, start, reading.width, 0 in reading.value_columns, _likely_mark(reading)
    )


def is_plain_sample(line: str, layout: TextLayout, options: ReadOptions) -> bool:
    """Whether the line holds several values and no words, which a line of preamble hardly does."""
    row = _Row(line, layout.separator, options)
    return row.weight == 1.0 and row.filled > 1
