"""The running server's log lines: commands, refusals, changes of status, and a summary now and then.

A thread writes them, so that a blocked log never holds up the loop. Each round's lines are bounded.
"""

import logging
import threading
import time
from collections import Counter

from rls_service.server.engine.counters import Counters
from rls_service.server.engine.registry import Registry
from rls_service.server.observing import census
from rls_service.status import Status

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
_STATUS_SECONDS = 10.0
_REFUSAL_SECONDS = 10.0
_SUMMARY_SECONDS = 600.0
_STATUS_LINES = 10
_SUMMARISED = ("samples", "replies", "published", "duplicates", "gaps", "dropped_replies", "checkpoints")


class Reporter:
    def __init__(self, registry: Registry, counters: Counters) -> None:
        self._registry, self._counters = registry, counters
        self._commands = 0
        self._errors: Counter[str] = Counter()
        self._totals = dict.fromkeys(_SUMMARISED, 0)
        self._troubled: dict[str, Status] = {}
        self._refusals_due = 0.0
        self._summarised_at = time.monotonic()
        self._statuses_due = self._summarised_at + _STATUS_SECONDS
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="reporter", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        last_round = False
        while not last_round:
            last_round = self._closing.wait(ROUND_SECONDS)
            now = time.monotonic()
            self._report_commands()
            if last_round or now >= self._refusals_due:
                self._report_refusals(now)
            if not last_round and now >= self._statuses_due:
                self._report_statuses()
                # A large fleet is looked at less often.
                self._statuses_due = now + max(_STATUS_SECONDS, 100 * (time.monotonic() - now))
            if last_round or now >= self._summarised_at + _SUMMARY_SECONDS:
                self._summarise(now)

    def _report_commands(self) -> None:
        recent = self._counters.recent_commands
        for _ in range(len(recent)):
            number, op, name, k = recent.popleft()
            if unlisted := number - self._commands - 1:
                log.info("%d commands that are not listed", unlisted)
            log.info("%s: %s at k = %d", name, op, k)
            self._commands = number

    def _report_refusals(self, now: float) -> None:
        errors = Counter(dict(self._counters.errors))
        for code, count in (errors - self._errors).items():
            # The message quotes a client's text, which must not pass for a line of the log.
            log.warning(
                "refused %d as %s, the last with %.200r", count, code, self._counters.last_error[code]
            )
            self._refusals_due = now + _REFUSAL_SECONDS
        self._errors = errors

    def _report_statuses(self) -> None:
        """Estimators that have become unexcited or misfit, or have recovered. Banks are left to metrics."""
        troubled, changes = {}, []
        for entry in census.walk(self._registry):
            if self._closing.is_set():
                return
            if not entry.declared.count:
                status = entry.estimator.status
                if status in (Status.unexcited, Status.misfit):
                    troubled[entry.name] = status
                if troubled.get(entry.name) != self._troubled.get(entry.name):
                    changes.append((entry.name, status))
        for name, status in changes[:_STATUS_LINES]:
            log.log(logging.WARNING if name in troubled else logging.INFO, "%s is now %s", name, status)
        if len(changes) > _STATUS_LINES:
            log.info("%d more estimators changed status", len(changes) - _STATUS_LINES)
        self._troubled = troubled

    def _summarise(self, now: float) -> None:
        totals = {field: getattr(self._counters, field) for field in _SUMMARISED}
        grown = {field: count for field in totals if (count := totals[field] - self._totals[field])}
        if grown:
            counts = " ".join(f"{field}={count}" for field, count in grown.items())
            log.info("in the last %.0f s: %s", now - self._summarised_at, counts)
        self._totals, self._summarised_at = totals, now
