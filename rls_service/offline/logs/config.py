"""A server's configuration that starts one estimator from a fit."""

import json
from typing import Any

import numpy as np

from rls_service.offline.linear import lstsq
from rls_service.offline.logs.result import LogFit
from rls_service.offline.regressors import regressor_matrix
from rls_service.spec import Spec, parse_spec
from rls_service.spec.options import RESETS, TRACKING
from rls_service.spec.usual import samples_a_row

# What the fit is worth, in samples for each parameter, to an estimator whose memory is not a fixed count.
_SAMPLES_A_PARAMETER = 10

_OPENING = """\
# Written by rls-service fit. Start it with: rls-service serve --config THIS_FILE
# theta0 is the fit, and start_P says how firmly it is held. Both apply only to the first start.
"""
_WITHOUT_TRACKING = "# It never forgets. For a plant that changes, fit again with --forgetting auto.\n"


def starting_point(
    result: LogFit, settings: dict[str, Any], estimator: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    """θ, P and the rows behind them: the batch fit's, or those of the estimator that ran beside it."""
    fit = result.fit
    if fit.dependent:
        raise ValueError(f"no config was written: the data don't determine {', '.join(fit.dependent)}")
    # Another method than the batch fit's is asked for because that one doesn't suit the data.
    if "model" in settings:
        return estimator.theta, estimator.P, max(int(estimator.memory), 1)
    return fit.theta, _unit_covariance(result), fit.rows


def _unit_covariance(result: LogFit) -> np.ndarray:
    """The fit's P: the covariance of θ if the noise had variance 1."""
    fit, held = result.fit, result.held
    if result.structure is None:
        # A parameter that equal bounds fix has no variance, and they hold it whatever its P.
        return fit.P + np.diag(fit.P.diagonal() == 0)
    n, variance = len(result.structure.names), np.ravel(fit.noise_variance)[0]
    if variance > 0:
        return fit.covariance.reshape(-1, n, n)[0] / variance
    # An exact fit has no covariance to divide, so P comes from the regressors themselves.
    again = lstsq(regressor_matrix(result.structure, held.x, held.y), held.y)
    return again.P * again.rows / fit.rows


def config_text(name: str, spec: Spec, theta: np.ndarray, P: np.ndarray, rows: int) -> str:
    """`P` is the fit's covariance for unit noise, from this many rows."""
    description = spec.to_dict() | {"theta0": np.clip(theta, *spec.bounds()).tolist()}
    start: dict[str, Any] = {}
    if spec.P0 is None and _takes_P0(description, len(P)):
        # As P0 it would also be where a covariance reset goes, and a reset would then loosen nothing.
        samples = min(rows, _memory(spec, rows))
        start_P = (P + P.T) / 2 * rows / samples * (spec.noise_variance or 1.0)
        start = {"start_samples": max(round(samples), 1), "start_P": start_P.tolist()}
    try:
        parse_spec(description | ({"P0": start["start_P"]} if start else {}))
    except ValueError as error:
        raise ValueError(f"the fit is too poorly determined to start a server from: {error}") from None
    note = "" if spec.chosen(TRACKING + RESETS) else _WITHOUT_TRACKING
    lines = "".join(f"{key} = {_toml(value)}\n" for key, value in (description | start).items())
    return f"{_OPENING}{note}\n[estimators.{_toml(name)}]\n{lines}"


def _takes_P0(description: dict[str, Any], n: int) -> bool:
    """A window and the gradient methods have no use for one."""
    try:
        parse_spec(description | {"P0": [1.0] * n})
    except ValueError:
        return False
    return True


def _memory(spec: Spec, rows: int) -> float:
    """How many samples the fit should count for: more would make the estimator slow to follow the plant."""
    chosen = spec.chosen(TRACKING + RESETS)
    if chosen == ["forgetting"] and not isinstance(spec.forgetting, str):
        return 1 / (1 - spec.forgetting)
    return _SAMPLES_A_PARAMETER * spec.parameters * samples_a_row(spec) if chosen else rows


def _toml(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], list):
        return "[\n" + "".join(f"    {_toml(row)},\n" for row in value) + "]"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
