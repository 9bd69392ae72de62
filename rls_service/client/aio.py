"""The client and the subscriber for asyncio. Their methods are those of the blocking ones, awaited."""

import asyncio
from typing import Any, Self

from rls_service.client.calls import Calls
from rls_service.client.following import Following
from rls_service.client.plans import Awaiting, Plan, R
from rls_service.client.turns import TakingTurns
from rls_service.client.waking import signalled
from rls_service.protocol.endpoints import is_readable
from rls_service.protocol.estimates import Published

_CALLS_BETWEEN_PAUSES = 32


class _AsyncDriver(Awaiting, TakingTurns):
    _new_lock = asyncio.Lock
    _calls = 0

    async def _drive(self, plan: Plan[R], feeds: str | None = None) -> R:
        try:
            async with self._turn:
                self._calls += 1
                if self._calls % _CALLS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)  # Other tasks run even if no call ever has to wait.
                frame = feeds = None  # From here on the plan answers for its samples.
                try:
                    while True:
                        frame = await _wait(*plan.send(frame))
                except StopIteration as end:
                    return end.value
                finally:
                    plan.close()
        except asyncio.CancelledError:
            if feeds is not None:
                self._miss_turn(feeds)
            raise

    def _miss_turn(self, name: str) -> None:
        """A call with samples for this name was cancelled before it began."""


async def _wait(socket: Any, seconds: float) -> bytes | None:
    if not is_readable(socket):
        if not seconds:
            return None
        await signalled(socket.fileno(), seconds)
        if not is_readable(socket):  # The descriptor signals any change, not just a message.
            return None
    return socket.recv()


class AsyncClient(Calls, _AsyncDriver):
    """`Client` for asyncio. Tasks that share one take turns. Cancelling a call is like its timing out."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None or issubclass(failure, Exception):
            await self.close()
        else:  # Cancelling does not wait.
            self._session.close()

    def _miss_turn(self, name: str) -> None:
        self._session.in_flight.skip(name)

    def __del__(self) -> None:
        # Nothing can be awaited here, but closing says what was left in flight.
        if hasattr(self, "_session"):
            self._session.close()


class AsyncSubscriber(Following, _AsyncDriver):
    """`Subscriber` for asyncio. It joins on entering `async with`, or else when it is first read."""

    async def __aenter__(self) -> Self:
        try:
            await self._drive(self._join())
        except BaseException:
            self._release()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Published:
        return await self._drive(self._next())
