"""``reachbox image``"""

from dataclasses import replace

import click

from reachbox.cli.run_options import load_settings
from reachbox.sandbox.backends.docker import client, image


@click.group("image")
def command() -> None:
    """The image of the nested and docker backends."""


@command.command()
@click.option("--base", metavar="IMAGE", help="Build on this image. It needs Python 3.11 or newer, pip and bash.")
@click.option("--tag", metavar="NAME", help="Default: the name that Reachbox looks for.")
def build(base: str | None, tag: str | None) -> None:
    """Build Dockerfile.sandbox, and print the image's name."""
    settings = load_settings().sandbox
    settings = replace(settings, base_image=base or settings.base_image)
    name = tag or image.tag(settings)
    image.build(client.connect(), settings, name, progress=True)
    click.echo(name)
