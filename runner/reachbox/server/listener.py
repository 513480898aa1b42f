"""Binds a port, and serves on it until a signal says stop."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Iterator, Sequence

import uvicorn

from reachbox.concurrency.gc_pauses import shorten_gc_pauses
from reachbox.errors import BadRequest
from reachbox.reach import Reach
from reachbox.server.app import create_app
from reachbox.server.bodies import MAX_BYTES
from reachbox.server.fragments import FragmentingProtocol
from reachbox.server.middleware import LOOPBACK
from reachbox.tools.sandbox import Sandbox

DRAIN_S = 30
KEEP_ALIVE_S = 75  # longer than clients and proxies keep an idle connection, so that none closes under a call


def bind(host: str, port: int, allowed_hosts: Sequence[str]) -> socket.socket:
    if not allowed_hosts and not {host.lower(), f"[{host}]"} & {*LOOPBACK}:
        raise BadRequest(f"--host {host} lets other machines in; name this server as they know it with --allowed-host")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise BadRequest(f"cannot listen on {host} port {port}: {error}; choose another --host or --port") from None


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(reach: Reach, allowed_hosts: Sequence[str] = ()) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(reach, allowed_hosts),
        log_config=None,
        access_log=False,  # the audit is the record, and it is redacted
        proxy_headers=False,
        server_header=False,
        ws=FragmentingProtocol,
        ws_max_size=MAX_BYTES,
        ws_per_message_deflate=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=DRAIN_S,
    )
    return _Uvicorn(config)


def serve(reach: Reach, listening: socket.socket, allowed_hosts: Sequence[str], on_ready: Callable[[], None]) -> None:
    """On SIGTERM or SIGINT it takes no more requests, lets calls under way finish, and closes ``reach``."""
    server = server_for(reach, allowed_hosts)

    async def run() -> None:
        async with reach:
            await reach.jobs.start()
            if sandbox := Sandbox.among(reach.toolsets):
                sandbox.prepare()
            shorten_gc_pauses()
            on_ready()
            await server.serve([listening])

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        runner.run(run())


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again once it has stopped, before the store and the containers are closed."""
        yield
