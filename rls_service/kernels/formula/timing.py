"""Derivatives take samples to be `sample_time` apart. Short gaps are made up for, and the rest is told."""

import math

from ...status import MISFIT, WRONG_TIMING
from ..dynamic.lags import GAP
from ..dynamic.ring import record
from ..native.fields import Section, settings, switches
from ..native.jit import inline
from ..native.state import State, call

PACE_ROWS = 256.0  # over which the pace is a mean
OFF_PACE = 0.25  # of the tolerance, since a second derivative errs by twice as much
FALSE_STARTS = 16.0  # of the filter, with no row between them

settings("check_timing")
switches("note_skipped")

TIMING = Section("timing", 1)
FIELDS = (
    TIMING.state("pace_error", only_if="lowpass_delay"),  # the mean interval over sample_time, less 1
    TIMING.state("false_starts", only_if="lowpass_delay"),
)


@inline
def is_mistimed(s: State) -> bool:
    return abs(s.pace_error) > OFF_PACE * s.tolerance or s.false_starts > FALSE_STARTS


@inline
def tell_timing(s: State) -> None:
    """With no rows there would be no review to say so."""
    if is_mistimed(s):
        s.verdict, s.findings = MISFIT, WRONG_TIMING


def note_skipped(s: State) -> int:
    """A short jump in time is some missing samples, which can be bridged."""
    intervals = (s.time - s.lag_time) / s.sample_time
    intervals = 1.0 if math.isnan(intervals) else intervals
    if s.lowpass_delay and GAP < intervals < s.longest_bridge + GAP:
        for _ in range(int(intervals - 0.5)):
            s.lag_rows += 1.0
            s.waiting_rows += 1.0
            s.lag_time += s.sample_time
            intervals -= 1.0
            for channel in range(s.channels):
                record(s, channel, math.nan)
    if s.lowpass_delay and 0.0 <= intervals <= GAP:
        s.pace_error += (intervals - 1.0 - s.pace_error) / PACE_ROWS + 1e-20
    elif s.lowpass_delay:
        s.false_starts += 1.0
    if s.lowpass_delay:
        tell_timing(s)
    return call(s.check_timing, s)
