"""`rls-service fit`: its options, and which results it prints and writes."""

import json
import os
import re
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from rls_service import atomic
from rls_service.protocol import NAME_PATTERN

from .display import say
from .file_options import File, Inputs, Outputs, Reading, Regressors
from .formula_options import FormulaOptions
from .model_options import Definitions, Nc, Nd, Nf, derived_in, orders_in, settings_in
from .options import option
from .reading import columns_in, opened


def fit(
    file: File,
    y: Outputs = None,
    x: Regressors = None,
    u: Inputs = None,
    intercept: Annotated[
        bool | None,
        typer.Option(
            "--intercept/--no-intercept", "--offset/--no-offset", help="Fit a constant, last in theta."
        ),
    ] = None,
    na: Annotated[str | None, option("N", "Past outputs. Default: chosen.")] = None,
    nb: Annotated[str | None, option("N", "Past inputs; 2,3 for two inputs. Default: chosen.")] = None,
    nk: Annotated[str | None, option("N", "The delay in samples. Default: chosen.")] = None,
    nc: Nc = None,
    nd: Nd = None,
    nf: Nf = None,
    criterion: Annotated[
        str, option("NAME", "How orders are chosen: bic (default), aic or holdout.")
    ] = "bic",
    remove_means: Annotated[
        bool, typer.Option("--remove-means", help="Subtract each column's mean.")
    ] = False,
    sample_time: Annotated[float | None, option("SECONDS", "Default: the step of --time.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[Path | None, option("FILE", "Write a report, as one HTML file.")] = None,
    estimates: Annotated[
        Path | None, option("FILE", "Write the online estimate after each row, as CSV.")
    ] = None,
    write_config: Annotated[
        Path | None, option("FILE", "Write a config that starts serve from the fit.")
    ] = None,
    name: Annotated[
        str, option("NAME", "The estimator's name in that config. Default: plant.", "--name")
    ] = "plant",
    forgetting: Annotated[str | None, option("VALUE", "Also run online, with this factor or auto.")] = None,
    options: Annotated[
        list[str] | None, option("OPTION=VALUE", "Also run online, with this, as in window=200.", "--set")
    ] = None,
    derived: Definitions = None,
    *,
    equation: FormulaOptions,
    reading: Reading,
) -> None:
    """Fit a model to a logged table, and say how good it is."""
    given = locals()
    from rls_service.offline.logs.batch import begin_fit
    from rls_service.offline.logs.config import config_text, starting_point
    from rls_service.offline.logs.online import finish_fit, online_spec, online_spec_if_any
    from rls_service.offline.logs.wanted import WantedModel
    from rls_service.playback import OnlineRun, Trajectory

    from .fit_summary import as_text, plain

    formula = equation.described(sample_time)
    if not y and formula is None:
        raise typer.BadParameter("give --y, with the measured column, or --formula")
    columns = columns_in(y, x, u, reading, formula)
    orders = {name: order for name, order in orders_in(given).items() if order != "auto"}  # it is chosen
    wanted = WantedModel(orders, intercept, criterion, sample_time, remove_means, formula)
    settings, quantities = settings_in(given), derived_in(derived)
    wanted.check(columns)
    if write_config and remove_means:
        raise ValueError("a server gets the signals with their means: use --intercept, not --remove-means")
    if not re.match(NAME_PATTERN, name):
        raise ValueError(f"--name must be letters, digits and _.-, not {name!r}")
    _check_destinations(file, report, estimates, write_config)
    if report:
        from . import fit_report

    with ExitStack() as stack:
        batch = begin_fit(wanted, stack.enter_context(opened(file, columns, reading)))
        spec = run = trajectory = None
        asked = settings or estimates or reading.field
        if asked or write_config:
            spec = online_spec(batch, settings | quantities)
        elif report:
            spec = online_spec_if_any(batch, quantities)
        if spec and report:
            trajectory = Trajectory(settings, len(batch.held))
        if spec and (asked or report):
            run = OnlineRun(
                batch, spec, stack.enter_context(_writing(estimates)) if estimates else None, trajectory
            )
        result = finish_fit(batch, quantities.get("derived"), run.take if run else lambda _: None)

    summary = result.summary() | ({"online": run.summary()} if run else {})
    say(result.notes)
    print(json.dumps(plain(summary)) if as_json else as_text(summary), flush=True)
    if report:
        report.write_text(fit_report.report(result, summary, trajectory), "utf-8")
    if spec and write_config:
        start = starting_point(result, settings, run.estimator if run else None)
        write_config.write_text(config_text(name, spec, *start), "utf-8")
    say([f"wrote {path}" for path in (estimates, report, write_config) if path])


def _check_destinations(
    source: str, report: Path | None, estimates: Path | None, config: Path | None
) -> None:
    """Before the work, and so that nothing of the user's is overwritten."""
    paths = [path for path in (report, estimates, config) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--report, --estimates and --write-config each need a file of their own")
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: give a file in a folder that exists")
        if path.exists() and os.path.exists(source) and path.samefile(source):
            raise ValueError(f"{path} is the file being read: write to another")
    if config and config.is_file():
        raise ValueError(f"{config} exists, and may hold your edits: remove it or choose another name")


def _writing(path: Path) -> AbstractContextManager[BinaryIO]:
    """A failed run leaves no half of a result. A link, pipe or device is written through."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        return path.open("wb")
    return atomic.replacing(path)
