"""The answers to requests that change nothing."""

import itertools
from typing import Any

import numpy as np

from rls_service.protocol import requests
from rls_service.server.engine.actions import input_of, members_of
from rls_service.server.engine.feed import Feed
from rls_service.server.engine.registry import Entry, Registry

# A page is short enough not to hold up a control loop.
_PAGE_NAMES = 100
_PAGE_BYTES = 64 * 1024


def answer(request: requests.Request, registry: Registry, feed: Feed) -> dict[str, Any]:
    match request:
        case requests.Get():
            return _get(registry.find(request.name), request)
        case requests.TakeSnapshot():
            return {"snapshot": registry.find(request.name).estimator.snapshot().to_bytes()}
        case requests.Predict():
            entry = registry.find(request.name)
            return {"prediction": np.asarray(entry.estimator.predict(input_of(entry, request))).tolist()}
        case requests.List():
            page = list(itertools.islice(registry.matching(request.prefix, request.after), _PAGE_NAMES))
            after = page[-1].name if len(page) == _PAGE_NAMES else None
            return {"estimators": [_summary(entry) for entry in page], "after": after}
        case requests.Latest():
            return _latest(request, registry, feed)
        case requests.Subscribed():
            return {"subscribed": request.topic.encode() in feed.topics}
    raise NotImplementedError(type(request))


def _get(entry: Entry, request: requests.Get) -> dict[str, Any]:
    estimator, of_bank = entry.estimator, {}
    if request.members is not None:
        if entry.declared.count is None:
            raise ValueError(f"members can be chosen only in a bank, and {entry.name} is not one")
        estimator = estimator.excerpt(request.members)
        # As in any reply for some members, these three stay the whole bank's.
        k, _, _, changes, resets = entry.estimator.brief(True, request.members)
        of_bank = {"members": members_of(request), "k": k, "changes": changes, "resets": resets}
    found = {
        **estimator.describe(),
        **of_bank,
        "name": entry.name,
        "spec": entry.declared.to_dict(),
        "t": entry.t,
        "publish_rate": entry.publish_rate,
    }
    if request.covariance:
        found |= {"P": estimator.P.tolist(), "covariance": estimator.covariance.tolist()}
    return found


def _summary(entry: Entry) -> dict[str, Any]:
    k, _, status, *_ = entry.estimator.brief(True)
    summary = {"name": entry.name, "model": entry.declared.model, "k": k, "status": status}
    if entry.declared.count is not None:
        summary["samples"] = int(np.sum(entry.estimator.samples))
    return summary


def _latest(request: requests.Latest, registry: Registry, feed: Feed) -> dict[str, Any]:
    estimates, size = [], 0
    for count, entry in enumerate(registry.matching(request.prefix, request.after), start=1):
        if notice := feed.current(entry):
            estimates.append(notice)
            size += len(notice.theta)
        if count == _PAGE_NAMES or size > _PAGE_BYTES:
            return {"estimates": estimates, "after": entry.name}
    return {"estimates": estimates, "after": None}
