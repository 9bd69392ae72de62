"""Telling faint excitation from sensor noise, so that the guard can reopen a starved pivot.

Noise in a regressor correlates with the residual just as a moved parameter does. The difference is that
y follows a real signal: fitted along it, the pivot explains far more of y than is left over, and what
is left over is white. The sums for that fit are kept only while a pivot is starved or the residual loud.
"""

from ..core.fields import TINY
from ..native.fields import Section, scratch
from ..native.jit import inline
from ..native.simd import Value, anywhere, inverted, least, magnitude, most, where
from ..native.state import State
from ..verdict.monitor import HOT, REVIEW

KEEP, KEEP_OUTDATED = 0.95, 0.5  # of the sums, at a review
LEVEL_RATE = 0.05
EXPLAINS, MOVED = 6.0, 20.0  # squared z-scores of Σwfe; the leak doubles their true size
REAL = 6.0  # signal over noise, beyond what noise in φ can fake
UNMISTAKABLE = 60.0  # and beyond what a resting plant's own disturbances usually reach
WHITE = 0.2
FRESH = 0.3  # the present power over the mean in the sums, below which they describe a transient
FINDINGS = 3.0
LONG = 12.0 * REVIEW  # samples

EVIDENCE = Section("evidence", 1)
FIELDS = (
    EVIDENCE.state("heard"),  # samples in the sums
    EVIDENCE.state("heard_level", "outputs"),  # of y
    EVIDENCE.state("heard_y", "outputs"),  # Σw(y − level)²
    EVIDENCE.state("heard_e", "outputs"),  # Σe², and its lag-one product; e and f include √w
    EVIDENCE.state("heard_e_lagged", "outputs"),
    EVIDENCE.state("heard_last_f", "n"),
    EVIDENCE.state("heard_f", "n"),
    EVIDENCE.state("heard_f_lagged", "n"),
    EVIDENCE.state("heard_fe", "outputs", "n"),
    EVIDENCE.state("heard_fe_lagged", "outputs", "n"),
    EVIDENCE.state("findings", "n"),
    scratch("starved", "n"),  # from the guard
    scratch("reopened", "n"),  # for the guard
    scratch("coefficient", "n"),
)


@inline
def listen(s: State) -> None:
    v = s.tiled
    for output in range(s.outputs):
        e, last_e = s.root_weight * s.innovation[output], s.last_residual[output]
        deviation = s.y[output] - s.y_shift - s.heard_level[output]
        s.heard_level[output] += LEVEL_RATE * deviation + TINY
        s.heard_y[output] += s.weight * deviation * deviation
        s.heard_e[output] += e * e
        s.heard_e_lagged[output] += e * last_e
        for t in range(s.tiles):
            f = s.root_weight * v.f[t]
            v.heard_fe[output, t] += f * e
            v.heard_fe_lagged[output, t] += f * last_e + v.heard_last_f[t] * e
    for t in range(s.tiles):
        f = s.root_weight * v.f[t]
        v.heard_f[t] += f * f
        v.heard_f_lagged[t] += f * v.heard_last_f[t]
        v.heard_last_f[t] = f


@inline
def _find_coefficients(s: State, output: int) -> None:
    """U⁻¹θ: what the prediction multiplies each f by."""
    for i in range(s.n - 1, -1, -1):
        value = s.theta[output, i]
        for j in range(i + 1, s.n):
            value -= s.U[i, j] * s.coefficient[j]
        s.coefficient[i] = value


@inline
def _weigh_output(s: State, output: int, starved_count: Value) -> None:
    squares = s.heard_e[output] + s.heard * s.rounding_variance[output] + TINY
    first, solved = s.zero + 1.0, False
    for j in range(s.n):
        power, score = s.heard_f[j] + TINY, s.heard_fe[output, j]
        change = score / power
        significance = change * score / squares * s.heard
        hot = (significance > EXPLAINS) & (s.heat[output] > HOT) & (s.listening > 0.0)
        s.explained[output] = where(hot, s.loud[output], s.explained[output])

        # What would be left after the fit. The floor lets an all but exact one pass as white.
        left = most(squares - change * score, 0.0) + 1e-3 * squares
        lagged = s.heard_e_lagged[output] + change * (
            change * s.heard_f_lagged[j] - s.heard_fe_lagged[output, j]
        )
        plausible = (magnitude(lagged) < WHITE * left) & (s.heard_y[output] > REAL * left)
        plausible &= (s.starved[j] > 0.0) & (s.power[j] * s.heard > FRESH * 2 * REVIEW * power)
        if anywhere(plausible):
            if not solved:
                _find_coefficients(s, output)
                solved = True
            fitted = s.coefficient[j] + change
            signal = fitted * power * fitted / left
            moved = (significance > MOVED) & (signal > REAL)
            # Only the first starved pivot's f is free of the others, and so can show excitation by itself.
            excited = (first * s.heard > LONG) & (signal > where(starved_count > 1.0, UNMISTAKABLE, REAL))
            excited &= signal * left < 3.0 * s.heard_y[output]  # a steady level is not variation
            s.reopened[j] = where(plausible & (moved | excited), s.listening, s.reopened[j])
        first *= 1.0 - s.starved[j]


@inline
def weigh_evidence(s: State, loud: Value) -> None:
    """Sets `reopened` and `explained`, then ages the sums."""
    v = s.tiled
    s.heard += REVIEW
    starved_count = outdated = reopened = s.zero
    for j in range(s.n):
        stale = s.power[j] * s.heard < FRESH * 2 * REVIEW * s.heard_f[j]
        outdated = where(stale & (starved_count == 0.0), s.starved[j], outdated)
        starved_count += s.starved[j]
    for output in range(s.outputs):
        _weigh_output(s, output, starved_count)
        outdated = where(s.heat[output] > HOT, outdated, most(outdated, s.loud[output]))
    for j in range(s.n):  # one flicker of a quantised sensor can fit perfectly, so findings must recur
        renewed = (s.power[j] - s.earlier_power[j]) * s.heard > FRESH * REVIEW * s.heard_f[j]
        findings = s.reopened[j] * (s.findings[j] + where(renewed, 1.0, 0.0))
        s.reopened[j] = where(findings >= FINDINGS, 1.0, 0.0)
        s.findings[j] = findings * (1.0 - s.reopened[j])
        reopened = most(reopened, s.reopened[j])

    listens = where(starved_count + loud > 0.0, 1.0, 0.0)
    goes_on = (listens * s.listening > 0.0) & inverted(reopened > 0.0)
    keep = where(goes_on, where(outdated > 0.0, KEEP_OUTDATED, KEEP), 0.0)
    s.listening, s.heard = listens, keep * s.heard
    for output in range(s.outputs):
        s.heard_level[output] = where(goes_on, s.heard_level[output], listens * (s.y[output] - s.y_shift))
        s.heard_y[output] = _aged(s.heard_y[output], keep)
        s.heard_e[output] = _aged(s.heard_e[output], keep)
        s.heard_e_lagged[output] = _aged(s.heard_e_lagged[output], keep)
        for t in range(s.tiles):
            v.heard_fe[output, t] = _aged(v.heard_fe[output, t], keep)
            v.heard_fe_lagged[output, t] = _aged(v.heard_fe_lagged[output, t], keep)
    for t in range(s.tiles):
        v.heard_f[t], v.heard_f_lagged[t] = _aged(v.heard_f[t], keep), _aged(v.heard_f_lagged[t], keep)
        v.heard_last_f[t] = where(goes_on, v.heard_last_f[t], 0.0)


@inline
def _aged(value: Value, keep: Value) -> Value:
    return where(magnitude(value) > TINY, least(most(value, -1e300), 1e300) * keep, 0.0)
