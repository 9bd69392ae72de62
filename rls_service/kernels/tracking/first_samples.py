"""A glitch among the first samples, which nothing can judge as they come.

Until the first review, the fields for the usual powers hold each signal's peak. If one sample then towers
over all the others, it was a glitch, and an estimator that tracks starts again.
"""

from ..core.fields import TINY
from ..native.jit import inline
from ..native.state import State, start_afresh
from .outliers import keeps_glitches_out

LONE = 100.0  # a square over the next largest, which 16 samples of a real signal don't reach


@inline
def with_peak(peak: float, value: float) -> float:
    """The largest square so far, negative while no other has come near it. Beside a zero, none is lone."""
    square, largest = value * value, abs(peak)
    if square > LONE * largest:
        return square if largest == TINY else -square
    return max(square, largest, TINY) if LONE * square > largest or square == 0.0 else peak


@inline
def note_first_samples(s: State) -> None:
    for j in range(s.n):
        s.usual_power[j] = with_peak(s.usual_power[j], s.root_weight * s.phi[j])
    for output in range(s.outputs):
        y = s.root_weight * (s.y[output] - s.y_shift)
        s.calm_variation[output] = with_peak(s.calm_variation[output], y)


def restart_if_spoiled(s: State) -> int:
    spoiled = False
    for output in range(s.outputs):
        spoiled |= s.calm_variation[output] < 0.0
    for j in range(s.n):
        spoiled |= s.usual_power[j] < 0.0
        s.usual_power[j] = 0.0
    if spoiled and keeps_glitches_out(s) and s.worth <= s.pending + s.n:  # a restored estimator knows more
        counts, forgetting = (s.samples, s.rejected, s.changes, s.resets, s.outliers + 1.0), s.forgetting
        start_afresh(s)
        s.samples, s.rejected, s.changes, s.resets, s.outliers = counts
        s.forgetting, s.growth = forgetting, 1.0 / forgetting
        s.updated = s.spent = 0.0
    return 0
