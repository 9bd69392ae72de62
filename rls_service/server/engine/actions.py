"""What each request does to an estimator. Serving, recovering and rerunning a recording all come here."""

import functools
from collections.abc import Callable
from typing import Any

from rls_service import estimators
from rls_service.arrays import numbers
from rls_service.language.parsing import listed
from rls_service.protocol import requests
from rls_service.protocol.requests import SAMPLE_FIELDS, Change, Create, Run, Samples, Update
from rls_service.server.engine.registry import Entry
from rls_service.snapshot import Snapshot
from rls_service.spec import Spec, parse_spec

_LISTED = {list, float, type(None)}


def take_sample(entry: Entry, request: Update, unlocked: bool = False) -> Any:
    """Update with one sample, and return its innovation. `unlocked` lets other threads run meanwhile."""
    if entry.takes_signals:
        return _take_signals(entry, request, unlocked)
    regressor = input_of(entry, request)
    if request.instrument is None and request.noise is None and request.members is None and not unlocked:
        return entry.estimator.update(regressor, request.y, request.weight, request.t)
    update = entry.estimator.update_unlocked if unlocked else entry.estimator.update
    return update(regressor, request.y, request.weight, request.t, **_extras(entry, request))


def _take_signals(entry: Entry, request: Update, unlocked: bool) -> Any:
    signals, estimator = _signals_in(entry, request), entry.estimator
    if request.y is request.instrument is request.noise is request.members is None and not unlocked:
        return estimator.update(signals, weight=request.weight, t=request.t)
    return estimator.update_unlocked(signals, request.y, request.weight, request.t, **_extras(entry, request))


def block_of(entry: Entry, request: Run) -> Any:
    """The validated block in a request. Nothing has changed yet."""
    regressors = input_of(entry, request)
    return entry.estimator.block(regressors, request.y, request.weight, request.t, **_extras(entry, request))


def last_time(request: Run) -> float | None:
    if request.t is None:
        return None
    return float(numbers(request.t, "t").flat[-1])


def members_of(request: requests.Named) -> Any:
    """The members of a bank that an accepted request chose, as an array; or None."""
    members = getattr(request, "members", None)
    return None if members is None else numbers(members, "members").astype(int).ravel()


def is_binary(request: Change) -> bool:
    """Whether its samples came as bin, and so the reply's arrays go as bin."""
    if not isinstance(request, Samples):
        return False
    if request.signals is None:
        return not {type(request.phi), type(request.u), type(request.x), type(request.y)} <= _LISTED
    return not _LISTED.issuperset(map(type, request.signals.values()))


def command(entry: Entry, request: Change) -> None:
    """Carry out a change other than a sample, a creation or a deletion."""
    estimator, members = entry.estimator, getattr(request, "members", None)
    match request:
        case requests.Input():
            if not entry.dynamic:
                field = entry.declared.input_field
                raise ValueError(f"{entry.name} takes {field} with each sample: input is for dynamic models")
            estimator.set_input(request.u, members)
        case requests.Freeze():
            estimator.freeze(members)
        case requests.Resume():
            estimator.resume(members)
        case requests.ResetCovariance():
            estimator.reset_covariance(members)
        case requests.MarkGap():
            estimator.mark_gap(members)
        case requests.SetTheta():
            estimator.set_theta(request.theta, members)
        case requests.SetForgetting():
            estimator.set_forgetting(request.forgetting, members)
        case requests.SetPublishRate():
            entry.publish_rate, entry.publish_after = request.publish_rate, 0.0


def first_input(entry: Entry, request: Any) -> None:
    """An `input`, unless it would replace one."""
    if entry.estimator.has_input(request.members):
        raise ValueError(
            f"the latest sample of {entry.name} has its u already: "
            "send the next update first, or mark_gap if samples were lost"
        )
    command(entry, request)


def snapshot_of(entry: Entry) -> bytes:
    return entry.estimator.snapshot(True).packed()


def after_gap(entry: Entry, act: Callable[[], Any]) -> Any:
    """Refill the lags, then act. If that is refused, the lags are as they were."""
    if not entry.has_lags:
        return act()
    undo = entry.estimator.undoing()
    try:
        entry.estimator.mark_gap()
        return act()
    except Exception:
        undo()
        raise


def origin_of(request: Create) -> tuple[Spec, Snapshot | None]:
    """The spec that a creation asks for, and the state to start from if it brings one."""
    if bool(len(request.spec)) == (request.snapshot is not None):
        raise ValueError("create takes either spec or snapshot")
    if request.snapshot is None:
        return spec_from_bytes(bytes(request.spec)), None
    snapshot = Snapshot.from_bytes(request.snapshot)
    return parse_spec(snapshot.spec), snapshot


def new_estimator(spec: Spec, snapshot: Snapshot | None) -> Any:
    return estimators.build(spec) if snapshot is None else estimators.restore(snapshot)


def spec_from_bytes(packed: bytes) -> Spec:
    """Parse a packed spec. A fleet of like estimators then shares one object."""
    return (_parse if len(packed) <= 1024 else _parse.__wrapped__)(packed)


@functools.lru_cache(maxsize=256)
def _parse(packed: bytes) -> Spec:
    return parse_spec(requests.decode_spec(packed))


def input_of(entry: Entry, request: Samples | requests.Predict) -> Any:
    if request.signals is not None or entry.takes_signals:
        return _signals_in(entry, request)
    own = request.u if entry.dynamic else request.phi
    other = request.phi if entry.dynamic else request.u
    if other is None and (own is None or request.x is None):
        return request.x if own is None else own
    field = entry.declared.input_field
    raise ValueError(
        f"{entry.name} takes {field}: send one of {field} and x, and not {'phi' if entry.dynamic else 'u'}"
    )


def _signals_in(entry: Entry, request: Samples | requests.Predict) -> dict[str, Any]:
    if not entry.takes_signals:
        raise ValueError(f"{entry.name} takes {entry.declared.input_field}: signals are for a formula")
    if request.phi is request.u is request.x is None:
        return request.signals or {}
    names = listed(entry.estimator.spec.equation.signals)
    raise ValueError(f"{entry.name} is a formula: send signals, a map of {names}, and not phi, u or x")


def _extras(entry: Entry, request: Samples) -> dict[str, Any]:
    given = {field: value for field in SAMPLE_FIELDS if (value := getattr(request, field)) is not None}
    for field in given:
        if field not in entry.declared.sample_fields:
            raise ValueError(f"{entry.name} takes no {field} with its samples")
    return given
