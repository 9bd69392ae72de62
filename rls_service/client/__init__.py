"""Talking to a server, with blocking calls or with asyncio. Nothing here imports numba or the server.

Each operation is written once, as a generator that yields whenever it must wait for a frame. The four
public classes differ only in how they wait.

`calls` and `following` hold the operations. Both talk through a `session`, which joins `resending` (each
request counts once) to `routing` (which shard has it).
"""

from rls_service.client.aio import AsyncClient, AsyncSubscriber
from rls_service.client.blocking import Client, Subscriber
from rls_service.protocol import ServiceError
from rls_service.protocol.estimates import Description, Estimate, Published

__all__ = [
    "AsyncClient",
    "AsyncSubscriber",
    "Client",
    "Description",
    "Estimate",
    "Published",
    "ServiceError",
    "Subscriber",
]
