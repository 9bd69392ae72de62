"""Sending samples without waiting for each: how many may be in flight, and what became of them.

A sample that `send` has accepted belongs to no later call. Whatever happens to that call, the sample stays in
flight until it is stored, or its refusal is raised, or the client is closed.
"""

import logging
import time
from collections.abc import Iterable

import numpy as np

from rls_service.client.plans import Message, Plan
from rls_service.client.resending import FIRST_RESEND_SECONDS
from rls_service.client.samples import innovations_shape
from rls_service.client.session import Session
from rls_service.protocol import ServiceError
from rls_service.protocol.estimates import Estimate, read_estimate

log = logging.getLogger(__name__)

Estimates = list[Estimate]

# What may be in flight. The server queues 1,000 replies for a client before it counts them as unread.
_WINDOW = 512
WINDOW_BYTES = 4 * 1024 * 1024
_REFUSALS_SHOWN = 5


class Pipeline(Session):
    """A session whose requests in flight, between calls, are the samples given to `send`."""

    _arrived: Estimates  # Not yet returned by `send` or `flush`.
    _refusals: dict[str, ServiceError]  # By name, not yet raised.

    def call(self, message: Message, numbered: bool = False) -> Plan[Message]:
        if self.in_flight.waiting or self._refusals:
            return self._call_in_turn(message, numbered)
        return Session.call(self, message, numbered)

    def send(self, message: Message) -> Plan[Estimates]:
        """Send a numbered request, and return the estimates of the earlier ones that have been collected."""
        in_flight = self.in_flight
        if (
            len(in_flight.waiting) >= _WINDOW
            or in_flight.bytes > WINDOW_BYTES
            or self._refusals
            or (in_flight.waiting and time.monotonic() >= in_flight.resend_at)
        ):
            yield from self._make_room(message["name"])
        yield from self.submit(message, True)
        if not self._route_known:
            yield from self._find_route()
        arrived, self._arrived = self._arrived, []
        return arrived

    def flush(self) -> Plan[Estimates]:
        yield from self.settle()
        if refusals := list(self._refusals.values()):
            self._refusals.clear()
            text = "; ".join(map(str, refusals[:_REFUSALS_SHOWN]))
            more = len(refusals) - _REFUSALS_SHOWN
            raise ServiceError(refusals[0].code, text + f"; and so for {more} more names" * (more > 0))
        arrived, self._arrived = self._arrived, []
        return arrived

    def stream(self, name: str, messages: Iterable[Message]) -> Plan[Estimates]:
        """The pieces of one block. They are this call's own, so a failure gives up those that are left."""
        with self.before_sending(name):
            yield from self._take_turn(name)
        in_flight, parts = self.in_flight, []
        try:
            for message in messages:
                while self._is_full():
                    parts.append(estimate_of((yield from self.next_reply())))
                yield from self.submit(message, True)
            while in_flight.waiting:
                parts.append(estimate_of((yield from self.next_reply())))
        except BaseException:
            if in_flight.waiting:
                self.abandon()
                in_flight.skip(name)
            raise
        return parts

    def settle(self, leave: int = 0) -> Plan[None]:
        """Wait until only `leave` samples are in flight, and keep their estimates and refusals."""
        if self.is_inherited() and not self._closed:
            self._begin()
        waiting = self.in_flight.waiting
        while len(waiting) > leave:
            name = waiting[0].message["name"]
            try:
                self._arrived.append(estimate_of((yield from self.next_reply())))
            except ServiceError as refusal:
                text = f"a sample sent earlier to {name} was refused: {refusal}"
                self._refusals[name] = ServiceError(refusal.code, text)
                log.warning("%s", text)  # The call that raises it may be a long time coming.
            except TimeoutError as error:
                unconfirmed = self.in_flight.in_doubt()
                self._start_afresh()
                raise TimeoutError(f"{error} ({unconfirmed} given to send are not yet confirmed)") from None

    def close(self) -> None:
        if not self.is_inherited() and (unconfirmed := self.in_flight.in_doubt()):
            log.warning(
                "a client of %s was closed with %d samples that may not have been taken",
                self.endpoint, unconfirmed,
            )  # fmt: skip
        self._refusals.clear()
        super().close()

    def _begin(self) -> None:
        super()._begin()
        self._arrived, self._refusals, self._route_known = [], {}, False

    def _call_in_turn(self, message: Message, numbered: bool) -> Plan[Message]:
        name = message.get("name")
        with self.before_sending(name if numbered else None):
            yield from self._take_turn(name)
        return (yield from Session.call(self, message, numbered))

    def _take_turn(self, name: str | None) -> Plan[None]:
        yield from self.settle()
        self._raise_refusal(name)

    def _is_full(self) -> bool:
        return len(self.in_flight.waiting) >= _WINDOW or self.in_flight.bytes > WINDOW_BYTES

    def _make_room(self, name: str) -> Plan[None]:
        self._check_usable()
        waiting = self.in_flight.waiting
        if self._is_full():
            with self.before_sending(name):
                yield from self.settle(len(waiting) // 2)  # Half a window lets both ends work in batches.
        elif waiting and time.monotonic() >= self.in_flight.resend_at and self.has_reply():
            while waiting and waiting[0].reply is not None:
                yield from self.settle(len(waiting) - 1)
        self._raise_refusal(name)

    def _raise_refusal(self, name: str | None) -> None:
        if name is not None and (refusal := self._refusals.pop(name, None)):
            self.in_flight.skip(name)
            raise ServiceError(refusal.code, f"{refusal}; so this call was not made")

    def _find_route(self) -> Plan[None]:
        """Wait a moment for a first reply, or a sample could lie at the wrong shard until the next call."""
        self._route_known, request = True, self.in_flight.waiting[0]
        deadline = time.monotonic() + min(self.timeout, FIRST_RESEND_SECONDS)
        while request.reply is None and (left := deadline - time.monotonic()) > 0:
            if (frame := (yield request.socket, left)) is not None:
                self._accept(frame)


def estimate_of(exchange: tuple[Message, Message]) -> Estimate:
    message, reply = exchange
    estimate = read_estimate(message["name"], reply)
    if message["op"] == "run" and estimate.innovations is None:  # They were in a reply that was lost.
        estimate.innovations = np.full(innovations_shape(message, estimate.theta.shape), np.nan)
    return estimate


def joined(parts: Estimates) -> Estimate:
    """The estimate after the last piece of a block, with what all the pieces reported."""
    whole = parts[-1]
    whole.innovations = np.concatenate([part.innovations for part in parts])
    whole.events = tuple(dict.fromkeys(event for part in parts for event in part.events))
    whole.duplicate, whole.gap = any(part.duplicate for part in parts), parts[0].gap
    return whole
