"""Following estimates: joining, noticing gaps, restarts and silence. Both subscribers get this."""

import math
import os
import time
from collections import deque

import msgpack

from rls_service.client.gathering import pages, shards_with
from rls_service.client.listening import Listener
from rls_service.client.plans import Message, Plan, method
from rls_service.client.routing import ForShard
from rls_service.client.session import Session
from rls_service.protocol import DEFAULT_ENDPOINT, TOPIC_PATTERN
from rls_service.protocol.endpoints import is_readable, reachable
from rls_service.protocol.estimates import Published, read_published
from rls_service.protocol.keys import KeySource

_PING_SECONDS = 1.0
_PING_CHECK_SECONDS = 0.02
_JOIN_CHECK_SECONDS = 0.002
# ZeroMQ drops the newest messages once about 1,000 are queued. After fewer than this, none can have been.
_MAY_HAVE_OVERFLOWED = 400
_MOST_TO_SKIP = 5000


class Following:
    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *names: str,
        newest: bool = False,
        timeout: float = 10.0,
        publish: str | None = None,
        key: KeySource | None = None,
        server_key: KeySource | None = None,
    ) -> None:
        """Follow the named estimators, or all. A name that ends in "." or "*" selects those that start so.

        `endpoint` is the server's, which says where it publishes unless `publish` does. With `newest`,
        estimates that were overtaken while nobody was reading are skipped. `timeout` is how long the
        server may be silent, even to pings, before TimeoutError.
        """
        super().__init__()
        self._topics = [_topic(name) for name in names] or [""]
        self._session = Session(endpoint, timeout, key, server_key)
        self._newest, self._fixed_publish = newest, publish
        self._listener, self._process = Listener(self._session, self._topics), os.getpid()
        self._is_joined = self._is_closed = False
        self._instance = ""
        self._seniority: dict[str, float] = {}  # By instance, when it was last known to be the newest.
        self._last: dict[str, tuple[str, int]] = {}  # By name, the instance and counter last handed out.
        self._ready: deque[Message] = deque()
        self._since_catching_up = 0
        self._heard = self._pinged = self._asked = self._shards_due = time.monotonic()
        self._start()

    def _start(self) -> None:
        """A subscriber that may block joins here."""

    @method
    def receive(self, timeout: float | None = None) -> Plan[Published | None]:
        """The next estimate, or None if there is none within `timeout` seconds."""
        return (yield from self._receive(math.inf if timeout is None else timeout))

    @method
    def latest(self) -> Plan[dict[str, Published]]:
        """The present estimate of each name, asked of the server, so never stale."""
        return {message["name"]: read_published(message) for message in (yield from self._ask_latest())}

    @method
    def close(self) -> Plan[None]:
        self._release()
        yield from ()

    def _release(self) -> None:
        self._is_closed = True
        self._session.close()
        self._listener.close()

    def _next(self) -> Plan[Published]:
        estimate = yield from self._receive(math.inf)
        assert estimate is not None
        return estimate

    def _join(self) -> Plan[None]:
        """Subscribe, and return when the server has seen that: nothing published later is missed."""
        session, listener = self._session, self._listener
        self._asked = time.monotonic()
        self._follow((yield from session.call({"op": "info"})))
        deadline = time.monotonic() + session.timeout
        for shard in listener.publishers:
            while not (yield from session.call(listener.question(shard)))["subscribed"]:
                if time.monotonic() > deadline:
                    raise listener.unreachable(shard)
                self._keep((yield listener.socket, _JOIN_CHECK_SECONDS))
        self._heard, self._is_joined = time.monotonic(), True

    def _join_anew(self) -> Plan[None]:
        """After a join that failed, or in a forked child, where the parent's socket is dead."""
        self._listener.close()
        self._listener, self._process = Listener(self._session, self._topics), os.getpid()
        self._is_joined = False
        yield from self._join()

    def _follow(self, info: Message) -> None:
        self._instance, home = info["instance"], self._session.endpoint
        if self._fixed_publish and "shards" in info:
            raise ValueError(f"{home} has shards, which each publish for themselves: leave publish out")
        publishers = {}
        for shard in shards_with(self._topics, info):
            server = info if shard is None else info["shards"][shard]
            publishers[shard or 0] = self._fixed_publish or reachable(server["publish"], home)
            # It is newer than any that was heard before the question, even one that no answer ever named.
            self._seniority[server["instance"]] = max(self._asked, self._seniority.get(server["instance"], 0))
        self._listener.follow(publishers)

    def _receive(self, timeout: float) -> Plan[Published | None]:
        if self._is_closed:
            raise ValueError("this subscriber is closed")
        if not self._is_joined or self._process != os.getpid():
            yield from self._join_anew()
        deadline = time.monotonic() + timeout
        while True:
            if not self._ready:
                now = time.monotonic()
                if self._session.routes.shards and now >= self._shards_due:
                    yield from self._check_on_shards(now)
                    continue
                pinging = bool(self._session.in_flight.waiting)
                check = now + _PING_CHECK_SECONDS if pinging else self._heard + _PING_SECONDS
                if self._session.routes.shards:
                    check = self._shards_due
                if not self._keep((yield self._listener.socket, max(0.0, min(deadline, check) - now))):
                    yield from self._check_on_server()
                    if not self._ready and time.monotonic() >= deadline:
                        return None
            if self._newest and self._ready:
                yield from self._skip_overtaken()
            while self._ready:
                if estimate := self._hand_out(self._ready.popleft()):
                    return estimate

    def _keep(self, topic: bytes | None) -> bool:
        if topic is None:
            return False
        self._ready.append(msgpack.unpackb(self._listener.socket.recv()))
        self._since_catching_up += 1
        self._heard = time.monotonic()
        return True

    def _hand_out(self, message: Message) -> Published | None:
        name, instance, counter = message["name"], message["instance"], message["counter"]
        last_instance, last_counter = self._last.get(name) or (instance, counter - 1)
        restarted = instance != last_instance
        if name not in self._last:
            self._rank(instance)
        if not restarted and counter <= last_counter:
            return None  # A repeat for another subscriber, or overtaken by catching up.
        if restarted and self._rank(last_instance) > self._rank(instance):
            return None  # Still queued from the shard that had this name before.
        self._last[name] = (instance, counter)
        if "delete" in message.get("events", ()):
            del self._last[name]
        return read_published(message, max(0, counter - 1 - (0 if restarted else last_counter)), restarted)

    def _rank(self, instance: str) -> float:
        return self._seniority.setdefault(instance, time.monotonic())

    def _skip_overtaken(self) -> Plan[None]:
        count = 0
        while count < _MOST_TO_SKIP and self._keep((yield self._listener.socket, 0.0)):
            count += 1
        if count >= _MAY_HAVE_OVERFLOWED:
            yield from self._catch_up()
        if count:
            newest: dict[str, Message] = {}
            for message in self._ready:
                before = newest.get(message["name"], message)
                if before["instance"] == message["instance"] and before["counter"] > message["counter"]:
                    continue
                if before["instance"] != message["instance"] and (
                    self._rank(before["instance"]) > self._rank(message["instance"])
                ):
                    continue
                if "events" in before:  # An event is not overtaken by a later estimate.
                    message["events"] = [*dict.fromkeys(before["events"] + message.get("events", []))]
                newest[message["name"]] = message
            self._ready = deque(newest.values())

    def _check_on_server(self) -> Plan[None]:
        """In a silence: ping without waiting for the answer, and act on an answer that has come."""
        session, now = self._session, time.monotonic()
        if session.routes.shards:
            return
        if not session.in_flight.waiting:
            if now >= self._heard + _PING_SECONDS:
                yield from self._ping(now)
        elif session.has_reply():
            self._heard, instance = now, self._instance
            if (yield from self._take_answer()) and (
                instance != self._instance or self._since_catching_up >= _MAY_HAVE_OVERFLOWED
            ):
                self._drain()
                if not self._ready:
                    yield from self._catch_up()
        elif now > max(self._pinged, self._heard) + session.timeout:
            raise self._lost()

    def _check_on_shards(self, now: float) -> Plan[None]:
        """Ping also while estimates flow, since they may all be from the other shards."""
        session = self._session
        if not session.in_flight.waiting:
            yield from self._ping(now)
        else:  # Nothing was resent while nobody was reading, so that time is not the shard's fault.
            self._pinged += max(0.0, now - self._shards_due - _PING_SECONDS)
        while session.has_reply():
            # A shard repeats its estimates to a subscriber that connects anew.
            if (
                (yield from self._take_answer())
                and self._since_catching_up >= _MAY_HAVE_OVERFLOWED
                and now >= self._heard + _PING_SECONDS
                and not is_readable(self._listener.socket)
            ):
                yield from self._catch_up()
        pinging = bool(session.in_flight.waiting)
        self._shards_due = time.monotonic() + (_PING_CHECK_SECONDS if pinging else _PING_SECONDS)
        if pinging and now > self._pinged + session.timeout:
            raise self._lost()

    def _ping(self, now: float) -> Plan[None]:
        self._pinged = self._asked = now
        yield from self._session.submit({"op": "info"})
        for shard in self._listener.publishers:
            yield from self._session.submit(self._listener.question(shard))

    def _take_answer(self) -> Plan[bool]:
        """Act on one answer to a ping. True if it was `info`."""
        sent, reply = yield from self._session.next_reply()
        if isinstance(sent, ForShard):
            self._listener.take_answer(sent.shard or 0, reply["subscribed"], self._drain)
            return False
        self._follow(reply)
        return True

    def _drain(self) -> None:
        socket = self._listener.socket
        while len(self._ready) < _MOST_TO_SKIP and is_readable(socket):
            self._keep(socket.recv())

    def _lost(self) -> TimeoutError:
        error = self._session.timed_out()
        self._session.abandon()
        return error

    def _catch_up(self) -> Plan[None]:
        self._ready.extend((yield from self._ask_latest()))
        self._since_catching_up = 0

    def _ask_latest(self) -> Plan[list[Message]]:
        messages = []
        for topic in self._topics:
            messages += yield from pages(self._session, "latest", "estimates", topic)
        return messages


def _topic(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"give each name as a string of its own, not in a {type(name).__name__}")
    topic = name.removesuffix("*") if name.endswith((".", "*", "/")) or not name else name + "/"
    if not TOPIC_PATTERN.fullmatch(topic):
        raise ValueError(f"{name!r} is no name or family: names are letters, digits and _.-")
    return topic
