"""A real dashboard in a thread, and a headless browser to look at it."""

import asyncio
import contextlib
import json
import os
import queue
import shutil
import threading
import urllib.parse
import urllib.request

from rigs.servers import wait_until
from rls_service.dashboard.monitor import Monitor
from rls_service.dashboard.web import serve

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, headers=()):
    with _DIRECT.open(urllib.request.Request(url, headers=dict(headers)), timeout=30) as reply:
        return reply.read()


def state_at(url, **query):
    return json.loads(fetch(f"{url}state?{urllib.parse.urlencode(query)}"))


class ThreadDashboard:
    def __init__(self, endpoint, port=0, allowed_hosts=(), **options):
        started = queue.Queue()

        async def run():
            self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
            with contextlib.suppress(asyncio.CancelledError):
                await serve(Monitor(endpoint, **options), started.put, port=port, allowed_hosts=allowed_hosts)

        self._thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
        self._thread.start()
        self.url = started.get(timeout=30)
        self.port = urllib.parse.urlsplit(self.url).port

    def state(self, **query):
        return state_at(self.url, **query)

    def detail(self, name, condition=bool, **query):
        """Waits for a detail that meets the condition."""
        return wait_until(
            lambda: (found := self.state(name=name, **query)["detail"]) and condition(found) and found
        )

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()


@contextlib.contextmanager
def browser_page(width=1360, height=800):
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=CHROMIUM, args=_FLAGS.split()) as browser,
    ):
        yield browser.new_page(viewport={"width": width, "height": height})
