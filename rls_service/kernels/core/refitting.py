"""Fitting stored rows afresh, by the shared update and unseen by the monitors."""

from ..native.jit import inline
from ..native.state import State, call
from .overwhelming import needs_information_form
from .update import correct


@inline
def clear_factors(s: State) -> None:
    """θ stays as the starting guess, so it holds in any direction that the rows don't determine."""
    s.undetermined = s.n
    for j in range(s.n):
        s.d[j], s.diffuse[j], s.diffuse_scale[j] = 0.0, 1.0, 0.0
        for i in range(j):
            s.U[i, j] = 0.0


@inline
def take_row(s: State, known_leverage: float) -> None:
    """Call it after `project`."""
    s.spent = call(s.begin, s) if s.undetermined else 0
    if needs_information_form(s, known_leverage):
        call(s.correct_by_information, s)
    else:
        correct(s)
