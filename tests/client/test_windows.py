"""Windows, simulated: an event loop that cannot watch a descriptor, and a Python without POSIX's modules."""

import asyncio
import subprocess
import sys
import threading

import pytest

from rigs.samples import SPEC
from rigs.servers import PATIENCE, wait_until
from rls_service import AsyncClient, AsyncSubscriber
from tests.servers import free_endpoint

SAMPLE = ([1.0, 2.0, 3.0], 4.0)


@pytest.mark.usefixtures("proactor")
def test_the_async_classes_work_and_leave_no_thread(server):
    async def main(name):
        async with (
            AsyncClient(server.endpoint, PATIENCE) as client,
            AsyncSubscriber(server.endpoint, name) as subscriber,
        ):
            await client.create(name, SPEC)
            for k in range(1, 50):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(subscriber), 0.001)
                heard, sent = await asyncio.gather(anext(subscriber), client.update(name, *SAMPLE))
                assert heard.k == sent.k == k
        async with AsyncClient(free_endpoint(), 0.05) as lonely:
            with pytest.raises(TimeoutError, match="no reply"):
                await lonely.info()

    for name in ("first", "second"):
        asyncio.run(main(name))
    wait_until(lambda: not any("selector" in thread.name for thread in threading.enumerate()))


def test_without_posix_a_client_works_and_serve_says_what_it_needs(server, tmp_path):
    program = f"""
import os, sys
sys.modules.update(fcntl=None, resource=None, termios=None)
del os.register_at_fork, os.fork
from rls_service.cli import main
assert main(["health", "--connect", {server.endpoint!r}]) == 0
sys.exit(main(["serve", "--bind", "tcp://127.0.0.1:*", "--state", {str(tmp_path / "other")!r}]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert done.stderr.startswith("error: the server needs a POSIX system")
