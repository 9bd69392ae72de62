"""What an estimator is: one typed description for Python, TOML and the wire."""

import difflib
from collections.abc import Mapping
from typing import Any

import msgspec

from .dynamic import DYNAMIC_SPECS
from .formula import FormulaSpec
from .fusion import FusionSpec
from .gradient import GradientArxSpec, GradientSpec
from .options import Spec
from .regression import RegressionSpec

__all__ = ["SPECS", "Spec", "parse_spec"]

SPECS: dict[str, type[Spec]] = {
    str(kind.__struct_config__.tag): kind
    for kind in (RegressionSpec, GradientSpec, GradientArxSpec, FormulaSpec, FusionSpec, *DYNAMIC_SPECS)
}


def parse_spec(description: Mapping[str, Any] | Spec) -> Spec:
    """Check a description such as `{"model": "rls", "n": 4}`. An error names the field at fault."""
    if isinstance(description, Spec):
        return description
    if not isinstance(description, Mapping):
        raise TypeError(f"a spec must be a map of options, not {type(description).__name__}")
    model = description.get("model", "formula" if "formula" in description else "rls")
    kind = SPECS.get(model.lower()) if isinstance(model, str) else None
    if kind is None:
        raise ValueError(f"model must be one of {', '.join(SPECS)}, not {model!r}")
    options = {name: _plain(value) for name, value in description.items() if name != "model"}
    known = kind.__struct_encode_fields__
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(known)}"
            raise TypeError(f"the model {model!r} has no option {name!r}; {hint}")
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        if field == "forgetting`":
            problem = f'give a number such as 0.98, or "auto", not {options["forgetting"]!r}'
        if field.startswith("nk"):
            problem = f'give a whole number, one for each input, or "auto" for all, not {options["nk"]!r}'
        raise ValueError(f"{field.rstrip('`')}: {problem}" if field else problem) from None


def _plain(value: Any, depth: int = 0) -> Any:
    """Python's own types, with whole numbers as integers: MATLAB sends every number as a double."""
    if hasattr(value, "__array__"):
        value = value.__array__().tolist()
    if isinstance(value, list | tuple) and depth < 2:
        return [_plain(item, depth + 1) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
