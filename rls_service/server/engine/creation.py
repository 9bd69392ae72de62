"""Making the estimator that a `create` asks for, with whatever is slow done off the loop."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from rls_service.packing import as_bin, pack
from rls_service.protocol import Code, ServiceError
from rls_service.protocol.requests import Create
from rls_service.server.engine import actions
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.declared import check_redeclared
from rls_service.server.engine.lines import Steps
from rls_service.server.engine.registry import Entry, Registry
from rls_service.server.engine.uploads import Uploads
from rls_service.server.engine.workers import UNKNOWN_SECONDS, Workers
from rls_service.snapshot import Snapshot
from rls_service.spec import Spec

_PARSE_AT_ONCE_BYTES = 8 * 1024


class Creation:
    def __init__(self, registry: Registry, compiler: Compiler, workers: Workers, uploads: Uploads) -> None:
        self._registry = registry
        self._compiler = compiler
        self._workers = workers
        self._uploads = uploads

    def with_upload(self, request: Create) -> Steps[tuple[Create, bytes]]:
        """The request and its frame, as if its snapshot had come in it. The log then needs no pieces."""
        if len(request.spec) or request.snapshot is not None:
            raise ValueError("create takes only one of spec, snapshot and uploaded")
        return (
            yield from self._workers.do(UNKNOWN_SECONDS, _whole, request, self._uploads.use(request.name))
        )

    def new_entry(self, request: Create, size: int) -> Steps[tuple[Entry, int] | None]:
        """An entry for which the registry has room, and its k. None if it holds just that already."""
        registry, do = self._registry, self._workers.do
        seconds = 0.0 if size <= _PARSE_AT_ONCE_BYTES else UNKNOWN_SECONDS
        if _may_need_parsing(request):
            spec, snapshot = yield from self._compiler.parse(request)
        else:
            spec, snapshot = yield from do(seconds, actions.origin_of, request)
        if entry := registry.entries.get(request.name):
            if snapshot is not None:
                seconds += entry.costs.description
            yield from do(seconds, _check_same, entry, spec, snapshot)
            return None
        if declared := registry.declared.get(request.name):
            yield from do(seconds, check_redeclared, request.name, declared, spec, snapshot is not None)
        if self._compiler.is_quick(spec):
            registry.check_room(spec)
            return _entry(request, spec, actions.new_estimator(spec, snapshot))
        yield from do(UNKNOWN_SECONDS, registry.check_room, spec)
        estimator = yield from self._compiler.build(spec, snapshot)
        made = yield from do(UNKNOWN_SECONDS, _entry, request, spec, estimator)
        registry.check_room(spec)  # Others may have been created meanwhile.
        return made


def _may_need_parsing(request: Create) -> bool:
    """MessagePack keeps a key's letters as they are. A longer request is parsed in a thread in any case."""
    packed = memoryview(request.spec if request.snapshot is None else request.snapshot)
    start = bytes(packed[:_PARSE_AT_ONCE_BYTES])
    return b"formula" in start or b"derived" in start


def _whole(request: Create, pieces: list[bytes]) -> tuple[Create, bytes]:
    snapshot = b"".join(pieces)
    kept = {field: getattr(request, field) for field in ("name", "publish_rate", "producer", "seq")}
    frame = pack({"op": "create", **kept, "snapshot": as_bin(snapshot)})
    return replace(request, snapshot=snapshot, uploaded=False), frame


def _entry(request: Create, spec: Spec, estimator: Any) -> tuple[Entry, int]:
    return Entry(request.name, spec, estimator, request.publish_rate), estimator.brief(True, bulk=True)[0]


def _has_learned(snapshot: Snapshot) -> bool:
    """An estimator that has had no sample stands for its spec, which a program may create at every start."""
    return bool(np.any(snapshot.arrays().get("samples", 0)))


def _check_same(entry: Entry, spec: Spec, snapshot: Snapshot | None) -> None:
    if spec.to_dict() != entry.declared.to_dict():
        problem = "exists with another spec"
    elif (
        snapshot is not None
        and _has_learned(snapshot)
        and snapshot.values != entry.estimator.snapshot().values
    ):
        problem = "exists, so the snapshot was not loaded"
    else:
        return
    raise ServiceError(Code.EXISTS, f"{entry.name} {problem}: delete it first, or use a new name")
