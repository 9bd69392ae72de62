"""`rls-service fit`: its options, and the order of its work."""

import json
import math
import os
import re
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from rls_service import atomic
from rls_service.protocol import NAME_PATTERN

from .display import say
from .file_options import File, Inputs, Outputs, Reading, Regressors
from .model_options import Nc, Nd, Nf, orders_in, settings_in
from .options import option
from .reading import Log


def fit(
    file: File,
    y: Outputs,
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
    *,
    reading: Reading,
) -> None:
    """Fit a model to a logged table, and say how good it is."""
    given = locals() | vars(reading)
    from .fit_batch import BatchFit, Request
    from .fit_online import TRAJECTORY_POINTS, OnlineRun, Trajectory, online_spec, online_spec_if_any
    from .fit_summary import as_text, plain, summarise

    log = Log(given)
    orders, settings = orders_in(given), settings_in(given)
    _check_model(given, orders)
    _check_destinations(file, report, estimates, write_config)
    if report:
        from . import fit_report

    with ExitStack() as stack:
        chunks = stack.enter_context(log.open())
        batch = BatchFit(Request(not x, orders, intercept, criterion, sample_time, remove_means), log, chunks)
        spec = run = trajectory = None
        asked = settings or estimates or reading.field
        if asked or write_config:
            spec = online_spec(batch, settings)
        elif report:
            spec = online_spec_if_any(batch)
        if spec and report:
            trajectory = Trajectory(settings, max(len(batch.held) // TRAJECTORY_POINTS, 1))
        if spec and (asked or report):
            run = OnlineRun(
                batch, spec, stack.enter_context(_writing(estimates)) if estimates else None, trajectory
            )
        for chunk in batch.samples():
            if run:
                run.take(chunk)
        batch.finish()

    summary = summarise(batch) | ({"online": run.summary()} if run else {})
    say(log.notes())
    print(json.dumps(plain(summary)) if as_json else as_text(summary), flush=True)
    if report:
        report.write_text(fit_report.report(batch, summary, trajectory), "utf-8")
    if spec and write_config:
        from .fit_config import config_text, starting_point

        # Another method than the batch fit's was asked for because that one doesn't suit the data.
        start = starting_point(batch, run.estimator if run and "model" in settings else None)
        write_config.write_text(config_text(name, spec, *start), "utf-8")
    say([f"wrote {path}" for path in (estimates, report, write_config) if path])


def _check_model(given: dict[str, Any], orders: dict[str, Any]) -> None:
    if given["x"]:
        if given["sample_time"] is not None:
            raise ValueError("--sample-time belongs to a dynamic model: give --u in place of --x")
    elif not (given["u"] or orders):
        raise ValueError("give --x for a static model, --u for a dynamic one, or --na for one with no input")
    elif given["weight"]:
        raise ValueError("--weight needs a static model, given with --x")
    if given["sample_time"] is not None and not 0 < given["sample_time"] < math.inf:
        raise ValueError(f"--sample-time must be a positive number of seconds, not {given['sample_time']}")
    if given["write_config"] and given["remove_means"]:
        raise ValueError("a server gets the signals with their means: use --intercept, not --remove-means")
    if not re.match(NAME_PATTERN, given["name"]):
        raise ValueError(f"--name must be letters, digits and _.-, not {given['name']!r}")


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
