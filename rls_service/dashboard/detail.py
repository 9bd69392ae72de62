"""What a page draws of one estimator: the columns for its plots, and the facts beside them. No I/O."""

from typing import Any

import numpy as np

from rls_service.dashboard.follower import PAGE, Follower, Part
from rls_service.dashboard.trace import BUCKETS, Mark, Past
from rls_service.quantities import Quantity
from rls_service.report import figures
from rls_service.spec import parse_spec
from rls_service.spec.dynamic import DynamicSpec

_MOST_ROOTS = 64  # Finding roots takes cubic time.
_MOST_TROUBLED = 24
_LONGEST_SILENCE = 12.0  # θ is asked for more often than this, so a longer gap is a lost server.
_FACTS = ("memory", "forgetting", "rejected", "outliers")


def detail(follower: Follower, part: Part, span: int, compared: int, now: float) -> dict[str, Any]:
    """`compared` is the parameter that a bank's members are compared by."""
    part, description = follower.drawable(part, now), follower.description
    place = follower.place(part.member)
    trace = follower.trace(part, now)
    past = trace.past(span, now)
    past = past._replace(time=past.time - now)

    def own(value: Any) -> Any:
        return value[place] if follower.is_bank else value

    theta = follower.cube(description.theta)[place, part.output, part.columns]
    names = description.names[part.columns]
    parameters = [
        {
            "name": name,
            "value": theta[column],
            "margin": figures.Z_95 * trace.stderr[column],
            "unexcited": name in own(description.unexcited),
            **_band(past, column, trace.warming_until - now + span / BUCKETS, span),
        }
        for column, name in enumerate(names)
    ]
    return {
        "part": part._asdict(),
        "outputs": follower.outputs,
        "pages": [
            _page_label(description.names[at : at + PAGE]) for at in range(0, follower.parameters, PAGE)
        ],
        "status": own(description.status),
        "facts": {
            **{fact: own(description.fields[fact]) for fact in _FACTS},
            "noise": np.sqrt(np.ravel(np.asarray(own(description.noise_variance), float))[part.output]),
            "changes": description.changes,
            "resets": description.resets,
        },
        "notes": _notes(follower, span, now),
        "parameters": parameters,
        "derived": _derived(follower, part),
        "innovations": _innovations(past),
        "marks": {mark.name: past.time[past.marks & mark > 0] for mark in Mark},
        "roots": _roots(follower, part),
        "bank": _bank(follower, part, compared) if follower.is_bank else None,
    }


def _derived(follower: Follower, part: Part) -> list[dict[str, Any]]:
    description, trusted = follower.description, follower.description.trusted
    place = follower.place(part.member), part.output

    def shown(quantity: Quantity) -> dict[str, Any]:
        value, stderr = (np.reshape(each, (-1, follower.outputs))[place] for each in quantity)
        return {"value": value, "margin": figures.Z_95 * stderr}

    return [
        {"name": name, **shown(quantity), "trusted": trusted and shown(trusted.derived[name])}
        for name, quantity in description.derived.items()
    ]


def _page_label(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} … {names[-1]}"


def _band(past: Past, column: int, settled_from: float, span: int) -> dict[str, Any]:
    """A line through each bucket's extremes, in the order that ends nearer its last value."""
    kept = np.isfinite(past.last[:, column])
    time = past.time[kept]
    low, high, last, stderr = (each[kept, column] for each in (past.low, past.high, past.last, past.stderr))
    line = np.where(high - last < last - low, [low, high], [high, low]).T.ravel()
    data = figures.band_data(time.repeat(2), line, stderr.repeat(2))
    limits = _limits(data, data["x"] > settled_from)
    # Nothing is drawn across a time when the server was lost: the band closes, and the line breaks.
    after = 2 * (np.flatnonzero(np.diff(time) > _LONGEST_SILENCE + span / BUCKETS) + 1)
    ends = np.column_stack([after - 1, after]).ravel()
    filling = {"x": data["x"][ends], "estimate": np.nan, "low": line[ends], "high": line[ends]}
    return {
        "data": {key: np.insert(data[key], after.repeat(2), filling[key]) for key in data},
        "range": limits,
    }


def _limits(data: dict[str, Any], settled: np.ndarray) -> tuple[float, float]:
    """Room for the estimate and its usual band. The wild values of warming up are left out."""
    shown = settled if settled.any() else slice(-20, None)
    estimate, half = data["estimate"][shown], (data["high"] - data["estimate"])[shown]
    if not len(estimate):
        return -1.0, 1.0
    margin = 1.3 * max(np.median(half), half[-1])
    return _padded(estimate.min() - margin, estimate.max() + margin)


def _padded(low: float, high: float) -> tuple[float, float]:
    margin = max(0.08 * (high - low), 1e-6 * abs(high)) or 1.0
    return low - margin, high + margin


def _innovations(past: Past) -> dict[str, Any]:
    kept = np.isfinite(past.low[:, -1]) & np.isfinite(past.high[:, -1])
    low, high = past.low[kept, -1], past.high[kept, -1]
    return {
        "data": {"x": past.time[kept], "low": low, "high": high},
        "range": _padded(low.min(initial=0.0), high.max(initial=0.0)),
    }


def _notes(follower: Follower, span: int, now: float) -> list[str]:
    notes = []
    if now - follower.missed_at < span:
        notes.append(
            f"Estimates came faster than the dashboard could read them. {follower.missed:,} were missed, "
            "and a spike among those is not drawn."
        )
    if rate := follower.description.publish_rate:
        notes.append(f"The server publishes at most {rate:g} estimates a second: the others are not drawn.")
    if now - follower.shortened_at < span:
        notes.append("Some estimates were too large to publish (limits.published_bytes), and are not drawn.")
    return notes


def _roots(follower: Follower, part: Part) -> dict[str, Any] | None:
    description = follower.description
    theta = description.theta[follower.place(part.member)] if follower.is_bank else description.theta
    if theta.size > _MOST_ROOTS or not np.isfinite(theta).all():
        return None
    spec, delays = parse_spec(description.spec), description.fields.get("nk")
    if not isinstance(spec, DynamicSpec):
        return None
    if delays is not None and follower.is_bank:
        delays = delays[follower.place(part.member)]
    model = spec.structure_at(delays).model(theta)
    return {"data": figures.pole_zero_data(model), "radius": np.abs(model.poles).max(initial=0.0)}


def _bank(follower: Follower, part: Part, compared: int) -> dict[str, Any]:
    description = follower.description
    compared = min(max(compared, 0), follower.parameters - 1)
    known = follower.whole or description
    members = np.array(known.members or range(follower.members))
    values = follower.cube(known.theta)[:, part.output, compared]
    shown = figures.extremes(values, 2 * BUCKETS)
    troubled = [(member, status) for member, status in enumerate(follower.statuses) if status != "ok"]
    chosen = follower.cube(description.theta)[follower.place(part.member), part.output, compared]
    troubled.sort(key=lambda each: each[1] != "misfit")
    return {
        "count": follower.members,
        "names": description.names,
        "compared": compared,
        "data": {"member": members[shown], "value": values[shown]},
        "chosen": {"member": [part.member], "value": [chosen]},
        "troubled": troubled[:_MOST_TROUBLED],
        "more": max(0, len(troubled) - _MOST_TROUBLED),
    }
