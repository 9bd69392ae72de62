"""`rls-service watch`: estimates as they are published, in a live table or as lines of JSON."""

import heapq
import itertools
import math
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .connection import Connection, Publish
from .display import print_json, printable, say, status_text
from .options import option

if TYPE_CHECKING:
    from rich.table import Table

    from rls_service.client import Published, Subscriber

_FRAME_SECONDS = 0.1
_FIELDS = ("name", "k", "t", "theta", "innovation", "status", "events", "missed", "restarted")
_RARE_FIELDS = ("innovations", "members", "omitted")


def watch(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Default: all. An ending . or * selects a family."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON lines in a terminal too.")] = False,
    newest: Annotated[bool, typer.Option("--newest", help="Skip what a slow reader has missed.")] = False,
    count: Annotated[int | None, option("N", "Print this many JSON lines, then stop.")] = None,
    publish: Publish = None,
    *,
    server: Connection,
) -> None:
    """Show estimates live, or print them as JSON lines in a pipe."""
    from rich.console import Console

    if count is not None and count < 1:
        raise ValueError(f"--count must be at least 1, not {count}")
    is_live = sys.stdout.isatty() and not (as_json or count or Console().is_dumb_terminal)
    with server.subscriber(*names or (), newest=newest or is_live, publish=publish) as subscriber:
        with server.client() as client:
            exact = [name for name in names or () if not name.endswith((".", "*", "/"))]
            say([f"there is no {name} yet: waiting for it" for name in exact if not client.list(f"{name}/")])
        if is_live:
            _show_live(subscriber)
        else:
            for estimate in itertools.islice(subscriber, count):
                print_json(_line(estimate))


def _line(estimate: "Published") -> dict[str, Any]:
    rare = {field: value for field in _RARE_FIELDS if (value := getattr(estimate, field)) is not None}
    line = {field: getattr(estimate, field) for field in _FIELDS} | {f: v for f, v in rare.items() if len(v)}
    if (trusted := estimate.trusted) is not None and trusted.derived:
        line["trusted"] = {"k": trusted.k, "derived": dict(trusted.derived)}
    return line


def _show_live(subscriber: "Subscriber") -> None:
    from rich.live import Live

    board = Board()
    with Live(auto_refresh=False) as live:
        while True:
            due = time.monotonic() + _FRAME_SECONDS
            while (left := due - time.monotonic()) > 0 and (estimate := subscriber.receive(left)):
                board.take(estimate, time.monotonic())
            # The terminal's echo of Ctrl-C must fit on the last line, or the table is drawn twice.
            width, height = live.console.width - 3, live.console.height - 4
            live.update(board.table(time.monotonic(), width, height), refresh=True)


class Board:
    """The newest estimate of each name, when it came, and the last event."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[Published, float, str]] = {}

    def take(self, estimate: "Published", now: float) -> None:
        if estimate.events[-1:] == ("delete",):
            self._rows.pop(estimate.name, None)
            return
        event = self._rows[estimate.name][2] if estimate.name in self._rows else ""
        if events := estimate.events + ("restart",) * estimate.restarted:
            event = f"{events[-1].removesuffix('_covariance')} @{estimate.k}"
        self._rows[estimate.name] = (estimate, now, event)

    def table(self, now: float, width: int, height: int) -> "Table":
        from rich.table import Table
        from rich.text import Text

        shown = heapq.nsmallest(max(1, height), self._rows)
        hidden = len(self._rows) - len(shown)
        caption = f"... and {hidden:,} more: give names to narrow it" if hidden else None
        table = Table(
            box=None,
            pad_edge=False,
            width=width,
            caption=caption if shown else "waiting for an estimate",
            caption_justify="left",
        )
        for heading in ("name", "k", "status", "heard", "event"):
            table.add_column(heading, justify="right" if heading in ("k", "heard") else "left", no_wrap=True)
        table.add_column("theta", no_wrap=True, ratio=1)
        derived = {name: _quantities(self._rows[name][0]) for name in shown}
        if has_derived := any(derived.values()):
            table.add_column("trusted", no_wrap=True, ratio=2)
        for name in shown:
            estimate, heard, event = self._rows[name]
            label = name + _members(estimate.members)
            cells = (label, f"{estimate.k:,}", status_text(estimate.status), f"{now - heard:.0f} s", event)
            theta = [f"{value:7.4g}" for value in estimate.theta.ravel()[: width // 8]] or ["(see get)"]
            numbers = [_Numbers(theta), _Numbers(derived[name])][: 1 + has_derived]
            table.add_row(*(Text.assemble(cell) for cell in cells), *numbers)
        return table


def _members(members: list[int] | None) -> str:
    """A message for part of a bank holds only those members' values."""
    if members is None:
        return ""
    return f"[{','.join(map(str, members[:3]))}{',…' * (len(members) > 3)}]"


def _quantities(estimate: "Published") -> list[str]:
    """Those of the trusted estimate that exist. A bank's, or several outputs', would not fit a line."""
    if estimate.theta.ndim > 1 or (trusted := estimate.trusted) is None:
        return []
    return [
        f"{printable(name)}={value:.4g}" + f"±{stderr:.2g}" * (stderr > 0)
        for name, (value, stderr) in trusted.derived.items()
        if not math.isnan(value)
    ]


class _Numbers:
    """As many whole numbers as fit: a number cut short would read as another."""

    def __init__(self, cells: list[str]) -> None:
        self._cells = cells

    def __rich_console__(self, _: Any, options: Any) -> Any:
        from rich.text import Text

        cells = self._cells.copy()
        while cells and Text(" ".join(cells)).cell_len >= options.max_width:
            cells.pop()
        yield Text(" ".join(cells) + "…" * (len(self._cells) > len(cells)))
