"""The commands that ask a server and change nothing: list, get, save and health."""

import itertools
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rls_service.status import Status

from .connection import Connection
from .display import print_json, printable, say, status_text

if TYPE_CHECKING:
    from rls_service.client import Description

Name = Annotated[str, typer.Argument(metavar="NAME", help="An estimator on the server.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_MEMBERS_SHOWN = 10
_REASONS_SHOWN = 5


def list_estimators(
    prefix: Annotated[str, typer.Argument(metavar="[PREFIX]", help="Only names that start so.")] = "",
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="Only those with this status.")
    ] = None,
    as_json: AsJson = False,
    *,
    server: Connection,
) -> None:
    """List a server's estimators."""
    with server.client() as client:
        found = client.list(prefix.removesuffix("*"))
    if status:
        found = [each for each in found if status in _statuses(each["status"])]
    if as_json:
        print_json(found)
    elif not found:
        say(["no estimator matches" if prefix or status else "the server holds no estimators"])
    else:
        rows = [("name", "model", "samples", "status")]
        rows += [(e["name"], e["model"], str(e["k"]), status_text(e["status"]).plain) for e in found]
        names, models, counts, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        for name, model, k, verdict in rows:
            print(f"{name:{names}}   {model:{models}}   {k:>{counts}}   {verdict}")


def get(
    name: Name,
    covariance: Annotated[bool, typer.Option("--covariance", help="Add P and the covariance.")] = False,
    as_json: AsJson = False,
    *,
    server: Connection,
) -> None:
    """Show an estimate, with its standard errors."""
    with server.client() as client:
        estimate = client.get(name, covariance)
    if as_json:
        print_json(estimate.fields)
        return
    lines = _described(estimate)
    for matrix in ("P", "covariance") if covariance else ():
        lines += ["", matrix, *str(getattr(estimate, matrix)).splitlines()]
    print("\n".join(map(printable, lines)))


def save(
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="For create --from, or load() in Python.")],
    *,
    server: Connection,
) -> None:
    """Copy an estimator, with what it has learned, to a file."""
    if not file.parent.is_dir() or file.is_dir():
        raise ValueError(f"cannot write {file}: give a file in a folder that exists")
    with server.client() as client:
        client.snapshot(name).save(file)
    print(f"Saved {name} to {file}.")


def health(
    as_json: AsJson = False,
    *,
    server: Connection,
) -> None:
    """Exit with 0 if the server answers and can store changes and checkpoints."""
    with server.client() as client:
        client.info()  # The first reply also waits for the connection.
        start = time.perf_counter()
        info = client.info()
        round_trip = time.perf_counter() - start
    # A server of 0.1.0 reports only a full disk.
    problems = info.get("storage_problems") or ["its disk is full"] * info["storage_full"]
    if as_json:
        print_json({"healthy": not problems, "round_trip": round_trip, **info})
    if problems:
        raise OSError(printable(f"{server.connect} answers, but {'; '.join(problems)}"))
    if not as_json:
        print(
            f"healthy: {info['estimators']:,} estimator(s), up {info['uptime']:,.0f} s, "
            f"round trip {round_trip * 1e3:.2f} ms"
        )


def _statuses(status: Any) -> list[str]:
    return [status] if isinstance(status, str) else status


def _derived_rows(estimate: "Description", outputs: list[str]) -> list[list[str]]:
    """A row of headings, then each quantity of each of the first `outputs`, of all members in turn."""
    import numpy as np

    sources = {"estimate": estimate.derived}
    if (trusted := estimate.trusted) is not None:
        sources["trusted"] = trusted.derived
    rows = [["derived", *(heading for source in sources for heading in (source, "std. error"))]]
    for place, output in enumerate(outputs):
        for name in estimate.derived:
            rows.append([f"{output}: {name}" if len(outputs) > 1 else name])
            for source in sources.values():
                value, stderr = (np.ravel(each)[place] for each in source[name])
                rows[-1] += ["none", ""] if np.isnan(value) else [f"{value:.7g}", f"{stderr:.3g}"]
    return rows


def _described(estimate: "Description") -> list[str]:
    import numpy as np

    from .fit_summary import aligned, parameter_rows

    spec, names = estimate.spec, estimate.names
    members = spec.get("count")
    outputs = [f"y{index + 1}" for index in range(estimate.theta.size // len(names) // (members or 1))]
    theta, stderr = estimate.theta, np.asarray(estimate.stderr)
    if members:
        theta, stderr = theta[:_MEMBERS_SHOWN], stderr[:_MEMBERS_SHOWN]
        pairs = itertools.product(range(len(theta)), outputs)
        outputs = [
            f"[{member}] {output}".removesuffix(" y1" * (len(outputs) == 1)) for member, output in pairs
        ]
    lines = [f"{estimate.name} is {status_text(estimate.status).plain} at k = {estimate.k:,}."]
    lines += [*(reason["message"] for reason in estimate.fields["reasons"][:_REASONS_SHOWN]), ""]
    lines += aligned(parameter_rows({"theta": theta, "stderr": stderr, "names": names, "y": outputs}))
    if estimate.derived:
        lines += ["", *aligned(_derived_rows(estimate, outputs))]
    if members and members > _MEMBERS_SHOWN:
        lines.append(f"... and {members - _MEMBERS_SHOWN:,} more members, which --json shows")
    facts = {"spec": " ".join(f"{option}={value}" for option, value in spec.items())}
    if not members:
        facts["noise std. dev."] = " ".join(
            f"{value:.4g}" for value in np.ravel(estimate.noise_variance) ** 0.5
        )
        facts["unexcited"] = ", ".join(estimate.unexcited)
        trusted = estimate.trusted
        facts["trusted"] = "none yet" if trusted is None else f"the estimate at k = {trusted.k:,}"
        if estimate.forgetting != spec.get("forgetting", 1.0):
            facts["forgetting now"] = str(estimate.forgetting)
    for counter in ("rejected", "outliers", "changes", "resets"):
        facts[counter] = f"{np.sum(estimate.fields[counter]):,}"
    return [*lines, "", *(f"{label:15}   {value}" for label, value in facts.items() if value)]
