"""``reachbox init``"""

import os
import shlex
import sys
from pathlib import Path

import click

from reachbox.cli import printable
from reachbox.config.settings import config_dir
from reachbox.environments import shipped
from reachbox.errors import BadRequest

MAY_EXIST = ("README.md", "allowlist.yaml")  # a folder often has its own, and the example works with those


@click.command("init")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def command(folder: Path | None) -> None:
    """Write working settings with an allowlist, example tools and evals, and the small shop that they call, into DIR.

    Without DIR they go to your config folder, where every command finds them. Nothing is overwritten.
    """
    folder = Path(os.path.expanduser(folder or config_dir()))
    example = shipped("examples/shop")
    sources = {
        path.relative_to(example).as_posix(): path
        for pattern in ("*.md", "*.py", "*.yaml", "tools/*.yaml", "evals/*.yaml")
        for path in sorted(example.glob(pattern))
    }
    try:
        kept = [name for name in sources if os.path.lexists(folder / name)]
        if clash := next((name for name in kept if name not in MAY_EXIST), None):
            raise BadRequest(f"{folder / clash} already exists; name another folder")
        for name in sources.keys() - kept:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(sources[name].read_bytes())
    except OSError as error:
        raise BadRequest(f"cannot write {error.filename}: {error.strerror}") from None
    for name in kept:
        click.echo(printable(f"Kept your own {folder / name}."))
    call = ["reachbox", "--config", str(folder / "reachbox.yaml"), "call", "query_order", '{"order_id": "A1"}']
    click.echo(printable(f"Wrote settings and example tools to {folder}. Start the shop, then call it:"))
    click.echo(printable(f"  {shlex.join([sys.executable, str(folder / 'shop.py')])} &"))
    click.echo(printable(f"  {shlex.join([*call, '--subject', 'ana'])}"))
