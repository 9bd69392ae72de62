"""Prometheus metrics over HTTP. A scrape reads the server's totals from its own thread."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from rls_service.protocol import Code
from rls_service.server.engine.counters import LATENCY_BUCKETS, Counters
from rls_service.server.engine.registry import Registry
from rls_service.server.observing import census
from rls_service.status import Status

_MEMBERS_A_TURN = 4096  # Counting holds the interpreter's lock.
_TOTALS = {
    "replies": "Replies, including refusals.",
    "samples": "Samples received, singly or in blocks. A bank's row counts once.",
    "duplicates": "Resent requests that had been taken before.",
    "gaps": "Times that a producer skipped a seq.",
    "published": "Estimates published for at least one subscriber.",
    "dropped_replies": "Replies dropped because their client had gone or never read.",
    "checkpoints": "Checkpoints written.",
}
_LEVELS = {
    "uptime": ("uptime_seconds", "Time since the server started."),
    "producers": ("producers", "Pairs of a producer and a name whose last seq is remembered."),
    "memory_bytes": ("state_bytes", "Memory that counts towards limits.memory_bytes."),
    "storage_full": ("storage_full", "1 while changes are refused because the disk is full."),
    "recording": ("recording", "1 while the input is being recorded."),
}


class Metrics(Collector):
    """No metric holds a name or an estimate: HTTP has no keys, and a fleet would swamp Prometheus."""

    def __init__(
        self, address: str, registry: Registry, counters: Counters, info: Callable[[], dict[str, Any]]
    ) -> None:
        self._registry, self._counters, self._info = registry, counters, info
        host, port = split_address(address)
        collectors = CollectorRegistry()
        collectors.register(self)
        ProcessCollector(registry=collectors)
        try:
            self._http, _ = start_http_server(port, host.strip("[]"), collectors)
        except OSError as error:
            raise OSError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
        self.url = f"http://{host}:{self._http.server_port}/metrics"

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()

    def collect(self) -> Iterator[Metric]:
        counters, info = self._counters, self._info()
        for field, meaning in _TOTALS.items():
            yield CounterMetricFamily(f"rls_{field}", meaning, getattr(counters, field))
        for field, (name, meaning) in _LEVELS.items():
            yield GaugeMetricFamily(f"rls_{name}", meaning, info[field])
        yield GaugeMetricFamily(
            "rls_storage_problems", "How many things `health` finds wrong.", len(info["storage_problems"])
        )
        if info["free_bytes"] is not None:
            yield GaugeMetricFamily("rls_storage_free_bytes", "Free on the state's disk.", info["free_bytes"])

        refusals = CounterMetricFamily("rls_refusals", "Requests refused, by error code.", labels=["code"])
        for code in Code:
            refusals.add_metric([code], counters.errors[code])
        yield refusals

        bounds = [f"{2**power / 1e6:.6f}" for power in range(LATENCY_BUCKETS - 1)] + ["+Inf"]
        yield HistogramMetricFamily(
            "rls_reply_seconds",
            "Time from the start of the loop's turn that finished a request until its reply was sent.",
            buckets=list(zip(bounds, accumulate(counters.latency), strict=True)),
            sum_value=counters.latency_seconds,
        )
        yield from self._of_estimators()

    def _of_estimators(self) -> Iterator[Metric]:
        statuses: Counter[str] = Counter()
        rejected = 0
        for entry in census.walk(self._registry):
            estimator = entry.estimator
            if entry.declared.count:
                members = estimator.status
                for start in range(0, len(members), _MEMBERS_A_TURN):
                    statuses.update(members[start : start + _MEMBERS_A_TURN])
                rejected += int(np.sum(estimator.rejected))
            else:
                statuses[estimator.status] += 1
                rejected += estimator.rejected
        by_status = GaugeMetricFamily(
            "rls_estimators", "Estimators and members of banks, by status.", labels=["status"]
        )
        for status in Status:
            by_status.add_metric([status], statuses[status])
        yield by_status
        yield GaugeMetricFamily(
            "rls_rejected_samples", "Missing or non-finite samples, over the present estimators.", rejected
        )


def split_address(address: str) -> tuple[str, int]:
    """A port alone is on loopback."""
    match = re.fullmatch(r"(?:([^/\s]+):)?([0-9]{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"metrics takes a port or HOST:PORT, such as 9750, not {address!r}")
    return match[1] or "127.0.0.1", int(match[2])
