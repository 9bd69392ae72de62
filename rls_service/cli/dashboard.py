"""`rls-service dashboard`: a live web page of a server's estimators."""

import contextlib
import signal
import threading
from collections.abc import Awaitable
from typing import Annotated

from typer import Option

from rls_service.protocol import DEFAULT_ENDPOINT

from .connection import Connect, Key, Publish, ServerKey
from .display import start_log
from .options import option


def dashboard(
    connect: Connect = DEFAULT_ENDPOINT,
    publish: Publish = None,
    port: Annotated[
        int, Option("--port", metavar="PORT", min=0, max=65535, help="The page's port; 0 picks a free one.")
    ] = 5780,
    open_browser: Annotated[bool, Option("--open", help="Open the page in a browser.")] = False,
    key: Key = None,
    server_key: ServerKey = None,
    timeout: Annotated[
        float, option("SECONDS", "The silence that counts as a lost server. Default: 2.")
    ] = 2.0,
    host: Annotated[str, option("ADDRESS", "Where the page is served. Default: 127.0.0.1.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, option("NAME", "A host name that browsers may use, besides localhost.")
    ] = None,
    insecure: Annotated[
        bool, Option("--insecure", help="Let other machines read it, with no login.")
    ] = False,
) -> None:
    """Show a server's estimators on a live web page, until Ctrl-C or SIGTERM."""
    from rls_service.dashboard.monitor import Monitor
    from rls_service.dashboard.web import serve

    start_log()
    monitor = Monitor(connect, timeout, key, server_key, publish)
    run_until_stopped(
        serve(monitor, lambda url: announce(url, open_browser), host, port, allow_host or (), insecure)
    )


def announce(url: str, open_browser: bool) -> None:
    import webbrowser

    print(url, flush=True)
    if open_browser:  # Some browsers' commands return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def run_until_stopped(work: Awaitable[None]) -> None:
    """Run it to its end, or until Ctrl-C or SIGTERM."""
    import asyncio

    async def run() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        await task

    before = signal.getsignal(signal.SIGTERM)
    try:
        with contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(run())
    finally:
        signal.signal(signal.SIGTERM, before)
