"""``reachbox init``"""

import os
import shlex
import sys
from pathlib import Path

import click

from reachbox.cli import print_lines
from reachbox.config.settings import config_dir
from reachbox.installing.example_project import write_example


@click.command("init")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def command(folder: Path | None) -> None:
    """Write working settings with an allowlist, example tools and evals, and the small shop that they call, into DIR.

    Without DIR they go to your config folder, where every command finds them. Nothing is overwritten.
    """
    folder = Path(os.path.expanduser(folder or config_dir()))
    print_lines(f"Kept your own {folder / name}." for name in write_example(folder))
    shop = shlex.join([sys.executable, str(folder / "shop.py")])
    call = ["reachbox", "--config", str(folder / "reachbox.yaml"), "call", "query_order", '{"order_id": "A1"}']
    print_lines([f"Wrote settings and example tools to {folder}. Start the shop, then call it:"])
    print_lines([f"  {shop} &", f"  {shlex.join([*call, '--subject', 'ana'])}"])
