"""The server. `serve(Config(...))` runs one in this process until it is signalled.

`engine` answers requests without any I/O, `transport` carries them, `storage` keeps the state, and
`observing` reports on it. `loop` runs them in turn, and `assembly` puts them together.
"""

try:
    import fcntl  # noqa: F401
except ImportError:
    raise ImportError(
        "the server needs a POSIX system, such as Linux or macOS: on Windows run it in WSL or a container"
    ) from None

from rls_service.server.assembly import Server
from rls_service.server.config import Config, Limits, Security, load_config
from rls_service.server.process import serve

__all__ = ["Config", "Limits", "Security", "Server", "load_config", "serve"]
