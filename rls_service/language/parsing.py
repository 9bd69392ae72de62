"""From text to an expression, or to a message that shows the place of the mistake.

Python's parser sees only operators and brackets, with a stand-in for each name and number. So a name can be
any word, such as `lambda`. Only the forms in `_Reader._read` are taken from its tree, and nothing is run.
"""

import ast
import difflib
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, NoReturn

from .expression import Node, apply, delayed, in_order, node, number, signal
from .operations import FUNCTIONS, SYNONYMS

MAX_LENGTH = 2000  # characters
MAX_DEPTH = 100  # operators and calls around any value
MAX_LAG = 1000
MAX_ORDER = 4  # of derivatives in time, nested ones together

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*|`[^`]+`)|(?P<sign>\*\*|\S)"
)
_STAND_INS = {"number": "1", "name": "_"}
_SIGNS = {sign: sign for sign in (*"+-*/()[],=", "**")} | {"^": "**", "−": "-", "·": "*", "×": "*"}
_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
_CONSTANTS = {"pi": math.pi, "π": math.pi}
_MOST_LISTED = 30
_SHOWN = 30  # characters on either side of a mistake
_WIDTH = 3  # of each token in what the parser sees


class _Token(NamedTuple):
    text: str
    place: int
    stand_in: str


def parse(text: str, names: Mapping[str, Node], subject: str, *, signals: bool = False) -> Node:
    """One expression in `names`. With `signals`, any other name is a signal. Messages name `subject`."""
    reader = _Reader(text, names, subject, signals)
    return reader.expression(reader.tokens, len(text))


def parse_equation(text: str, names: Mapping[str, Node], subject: str) -> tuple[Node, Node]:
    """The two sides of an equation, in which any name outside `names` is a signal."""
    reader = _Reader(text, names, subject, True)
    equals = [index for index, token in enumerate(reader.tokens) if token.text == "="]
    if not equals:
        reader.refuse("an equation needs an =, as in y = a*x + b", len(text))
    left, (sign, *right) = reader.tokens[: equals[0]], reader.tokens[equals[0] :]
    return reader.expression(left, sign.place), reader.expression(right, len(text))


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_MOST_LISTED]) + f" and {len(names) - _MOST_LISTED} more" * (
        len(names) > _MOST_LISTED
    )


def suggestion(name: object, known: Iterable[str]) -> str:
    """A question to follow a message, if one of `known` is spelled much like `name`."""
    by_spelling = {each.casefold(): each for each in known}
    close = difflib.get_close_matches(str(name)[:MAX_DEPTH].casefold(), by_spelling, n=1, cutoff=0.7)
    return f" (did you mean {by_spelling[close[0]]!r}?)" if close else ""


class _Reader:
    def __init__(self, text: str, names: Mapping[str, Node], subject: str, signals: bool) -> None:
        if not isinstance(text, str):
            raise TypeError(f"{subject} must be text, not {type(text).__name__}")
        if len(text) > MAX_LENGTH:
            raise ValueError(f"{subject} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
        self._text, self._names, self._subject, self._signals = text, names, subject, signals
        self._part: list[_Token] = []
        self.tokens = [self._token(match) for match in _TOKEN.finditer(text)]

    def _token(self, match: re.Match[str]) -> _Token:
        stand_in = _STAND_INS.get(str(match.lastgroup)) or _SIGNS.get(match[0])
        if stand_in is None:
            hint = "a name with other signs than letters, digits and _ goes between backticks"
            self.refuse(f"{match[0]!r} is not part of the language; {hint}", match.start())
        if match.lastgroup == "name" and match[0][-1] in "²³":
            self.refuse("a power is written as in x^2", match.end() - 1)
        return _Token(match[0], match.start(), stand_in)

    def refuse(self, problem: str, place: int) -> NoReturn:
        before, after = self._text[max(0, place - _SHOWN) : place], self._text[place : place + _SHOWN]
        shown = re.sub(r"\s", " ", before + after)
        raise ValueError(
            f"{self._subject}, at column {place + 1}: {problem}\n  {shown}\n  {' ' * len(before)}^"
        )

    def expression(self, tokens: list[_Token], end: int) -> Node:
        self._part = [*tokens, _Token("", end, "")]
        self._check_sequence()
        try:
            tree = ast.parse("".join(token.stand_in.ljust(_WIDTH) for token in tokens), mode="eval")
        except SyntaxError as error:
            index = min((error.offset - 1) // _WIDTH, len(tokens)) if error.offset else len(tokens)
            token = self._part[index]
            if "never closed" in error.msg:
                self.refuse(f"this {token.text} is never closed", token.place)
            self.refuse(
                f"{token.text!r} can't stand here" if token.text else "a value is missing", token.place
            )
        except (RecursionError, MemoryError):
            self._refuse_depth(0)
        return self._read(tree.body, 0)

    def _check_sequence(self) -> None:
        """The commonest mistakes, which the parser would place less exactly."""
        depth, after_value = 0, False
        for token in self._part:
            depth += (token.stand_in in ("(", "[")) - (token.stand_in in (")", "]"))
            if depth > MAX_DEPTH:
                self._refuse_depth(token.place)
            if token.text == "=":
                self.refuse("there is an = too many", token.place)
            if after_value and token.stand_in in _STAND_INS.values():
                self.refuse(f"an operator, such as *, is missing before {token.text!r}", token.place)
            after_value = token.stand_in in (*_STAND_INS.values(), ")", "]")

    def _refuse_depth(self, place: int) -> NoReturn:
        self.refuse(f"it is nested too deeply: the limit is a depth of {MAX_DEPTH} operations", place)

    def _token_at(self, tree: ast.expr) -> _Token:
        return self._part[tree.col_offset // _WIDTH]

    def _read(self, tree: ast.expr, depth: int) -> Node:
        token = self._token_at(tree)
        if depth > MAX_DEPTH:
            self._refuse_depth(token.place)
        match tree:
            case ast.Constant():
                result = number(float(token.text))
            case ast.Name():
                result = self._named(token)
            case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
                result = self._read(operand, depth + 1)
                result = -result if isinstance(sign, ast.USub) else result
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                sides = self._read(left, depth + 1), self._read(right, depth + 1)
                if isinstance(operator, ast.Div) and sides[1] is number(0):
                    self.refuse("this is not a finite number: it divides by 0", token.place)
                result = apply(_OPERATORS[type(operator)], *sides)
            case ast.Call(ast.Name(), arguments, []):
                result = self._call(token, [self._read(each, depth + 1) for each in arguments])
            case ast.Call():
                self.refuse("an operator, such as *, is missing before the bracket", token.place)
            case ast.Subscript(value, index):
                result = self._lagged(self._read(value, depth + 1), self._read(index, depth + 1), token)
            case _:
                self.refuse("this must be one value; a decimal mark is a point", token.place)
        if result.kind == "number" and not math.isfinite(result.value):
            self.refuse("this is not a finite number", token.place)
        return result

    def _named(self, token: _Token) -> Node:
        name = token.text.strip("`")
        if name in self._names:
            return self._names[name]
        if token.text in _CONSTANTS:
            return number(_CONSTANTS[name])
        if not self._signals:
            known = f"{suggestion(name, self._names)}; the names are {listed(self._names)}"
            self.refuse(f"{name!r} is unknown{known}", token.place)
        return signal(name)

    def _call(self, token: _Token, arguments: list[Node]) -> Node:
        name = SYNONYMS.get(token.text, token.text)
        if name == "d" and self._signals:
            return self._derivative(token, arguments)
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, *"d" * self._signals]
            hint = suggestion(name, known) or " (is a * missing?)"
            self.refuse(f"{name!r} is not a function{hint}; the functions are {listed(known)}", token.place)
        if len(arguments) != (count := FUNCTIONS[name].nin):
            self.refuse(
                f"{name} takes {count} argument{'s' * (count > 1)}, not {len(arguments)}", token.place
            )
        return apply(name, *arguments)

    def _derivative(self, token: _Token, arguments: list[Node]) -> Node:
        order = _whole(arguments[1]) if len(arguments) == 2 else 1
        if len(arguments) not in (1, 2) or order is None or order < 1:
            self.refuse("a derivative in time is d(x), or d(x, 2) for the second", token.place)
        if not arguments[0].has_signals:
            self.refuse("only what holds a signal has a derivative in time", token.place)
        result = node("d", (arguments[0],), order)
        if derivative_order(result) > MAX_ORDER:
            self.refuse(f"the limit for the order of a derivative is {MAX_ORDER}", token.place)
        return result

    def _lagged(self, value: Node, index: Node, token: _Token) -> Node:
        shift = _whole(index)
        if not value.has_signals:
            self.refuse("only what holds a signal has lags", token.place)
        if shift is None or shift > 0:
            self.refuse("a lag is a negative whole number, as in x[-1] for the sample before", token.place)
        result = delayed(value, -shift)
        if any(each.kind == "signal" and each.value[1] > MAX_LAG for each in in_order([result])):
            self.refuse(f"the limit for a lag is {MAX_LAG:,} samples", token.place)
        return result


def _whole(value: Node) -> int | None:
    return int(value.value) if value.kind == "number" and value.value.is_integer() else None


def derivative_order(root: Node) -> int:
    """That of the highest derivative in time."""
    orders: dict[Node, int] = {}
    for each in in_order([root]):
        inner = max((orders[argument] for argument in each.arguments), default=0)
        orders[each] = inner + (each.value if each.kind == "d" else 0)
    return orders[root]
