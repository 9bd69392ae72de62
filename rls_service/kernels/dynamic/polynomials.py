"""Where the roots of 1 + p₁q⁻¹ + … lie, for keeping filters stable. Callers put p in `s.polynomial`."""

from ..native.fields import scratch
from ..native.jit import inline
from ..native.state import State

STABLE = 1.0 - 1e-9  # the largest root that a filter may have
CONTRACTION = 0.95

FIELDS = (scratch("polynomial", "n"), scratch("stepped_down", "n"))


@inline
def roots_within(s: State, order: int, radius: float) -> bool:
    """The Schur-Cohn test. NaN fails it."""
    scale = 1.0
    for j in range(order):
        scale /= radius
        s.stepped_down[j] = s.polynomial[j] * scale
    for last in range(order - 1, 1, -1):
        reflection = s.stepped_down[last]
        if not abs(reflection) < 1.0:
            return False
        gain = 1.0 / (1.0 - reflection * reflection)
        for j in range((last + 1) // 2):
            near, far = s.stepped_down[j], s.stepped_down[last - 1 - j]
            s.stepped_down[j] = (near - reflection * far) * gain
            s.stepped_down[last - 1 - j] = (far - reflection * near) * gain
    first = s.stepped_down[0] if order > 0 else 0.0
    second = s.stepped_down[1] if order > 1 else 0.0
    return second < 1.0 and abs(first) < 1.0 + second


@inline
def contract(s: State, order: int, radius: float) -> None:
    """Pull all roots towards 0 until they are within `radius`."""
    size = 0.0
    for j in range(order):
        size += abs(s.polynomial[j])
    if not size < 1e6:
        for j in range(order):
            s.polynomial[j] = 0.0
    while not roots_within(s, order, radius):
        scale = 1.0
        for j in range(order):
            scale *= CONTRACTION
            s.polynomial[j] *= scale


@inline
def time_constant(s: State, order: int) -> float:
    """That of the slowest root, in samples, rounded up to a power of two."""
    samples = 1.0
    while samples < 1000.0 and not roots_within(s, order, samples / (samples + 1.2)):
        samples *= 2.0
    return samples if order else 0.0
