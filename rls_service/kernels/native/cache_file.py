"""One compiled function on disk, in place of numba's index and data files.

numba runs whatever machine code it finds, and writes its index before the code, so a failed write leaves a
new index naming old code. Here one checksum covers the code and all that it was made from.
"""

import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.serialize import dumps

from ... import atomic, status
from ...language import operations


def _origin() -> bytes:
    """numba notices only changes to a function's own file, and would serve stale code for the rest."""
    kernels = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [*kernels, Path(status.__file__), Path(operations.__file__)]  # Their codes are constants.
    tools = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
    return hashlib.sha256(repr(tools).encode() + b"".join(path.read_bytes() for path in sources)).digest()


# Read now: after an upgrade under a running process, the files are no longer what that process compiles.
_ORIGIN = _origin()
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CacheFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self, key: Any) -> Any:
        """What was saved under this key from the same sources, or None."""
        try:
            stored = self._path.read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != self._checksum(content):
            return None
        saved_key, data = pickle.loads(content)
        return data if saved_key == key else None

    def save(self, key: Any, data: Any) -> None:
        content = dumps((key, data))
        with atomic.replacing(self._path) as file:
            file.write(self._checksum(content) + content)

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(_ORIGIN + content).digest()
