"""``reachbox setup``"""

import click

from reachbox import egress
from reachbox.cli.run_options import backend_option, load_settings
from reachbox.sandbox.blocking import Runner


@click.command("setup")
@backend_option
@click.option("--no-proxy", is_flag=True, help="Leave the egress proxy until a run first needs it.")
def command(backend: str | None, no_proxy: bool) -> None:
    """Do now the downloads and builds that the first run would otherwise wait for."""
    with Runner(config=load_settings(backend), pool=0) as runner:
        click.echo(f"The {runner.run('pass').backend} backend is ready.")
    if not no_proxy:
        egress.prepare()
        click.echo("The egress proxy is ready.")
