"""The options with which `fit` and `replay` say what to read from a file, and how."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from .options import option

_COLUMN_LISTS = ("--x", "--u", "--y", "--parameters", "--signal", "--lower", "--upper")

File = Annotated[str, typer.Argument(metavar="FILE", help="A table, or - for standard input.")]
Outputs = Annotated[
    list[str] | None, option("COL...", "The measured output, by name or by number from 1.", "--y")
]
Regressors = Annotated[list[str] | None, option("COL...", "The regressors of a static model.", "--x")]
Inputs = Annotated[list[str] | None, option("COL...", "The inputs of a dynamic model.", "--u")]


@dataclass(frozen=True)
class Reading:
    signal: Annotated[
        list[str] | None, option("NAME=COL...", "The column of a formula's signal, if it has another name.")
    ] = None
    weight: Annotated[str | None, option("COL", "Each row's weight.")] = None
    time: Annotated[str | None, option("COL", "Each row's time or date. Date+Time joins two columns.")] = None
    time_unit: Annotated[
        str | None, option("UNIT", "ns, us, ms, s, min, h or d. Default: from its name, or s.")
    ] = None
    field: Annotated[
        list[str] | None,
        option("NAME=COLS", "A further array of each sample, as in instrument=r.", "--field"),
    ] = None
    rows: Annotated[str | None, option("FIRST:LAST", "Use only these rows of data, counted from 1.")] = None
    missing: Annotated[list[str] | None, option("TEXT", "A marker for a missing value, such as -200.")] = None
    separator: Annotated[str | None, option("CHAR", "The separator, or tab or space. Default: detected.")] = (
        None
    )
    decimal: Annotated[str | None, option(".|,", "The decimal mark. Default: detected.")] = None
    date_format: Annotated[str | None, option("FORMAT", "As in '%d/%m/%Y %H:%M'. Default: detected.")] = None
    skip: Annotated[int, option("N", "Pass over the first N lines.")] = 0
    encoding: Annotated[str, option("NAME", "The text encoding. Default: UTF-8.")] = "utf-8-sig"
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Count an unreadable row as missing.")
    ] = False


class ColumnListsCommand(TyperCommand):
    """After FILE, `--x a b` stands for `--x a --x b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or args[0].startswith("--"):
            return super().parse_args(ctx, args)
        spelled_out: list[str] = []
        for word in args:
            if len(spelled_out) > 1 and spelled_out[-2] in _COLUMN_LISTS and not word.startswith("-"):
                spelled_out.append(spelled_out[-2])
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)
