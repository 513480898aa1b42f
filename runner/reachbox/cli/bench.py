"""``reachbox bench``"""

import json
from dataclasses import asdict
from importlib import import_module

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reachbox.bench.figures import Figure
from reachbox.cli import say
from reachbox.errors import Unavailable

SUITES = ("runs", "memory", "egress", "soak")


@click.command("bench")
@click.option("--suite", "suites", type=click.Choice(SUITES), multiple=True, help="Default: all.")
@click.option("--quick", is_flag=True, help="Few samples: shows that it works, not how fast.")
@click.option("--json", "as_json", is_flag=True)
def command(suites: tuple[str, ...], quick: bool, as_json: bool) -> None:
    """Measure Reachbox beside its baselines on this machine. Keep the machine otherwise idle."""
    figures: list[Figure] = []
    for suite in suites or SUITES:
        try:
            with Console(stderr=True).status(f"measuring {suite}", refresh_per_second=1):
                figures += import_module(f"reachbox.bench.{suite}").measure(quick)
        except Unavailable as error:
            say(f"left out {suite}: {error}")
    if as_json:
        click.echo(json.dumps([asdict(figure) | {"advantage": figure.advantage} for figure in figures]))
    else:
        Console().print(_table(figures))


def _table(figures: list[Figure]) -> Table:
    table = Table("figure", "Reachbox", "baseline", "ratio", "target", box=None)
    for figure in figures:
        verdict = {True: ("met", "green"), False: ("missed", "red"), None: ("", "")}[figure.met]
        table.add_row(
            Text(figure.name),
            f"{figure.value:,.4g} {figure.unit}",
            "" if figure.baseline is None else f"{figure.baseline:,.4g} ({figure.baseline_name})",
            f"{figure.advantage:.3g}x" if figure.advantage else "",
            Text.assemble(f"{figure.target} ", verdict),
        )
    return table
