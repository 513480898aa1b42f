"""``reachbox init``"""

import shlex
import sys
from pathlib import Path

import click

from reachbox.cli import printable
from reachbox.environments import shipped
from reachbox.errors import BadRequest
from reachbox.settings import config_dir

EXAMPLE = (
    *("reachbox.yaml", "shop.py"),
    *(f"tools/{name}.yaml" for name in ("customers", "orders", "notifications")),
    *(f"evals/{name}.yaml" for name in ("notes", "notifications", "reads", "refunds")),
)


@click.command("init")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def command(folder: Path | None) -> None:
    """Write working settings with example tools, and the small shop that they call, into DIR.

    Without DIR they go to your config folder, where every command finds them. Nothing is overwritten.
    """
    folder = (folder or config_dir()).expanduser()
    try:
        for name in EXAMPLE:
            if (folder / name).exists():
                raise BadRequest(f"{folder / name} already exists; name another folder")
        for name in EXAMPLE:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(shipped(f"examples/shop/{name}").read_bytes())
    except OSError as error:
        raise BadRequest(f"cannot write {error.filename}: {error.strerror}") from None
    call = ["reachbox", "--config", str(folder / "reachbox.yaml"), "call", "query_order", '{"order_id": "A1"}']
    click.echo(printable(f"Wrote settings and example tools to {folder}. Start the shop, then call it:"))
    click.echo(printable(f"  {shlex.join([sys.executable, str(folder / 'shop.py')])} &"))
    click.echo(printable(f"  {shlex.join([*call, '--subject', 'ana'])}"))
