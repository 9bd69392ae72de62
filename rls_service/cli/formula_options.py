"""The options with which `create`, `fit` and `replay` give a formula, and reading their values."""

from dataclasses import dataclass
from typing import Annotated, Any

from .options import option


@dataclass(frozen=True)
class FormulaOptions:
    formula: Annotated[str | None, option("TEXT", "An equation, as in 'y = a*exp(-b*x)'.", "--formula")] = (
        None
    )
    parameters: Annotated[
        list[str] | None, option("NAME[=START],...", "Its parameters. Its other names are signals.")
    ] = None
    bandwidth: Annotated[
        float | None, option("HZ", "Of its filter. Default with d(): a twentieth of the sampling rate.")
    ] = None
    lower: Annotated[list[str] | None, option("NAME=VALUE,...", "Its parameters' lower bounds.")] = None
    upper: Annotated[list[str] | None, option("NAME=VALUE,...", "Its parameters' upper bounds.")] = None

    def described(self, sample_time: float | None = None) -> dict[str, Any] | None:
        """The options of a spec, or None without --formula."""
        if self.formula is None:
            for name in (name for name, value in vars(self).items() if value is not None):
                raise ValueError(f"--{name} needs --formula")
            return None
        if not (words := _words(self.parameters)):
            raise ValueError("--formula needs --parameters, as in --parameters a,b")
        options = {
            "formula": self.formula,
            "parameters": [word.partition("=")[0].strip() for word in words],
            "theta0": _values("parameters", [word for word in words if "=" in word]),
            "lower": _values("lower", _words(self.lower)),
            "upper": _values("upper", _words(self.upper)),
            "bandwidth": self.bandwidth,
            "sample_time": sample_time,
        }
        return {name: value for name, value in options.items() if value is not None}


def _words(lists: list[str] | None) -> list[str]:
    return [word for text in lists or () for word in text.split(",") if word.strip()]


def _values(name: str, words: list[str]) -> dict[str, float] | None:
    values = {}
    for word in words:
        parameter, _, text = word.partition("=")
        try:
            values[parameter.strip()] = float(text)
        except ValueError:
            raise ValueError(f"--{name} gives a number as NAME=VALUE, such as a=0.5, not {word!r}") from None
    return values or None
