"""When a periodic loop's next sample is due, so that the server can be awake and unoccupied for it."""

import math
from collections import deque

# Samples closer than this are one beat, such as a cycle's updates of several estimators.
_SHORTEST_PERIOD = 600e-6
_EARLY = 170e-6  # A timed sleep ends up to 100 µs late.
_LATE = 100e-6
_REPLY_SECONDS = 60e-6  # For ZeroMQ's thread to send a reply.
_MOST_TRUST = 16
_COST_OF_A_MISS = 2


class Rhythm:
    """A sample is expected from `opens` to `closes`. With no steady rhythm, none is."""

    def __init__(self) -> None:
        self.opens = self.closes = -math.inf
        self._replied = self._beat = self._sample = self._expected = -math.inf
        self._periods: deque[float] = deque([math.inf] * 5, maxlen=5)
        self._trust = 0

    def note_sample(self, now: float) -> None:
        pause, self._sample = now - self._sample, now
        if pause < _SHORTEST_PERIOD / 2 or now - self._beat < _SHORTEST_PERIOD:
            return
        on_time = -_EARLY < now - self._expected < _LATE
        self._trust = min(self._trust + 1, _MOST_TRUST) if on_time else max(self._trust - _COST_OF_A_MISS, 0)
        self._periods.append(now - self._beat)
        self._beat, self._expected = now, now + sorted(self._periods)[2]
        if self._trust > _COST_OF_A_MISS:
            self.opens, self.closes = self._expected - _EARLY, self._expected + _LATE
            self._replied = now + _REPLY_SECONDS
        else:
            self.opens = self.closes = -math.inf

    def is_near(self, now: float) -> bool:
        """Whether slow work begun now would be in the way of a sample or its reply."""
        return self.opens <= now < self.closes or now < self._replied
