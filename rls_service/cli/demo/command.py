"""`rls-service demo`: a real server, a simulated plant that changes midway, and a subscriber."""

import math
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..dashboard import announce, run_until_stopped
from ..options import option
from .plant import NAME, simulate

if TYPE_CHECKING:
    from rls_service.client import Published

_RATE = 100  # Samples a second. A short demo runs faster, so that both plants are still identified.
_LEAST_SAMPLES = 2000


def demo(
    seconds: Annotated[
        float | None, option("S", "How long the plant runs. Default: 20, or with --dashboard until Ctrl-C.")
    ] = None,
    dashboard: Annotated[bool, Option("--dashboard", help="Watch it in a browser.")] = False,
) -> None:
    """Watch a server identify a simulated plant that changes midway."""
    if seconds is not None and not 0 < seconds <= 1e6:
        raise ValueError(f"--seconds must be above 0 and at most a million, not {seconds:g}")
    if dashboard:
        _show_on_dashboard(seconds or math.inf)
        return
    from . import view

    seconds = seconds or 20.0
    samples = max(_LEAST_SAMPLES, math.ceil(seconds * _RATE))
    with throwaway_server() as endpoint:
        print(f"The server is on {endpoint}. Ctrl-C stops the demo.", file=sys.stderr)
        view.show(identify(endpoint, samples, seconds), samples)


def _show_on_dashboard(seconds: float) -> None:
    import asyncio

    from rls_service.dashboard.monitor import Monitor
    from rls_service.dashboard.web import serve

    async def show(endpoint: str) -> None:
        feeding = asyncio.create_task(_feed_in_rounds(endpoint, seconds))
        page = asyncio.create_task(serve(Monitor(endpoint), lambda url: announce(url, open_browser=True)))
        ended, _ = await asyncio.wait([feeding, page], return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()

    with throwaway_server() as endpoint:
        print(f"The server is on {endpoint}. Ctrl-C stops the demo.", file=sys.stderr)
        run_until_stopped(show(endpoint))


async def _feed_in_rounds(endpoint: str, seconds: float) -> None:
    """The same run again and again, so that the plant changes every ten seconds."""
    import asyncio

    from rls_service.client import AsyncClient

    async with AsyncClient(endpoint) as client:
        due = time.monotonic()
        end = due + seconds
        while True:
            for u, y in simulate(_LEAST_SAMPLES):
                if (due := due + 1 / _RATE) > end:
                    return
                await asyncio.sleep(due - time.monotonic())
                await client.update(NAME, u, y)
            await client.mark_gap(NAME)


@contextmanager
def throwaway_server() -> Iterator[str]:
    """The endpoint of a new server that holds the estimator `NAME`."""
    print("Starting a server...", file=sys.stderr)
    command = [sys.executable, "-m", f"{__package__}.server"]
    # In a session of its own, Ctrl-C does not reach it. Leaving the block closes its input and waits.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as server:
        assert server.stdout is not None
        if not (endpoint := server.stdout.readline().strip()):
            raise OSError("the demo's server did not start")
        yield endpoint


def identify(endpoint: str, samples: int, seconds: float) -> Iterator["Published"]:
    """Feed the plant's samples to the server in real time, and yield what a subscriber receives."""
    from rls_service.client import Client, Subscriber

    with Client(endpoint) as client, Subscriber(endpoint, NAME) as subscriber:
        start = time.monotonic()
        for k, (u, y) in enumerate(simulate(samples), start=1):
            time.sleep(max(0.0, start + seconds * k / samples - time.monotonic()))
            client.update(NAME, u, y)
            while estimate := subscriber.receive(0):
                yield estimate
                if estimate.k >= samples:
                    return
        for estimate in subscriber:
            yield estimate
            if estimate.k >= samples:
                return
