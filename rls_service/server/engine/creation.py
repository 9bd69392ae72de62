"""Making the estimator that a `create` asks for, with whatever is slow done on the compiler's thread."""

from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

from rls_service.protocol import Code, ServiceError
from rls_service.protocol.requests import Create
from rls_service.server.engine import actions
from rls_service.server.engine.compiler import Compiler
from rls_service.server.engine.registry import Entry, Registry

_PARSE_AT_ONCE_BYTES = 8 * 1024


def new_entry(
    request: Create, size: int, registry: Registry, compiler: Compiler
) -> Generator[Future[Any], None, Entry | None]:
    """An entry for which the registry has room, or None if it holds that name with the same spec."""
    if size <= _PARSE_AT_ONCE_BYTES:
        spec, snapshot = actions.origin_of(request)
    else:
        spec, snapshot = yield from compiler.aside(actions.origin_of, request)
    if entry := registry.entries.get(request.name):
        if spec.to_dict() != entry.declared.to_dict():
            raise ServiceError(
                Code.EXISTS, f"{entry.name} exists with another spec: delete it first, or use a new name"
            )
        return None
    if compiler.is_quick(spec):
        registry.check_room(spec)
        estimator = actions.new_estimator(spec, snapshot)
    else:
        yield from compiler.aside(registry.check_room, spec)
        estimator = yield from compiler.aside(compiler.build, spec, snapshot)
        registry.check_room(spec)  # Others may have been created meanwhile.
    return Entry(request.name, spec, estimator, request.publish_rate)
