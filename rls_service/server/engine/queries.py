"""The answers to requests that change nothing. Each is a job, since reading a large estimator is slow."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rls_service.packing import as_bin, plain
from rls_service.protocol import requests
from rls_service.server.engine import spreading
from rls_service.server.engine.actions import input_of, members_of, snapshot_of
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.lines import Steps
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.engine.replies import Answer
from rls_service.server.engine.workers import LOOP_SECONDS, UNKNOWN_SECONDS, Workers, seconds_for

# A page is short enough not to hold up a control loop.
_PAGE_NAMES = 100
_PAGE_BYTES = 64 * 1024
_PAUSE_AFTER_SECONDS = 200e-6


class Queries:
    def __init__(self, registry: Registry, feed: Feed, workers: Workers) -> None:
        self._registry = registry
        self._feed = feed
        self._workers = workers
        self._keeper = ""  # The name whose entry may have an `answer`.

    def answer(self, request: requests.Request, size: int) -> Steps[Answer]:
        match request:
            case requests.Get():
                return (yield from self._about_one(_get, request, size))
            case requests.TakeSnapshot():
                return (yield from self._about_one(_snapshot, request, size))
            case requests.Predict():
                return (yield from self._about_one(_predict, request, size))
            case requests.List():
                return (yield from self._page(request, "estimators", self._summary, _status_bytes))
            case requests.Latest():
                return (yield from self._page(request, "estimates", self._feed.read, _theta_bytes))
            case requests.Subscribed():
                return Answer({"subscribed": request.topic.encode() in self._feed.topics})
        raise NotImplementedError(type(request))

    def _about_one(self, read: Callable[[Entry, Any], dict], request: Any, size: int) -> Steps[Answer]:
        yield request.name
        entry = self._registry.find(request.name)
        if entry.answer is not None and requests.is_same(entry.answer[0], request):
            return entry.answer[1]
        seconds = _seconds_to_read(entry, request, size)
        answer = yield from self._workers.do(seconds, lambda: Answer(read(entry, request)))
        if seconds > LOOP_SECONDS and answer.size + size <= self._registry.limits.queue_bytes:
            # Its client may have given up and be about to ask again. Keeping just one bounds the memory.
            if keeper := self._registry.entries.get(self._keeper):
                keeper.answer = None
            self._keeper, entry.answer = entry.name, (request, answer)
        return answer

    def _page(
        self,
        request: requests.Page,
        field: str,
        read: Callable[[Entry, Workers], Steps[Any]],
        bytes_of: Callable[[Entry], int],
    ) -> Steps[Answer]:
        found, size, after, seconds, pause_at = [], 0, None, 0.0, _PAUSE_AFTER_SECONDS
        for count, entry in enumerate(self._registry.matching(request.prefix, request.after), start=1):
            if item := (yield from read(entry, self._workers)):
                found.append(item)
                size += bytes_of(entry)
            if count == _PAGE_NAMES or size > _PAGE_BYTES:
                after = entry.name
                break
            if (seconds := seconds + entry.costs.estimate) > pause_at:
                pause_at = seconds + _PAUSE_AFTER_SECONDS
                yield None
        return (yield from self._workers.do(seconds_for(size), Answer, {field: found, "after": after}))

    def _summary(self, entry: Entry, workers: Workers) -> Steps[dict[str, Any]]:
        """It reads only counts and statuses, so it need not wait for a job that holds the name."""
        return (yield from workers.do(entry.costs.estimate if entry.declared.count else 0.0, _summary, entry))


def _seconds_to_read(entry: Entry, request: requests.Request, size: int) -> float:
    costs = entry.costs
    if isinstance(request, requests.Predict) and entry.takes_signals:
        return UNKNOWN_SECONDS  # numpy evaluates a formula an operation at a time.
    if isinstance(request, requests.Predict):
        return costs.estimate + seconds_for(size) * entry.declared.output_count
    # A dynamic model's polynomials are put together term by term.
    return costs.description + seconds_for(size) + 10e-6 * entry.declared.parameters * entry.dynamic


def _status_bytes(entry: Entry) -> int:
    return 8 * (entry.declared.count or 1)


def _theta_bytes(entry: Entry) -> int:
    return _status_bytes(entry) * math.prod(entry.declared.theta_shape)


def _get(entry: Entry, request: requests.Get) -> dict[str, Any]:
    estimator, of_bank = entry.estimator, {}
    if request.members is not None:
        if entry.declared.count is None:
            raise ValueError(f"members can be chosen only in a bank, and {entry.name} is not one")
        estimator = estimator.excerpt(request.members)
        # As in any reply for some members, these three stay the whole bank's.
        k, _, _, changes, resets = entry.estimator.brief(True, request.members, bulk=True)
        of_bank = {
            "members": plain(members_of(request), bulk=True),
            "k": k,
            "changes": changes,
            "resets": resets,
        }
    found = {
        **estimator.describe(bulk=True),
        **of_bank,
        "name": entry.name,
        "spec": entry.declared.to_dict(),
        "t": entry.t,
        "publish_rate": entry.publish_rate,
    }
    if request.covariance:
        found |= {"P": plain(estimator.P, bulk=True), "covariance": plain(estimator.covariance, bulk=True)}
    return found


def _snapshot(entry: Entry, _: requests.TakeSnapshot) -> dict[str, Any]:
    return {"snapshot": as_bin(snapshot_of(entry))}


def _predict(entry: Entry, request: requests.Predict) -> dict[str, Any]:
    if entry.takes_signals:
        spreading.check_prediction(entry, request)
    return {"prediction": plain(np.asarray(entry.estimator.predict(input_of(entry, request))), bulk=True)}


def _summary(entry: Entry) -> dict[str, Any]:
    k, _, status, *_ = entry.estimator.brief(True, bulk=True)
    summary = {"name": entry.name, "model": entry.declared.model, "k": k, "status": status}
    if entry.declared.count is not None:
        summary["samples"] = int(np.sum(entry.estimator.samples))
    return summary
