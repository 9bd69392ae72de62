"""The past of a dynamic model's signals.

Each sample has a row of channels: the outputs, the inputs, then any signals that a method derives.
The ring's size is a power of two, so a mask wraps an index.
"""

from ..native.fields import COUNT, learned, settings, switches
from ..native.jit import inline
from ..native.state import State

switches("inputs")
settings("channels", "ring_size")

RING_FIELDS = (
    learned("lag_rows", limits=COUNT),  # how many were ever written
    learned("ring", "ring_size"),
)


@inline
def newest(s: State) -> int:
    """The newest row's first cell, before wrapping."""
    return int(s.lag_rows) * s.channels


@inline
def lagged(s: State, channel: int, lag: int) -> float:
    return s.ring[(newest(s) - lag * s.channels + channel) & (s.ring_size - 1)]


@inline
def record(s: State, channel: int, value: float) -> None:
    """Set a channel of the newest row."""
    s.ring[(newest(s) + channel) & (s.ring_size - 1)] = value


@inline
def rewrite(s: State, channel: int, lag: int, value: float) -> None:
    s.ring[(newest(s) - lag * s.channels + channel) & (s.ring_size - 1)] = value
