"""``reachbox config``"""

import asyncio
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from sqlalchemy import Connection

from reachbox.cli import config_path, print_lines, say
from reachbox.config.settings import Settings, state_dir
from reachbox.errors import ConfigError
from reachbox.jobs.cluster.config_diff import Sync
from reachbox.jobs.cluster.config_files import ConfigFiles, SharedAllowlist, SharedToolFiles
from reachbox.reach import Reach
from reachbox.store import Store

DIFFERENT = 1

_only_option = click.option(
    "--only", type=click.Choice(["allowlist", "tools"]), help="Handle only the allowlist, or only the tool files."
)


@click.group("config")
def command() -> None:
    """Compare this node's allowlist and tool files with the cluster's, and make them the same."""


@command.command()
@_only_option
def diff(only: str | None) -> int:
    """Show how this node's files differ from the cluster's. Exits with 1 if they do."""

    def show(differing: list[Sync]) -> int:
        for sync in differing:
            print_lines(sync.difference())
        return DIFFERENT

    return _if_different(Settings.load(config_path()), only, show)


@command.command()
@_only_option
@click.option("--force", is_flag=True, help="Also push files that are only out of date, or absent.")
def push(only: str | None, force: bool) -> int:
    """Make the cluster's files the same as this node's. Running nodes take them at once."""
    settings = Settings.load(config_path())

    def publish(differing: list[Sync]) -> int:
        chosen = [sync for sync in differing if force or not sync.now.may_take]
        for sync in chosen:  # all of them first, since an error undoes the whole push
            if isinstance(sync.files, SharedAllowlist):
                sync.files.parse(sync.now.here)
            elif Reach(settings).registry.catalogue.files != sync.files.sources(sync.now.here):
                raise ConfigError("somebody changed the tool files meanwhile; push again")
        for sync in differing:
            if sync in chosen:
                print_lines(sync.difference())
                sync.publish()
            else:
                say(f"did not push the {sync.files.name}: absent or only out of date here; pull, or push with --force")
        return 0 if chosen else DIFFERENT

    return _if_different(settings, only, publish)


@command.command()
@_only_option
def pull(only: str | None) -> int:
    """Make this node's files the same as the cluster's. Edits that this undoes are kept in the state folder."""

    def take(differing: list[Sync]) -> int:
        for sync in differing:
            files, now = sync.files, sync.now
            if not now.version:
                say(f"the cluster has no {files.name} yet, so there is nothing to pull")
                continue
            if edited := [files.path(name) for name in now.edited if name in now.here]:
                say(f"this node's edits of the {files.name} are kept in {_kept(edited)}")
            sync.take(now.cluster)
            print_lines(files.difference(now.here, now.cluster, ("here", f"cluster-{now.version}")))
        return 0

    return _if_different(Settings.load(config_path()), only, take)


def _if_different(settings: Settings, only: str | None, act: Callable[[list[Sync]], int]) -> int:
    """Gives the exit code."""
    kinds: dict[str, ConfigFiles] = {"tools": SharedToolFiles(settings), "allowlist": SharedAllowlist(settings)}
    logging.basicConfig(format="reachbox: %(message)s")

    def work(db: Connection) -> int:
        syncs = [Sync(db, files) for kind, files in kinds.items() if only in (None, kind)]
        if differing := [sync for sync in syncs if sync.now.here != sync.now.cluster]:
            return act(differing)
        say("this node's files are the same as the cluster's")
        return 0

    async def opened() -> int:
        store = Store(settings.database_url)
        if not store.is_shared:
            raise ConfigError("there is no cluster; set REACHBOX_DATABASE_URL to its PostgreSQL database")
        async with store:
            return await store.write(work)

    return asyncio.run(opened())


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
