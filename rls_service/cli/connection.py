"""The options of every command that talks to a server."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rls_service.protocol import DEFAULT_ENDPOINT

if TYPE_CHECKING:
    from rls_service.client import Client, Subscriber


def _option(metavar: str, text: str, variable: str) -> Any:
    return typer.Option(metavar=metavar, help=text, envvar=f"RLS_SERVICE_{variable}", show_default=False)


Connect = Annotated[str, _option("ENDPOINT", f"The server. Default: {DEFAULT_ENDPOINT}.", "CONNECT")]
Key = Annotated[str | None, _option("FILE", "This client's .key_secret file.", "KEY")]
ServerKey = Annotated[str | None, _option("FILE", "The server's .key file.", "SERVER_KEY")]
Timeout = Annotated[float, _option("SECONDS", "How long to wait for the server. Default: 10.", "TIMEOUT")]

Publish = Annotated[
    str | None,
    _option("ENDPOINT", "Where to subscribe, if not where the server says: a remapped port.", "PUBLISH"),
]


@dataclass(frozen=True)
class Connection:
    connect: Connect = DEFAULT_ENDPOINT
    key: Key = None
    server_key: ServerKey = None
    timeout: Timeout = 10.0

    def client(self) -> "Client":
        from rls_service.client import Client

        return Client(self.connect, self.timeout, key=self.key, server_key=self.server_key)

    def subscriber(self, *names: str, newest: bool, publish: str | None) -> "Subscriber":
        from rls_service.client import Subscriber

        return Subscriber(
            self.connect,
            *names,
            newest=newest,
            timeout=self.timeout,
            publish=publish,
            key=self.key,
            server_key=self.server_key,
        )
