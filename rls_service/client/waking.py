"""Awaiting a socket's descriptor on any event loop, also on Windows' default one, which can't watch it."""

import asyncio
from typing import Any

_selectors: dict[asyncio.AbstractEventLoop, Any] = {}


async def signalled(descriptor: int, seconds: float) -> None:
    """Return when the descriptor can be read, or after at most this long."""
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    watcher = loop
    try:
        loop.add_reader(descriptor, woken.set)
    except NotImplementedError:
        watcher = _selector_thread(loop)
        watcher.add_reader(descriptor, woken.set)
    timer = loop.call_later(min(seconds, 3600), woken.set)
    try:
        await woken.wait()
    finally:
        watcher.remove_reader(descriptor)
        timer.cancel()


def _selector_thread(loop: asyncio.AbstractEventLoop) -> Any:
    """One for each loop, as in pyzmq's own asyncio sockets. Tornado is a dependency on Windows."""
    if loop not in _selectors:
        from tornado.platform.asyncio import SelectorThread

        for other in list(_selectors):
            if other.is_closed() and (ended := _selectors.pop(other, None)):
                ended.close()
        _selectors[loop] = SelectorThread(loop)
    return _selectors[loop]
