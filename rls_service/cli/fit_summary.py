"""A fit's summary as plain values for JSON, and as the rows that the terminal and the report both show."""

import math
from typing import Any

import numpy as np

from .display import printable


def plain(value: Any) -> Any:
    """Python's own types, with None for NaN and infinity, which JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def headline(summary: dict[str, Any]) -> str:
    if "formula" in summary:
        return f"Fit of {' '.join(summary['formula'].split())}"
    outputs = ", ".join(summary["y"])
    if "orders" not in summary:
        return f"Linear fit of {outputs}"
    orders = summary["orders"]
    if "nf" in orders:
        kind = "Box-Jenkins" if "nc" in orders or "nd" in orders else "Output-error"
    else:
        kind = (
            "AR" * ("na" in orders)
            + "AR" * ("nd" in orders)
            + "MA" * ("nc" in orders)
            + "X" * ("nb" in orders)
        )
    spelled = ", ".join(f"{name}={value}" for name, value in orders.items() if name != "offset")
    inputs = f" from {', '.join(summary['u'])}" if summary["u"] else ""
    return f"{'FIR' if kind == 'X' else kind} model ({spelled}) of {outputs}{inputs}"


def parameter_rows(summary: dict[str, Any]) -> list[list[str]]:
    """A row of headings, then one for each parameter."""
    headings = ["parameter", "estimate", "std. error"]
    columns = [(summary["theta"], ".7g"), (summary["stderr"], ".3g")]
    if online := summary.get("online"):
        headings += ["online, at the end", "std. error"]
        columns += [(online["theta"], ".7g"), (online["stderr"], ".3g")]
    names = summary["names"]
    if len(summary["y"]) > 1:
        names = [f"{output}: {name}" for output in summary["y"] for name in names]
    cells = [[_numbers(value, style) for value in np.ravel(values)] for values, style in columns]
    return [headings, *map(list, zip(names, *cells, strict=True))]


def estimate_rows(summary: dict[str, Any]) -> list[list[str]]:
    """`parameter_rows`, and then those of any derived quantities under a heading of their own."""
    rows = parameter_rows(summary)
    if not (names := list(summary.get("derived", ()))):
        return rows

    def as_parameters(derived: dict[str, Any]) -> dict[str, Any]:
        values, errors = zip(*(derived[name] for name in names), strict=True)
        return {"theta": np.transpose(values), "stderr": np.transpose(errors)}

    quantities = as_parameters(summary["derived"]) | {"names": names, "y": summary["y"]}
    if online := summary.get("online"):
        absent = dict.fromkeys(names, np.full(np.shape(summary["derived"][names[0]]), np.nan))
        quantities["online"] = as_parameters(absent | online.get("derived", {}))
    headings, *others = parameter_rows(quantities)
    return [*rows, ["derived", *[""] * (len(headings) - 1)], *others]


def fact_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    skipped = f", {summary['skipped']:,} skipped" if summary["skipped"] else ""
    why = " (missing, or filling the lags)" if skipped and "orders" in summary else ""
    if skipped and "formula" in summary:
        why = " (missing, outside the domain, or filling the lags and the filter)"
    facts = [("rows", f"{summary['rows']:,} used{skipped}{why}")]
    facts.append(("noise std. dev.", _numbers(np.sqrt(summary["noise_variance"]), ".4g")))
    if "r_squared" in summary:
        facts.append(("R²", _numbers(summary["r_squared"], ".6f")))
    if summary.get("sample_time"):
        facts.append(("sample time", f"{summary['sample_time']:g} s"))
    if math.isfinite(summary.get("bandwidth", math.inf)):
        facts.append(("bandwidth", f"{summary['bandwidth']:g} Hz"))
    if renamed := [
        f"{name} = {found}" for name, found in summary.get("signals", {}).items() if name != found
    ]:
        facts.append(("columns", ", ".join(renamed)))
    if summary.get("dc_gain") is not None:
        facts.append(("steady-state gain", _numbers(summary["dc_gain"], ".4g")))
    if check := summary.get("validation"):
        facts.append(("one-step fit", f"{_numbers(check['one_step_fit'], '.1f')} %"))
        if summary["u"]:
            facts.append(
                ("simulation fit", f"{_numbers(np.maximum(check['simulation_fit'], -999), '.1f')} %")
            )
        facts.append(("residuals white", _verdict(check["white"], check["whiteness_p"])))
        if summary["u"]:
            facts.append(("free of past inputs", _verdict(check["independent"], check["independence_p"])))
    if online := summary.get("online"):
        facts.append(("online status", f"{online['status']} after {online['samples']:,} samples"))
    return facts


def _verdict(passed: bool, p_values: Any) -> str:
    return f"{'yes' if passed else 'no'} (p = {_numbers(p_values, '.2g')})"


def _numbers(values: Any, style: str) -> str:
    return ", ".join("unknown" if np.isnan(value) else format(value, style) for value in np.ravel(values))


def aligned(rows: list[list[str]]) -> list[str]:
    """Columns as wide as their cells, whatever the terminal's width, so that no digit is ever cut off."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]


def as_text(summary: dict[str, Any]) -> str:
    facts = fact_rows(summary)
    lines = [headline(summary), "", *aligned(estimate_rows(summary))]
    label_width = max(len(label) for label, _ in facts)
    lines += ["", *(f"{label.ljust(label_width)}   {value}" for label, value in facts)]
    remarks = summary["reasons"] + [f"Warning: {warning}" for warning in summary["warnings"]]
    return "\n".join(map(printable, lines + [""] * bool(remarks) + remarks))
