"""Running the instructions of language/tape.py on `s.registers`."""

import math

import numpy as np

from ...language.tape import CODES
from ..native.fields import constant, scratch, settings
from ..native.jit import inline
from ..native.state import State, call
from .lowpass import smooth

(
    ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATE, POWER, TIMES_LOG, OVER, ABS, SIGN, SQRT, EXP, LOG, LOG10,
    SIN, COS, TAN, ASIN, ACOS, ATAN, SINH, COSH, TANH, ATAN2, HYPOT, MIN, MAX, SMOOTH, SINCOS,
) = range(len(CODES))  # fmt: skip

settings("tape_size", "register_count", "run_function")
constant("tape", "tape_size", integer=True)
constant("register_starts", "register_count")

FIELDS = (scratch("registers", "register_count"), scratch("registers_ready"))


@inline
def _function(code: int, a: float, b: float) -> float:
    """numpy's functions, since Python's raise where these give NaN."""
    if code == POWER:
        return np.power(a, b)
    if code == TIMES_LOG:
        return a * np.log(b) if a else 0.0
    if code == EXP:
        return np.exp(a)
    if code == LOG:
        return np.log(a)
    if code == LOG10:
        return np.log10(a)
    if code == SIN:
        return np.sin(a)
    if code == COS:
        return np.cos(a)
    if code == TAN:
        return np.tan(a)
    if code == ASIN:
        return np.arcsin(a)
    if code == ACOS:
        return np.arccos(a)
    if code == ATAN:
        return np.arctan(a)
    if code == SINH:
        return np.sinh(a)
    if code == COSH:
        return np.cosh(a)
    if code == TANH:
        return np.tanh(a)
    if code == ATAN2:
        return np.arctan2(a, b)
    if code == HYPOT:
        return np.hypot(a, b)
    if math.isnan(a) or math.isnan(b):
        return math.nan
    return min(a, b) if code == MIN else max(a, b)


def run_function(s: State, index: int) -> int:
    """One instruction that calls a library. It is compiled apart, so that arithmetic keeps its registers."""
    a, b = s.registers[s.tape[4 * index + 2]], s.registers[s.tape[4 * index + 3]]
    if s.tape[4 * index] == SINCOS:
        a = a if math.isfinite(a) else math.nan
        s.registers[s.tape[4 * index + 1]], s.registers[s.tape[4 * index + 3]] = math.sin(a), math.cos(a)
    else:
        s.registers[s.tape[4 * index + 1]] = _function(s.tape[4 * index], a, b)
    return 0


@inline
def prepare_registers(s: State) -> None:
    """Call it before putting anything in them."""
    if not s.registers_ready:
        s.registers_ready = 1.0
        for index in range(s.register_count):
            s.registers[index] = s.register_starts[index]


@inline
def run(s: State, start: int, stop: int) -> None:
    for index in range(start, stop):
        code, target = s.tape[4 * index], s.tape[4 * index + 1]
        a, b = s.registers[s.tape[4 * index + 2]], s.tape[4 * index + 3]
        if code == MULTIPLY:
            s.registers[target] = a * s.registers[b]
        elif code == SUBTRACT:
            s.registers[target] = a - s.registers[b]
        elif code == ADD:
            s.registers[target] = a + s.registers[b]
        elif code == DIVIDE:
            s.registers[target] = a / s.registers[b]
        elif code == OVER:
            s.registers[target] = a / s.registers[b] if s.registers[b] else 0.0
        elif code == NEGATE:
            s.registers[target] = -a
        elif code == ABS:
            s.registers[target] = abs(a)
        elif code == SIGN:
            s.registers[target] = 1.0 if a > 0.0 else -1.0 if a < 0.0 else a
        elif code == SQRT:
            s.registers[target] = np.sqrt(a)
        elif code == SMOOTH:
            s.registers[target] = smooth(s, b, a)
        else:
            call(s.run_function, s, index)
