"""Questions about a whole service, whose answers may have to be gathered from its shards."""

from collections.abc import Iterable

from rls_service.client.plans import Message, Plan
from rls_service.client.routing import ForShard
from rls_service.client.session import Session
from rls_service.protocol.shards import shard_of

_SUMMED = ("estimators", "producers", "memory_bytes")


def shards_with(topics: Iterable[str], info: Message) -> list[int | None]:
    """The shards that may hold names under these topics, or just None on a single server."""
    count = len(info.get("shards", ()))
    if not count:
        return [None]
    if all(topic.endswith("/") for topic in topics):
        return [*sorted({shard_of(topic[:-1], count) for topic in topics})]
    return [*range(count)]


def ping(session: Session, name: str) -> Plan[Message]:
    """Ask for `info` where this name lives."""
    shard = shard_of(name, len(session.routes.shards)) if session.routes.shards else None
    return (yield from session.call(ForShard(shard, op="info")))


def whole_info(session: Session) -> Plan[Message]:
    """`info`, with totals over the shards. Each of them must answer."""
    info = yield from session.call({"op": "info"})
    parts = []
    for shard in range(len(info.get("shards", ()))):
        parts.append((yield from session.call(ForShard(shard, op="info"))))
    if parts:
        info |= {field: sum(part[field] for part in parts) for field in _SUMMED}
        info["storage_full"] = any(part["storage_full"] for part in parts)
        info["storage_problems"] = [
            f"in shard {shard} {problem}"
            for shard, part in enumerate(parts)
            for problem in part.get("storage_problems", ())
        ]
        info["free_bytes"] = parts[0].get("free_bytes")  # They share one folder.
        info["recording"] = all(part["recording"] for part in parts)
    return info


def pages(session: Session, op: str, field: str, prefix: str) -> Plan[list[Message]]:
    """All the pages of `list` or `latest`, in order of name."""
    info = yield from session.call({"op": "info"})
    while True:
        found, shards = [], shards_with([str(prefix)], info)
        for shard in shards:
            after = ""
            while after is not None:
                reply = yield from session.call(ForShard(shard, op=op, prefix=prefix, after=after))
                found += reply[field]
                after = reply["after"]
        if session.routes.shards:
            info = yield from session.call({"op": "info"})
        if shards_with([str(prefix)], info) == shards:  # Or else their number changed meanwhile.
            return sorted(found, key=lambda each: each["name"])
