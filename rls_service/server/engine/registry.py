"""What a server holds: its named estimators, and the last seq of each producer."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from rls_service.estimators import costs, memory_needed
from rls_service.estimators.bank import cores
from rls_service.protocol import Code, ServiceError, topic_of
from rls_service.protocol.replies import Notice
from rls_service.server.config import Limits
from rls_service.server.engine.numbering import Producers, Stream
from rls_service.server.engine.workers import LOOP_SECONDS
from rls_service.spec import Spec

# An entry and its estimator as Python objects, beside the state that `memory_needed` counts.
_OVERHEAD_BYTES = 2048
# Estimators of one spec share index tables, of about this many times the state of one.
_TABLES = 3
# They also share its parsed expressions, which take at worst about this much a character.
_BYTES_A_CHARACTER = 2048


class Entry:
    """One named estimator, and what the server knows about it besides its state."""

    __slots__ = (
        "answer", "author", "changes", "costs", "counter", "declared", "declared_rate", "dynamic",
        "estimator", "has_lags", "held", "innovation", "interruption", "is_heavy", "members", "name",
        "publish_after", "publish_rate", "resets", "rows_a_second", "sample_shapes", "shapes", "standing",
        "state_bytes", "t", "takes_signals", "topic", "watched",
    )  # fmt: skip

    def __init__(self, name: str, declared: Spec, estimator: Any, publish_rate: float | None = None) -> None:
        self.name = name
        self.topic = topic_of(name)
        self.declared = declared  # An edit of the configuration can change its λ; the estimator's stays.
        self.dynamic = declared.input_field == "u"
        self.takes_signals = declared.input_field == "signals"
        self.has_lags = declared.has_lags
        self.estimator = estimator
        self.state_bytes = memory_needed(declared)
        if declared.count:
            estimator.threads = max(1, cores() - 1)  # One is left for the loop.
        self.costs = costs(declared)
        self.is_heavy = self.costs.sample + self.costs.estimate > LOOP_SECONDS
        shape = (*([declared.count] if declared.count else []), *declared.theta_shape)
        self.shapes = {"theta": list(shape)} if len(shape) > 1 else None
        self.changes, self.resets = estimator.brief(True, bulk=True)[3:]
        # The latest sample's innovation, time, members and reply's shapes, and who sent it.
        self.innovation: Any = None
        self.t: float | None = None
        self.members: Any = None
        self.sample_shapes: dict[str, list[int]] | None = None
        self.author: Stream | None = None
        self.answer: tuple[Any, Any] | None = None  # A slow question and its answer, until the next change.
        self.rows_a_second = 0.0  # As measured, to size the slices of a block.
        self.standing: list[Notice | None] | None = None  # During a long block, the estimate from before it.
        self.interruption: Callable[[], ServiceError] | None = None  # Set to have a long block refused.
        self.publish_rate = publish_rate
        self.declared_rate = publish_rate  # A command leaves it, so an edit of the configuration shows.
        self.publish_after = 0.0
        self.held: Notice | None = None  # Waiting for `publish_after`.
        self.counter = 0
        self.watched: tuple[object, bool] = (None, False)  # The feed's cached answer.


class Registry:
    """The estimators by name, within the limits on their number and memory."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.entries: dict[str, Entry] = {}
        self.producers = Producers()
        self.declared: dict[str, Spec] = {}  # By the configuration, also those that have been deleted since.
        self.memory_bytes = 0
        self.additions = 0
        self._names: list[str] = []
        self._users: Counter[Spec] = Counter()
        self._highest_deleted_counter = 0

    def find(self, name: str) -> Entry:
        try:
            return self.entries[name]
        except KeyError:
            raise ServiceError(Code.UNKNOWN_NAME, f"there is no estimator named {name!r}") from None

    def check_room(self, spec: Spec) -> None:
        limits = self.limits
        if len(self.entries) >= limits.estimators:
            raise ServiceError(Code.LIMIT, f"the server is at limits.estimators = {limits.estimators}")
        needed = self._cost(spec, memory_needed(spec))
        if self.memory_bytes + needed > limits.memory_bytes:
            raise ServiceError(
                Code.LIMIT,
                f"this estimator needs {needed} bytes, and {self.memory_bytes} of "
                f"limits.memory_bytes = {limits.memory_bytes} are in use",
            )

    def add(self, entry: Entry) -> None:
        self.remove(entry.name)
        # A name that is used again must not count backwards for its subscribers.
        entry.counter = self._highest_deleted_counter
        self.entries[entry.name] = entry
        self.producers.note_created(entry.name)
        bisect.insort(self._names, entry.name)
        self.memory_bytes += self._cost(entry.declared, entry.state_bytes)
        self._users[entry.declared] += 1
        self.additions += 1

    def remove(self, name: str) -> None:
        if entry := self.entries.pop(name, None):
            del self._names[bisect.bisect_left(self._names, name)]
            self.producers.note_deleted(name)
            self._users[entry.declared] -= 1
            if not self._users[entry.declared]:
                del self._users[entry.declared]
            self.memory_bytes -= self._cost(entry.declared, entry.state_bytes)
            self._highest_deleted_counter = max(self._highest_deleted_counter, entry.counter)

    def _cost(self, spec: Spec, state_bytes: int) -> int:
        if spec in self._users:
            return state_bytes + _OVERHEAD_BYTES
        tables = _TABLES * state_bytes // (spec.count or 1)
        texts = [getattr(spec, "formula", ""), *(text for _, text in spec.derived or ())]
        return state_bytes + _OVERHEAD_BYTES + tables + _BYTES_A_CHARACTER * sum(map(len, texts))

    def matching(self, prefix: str, after: str = "") -> Iterator[Entry]:
        """In order of name, the entries whose topic starts with `prefix`. They may change meanwhile."""
        if prefix.endswith("/"):
            if prefix[:-1] > after and (entry := self.entries.get(prefix[:-1])):
                yield entry
            return
        names = self._names
        first = bisect.bisect_left(names, prefix) if prefix > after else bisect.bisect_right(names, after)
        while first < len(names) and (name := names[first]).startswith(prefix):
            yield self.entries[name]
            first = bisect.bisect_right(names, name)
