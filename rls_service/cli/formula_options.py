"""The options with which `create`, `fit` and `replay` give a formula, and reading their values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from .options import option

# A name may be between backticks, as in the formula, and then hold a comma or an =.
_WORD = re.compile(r"(?:`[^`]*`|[^,])+")
_ASSIGNMENT = re.compile(r"\s*(?:`([^`]+)`\s*|([^=]*))(?:=(.*))?", re.DOTALL)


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
        if not (starts := _listed("parameters", self.parameters)):
            raise ValueError("--formula needs --parameters, as in --parameters a,b")
        options = {
            "formula": self.formula,
            "parameters": list(starts),
            "theta0": _values(
                "parameters", {name: text for name, text in starts.items() if text is not None}
            ),
            "lower": _values("lower", _listed("lower", self.lower)),
            "upper": _values("upper", _listed("upper", self.upper)),
            "bandwidth": self.bandwidth,
            "sample_time": sample_time,
        }
        return {name: value for name, value in options.items() if value is not None}


def assignments_in(name: str, words: Iterable[str]) -> dict[str, str | None]:
    """An option's words of the form NAME=TEXT, with None for a bare NAME."""
    found: dict[str, str | None] = {}
    for word in words:
        match = _ASSIGNMENT.fullmatch(word)
        assert match is not None  # Its second form takes any text.
        if (key := match[1] or match[2].strip()) in found:
            raise ValueError(f"--{name} has {key!r} twice")
        found[key] = match[3] and match[3].strip()
    return found


def _listed(name: str, lists: list[str] | None) -> dict[str, str | None]:
    return assignments_in(
        name, (word for text in lists or () for word in _WORD.findall(text) if word.strip())
    )


def _values(name: str, texts: dict[str, str | None]) -> dict[str, float] | None:
    values = {}
    for parameter, text in texts.items():
        try:
            values[parameter] = float(text or "")
        except ValueError:
            raise ValueError(
                f"--{name} gives a number as NAME=VALUE, such as a=0.5, and {parameter!r} has none"
            ) from None
    return values or None
