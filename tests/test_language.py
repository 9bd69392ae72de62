"""The formula language: what it reads, what it refuses, and its derivatives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rls_service import Formula
from rls_service.language.expression import evaluate, parameter
from rls_service.language.gradient import gradient
from rls_service.language.operations import FUNCTIONS
from rls_service.language.parsing import parse
from rls_service.spec import parse_spec

A, B = parameter(0), parameter(1)


def spec(formula, parameters=("a",), **options):
    return parse_spec({"model": "formula", "formula": formula, "parameters": parameters, **options})


def value_of(text, a=2.0, b=3.0):
    return evaluate([parse(text, {"a": A, "b": B}, "it")], {A: a, B: b})[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-a^2", -4),
        ("a^b^2", 512),
        ("a**-1", 0.5),
        ("2*a^2 + 1", 9),
        ("b/a/a", 0.75),
        ("b - a - 1", 0),
        ("1.5e1 + .5 + 010", 25.5),
        (" a ·\n(b − 1)\t× 2", 8),
        ("cos(pi) + ln(1)", -1),
    ],
)
def test_text_reads_as_on_paper(text, value):
    assert value_of(text) == pytest.approx(value)


CALLS = [f"{name}({'a*b, b' if f.nin == 2 else 'a*b'})" for name, f in FUNCTIONS.items()]


@pytest.mark.parametrize("text", [*CALLS, "a^b", "a/b - b*-a", "(a + b)^3", "max(b, a)", "min(b, a)"])
def test_gradients_equal_differences(text):
    slopes = evaluate(gradient(parse(text, {"a": A, "b": B}, "it"), [A, B]), {A: 0.6, B: 0.8})
    at, steps = np.array([0.6, 0.8]), 1e-6 * np.eye(2)
    differences = [(value_of(text, *(at + h)) - value_of(text, *(at - h))) / 2e-6 for h in steps]
    assert_allclose(slopes, differences, atol=1e-6)


@pytest.mark.parametrize("text", [*CALLS, "a^b", "-a/b", "cos(a) - sin(a)*b"])
def test_compiled_operations_equal_numpy(text):
    a, b = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 100))
    estimator = Formula(f"{text} = k*x", ["k"])
    estimator.freeze()
    innovations = estimator.run({"a": a, "b": b, "x": np.ones(100)}).innovations
    assert_allclose(innovations, value_of(text, a, b), rtol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a*x", "needs an ="),
        ("y = a*x = z", "column 9: there is an = too many"),
        ("y = 2a", "column 6: an operator, such as *, is missing before 'a'"),
        ("y = a*(x + 1", "column 7: this ( is never closed"),
        ("y = a*", "a value is missing"),
        ("y = a*exq(x)", "column 7: 'exq' is not a function"),
        ("y = a*Exp(x)", "did you mean 'exp'?"),
        ("y = a*x[1]", "a lag is a negative whole number"),
        ("y = a[-1]*x", "only what holds a signal has lags"),
        ("y = a*x[-1001]", "the limit for a lag is 1,000"),
        ("y = a*d(x)", "sample_time is missing"),
        ("y = a*d(x, 5)", "the limit for the order of a derivative is 4"),
        ("y = 0,5*a*x", "a decimal mark is a point"),
        ("y = A*x", "the parameter 'a' has no effect in the formula (did you mean 'A'?)"),
        ("y = a*y", "is a [-1] missing?"),
        ("y = a*x²", "column 8: a power is written as in x^2"),
        ("0 = a*x", "all of them being 0 fits"),
        ("y = a*x/0e0 + 1/0", "not a finite number"),
        ("y = a*x.real", "'.' is not part of the language"),
        ("y = a*__import__('os')", "is not part of the language"),
        ("y = a*x if x else 0", "an operator, such as *, is missing before 'if'"),
        ("y = a*9^9^9^9", "not a finite number"),
        ("y = a*" + "(" * 200 + "x" + ")" * 200, "the limit is a depth of 100"),
        ("y = a*" + "-" * 1900 + "x", "the limit is a depth of 100"),
        ("y = a" + "*x" * 1000, "the limit is 2,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_refused_with_its_cause(formula, message):
    with pytest.raises(ValueError, match=r"formula|sample_time") as refusal:
        spec(formula)
    assert message in str(refusal.value)


def test_any_word_is_a_name():
    assert spec("τ = lambda*in + `flow (l/s)`", ["lambda"]).equation.signals == ("flow (l/s)", "in", "τ")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"axy12+-*/^(),[]=.`", "d(", "exp(", "[-1]", " "]), max_size=12))
def test_any_text_is_read_or_refused_in_words(pieces):
    try:
        told = spec("y = a*" + "".join(pieces), sample_time=1.0).equation.signals
    except ValueError as refusal:
        assert "formula" in str(refusal)  # noqa: PT017
    else:
        assert told


def test_too_many_signals_are_refused():
    groups = ("+".join(f"x{group}{index}" for index in range(50)) for group in range(6))
    with pytest.raises(ValueError, match="the limits are 256 signals and 5,000 operations"):
        spec(f"y = a*({')*('.join(groups)})")
