"""The commands that change a server's estimators: create, delete, reset, freeze, resume and set."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .connection import Connection
from .formula_options import FormulaOptions
from .model_options import Definitions, derived_in
from .options import option, read_settings

if TYPE_CHECKING:
    from rls_service.client import Estimate

Name = Annotated[str, typer.Argument(metavar="NAME", help="The estimator's name.")]
Members = Annotated[
    list[int] | None, option("INDEX", "Only this member of a bank, from 0. May be repeated.", "--member")
]
Settings = Annotated[list[str] | None, typer.Argument(metavar="OPTION=VALUE...", show_default=False)]


def create(
    name: Name,
    options: Settings = None,
    source: Annotated[Path | None, option("FILE", "Start from a saved estimator.", "--from")] = None,
    publish_rate: Annotated[float | None, option("HZ", "Publish at most this often.")] = None,
    sample_time: Annotated[float | None, option("SECONDS", "The time between samples.")] = None,
    derived: Definitions = None,
    *,
    equation: FormulaOptions,
    server: Connection,
) -> None:
    """Create an estimator, as in: create motor model=arx na=2 nb=2."""
    from rls_service.snapshot import Snapshot
    from rls_service.spec import parse_spec

    _check_no_stray_parameter(equation.formula, options)
    settings = (equation.described() or {}) | derived_in(derived)
    settings |= ({} if sample_time is None else {"sample_time": sample_time}) | read_settings(options)
    if bool(settings) == bool(source):
        raise ValueError("give either options, such as n=3 forgetting=0.99 or --formula, or --from FILE")
    origin = Snapshot.from_bytes(source.read_bytes()) if source else parse_spec(settings)
    with server.client() as client:
        existed = bool(client.list(f"{name}/"))
        if existed and source:
            raise ValueError(f"{name} exists, so {source} was not loaded: delete it first, or use a new name")
        client.create(name, origin, publish_rate)
    print(f"{name} exists with this spec, and is unchanged." if existed else f"Created {name}.")


def _check_no_stray_parameter(formula: str | None, options: list[str] | None) -> None:
    """`fit` takes `--parameters a b`. Here the words after the first would be read as options."""
    from rls_service.spec.formula import FormulaSpec

    names = set(re.findall(r"\w+", formula or ""))
    for word in options or ():
        name, equals, _ = word.partition("=")
        if name in names and not (equals and name in FormulaSpec.__struct_fields__):
            raise ValueError(f"{word!r} is no option: create takes lists with commas, as in --parameters a,b")


def delete(
    name: Name,
    *,
    server: Connection,
) -> None:
    """Delete an estimator and what it has learned."""
    with server.client() as client:
        client.delete(name)
    print(f"Deleted {name}.")


def set_value(
    name: Name,
    options: Settings = None,
    *,
    server: Connection,
) -> None:
    """Change a running estimator's forgetting, theta or publish_rate."""
    values = read_settings(options)
    # One at a time, so that a refusal never leaves half of a command done.
    if len(options or ()) != 1 or not values.keys() <= {"forgetting", "theta", "publish_rate"}:
        raise ValueError("set takes one of forgetting=0.98, theta=[1,2] and publish_rate=10")
    ((field, value),) = values.items()
    with server.client() as client:
        _confirm(f"Set {field} of", getattr(client, f"set_{field}")(name, value))


def _member_command(method: str, done: str, summary: str) -> Callable[..., None]:
    def command(
        name: Name,
        members: Members = None,
        *,
        server: Connection,
    ) -> None:
        with server.client() as client:
            _confirm(done, getattr(client, method)(name, members or None))

    command.__doc__ = summary
    return command


reset = _member_command(
    "reset_covariance", "Reset the covariance of", "Reset the covariance, so that theta adapts quickly."
)
freeze = _member_command("freeze", "Froze", "Hold an estimate, whatever samples arrive.")
resume = _member_command("resume", "Resumed", "Let a frozen estimator learn again.")


def _confirm(done: str, estimate: "Estimate") -> None:
    print(f"{done} {estimate.name} at k = {estimate.k:,}.")
