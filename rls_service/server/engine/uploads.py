"""Snapshots that are too large for one message, and arrive in pieces before their `create`."""

from dataclasses import dataclass, field

from rls_service.protocol import UPLOAD_AGAIN, Code, ServiceError
from rls_service.protocol.requests import Upload
from rls_service.server.engine.registry import Registry

_KEPT_SECONDS = 600.0  # A client resends its `create` for this long while the estimator compiles.
_LARGEST_BYTES = 2**32 - 2**20  # The log holds the whole request as one bin.
_OVERHEAD_BYTES = 512


@dataclass(slots=True)
class _Pieces:
    pieces: list[bytes] = field(default_factory=list)
    size: int = 0
    touched: float = 0.0
    used: bool = False

    def cost(self) -> int:
        return self.size + _OVERHEAD_BYTES * len(self.pieces)


class Uploads:
    """They are in memory only. A snapshot's checksum shows if a piece is missing or is another's."""

    def __init__(self, registry: Registry) -> None:
        self.by_name: dict[str, _Pieces] = {}  # The least recently touched first.
        self._registry = registry
        self._bytes = 0

    def add(self, request: Upload, now: float) -> int:
        """Take a piece, unless it was taken before. Returns how many bytes there are."""
        name, size = request.name, len(request.data)
        if not request.offset:
            for old in [name, *(other for other, each in self.by_name.items() if each.used)]:
                self._drop(old)
        upload = self.by_name.get(name) or _Pieces()
        if request.offset + size <= upload.size:
            return upload.size
        if request.offset != upload.size:
            raise ValueError(f"the server has {upload.size} bytes of {name}: upload it again {UPLOAD_AGAIN}")
        limit = self._registry.limits.memory_bytes
        if upload.size + size > _LARGEST_BYTES:
            raise ServiceError(Code.LIMIT, f"a snapshot may have at most {_LARGEST_BYTES} bytes")
        if self._registry.memory_bytes + self._bytes + size + _OVERHEAD_BYTES > limit:
            self._drop(name)
            raise ServiceError(Code.LIMIT, f"this upload does not fit in limits.memory_bytes = {limit}")
        self._drop(name)
        upload.pieces.append(request.data)
        upload.size, upload.touched = upload.size + size, now
        self.by_name[name] = upload
        self._bytes += upload.cost()
        return upload.size

    def use(self, name: str) -> list[bytes]:
        """The pieces for a `create`. They stay for its resends, until they expire or an upload begins."""
        if name not in self.by_name:
            raise ValueError(f"no snapshot has been uploaded for {name}: upload it {UPLOAD_AGAIN}")
        self.by_name[name].used = True
        return list(self.by_name[name].pieces)

    def due(self) -> float:
        """When `expire` next has work. There must be an upload."""
        return next(iter(self.by_name.values())).touched + _KEPT_SECONDS

    def expire(self, now: float) -> None:
        while self.by_name and self.due() <= now:
            self._drop(next(iter(self.by_name)))

    def _drop(self, name: str) -> None:
        if upload := self.by_name.pop(name, None):
            self._bytes -= upload.cost()
