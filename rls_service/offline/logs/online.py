"""Which online estimator has the structure of a log's fit, and so also its derived quantities."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rls_service.offline.derived import derived_of
from rls_service.offline.logs.batch import Batch
from rls_service.offline.logs.formula import FormulaBatch
from rls_service.offline.logs.result import LogFit
from rls_service.offline.logs.structure import orders_of
from rls_service.rows import Rows
from rls_service.spec import Spec
from rls_service.spec.usual import formula_spec, spec_for


def online_spec(batch: Batch, settings: dict[str, Any]) -> Spec:
    """The estimator of the batch fit's structure, with the user's settings."""
    if isinstance(batch, FormulaBatch):
        for name in settings.keys() & {"model", "formula", "parameters", "sample_time", "bandwidth"}:
            raise ValueError(f"--set can't change {name}: the online estimator has the fit's own")
        return formula_spec(batch.spec.to_dict() | settings)
    orders = orders_of(batch.structure) if batch.structure else None
    log = batch.log
    spec = spec_for(log.x_names, len(log.y_names), orders, batch.intercept, settings, batch.sample_time)
    if spec.parameters != len(batch.names):
        raise ValueError(
            "--set changes the number of parameters: give the orders with --na, --nb, --nc and so on"
        )
    return spec


def finish_fit(batch: Batch, derived: Any, also: Callable[[Rows], None] = lambda _: None) -> LogFit:
    """`batch.finish`, with the `derived` quantities. A mistake in them is refused before the work."""
    if not derived:
        return batch.finish(also)
    spec = online_spec(batch, {"derived": derived})
    result = batch.finish(also)
    return replace(result, derived=derived_of(result.fit, spec))


def online_spec_if_any(batch: Batch, settings: dict[str, Any]) -> Spec | None:
    """Some structures, such as na with nf, can be fitted only to a whole record."""
    try:
        return online_spec(batch, settings)
    except (ValueError, TypeError):
        batch.reasons.append(
            "No online estimator has this structure, so its parameters aren't shown over time."
        )
        return None
