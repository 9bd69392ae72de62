"""What the monitors of a dynamic model do with its newest row, before the next sample enters the ring."""

from ..native.state import State, call
from ..tracking.first_samples import with_peak
from ..tracking.rest import watch_inputs
from ..verdict.simulation import simulate_row
from .lags import fill_regressor
from .ring import lagged


def observe(s: State) -> int:
    if not s.reviews:  # filters would smear a glitch, so it is looked for in the signals themselves
        for output in range(s.outputs):
            s.calm_variation[output] = with_peak(s.calm_variation[output], lagged(s, output, 0))
        for i in range(s.inputs):
            j = s.input_positions[i]
            s.usual_power[j] = with_peak(s.usual_power[j], lagged(s, s.outputs + i, 0))
    fill_regressor(s)
    simulate_row(s)
    watch_inputs(s)
    if s.listens and s.row_weight and s.wakeful > 0.0:
        call(s.listen_for_delay, s)
    s.row_weight = 0.0
    return 0


def observe_delay(s: State) -> int:
    """For a model with no dynamics of its own, which is tested as a regression."""
    return call(s.listen_for_delay, s) if s.listens and not s.frozen else 0
