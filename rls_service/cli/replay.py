"""`rls-service replay`: streaming a file or a pipe into a server."""

import json
import math
from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rls_service.protocol import Code, ServiceError

from .connection import Connection
from .display import printable, say
from .file_options import File, Inputs, Outputs, Reading, Regressors
from .formula_options import FormulaOptions
from .model_options import Definitions, Nc, Nd, Nf, derived_in, orders_in, settings_in
from .options import option
from .reading import columns_in, opened

if TYPE_CHECKING:
    from rls_service.client import Client
    from rls_service.rows import Rows
    from rls_service.spec import Spec
    from rls_service.tables.logs import OpenLog

# Subscribers get one estimate for each block, and other clients get their turn between blocks.
BLOCK_ROWS = 4096


def replay(
    file: File,
    name: Annotated[str, option("NAME", "The estimator to feed. It is created if it is absent.", "--name")],
    y: Outputs = None,
    x: Regressors = None,
    u: Inputs = None,
    intercept: Annotated[
        bool, typer.Option("--intercept", "--offset", help="Add a constant, last in theta.")
    ] = False,
    na: Annotated[str | None, option("N", "Past outputs.")] = None,
    nb: Annotated[str | None, option("N", "Past inputs; 2,3 for two inputs.")] = None,
    nk: Annotated[str | None, option("N", "The delay in samples, or auto. Default: 1.")] = None,
    nc: Nc = None,
    nd: Nd = None,
    nf: Nf = None,
    forgetting: Annotated[str | None, option("VALUE", "The forgetting factor, or auto.")] = None,
    options: Annotated[
        list[str] | None, option("OPTION=VALUE", "Any other option, as in window=200.", "--set")
    ] = None,
    rate: Annotated[float | None, option("HZ", "Send this many rows a second. Default: all at once.")] = None,
    speed: Annotated[float | None, option("FACTOR", "Follow --time; 1 is real time.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the last estimate as JSON.")] = False,
    sample_time: Annotated[
        float | None, option("SECONDS", "A new formula's. Default: the step of --time in a file.")
    ] = None,
    derived: Definitions = None,
    *,
    equation: FormulaOptions,
    server: Connection,
    reading: Reading,
) -> None:
    """Stream a file, or standard input, into an estimator on a server."""
    given = locals()
    orders, settings = orders_in(given), settings_in(given) | derived_in(derived)
    formula = equation.described(sample_time)
    if formula is None and sample_time is not None:
        raise ValueError("--sample-time needs --formula; another model takes --set sample_time=SECONDS")
    # With neither, the columns are those of the formula that the server has.
    columns = columns_in(y, x, u, reading, formula) if y or x or u or formula else None
    if columns is not None:
        columns.check_orders(orders)
    schedule = _Schedule(rate, speed, has_time=bool(reading.time))
    sent = unanswered = 0
    with server.client() as client:
        existing = _existing(client, name)
        if existing is not None and existing.count is not None:
            raise ValueError(f"{name} is a bank, and replay feeds one estimator")
        if columns is None or formula is not None:
            formula = _formula_options(given, formula, settings, existing)
            columns = columns_in(y, x, u, reading, formula)
            columns.check_orders(orders)
        try:
            with opened(file, columns, reading, live=True) as log:
                for chunk in log:
                    if not sent:
                        spec = existing
                        if formula is not None:
                            spec = _timed(formula, chunk, log, existing)
                        elif spec is None or orders or settings:
                            spec = _described(log, given, orders, settings)
                        samples_of = _matched(name, spec, log, given)
                        _begin(client, name, spec, existing)
                    for block in schedule.blocks(chunk):
                        unanswered = len(block)
                        client.run(name, *samples_of(block), **block.arguments())
                        sent, unanswered = sent + unanswered, 0
        except BaseException as error:
            doubtful = 0 if isinstance(error, ServiceError) else unanswered
            if sent or doubtful:
                say([*log.notes(), _how_far(name, sent, doubtful)])
            raise
        estimate = client.get(name)
    say(log.notes())
    _show(estimate, sent, as_json)


def _how_far(name: str, sent: int, doubtful: int) -> str:
    """Whoever goes on from there must not send a row twice."""
    doubt = f"; the next {doubtful:,} got no answer and may be taken too, so check its k before sending them"
    return f"stopped after {sent:,} rows, which {name} has taken" + doubt * bool(doubtful)


def _existing(client: "Client", name: str) -> "Spec | None":
    from rls_service.spec import parse_spec

    try:
        return parse_spec(client.get(name).spec)
    except ServiceError as error:
        if error.code != Code.UNKNOWN_NAME:
            raise
        return None


def _formula_options(
    given: dict[str, Any], asked: dict[str, Any] | None, settings: dict[str, Any], existing: "Spec | None"
) -> dict[str, Any]:
    """Those of the formula that was asked for, or else of the one that exists."""
    name, stored = given["name"], {} if existing is None else existing.to_dict()
    if given["intercept"]:
        raise ValueError("a formula has no --intercept: add a parameter for the offset")
    if asked is not None:
        # A second log's times would differ from the first's in some digit, and so make another spec.
        return {"sample_time": stored.get("sample_time")} | asked | settings
    if "formula" not in stored:
        state = "does not exist" if existing is None else "is no formula"
        raise ValueError(
            f"{name} {state}: give --y, with the measured column" + ", or --formula" * (not stored)
        )
    return stored | settings


def _timed(formula: dict[str, Any], first: "Rows", log: "OpenLog", existing: "Spec | None") -> "Spec":
    """The formula's spec. A pipe's first rows are too few to tell or to check a sample time."""
    from rls_service.offline.logs.formula import timed_spec

    stays_untimed = existing is not None and formula.get("sample_time") is None
    times = None if log.is_pipe() or len(first) < 2 or stays_untimed else first.t
    spec, warnings = timed_spec(formula, times, log.time_name)
    if spec.sample_time != formula.get("sample_time"):
        say([f"the sample time is {spec.sample_time:g} s, from column {log.time_name!r}"])
    say(warnings)
    return spec


def _described(
    log: "OpenLog", given: dict[str, Any], orders: dict[str, Any], settings: dict[str, Any]
) -> "Spec":
    from rls_service.spec.usual import spec_for

    if given["x"]:
        return spec_for(log.x_names, len(log.y_names), None, given["intercept"], settings)
    if not orders or (given["u"] and "nb" not in orders):
        raise ValueError(f"to create {given['name']}, give --x, or --u with --na, --nb and --nk")
    if isinstance(orders.get("nb"), int):
        orders = orders | {"nb": [orders["nb"]] * len(log.x_names)}
    return spec_for(log.x_names, len(log.y_names), orders, given["intercept"], settings)


def _matched(
    name: str, spec: Any, log: "OpenLog", given: dict[str, Any]
) -> Callable[["Rows"], tuple[Any, ...]]:
    """What makes the first arguments of `run` from rows, with their columns as the estimator takes them."""
    if log.columns.signals is not None:
        return lambda rows: (log.columns.signals_in(rows),)
    static, columns = spec.input_field == "phi", log.x_names
    if spec.input_field == "signals":
        raise ValueError(f"{name} is a formula, whose signals name its columns: leave out --y, --x and --u")
    if static != bool(given["x"]):
        kind = "static model: give its regressors with --x" if static else "dynamic model: give --u, not --x"
        raise ValueError(f"{name} is a {kind}")
    if given["intercept"] and not (static or spec.offset):
        raise ValueError(f"{name} exists without an offset: leave out --intercept, or use a new name")
    names = list(spec.names or ()) if static else []
    constant = static and (given["intercept"] or ("intercept" in names and len(names) == len(columns) + 1))
    columns = columns + ["intercept"] * constant
    wanted = (spec.parameters if static else spec.structure.inputs), spec.output_count
    if (len(columns), len(log.y_names)) != wanted:
        raise ValueError(
            f"{name} takes {wanted[0]} {'regressor' if static else 'input'}(s) and {wanted[1]} output(s), "
            f"not {len(columns)} and {len(log.y_names)}"
        )
    by_name = sorted(names) == sorted(columns)
    order = [columns.index(each) for each in names] if by_name else list(range(len(columns)))
    return lambda rows: (rows.regressors(constant)[:, order], rows.outputs())


def _begin(client: "Client", name: str, spec: Any, existing: "Spec | None") -> None:
    if spec != existing:
        client.create(name, spec)
    if existing is not None and spec.has_lags:
        client.mark_gap(name)  # This file doesn't follow on from the last sample that the estimator took.


class _Schedule:
    """Cuts chunks into blocks, and holds each back until it is due."""

    def __init__(self, rate: float | None, speed: float | None, has_time: bool) -> None:
        if speed is not None and (rate is not None or not has_time):
            raise ValueError("--speed needs --time, and no --rate")
        if not all(value is None or 0 < value < math.inf for value in (rate, speed)):
            raise ValueError("--rate and --speed must be positive numbers")
        self._by_row, self._per_second = speed is None, rate or speed
        self._start: float | None = None

    def blocks(self, chunk: "Rows") -> Iterator["Rows"]:
        import numpy as np

        due = np.full(len(chunk), -np.inf)
        if self._per_second:
            positions: Any = chunk.row if self._by_row else chunk.t
            due = np.fmax.accumulate(np.fmax(due, positions / self._per_second))
            if self._start is None and np.isfinite(due[-1]):
                self._start = monotonic() - due[np.isfinite(due)][0]
            due += self._start or 0.0
        first = 0
        while first < len(chunk):
            sleep(max(due[first] - monotonic(), 0.0))
            last = int(np.clip(np.searchsorted(due, monotonic(), "right"), first + 1, first + BLOCK_ROWS))
            yield chunk[first:last]
            first = last


def _show(estimate: Any, sent: int, as_json: bool) -> None:
    from .fit_summary import aligned, estimate_rows, plain

    values = {key: getattr(estimate, key) for key in ("name", "k", "names", "theta", "stderr", "rejected")}
    if estimate.derived:
        values["derived"] = dict(estimate.derived)
    if as_json:
        print(json.dumps(plain(values | {"status": estimate.status.value, "rows": sent})))
        return
    outputs = [f"y{index + 1}" for index in range(estimate.theta.size // len(estimate.names))]
    opening = f"Sent {sent:,} rows. {estimate.name} is {estimate.status.value} at k = {estimate.k:,}."
    print("\n".join(map(printable, [opening, "", *aligned(estimate_rows(values | {"y": outputs}))])))
