"""The HTTP side: who may ask, the page's files, and the one address that the page polls."""

import asyncio
import ipaddress
from collections.abc import Callable, Collection
from time import monotonic
from typing import Any

import msgspec
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from rls_service.dashboard.detail import detail
from rls_service.dashboard.follower import Part
from rls_service.dashboard.monitor import Monitor
from rls_service.dashboard.page import assets
from rls_service.dashboard.trace import SPANS

_HEADERS = {
    # Bokeh styles its elements inline, and its icons are data: URLs.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data: blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
# Not from `mimetypes`: Windows' registry often calls .js plain text, which a browser then refuses to run.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".json": "application/json"}
_encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    filter: str = ""
    status: str = ""
    name: str = ""
    member: int = 0
    output: int = 0
    page: int = 0
    compared: int = 0
    span: int = SPANS[0]

    def __post_init__(self) -> None:
        if self.span not in SPANS:
            raise ValueError(f"span must be one of {SPANS}")


class _Guarded(RequestHandler):
    def set_default_headers(self) -> None:
        for header, value in _HEADERS.items():
            self.set_header(header, value)

    def prepare(self) -> None:
        request = self.request
        # Another site can point a name of its own at this machine, but it can't be served from an address.
        if request.host_name not in self.settings["hosts"] and _address(request.host_name) is None:
            raise HTTPError(403, "this host name is not allowed: start the dashboard with --allow-host NAME")
        origin = request.headers.get("Origin")
        is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if (origin and origin.partition("://")[2] != request.host) or (is_foreign and request.path != "/"):
            raise HTTPError(403, "other sites may link to the dashboard, but not read it")

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish((isinstance(error, HTTPError) and error.get_message()) or self._reason)


class _Asset(_Guarded):
    def get(self, name: str) -> None:
        name = name or "index.html"
        if name not in self.settings["assets"]:
            raise HTTPError(404)
        self.set_header("Content-Type", f"{_TYPES[name[name.rindex('.') :]]}; charset=utf-8")
        self.write(self.settings["assets"][name])


class _State(_Guarded):
    def get(self) -> None:
        given = {key: self.get_query_argument(key) for key in self.request.query_arguments}
        try:
            query = msgspec.convert(given, _Query, strict=False)
        except msgspec.ValidationError as error:
            raise HTTPError(400, "%s", error) from None
        self.set_header("Content-Type", "application/json")
        self.write(_encode(_state(self.settings["monitor"], query)))


def _state(monitor: Monitor, query: _Query) -> dict[str, Any]:
    monitor.want_all_if_few()
    now, follower, row = monotonic(), monitor.want(query.name), monitor.fleet.rows.get(query.name)
    part = Part(query.member, query.output, query.page)
    return {
        "endpoint": monitor.endpoint,
        "problem": monitor.problem,
        "silence": None if monitor.answered_at is None else now - monitor.answered_at,
        "fleet": monitor.fleet.select(query.filter, query.status, now),
        "row": row and row.describe(now),
        "fault": monitor.faults.get(query.name),
        "detail": follower and detail(follower, part, query.span, query.compared, now),
    }


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


async def serve(
    monitor: Monitor,
    ready: Callable[[str], object],
    host: str = "127.0.0.1",
    port: int = 0,
    allowed_hosts: Collection[str] = (),
    insecure: bool = False,
) -> None:
    """Serve the page until cancelled. `ready` is called with its URL."""
    address = _address("127.0.0.1" if host == "localhost" else host)
    if address is None:
        raise ValueError(f"--host takes one of this machine's IP addresses, not {host!r}")
    if not (address.is_loopback or insecure):
        raise ValueError(
            f"the dashboard has no login: anyone who reaches {host} could read it. Add --insecure"
        )
    hosts = {"localhost", *(name.lower() for name in allowed_hosts)}
    routes: list[Any] = [("/state", _State), ("/([^/]*)", _Asset)]
    application = Application(
        routes, monitor=monitor, hosts=hosts, assets=assets(), log_function=lambda _: None
    )
    server = HTTPServer(application, max_body_size=1024, idle_connection_timeout=120)
    try:
        sockets = bind_sockets(port, str(address))
    except OSError as error:
        raise OSError(
            f"can't listen on {host}, port {port} ({error.strerror}): choose another --port"
        ) from None
    server.add_sockets(sockets)
    shown = "localhost" if address.is_unspecified else f"[{address}]" if address.version == 6 else address
    try:
        ready(f"http://{shown}:{sockets[0].getsockname()[1]}/")
        await monitor.run()
    finally:
        server.stop()
        await asyncio.shield(server.close_all_connections())
