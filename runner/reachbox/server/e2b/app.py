"""The application behind ``reachbox serve --e2b-port``: its routes, and how a refusal is sent on each."""

import contextlib
import contextvars
import logging
from collections.abc import Awaitable, Callable, Iterable

from starlette.requests import ClientDisconnect
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from reachbox.errors import BadRequest
from reachbox.server.e2b import code, commands, connect, files, sandboxes
from reachbox.server.e2b.admission import E2bAdmission, check_port
from reachbox.server.e2b.errors import ANSWERED, E2bRefusal
from reachbox.server.e2b.exchange import HttpExchange, HungUp
from reachbox.server.middleware import Hosts
from reachbox.server.streaming import Relay
from reachbox.tools.e2b.control import SandboxControl
from reachbox.tools.e2b.errors import NotOffered
from reachbox.tools.e2b.inside.access import SandboxAccess
from reachbox.tools.e2b.toolset import E2bToolset


async def _health(exchange: HttpExchange, access: SandboxAccess) -> None:
    await access.check_running()
    await exchange.answer(None, 204)


# These take a key. Each may also have /v2 before it.
_API: dict[str, Callable[[HttpExchange, SandboxControl], Awaitable[None]]] = {
    "POST /sandboxes": sandboxes.create,
    "DELETE /sandboxes/{id}": sandboxes.kill,
    "GET /sandboxes": sandboxes.listed,
    "GET /sandboxes/{id}": sandboxes.info,
    "POST /sandboxes/{id}/connect": sandboxes.connect,
    "POST /sandboxes/{id}/resume": sandboxes.connect,
    "POST /sandboxes/{id}/timeout": sandboxes.set_timeout,
    "POST /sandboxes/{id}/pause": sandboxes.pause,
    "POST /sandboxes/{id}/fork": sandboxes.fork,
    "POST /sandboxes/{id}/snapshots": sandboxes.snapshot,
    "PUT /sandboxes/{id}/paused-retention": sandboxes.set_retention,
    "PUT /sandboxes/{id}/network": sandboxes.set_network,
    "GET /sandboxes/{id}/metrics": sandboxes.metrics,
    "GET /snapshots": sandboxes.list_snapshots,
    "DELETE /templates/{id}": sandboxes.delete_snapshot,
}
# These take a sandbox's token.
_INSIDE: dict[str, Callable[[HttpExchange, SandboxAccess], Awaitable[None]]] = {
    "POST /execute": code.execute,
    "GET /health": _health,
    "GET /files": files.download,
    "POST /files": files.upload,
    "GET /contexts": code.list_contexts,
    "POST /contexts": code.create_context,
    "DELETE /contexts/{id}": code.remove_context,
    "POST /contexts/{id}/restart": code.restart_context,
    "POST /process.Process/Start": commands.start,
    "POST /process.Process/Connect": commands.reconnect,
    "POST /process.Process/List": commands.listed,
    "POST /process.Process/SendInput": commands.send_input,
    "POST /process.Process/StreamInput": commands.stream_input,
    "POST /process.Process/CloseStdin": commands.close_stdin,
    "POST /process.Process/SendSignal": commands.send_signal,
    "POST /process.Process/Update": commands.resize,
    "POST /filesystem.Filesystem/Stat": files.describe,
    "POST /filesystem.Filesystem/ListDir": files.listed,
    "POST /filesystem.Filesystem/MakeDir": files.make_folder,
    "POST /filesystem.Filesystem/Move": files.move,
    "POST /filesystem.Filesystem/Remove": files.remove,
    "POST /filesystem.Filesystem/WatchDir": files.watch,
    "POST /filesystem.Filesystem/CreateWatcher": files.add_watcher,
    "POST /filesystem.Filesystem/GetWatcherEvents": files.take_changes,
    "POST /filesystem.Filesystem/RemoveWatcher": files.remove_watcher,
}
_SIGNED = {"GET /files": "read", "POST /files": "write"}
_SERVICES = ("/process.Process/", "/filesystem.Filesystem/")
_LEFT_OUT = {  # by the first part of a path
    "templates": ("building templates", "the operator chooses the packages, and a snapshot can serve as a template"),
    "volumes": ("volumes", "`reachbox serve --data DIR` shows a folder at /data"),
    "secrets": ("E2B's secrets", "the allowlist can add credentials to requests"),
}
_PATTERNS = {route: compile_path(f"/{route}")[0] for route in (*_API, *_INSIDE) if "{" in route}

# To close the connection is how a stream says that it was cut short. Uvicorn would log that as our fault.
_cut_short = contextvars.ContextVar("cut_short", default=False)
logging.getLogger("uvicorn.error").addFilter(lambda _: not _cut_short.get())


class E2bApp:
    def __init__(self, relay: Relay, allowed_hosts: Iterable[str] = ()) -> None:
        if not (toolset := E2bToolset.among(relay.reach.toolsets)):
            raise BadRequest("--e2b-port needs the sandbox; leave out --no-sandbox")
        self.toolset, self._room, self._hosts = toolset, relay.bodies, Hosts(allowed_hosts)
        self._admission = E2bAdmission(relay.reach, toolset)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _cut_short.set(False)
        with HttpExchange(scope, receive, send, self._room) as exchange, contextlib.suppress(HungUp, ClientDisconnect):
            route = _route(scope["method"], exchange)
            try:
                await self._serve(route, exchange)
            except HungUp:
                pass
            except ANSWERED as error:
                await _refuse(exchange, E2bRefusal.of(error, inside=route in _INSIDE))
        _cut_short.set(not exchange.ended)

    async def _serve(self, route: str, exchange: HttpExchange) -> None:
        exchange.read_headers()
        self._hosts.check(exchange.headers.get("host", ""), exchange.headers.get("origin"))
        check_port(exchange)
        if route in _INSIDE:
            await _INSIDE[route](exchange, await self._admission.inside(exchange, _SIGNED.get(route)))
        elif route in _API:
            await _API[route](exchange, await self._admission.control(exchange))
        else:
            kind = next((part for part in exchange.path.split("/")[1:3] if part in _LEFT_OUT), "")
            raise NotOffered(*_LEFT_OUT.get(kind, (f"{route!r:.200} on its E2B port",)))


def _route(method: str, exchange: HttpExchange) -> str:
    asked = f"{method} {exchange.path.removeprefix('/v2')}"
    if "{" in asked or (asked not in _INSIDE and asked not in _API):
        for route, pattern in _PATTERNS.items():
            if found := pattern.match(f"/{asked}"):
                exchange.params = found.groupdict()
                return route
    return asked


async def _refuse(exchange: HttpExchange, refusal: E2bRefusal) -> None:
    is_call = exchange.path.startswith(_SERVICES)
    if is_call and connect.is_stream(exchange):
        await connect.end(exchange, refusal.for_connect)
    elif not exchange.begun:
        body = refusal.for_connect if is_call else refusal.for_rest
        await exchange.answer(body, refusal.status, {"should-retry": "true" if refusal.may_pass else "false"})
