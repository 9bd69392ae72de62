"""A server's running totals. Only the loop writes them; any thread may read them."""

from collections import Counter, deque
from dataclasses import dataclass, field

# Bucket i holds the turns that took under 2**i microseconds; the last also holds all longer ones.
LATENCY_BUCKETS = 24


@dataclass(slots=True)
class Counters:
    replies: int = 0
    samples: int = 0
    duplicates: int = 0
    gaps: int = 0
    published: int = 0
    dropped_replies: int = 0
    checkpoints: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    last_error: dict[str, str] = field(default_factory=dict)  # The latest message for each code.
    commands: int = 0
    # For the log, whose thread takes them out: each one's number, op, name and k.
    recent_commands: deque[tuple[int, str, str, int]] = field(default_factory=lambda: deque(maxlen=20))
    # Replies by the time from the start of their turn of the loop until they were sent.
    latency: list[int] = field(default_factory=lambda: [0] * LATENCY_BUCKETS)
    latency_seconds: float = 0.0

    def commanded(self, op: str, name: str, k: int) -> None:
        self.commands += 1
        self.recent_commands.append((self.commands, op, name, k))

    def answered(self, replies: int, seconds: float) -> None:
        self.replies += replies
        self.latency[min(int(seconds * 1e6).bit_length(), LATENCY_BUCKETS - 1)] += replies
        self.latency_seconds += replies * seconds
