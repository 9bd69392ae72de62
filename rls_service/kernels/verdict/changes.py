"""Detecting a change of the plant, by Page's cumulative sums of the normalised residual and of its square.

Coloured residuals bring less news in each sample than white ones, so their steps are scaled down to match.
"""

from ...status import CHANGED, MISFIT, OK
from ..native.fields import Section
from ..native.jit import inline
from ..native.simd import Value, least, magnitude, most, square_root, where
from ..native.state import State
from .noise import ACCEPTED_AFTER

# Each sum adds its clipped statistic, less the slack. White noise raises 2 alarms in a million samples.
BURST_CLIP, BURST_SLACK, BURST_ALARM = 16.0, 3.0, 32.0
SHIFT_CLIP, SHIFT_SLACK, SHIFT_ALARM = 3.0, 0.5, 11.5

CHANGES = Section("changes", 1)
FIELDS = (
    CHANGES.state("changing"),  # reviews since a change was detected, from 1; 0 once it is over
    CHANGES.state("burst", "outputs"),
    CHANGES.state("shift_up", "outputs"),
    CHANGES.state("shift_down", "outputs"),
    CHANGES.state("news", "outputs", start=1.0),  # the independent samples that one sample is worth
)


@inline
def alertness(s: State, output: int) -> Value:
    """How near the nearest sum is to its alarm, which is at 1."""
    shift = most(s.shift_up[output], s.shift_down[output])
    return most(s.burst[output] * (1 / BURST_ALARM), shift * (1 / SHIFT_ALARM))


@inline
def watch_for_change(s: State, output: int, residual: Value) -> Value:
    """Add a residual, which has the variance of the noise. Returns whether it raises a new alarm."""
    z, news = residual * s.alarm_scale[output], s.news[output]
    burst = least(z * z, BURST_CLIP) - BURST_SLACK
    s.burst[output] = most(s.burst[output] + news * burst, 0.0)
    z = least(most(z, -SHIFT_CLIP), SHIFT_CLIP)
    s.shift_up[output] = most(s.shift_up[output] + news * (z - SHIFT_SLACK), 0.0)
    s.shift_down[output] = most(s.shift_down[output] - news * (z + SHIFT_SLACK), 0.0)
    return (alertness(s, output) > 1.0) & (s.changing == 0.0)


@inline
def note_change(s: State, detected: Value) -> None:
    """Count a change once, however long it lasts."""
    new = where(detected & (s.changing == 0.0), 1.0, 0.0)
    s.changes += new
    s.changing += new
    s.wait = where(detected, least(s.wait, s.pending + s.review_every), s.wait)


@inline
def doubt_theta(s: State, doubted: Value) -> None:
    """From this sample on, not only from the next review."""
    doubted &= s.verdict == OK
    s.changing = where(
        doubted & (s.changing > 2.0), 0.0, s.changing
    )  # θ had been confirmed since the last one
    note_change(s, doubted)
    s.verdict, s.findings = where(doubted, MISFIT, s.verdict), where(doubted, CHANGED, s.findings)


@inline
def review_changes(s: State) -> None:
    alert = s.zero
    for output in range(s.outputs):
        alert = most(alert, alertness(s, output))
        over = most(alertness(s, output), 1.0)
        s.burst[output] /= over
        s.shift_up[output] /= over
        s.shift_down[output] /= over
        # (1 − ρ) / (1 + ρ), for the part of the correlation ρ that isn't chance.
        colour = most(magnitude(1.0 - s.roughness[output]) - 0.5 / square_root(s.reviews + 1.0), 0.0)
        s.news[output] = most((1.0 - colour) / (1.0 + colour), 1e-4)
    # A change that lasts is the new normal, and the next one is counted again.
    lasts = (s.changing > 0.0) & (s.changing <= ACCEPTED_AFTER) & (alert > 0.25)
    for output in range(s.outputs):
        kept = where(s.changing > ACCEPTED_AFTER, 0.0, 1.0)
        s.burst[output] *= kept
        s.shift_up[output] *= kept
        s.shift_down[output] *= kept
    s.changing = where(lasts, s.changing + 1.0, 0.0)
