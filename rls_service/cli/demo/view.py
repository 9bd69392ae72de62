"""The demo's estimates beside the truth: a live table in a terminal, and plain lines in a pipe."""

import math
import sys
from collections.abc import Iterable

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rls_service.client import Published

from ..display import status_text
from .plant import NAMES, NOISE, SPEC, truth_at

_EQUATION = "y(k) + a1 y(k-1) + a2 y(k-2) = b1 u(k-1) + b2 u(k-2) + e(k)"
_SETTING = f"u is random +-1, e has standard deviation {NOISE}, and forgetting is {SPEC['forgetting']}."
_CHANGE = "The plant changes after sample {:,}."
_LINES = 20
_TRACE_WIDTH = 40
_BARS = "▁▂▃▄▅▆▇█"


def show(estimates: Iterable[Published], samples: int) -> None:
    print(_EQUATION, _SETTING, _CHANGE.format(samples // 2), "", sep="\n", flush=True)
    console = Console()
    is_live = sys.stdout.isatty() and not console.is_dumb_terminal
    last = _show_live(estimates, samples, console) if is_live else _show_lines(estimates, samples)
    print(f"\nAfter {last.k:,} samples the largest error is {max(_errors(last, samples)):.4f}.")


def _errors(estimate: Published, samples: int) -> list[float]:
    return [abs(a - b) for a, b in zip(estimate.theta, truth_at(estimate.k, samples), strict=True)]


def _show_lines(estimates: Iterable[Published], samples: int) -> Published:
    print(f"{'sample':>7}", *(f"{name + ' (truth)':>15}" for name in NAMES), " status")
    for estimate in estimates:
        if estimate.events or estimate.k % (samples // _LINES) == 0 or estimate.k == samples:
            pairs = zip(estimate.theta, truth_at(estimate.k, samples), strict=True)
            cells = (f"{value:8.4f} ({truth:4.1f})" for value, truth in pairs)
            remark = "".join(f", {event}" for event in estimate.events)
            print(f"{estimate.k:7}", *cells, f" {estimate.status}{remark}", flush=True)
    return estimate


def _show_live(estimates: Iterable[Published], samples: int, console: Console) -> Published:
    worst = [[math.nan] * _TRACE_WIDTH for _ in NAMES]  # Each parameter's largest error in each stretch.
    noticed = ""
    with Live(console=console, auto_refresh=False) as live:
        for estimate in estimates:
            stretch = min(_TRACE_WIDTH - 1, max(0, estimate.k - 1) * _TRACE_WIDTH // samples)
            for trace, error in zip(worst, _errors(estimate, samples), strict=True):
                trace[stretch] = max(error, trace[stretch])
            if "change" in estimate.events:
                noticed = f"   change noticed at sample {estimate.k:,}"
            if estimate.k % 10 == 0 or estimate.k == samples:
                footer = Text.assemble(
                    f"sample {estimate.k:,} of {samples:,}   ", status_text(estimate.status), noticed
                )
                live.update(Group(_table(estimate, samples, worst), "", footer), refresh=True)
    return estimate


def _table(estimate: Published, samples: int, worst: list[list[float]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("", "truth", "estimate", "error"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("error over time (log scale, 0.003 to 1)", style="cyan", overflow="crop")
    for name, truth, value, trace in zip(
        NAMES, truth_at(estimate.k, samples), estimate.theta, worst, strict=True
    ):
        bars = "".join(_bar(error) for error in trace if not math.isnan(error))
        table.add_row(name, f"{truth:7.4f}", f"{value:7.4f}", f"{value - truth:+.4f}", bars)
    return table


def _bar(error: float) -> str:
    height = 1 - math.log(min(max(error, 0.003), 1.0)) / math.log(0.003)
    return _BARS[round(height * (len(_BARS) - 1))]
