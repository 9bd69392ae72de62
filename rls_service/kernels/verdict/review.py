"""The periodic review that moves the guard and gives the verdict."""

from ...status import MISFIT, OK, UNEXCITED, WARMING_UP
from ..native.simd import everywhere, least, most, where
from ..native.state import State
from ..tracking.guard import review_pivots
from .monitor import REVIEW, judge_residuals, measure_loudness, sound_alarm

UNEXCITED_AFTER = 8.0  # reviews


def review(s: State) -> int:
    """Runs every REVIEW updates, and at once on an alarm. A vector of estimators is all due or none is."""
    sound_alarm(s)
    if not everywhere(s.pending >= REVIEW):
        return 0
    measure_loudness(s)
    quiet = review_pivots(s) | (s.undetermined > 0.0)
    judge_residuals(s, s.forgetting)

    scaled = s.zero
    for output in range(s.outputs):
        scaled += s.alarm_scale[output]
    idle = where(quiet, least(s.idle_reviews + 1.0, UNEXCITED_AFTER), most(s.idle_reviews - 4.0, 0.0))
    s.idle_reviews = idle
    unexcited = idle >= where(s.verdict == UNEXCITED, 1.0, UNEXCITED_AFTER)
    verdict = where(unexcited, UNEXCITED, where(s.misfitting + s.strained > 0.0, MISFIT, OK))
    verdict = where(scaled > 0.0, verdict, where(unexcited, UNEXCITED, WARMING_UP))
    s.verdict = where(s.undetermined > 0.0, where(idle > 2.0, UNEXCITED, WARMING_UP), verdict)
    return 0
