"""The server. `serve(Config(...))` runs one in this process until it is signalled.

`engine` answers requests without any I/O, `transport` carries them, `storage` keeps the state, and
`observing` reports on it. `loop` runs them in turn, and `assembly` puts them together.
"""

from rls_service.server.assembly import Server
from rls_service.server.config import Config, Limits, Security, load_config
from rls_service.server.process import serve

__all__ = ["Config", "Limits", "Security", "Server", "load_config", "serve"]
