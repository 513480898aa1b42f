"""``reachbox mcp``"""

import asyncio
import json
from pathlib import Path

import click

from reachbox.calls.workspace import agreed_name
from reachbox.cli import PATH_TYPE, config_path, no_sandbox_option, say
from reachbox.config.settings import Settings
from reachbox.installing.extras import require_mcp
from reachbox.sandbox.host.data import DataFolder
from reachbox.sandbox.host.outputs import OutFolder
from reachbox.server.mcp_entry import client_entry


@click.command("mcp")
@click.option("--data", type=PATH_TYPE, metavar="DIR", help="Show a folder at /data, read-only.")
@click.option("--out", type=PATH_TYPE, metavar="DIR", help="Also save produced files in this folder.")
@click.option("--scope", "scopes", multiple=True, help="A scope to hold besides the sandbox's; repeatable.")
@click.option("--workspace", help="Make every call in this workspace. Default: the one that a call names, if any.")
@no_sandbox_option
@click.option("--print-config", is_flag=True, help="Print the JSON that adds this command to an MCP client.")
def command(
    data: Path | None,
    out: Path | None,
    scopes: tuple[str, ...],
    workspace: str | None,
    no_sandbox: bool,
    print_config: bool,
) -> None:
    """Serve MCP on standard input and output, as the subject `local`."""
    if no_sandbox and (data or out):
        raise click.UsageError("--data and --out are for the sandbox, so they cannot go with --no-sandbox")
    require_mcp()
    agreed_name(workspace)
    settings = Settings.load(config_path())
    held = " ".join(scopes).replace(",", " ").split()
    if not print_config:
        _serve(settings, data, out, held, workspace, not no_sandbox)
        return
    words = [f"--scope={scope}" for scope in held] + ["--no-sandbox"] * no_sandbox
    words += [f"--workspace={workspace}"] if workspace else []
    paths = {
        "--config": settings.source,
        "--data": data and DataFolder(data, settings.protected).path,
        "--out": out and OutFolder(out, settings.protected, data).path,
    }
    words += [word for option, path in paths.items() if path for word in (option, str(path))]
    click.echo(json.dumps({"mcpServers": {"reachbox": client_entry(words, settings, say)}}, indent=2))


def _serve(
    settings: Settings, data: Path | None, out: Path | None, scopes: list[str], workspace: str | None, sandbox: bool
) -> None:
    # Imported here, so that --print-config answers without loading the call layer.
    from reachbox.calls.caller import Caller
    from reachbox.reach import Reach
    from reachbox.server.mcp import serve_stdio
    from reachbox.server.mcp.signals import saving_sessions_on_signals
    from reachbox.tools import builtin_toolsets
    from reachbox.tools.sandbox.specs import FILES, RUN

    reach = Reach(settings, builtin_toolsets(data=data, out=out, sandbox=sandbox))
    serving = serve_stdio(reach, Caller("local", {RUN, FILES, *scopes}), workspace)
    asyncio.run(saving_sessions_on_signals(reach, serving))
