"""``reachbox serve``"""

import contextlib
from pathlib import Path

import click

from reachbox.cli import config_path, no_sandbox_option, say, shared_data_option
from reachbox.config.settings import Settings
from reachbox.reach import Reach
from reachbox.server import listener
from reachbox.telemetry import logs
from reachbox.tools import builtin_toolsets


@click.command("serve")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="The port; 0 takes a free one."
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs --allowed-host.",
)
@click.option(
    "--allowed-host",
    "allowed",
    multiple=True,
    metavar="NAME",
    help="A name or address by which clients know the server.",
)
@click.option(
    "--e2b-port",
    type=click.IntRange(0, 65535),
    help="Also serve E2B's protocol, on this port; 0 takes a free one.",
)
@shared_data_option
@no_sandbox_option
def command(
    port: int, host: str, allowed: tuple[str, ...], e2b_port: int | None, data: Path | None, no_sandbox: bool
) -> None:
    """Serve REST, WebSocket and MCP over HTTP. Requests need a key: see `reachbox keys create`."""
    logs.configure()
    tell = logs.announce if logs.as_json() else say
    toolsets = builtin_toolsets(data=data, sandbox=not no_sandbox, e2b=e2b_port is not None)
    reach = Reach(Settings.load(config_path()), toolsets)
    with (
        listener.bind(host, port, allowed) as listening,
        contextlib.nullcontext() if e2b_port is None else listener.bind(host, e2b_port, allowed, "--e2b-port") as e2b,
    ):
        also = f" and E2B's protocol on {listener.url_of(e2b)}" if e2b else ""
        listener.serve(reach, listening, allowed, lambda: tell(f"serving on {listener.url_of(listening)}{also}"), e2b)
