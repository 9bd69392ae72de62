"""Sending samples without waiting for each: how many may be in flight, and collecting their estimates."""

import time

import numpy as np

from rls_service.client.plans import Message, Plan
from rls_service.client.session import Session
from rls_service.protocol.estimates import Estimate, read_estimate

Estimates = list[Estimate]

# What may be in flight. The server queues 1,000 replies for a client before it counts them as unread.
_WINDOW = 512
WINDOW_BYTES = 4 * 1024 * 1024


def pipeline(session: Session, message: Message) -> Plan[Estimates]:
    """Send a numbered request, and return the estimates of the earlier ones that were collected first."""
    in_flight, arrived = session.in_flight, []
    waiting = in_flight.waiting
    if len(waiting) >= _WINDOW or in_flight.bytes > WINDOW_BYTES:
        # Half a window at a time lets both ends work in batches.
        arrived = yield from collect(session, len(waiting) // 2)
    elif waiting and time.monotonic() >= in_flight.resend_at and session.has_reply():
        while waiting and waiting[0].reply is not None:
            arrived += yield from collect(session, len(waiting) - 1)
    yield from session.submit(message, True)
    if not session.route_known:
        yield from session.find_route()
    return arrived


def collect(session: Session, leave: int = 0) -> Plan[Estimates]:
    """Wait until only `leave` requests are in flight."""
    waiting, arrived = session.in_flight.waiting, []
    while len(waiting) > leave:
        arrived.append(estimate_of((yield from session.next_reply())))
    return arrived


def estimate_of(exchange: tuple[Message, Message]) -> Estimate:
    message, reply = exchange
    estimate = read_estimate(message["name"], reply)
    if message["op"] == "run" and estimate.innovations is None:  # They were in a reply that was lost.
        estimate.innovations = np.full(message.get("shapes", {}).get("y") or np.shape(message["y"]), np.nan)
    return estimate


def joined(parts: Estimates) -> Estimate:
    """The estimate after the last piece of a block, with what all the pieces reported."""
    whole = parts[-1]
    whole.innovations = np.concatenate([part.innovations for part in parts])
    whole.events = tuple(dict.fromkeys(event for part in parts for event in part.events))
    whole.duplicate, whole.gap = any(part.duplicate for part in parts), parts[0].gap
    return whole
