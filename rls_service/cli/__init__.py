"""The `rls-service` command: the list of its commands, and how a user's mistake is reported.

Each group of commands is a module here. Such a module imports anything heavy inside its commands, so
that `--help` is quick and never loads numba. It reports a mistake by raising one of `MISTAKES`.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

import typer

from rls_service.cli import cluster, control, dashboard, fit, look, replay, serve, state, watch
from rls_service.cli.demo import command as demo_command
from rls_service.cli.display import printable
from rls_service.cli.file_options import ColumnListsCommand
from rls_service.cli.options import with_groups

# ImportError is a missing extra; OSError covers files, timeouts and connections.
MISTAKES = (ValueError, TypeError, OSError, ImportError)

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, invoke_without_command=True
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo_command.demo,
    "serve": serve.serve,
    "dashboard": dashboard.dashboard,
    "keygen": serve.keygen,
    "rerun": serve.rerun,
    "backup": state.backup,
    "restore": state.restore,
    "salvage": state.salvage,
    "fit": fit.fit,
    "replay": replay.replay,
    "watch": watch.watch,
    "list": look.list_estimators,
    "get": look.get,
    "save": look.save,
    "create": control.create,
    "delete": control.delete,
    "reset": control.reset,
    "freeze": control.freeze,
    "resume": control.resume,
    "set": control.set_value,
    "health": look.health,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=ColumnListsCommand if _name in ("fit", "replay") else None)(with_groups(_command))
app.add_typer(cluster.app, name="cluster")


@app.callback()
def _overview(
    context: typer.Context, show_version: bool = typer.Option(False, "--version", help="Show the version.")
) -> None:
    """Real-time recursive least squares."""
    if show_version:
        print(version("rls-service"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        return app(arguments, prog_name="rls-service", standalone_mode=False) or 0
    except typer.TyperException as mistake:
        return _report(mistake.format_message(), status=2)
    except MISTAKES as mistake:
        if isinstance(mistake, OSError) and mistake.filename:
            return _report(f"{mistake.filename}: {mistake.strerror}", status=1)
        return _report(str(mistake), status=1)


def _report(message: str, status: int) -> int:
    # On one line, a caret would point at nothing.
    lines = [line for line in message.splitlines() if line.strip() != "^"]
    print("error:", printable(" ".join(lines)), file=sys.stderr)
    return status
