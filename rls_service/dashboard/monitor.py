"""The dashboard's side of the wire: polling the list, and subscribing to the estimators that pages want.

The list costs the server the same at any sample rate, and it encodes messages only for what is followed.
"""

import asyncio
import logging
from collections import OrderedDict
from dataclasses import dataclass
from time import monotonic
from typing import Any

from rls_service.client import AsyncClient, Published, ServiceError, Subscriber
from rls_service.client.connecting import check_connectable
from rls_service.dashboard.fleet import Fleet
from rls_service.dashboard.follower import Follower
from rls_service.protocol.keys import KeySource

log = logging.getLogger(__name__)

MOST_FOLLOWED = 16
FOLLOW_ALL_UP_TO = 8
FORGET_SECONDS = 600.0
FORGET_BANK_SECONDS = 90.0  # A bank's messages can be large.
_LIST_SECONDS = 0.5
_GET_SECONDS = 0.25
_RETRY_SECONDS = 0.5
_REST_FACTOR = 20
_LONGEST_REST = 10.0
_BATCH_SECONDS = 0.05
_MESSAGES_A_TURN = 128
_NAP_SECONDS = 0.004


class _Pace:
    """A question runs on the server's estimation loop, so one that is slow is asked less often."""

    def __init__(self, least_rest: float) -> None:
        self._least_rest, self._last_cost = least_rest, 0.0

    def rest_after(self, started: float) -> float:
        # One slow answer may be just a hiccup.
        before, self._last_cost = self._last_cost, monotonic() - started
        return min(max(self._least_rest, _REST_FACTOR * min(before, self._last_cost)), _LONGEST_REST)


@dataclass
class _Interest:
    wanted_at: float
    task: "asyncio.Task[None]"
    follower: Follower | None = None


class Monitor:
    def __init__(
        self,
        endpoint: str,
        timeout: float = 2.0,
        key: KeySource | None = None,
        server_key: KeySource | None = None,
        publish: str | None = None,
    ) -> None:
        if publish is not None:
            check_connectable(publish)  # Or the mistake would show only when an estimator is chosen.
        self.endpoint, self._publish = endpoint, publish
        self.fleet = Fleet()
        self.problem: str | None = None  # Why the server can't be read now.
        self.answered_at: float | None = None
        self.faults: dict[str, str] = {}  # By name, why it can't be followed now.
        self._options: dict[str, Any] = {"timeout": timeout, "key": key, "server_key": server_key}
        self._client = AsyncClient(endpoint, **self._options)
        self._pace = _Pace(_LIST_SECONDS)
        self._interests: OrderedDict[str, _Interest] = OrderedDict()

    async def run(self) -> None:
        """Keep the list fresh until cancelled."""
        async with self._client:
            try:
                while True:
                    await asyncio.sleep(await self._list())
            finally:
                await asyncio.gather(*map(self._drop, list(self._interests)), return_exceptions=True)

    def want(self, name: str) -> Follower | None:
        """Follow a listed estimator, or go on following it. None until the server has described it."""
        if name not in self.fleet.rows:
            return None
        if name not in self._interests:
            if len(self._interests) >= MOST_FOLLOWED:
                self._drop(next(iter(self._interests)))
            self._interests[name] = _Interest(monotonic(), asyncio.create_task(self._follow(name)))
        self._interests.move_to_end(name)
        self._interests[name].wanted_at = monotonic()
        return self._interests[name].follower

    def want_all_if_few(self) -> None:
        """So that on a small server an estimator has a past by the time it is chosen."""
        if len(self.fleet.rows) <= FOLLOW_ALL_UP_TO:
            for row in self.fleet.rows.values():
                if row.members is None:  # A bank's messages can be large.
                    self.want(row.name)

    async def _list(self) -> float:
        """Returns the seconds to wait before doing it again."""
        started = monotonic()
        try:
            listing = await self._client.list()
        except (OSError, ServiceError) as error:
            if self.problem is None:
                log.warning("%s", error)
            self.problem = str(error)
            return _RETRY_SECONDS
        now = monotonic()
        if self.problem is not None:
            log.info("%s answers", self.endpoint)
        self.problem, self.answered_at = None, now
        self.fleet.take(listing, now)
        for name, interest in list(self._interests.items()):
            row = self.fleet.rows.get(name)
            if row is None or now - interest.wanted_at > (
                FORGET_BANK_SECONDS if row.members else FORGET_SECONDS
            ):
                self._drop(name)
        return self._pace.rest_after(started)

    def _drop(self, name: str) -> "asyncio.Task[None]":
        task = self._interests.pop(name).task
        task.cancel()
        self.faults.pop(name, None)
        return task

    async def _follow(self, name: str) -> None:
        interest = self._interests[name]
        while True:
            try:
                with await asyncio.to_thread(self._subscribe, name) as subscriber:
                    async with (
                        AsyncClient(self.endpoint, **self._options) as client,
                        asyncio.TaskGroup() as tasks,
                    ):
                        follower = interest.follower = await self._refresh(client, name, interest.follower)
                        self.faults.pop(name, None)
                        tasks.create_task(self._keep_fresh(client, name, follower))
                        tasks.create_task(_listen(subscriber, follower))
            except* (OSError, ServiceError) as errors:
                self.faults[name] = str(errors.exceptions[0])
            except* Exception as errors:
                log.exception("following %s failed", name)
                self.faults[name] = f"a fault in the dashboard: {errors.exceptions[0]!r}"
            await asyncio.sleep(_RETRY_SECONDS)

    def _subscribe(self, name: str) -> Subscriber:
        try:
            # A name that ends in "." would select a family, but not with a slash.
            return Subscriber(self.endpoint, name + "/", publish=self._publish, **self._options)
        except ValueError as error:  # Such as --publish for shards: the page shows it.
            raise OSError(error) from None

    async def _refresh(self, client: AsyncClient, name: str, follower: Follower | None) -> Follower:
        """A bank is described only for the members on show, or it would hold up the server."""
        members = whole = None
        statuses = []
        if (row := self.fleet.rows.get(name)) and row.members:
            count = sum(row.members.values())
            members = [each for each in (follower.shown if follower else ()) if each < count] or [0]
            whole = (await client.latest(name + "/")).get(name)
            # Before its first sample a bank has no latest estimate, but its members can be frozen.
            statuses = [whole.status] if whole else [each["status"] for each in await client.list(name + "/")]
        description = await client.get(name, members=members)
        if follower is None:
            follower = Follower(description, monotonic())
        else:
            follower.describe(description, monotonic())
        # The name may have been given to another estimator between the two questions.
        fits = whole is not None and whole.theta.shape == (follower.members, *description.theta.shape[1:])
        follower.whole = whole if fits else None
        if statuses and isinstance(statuses[0], list):
            follower.statuses = statuses[0]
        return follower

    async def _keep_fresh(self, client: AsyncClient, name: str, follower: Follower) -> None:
        pace = _Pace(_GET_SECONDS)
        while True:
            started = monotonic()
            await self._refresh(client, name, follower)
            await asyncio.sleep(pace.rest_after(started))


async def _listen(subscriber: Subscriber, follower: Follower) -> None:
    """Reading without waiting costs a third less for each message than `AsyncSubscriber` does."""
    batch: list[Published] = []
    digested_at = monotonic()
    while True:
        arrived: list[Published] = []
        while len(arrived) < _MESSAGES_A_TURN and (estimate := subscriber.receive(0)) is not None:
            arrived.append(estimate)
        batch += arrived
        if batch and (now := monotonic()) >= digested_at + _BATCH_SECONDS:
            follower.digest(batch, now)
            batch, digested_at = [], now
        await asyncio.sleep(
            0 if len(arrived) == _MESSAGES_A_TURN else _NAP_SECONDS if arrived else _BATCH_SECONDS / 2
        )
