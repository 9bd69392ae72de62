"""Bringing the stored estimators in line with the configuration, without losing what they learned."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rls_service import estimators
from rls_service.protocol import Code, ServiceError
from rls_service.server.config import Declared
from rls_service.server.engine.registry import Entry, Registry
from rls_service.spec import Spec
from rls_service.spec.usual import samples_a_row

log = logging.getLogger(__name__)


def reconcile(registry: Registry, declared: Mapping[str, Declared], discard: Collection[str]) -> bool:
    """Create what is declared and missing, and apply edits that keep the state. True if anything changed."""
    edited = False
    for name in discard:
        if name not in registry.entries:
            raise ValueError(f"cannot discard {name}: no estimator of that name is stored")
        log.warning("discarding what %s has learned", name)
        registry.remove(name)
        edited = True
    for name, wanted in declared.items():
        entry = registry.entries.get(name)
        if entry is None:
            registry.check_room(wanted.spec)
            registry.add(Entry(name, wanted.spec, _first(wanted), wanted.publish_rate))
            edited = True
        elif (entry.declared.to_dict(), entry.declared_rate) != (wanted.spec.to_dict(), wanted.publish_rate):
            registry.remove(name)
            _edit(entry, wanted)
            registry.add(entry)
            edited = True
    registry.declared = {name: wanted.spec for name, wanted in declared.items()}
    registry.producers.note_recovered(registry.entries)
    return edited


def check_redeclared(name: str, declared: Spec, spec: Spec, is_snapshot: bool) -> None:
    """Refuse to create a declared name with a spec that the next start would refuse or change."""
    differing = _differing(declared.to_dict(), spec.to_dict())
    # A snapshot's spec has the λ that its estimator started with, whatever has been declared since.
    if is_snapshot and differing == ["forgetting"] and "auto" not in (declared.forgetting, spec.forgetting):
        return
    if differing:
        raise ServiceError(
            Code.EXISTS,
            f"the server's configuration declares {name} with another {', '.join(differing)}: "
            "edit that and restart, or use a new name",
        )


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _first(wanted: Declared) -> estimators.Estimator:
    if wanted.start is None:
        return estimators.build(wanted.spec)
    snapshot = estimators.build(wanted.start.spec).snapshot()
    rows = max(wanted.start.samples / samples_a_row(wanted.spec), 1.0)
    arrays = snapshot.arrays() | {"worth": np.full(wanted.spec.count or 1, rows)}
    values = b"".join(array.tobytes() for array in arrays.values())
    return estimators.restore(snapshot._replace(spec=wanted.spec.to_dict(), values=values))


def _edit(entry: Entry, wanted: Declared) -> None:
    old, new = entry.declared.to_dict(), wanted.spec.to_dict()
    differing = _differing(old, new)
    edits = ", ".join(f"{key} from {old.get(key)} to {new.get(key)}" for key in differing)
    if differing and not (
        differing == ["forgetting"] and _takes_forgetting(entry, new.get("forgetting", 1.0))
    ):
        raise ValueError(
            f"the configuration changes {entry.name} ({edits}), which would lose what it has learned: "
            f"undo that, give it a new name, or start once with --discard {entry.name}"
        )
    if differing:
        log.info("%s keeps its state and changes %s", entry.name, edits)
    entry.declared = wanted.spec
    if entry.declared_rate != wanted.publish_rate:
        entry.publish_rate = entry.declared_rate = wanted.publish_rate


def _takes_forgetting(entry: Entry, forgetting: float | str) -> bool:
    try:
        entry.estimator.set_forgetting(forgetting)
    except (ValueError, TypeError):
        return False
    return True
