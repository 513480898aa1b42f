"""``reachbox keys``"""

import click

from reachbox.cli import json_option, say
from reachbox.cli.reach_options import print_table, when, with_reach
from reachbox.reach import Reach


@click.group("keys")
def command() -> None:
    """Create and revoke API keys."""


@command.command()
@click.argument("subject")
@click.option("--scope", "scopes", multiple=True, help="A scope that the key holds; repeatable.")
@with_reach(tools=False)
async def create(reach: Reach, subject: str, scopes: tuple[str, ...]) -> None:
    """Print a new key for SUBJECT. It cannot be shown again."""
    click.echo(await reach.keys.create(subject, " ".join(scopes).replace(",", " ").split()))


@command.command("list")
@json_option
@with_reach(tools=False)
async def list_keys(reach: Reach, as_json: bool) -> None:
    """List keys by their ids."""
    print_table(
        await reach.keys.list(),
        as_json,
        id=lambda key: key.id,
        subject=lambda key: key.subject,
        created=lambda key: when(key.created_at),
        revoked=lambda key: when(key.revoked_at),
        scopes=lambda key: " ".join(key.scopes),
    )


@command.command()
@click.argument("key")
@with_reach(tools=False)
async def revoke(reach: Reach, key: str) -> None:
    """Revoke KEY, given whole or by its id. When this returns, no server accepts it."""
    await reach.keys.revoke(key)
    say("revoked")
