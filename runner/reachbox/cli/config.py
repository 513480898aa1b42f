"""``reachbox config``"""

import asyncio
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from sqlalchemy import Connection

from reachbox.cli import config_option, config_path, printable, say
from reachbox.errors import ConfigError
from reachbox.jobs.configfiles import AllowlistFile, ConfigFiles, ToolFiles
from reachbox.jobs.syncing import Sync
from reachbox.reach import Reach
from reachbox.settings import Settings, state_dir
from reachbox.store import Store

DIFFERENT = 1

_only_option = click.option("--only", type=click.Choice(["allowlist", "tools"]), help="Leave the other kind alone.")


@click.group("config")
@config_option
def command() -> None:
    """Compare this node's allowlist and tool files with the cluster's, and make them the same."""


@command.command()
@_only_option
@config_option
def diff(only: str | None) -> int:
    """Show how this node's files differ from the cluster's. Exits with 1 if they do."""

    def show(sync: Sync) -> None:
        _print(sync.difference())

    return DIFFERENT if _each_that_differs(Settings.load(config_path()), only, show) else 0


@command.command()
@_only_option
@click.option("--force", is_flag=True, help="Also push files that are only out of date, or absent.")
@config_option
def push(only: str | None, force: bool) -> int:
    """Make the cluster's files the same as this node's. Running nodes take them at once."""
    settings, left = Settings.load(config_path()), []

    def publish(sync: Sync) -> None:
        files, now = sync.files, sync.now
        if now.may_take and not force:
            left.append(files.name)
            return
        if isinstance(files, AllowlistFile):
            files.parse(now.here)
        elif Reach(settings).registry.catalogue.files != files.sources(now.here):
            raise ConfigError("somebody changed the tool files meanwhile; push again")
        _print(sync.difference())
        sync.publish()

    differing = _each_that_differs(settings, only, publish)
    for name in left:
        say(f"did not push the {name}, which nobody has edited here; --force undoes what other nodes did")
    return DIFFERENT if left and len(left) == differing else 0


@command.command()
@_only_option
@config_option
def pull(only: str | None) -> None:
    """Make this node's files the same as the cluster's. Edits that this undoes are kept in the state folder."""

    def take(sync: Sync) -> None:
        files, now = sync.files, sync.now
        if not now.version:
            say(f"the cluster has no {files.name} yet, so nothing was pulled")
            return
        if edited := [files.path(name) for name in now.edited if name in now.here]:
            say(f"this node's edits of the {files.name} are kept in {_kept(edited)}")
        _print(files.difference(now.here, now.cluster, ("here", f"cluster-{now.version}")))
        sync.take(now.cluster)

    _each_that_differs(Settings.load(config_path()), only, take)


def _each_that_differs(settings: Settings, only: str | None, act: Callable[[Sync], None]) -> int:
    kinds: dict[str, ConfigFiles] = {"tools": ToolFiles(settings), "allowlist": AllowlistFile(settings)}
    logging.basicConfig(format="reachbox: %(message)s")

    def work(db: Connection) -> int:
        syncs = [Sync(db, files) for kind, files in kinds.items() if only in (None, kind)]
        differing = [sync for sync in syncs if sync.now.here != sync.now.cluster]
        for sync in differing:
            act(sync)
        return len(differing)

    async def opened() -> int:
        store = Store(settings.database_url)
        if not store.is_shared:
            raise ConfigError("there is no cluster; set REACHBOX_DATABASE_URL to its PostgreSQL database")
        async with store:
            return await store.write(work)

    if not (count := asyncio.run(opened())):
        say("this node's files are the same as the cluster's")
    return count


def _kept(paths: list[Path]) -> Path:
    try:
        state_dir().mkdir(0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="before-pull-", dir=state_dir()))
        for path in paths:
            (copy := folder / path.relative_to(path.anchor)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot keep a copy of this node's edits in {state_dir()}: {error.strerror}") from None
    return folder


def _print(lines: list[str]) -> None:
    click.echo("".join(f"{printable(line)}\n" for line in lines), nl=False)
