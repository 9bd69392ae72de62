"""Which online estimator has the structure of a log's fit."""

from typing import Any

from rls_service.offline.logs.batch import Batch
from rls_service.offline.logs.formula import FormulaBatch
from rls_service.offline.logs.structure import orders_of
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


def online_spec_if_any(batch: Batch) -> Spec | None:
    """Some structures, such as na with nf, can be fitted only to a whole record."""
    try:
        return online_spec(batch, {})
    except (ValueError, TypeError):
        batch.reasons.append(
            "No online estimator has this structure, so its parameters aren't shown over time."
        )
        return None
