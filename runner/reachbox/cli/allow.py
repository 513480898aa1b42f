"""``reachbox allow``."""

import getpass
import json
import os
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from reachbox.cli import config_path, json_option, print_rows, printable, say
from reachbox.config.settings import Settings
from reachbox.egress import log
from reachbox.egress.allowlist import edit
from reachbox.egress.allowlist.load import Allowlist
from reachbox.egress.allowlist.shorthand import host_fields
from reachbox.egress.allowlist.splicing import as_yaml
from reachbox.egress.allowlist.suggest import suggest
from reachbox.errors import BadRequest
from reachbox.units import format_size

DENIED, WRONG_INPUT = 1, 2

_allowlist_option = click.option(
    "--allowlist", "file", type=click.Path(path_type=Path), help="The allowlist. Default: the one in the settings."
)


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    function = click.option("--host", help="Only this host.")(function)
    function = click.option("--subject", help="Only this subject.")(function)
    return click.option("--run", "run_id", help="Only this run.")(function)


class _AllowCommands(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        """Wrong input, a broken file included, exits with 2."""
        try:
            super().invoke(ctx)
        except BadRequest as error:
            say(str(error))
            sys.exit(WRONG_INPUT)


@click.group("allow", cls=_AllowCommands)
def command() -> None:
    """Administer the egress allowlist."""


@command.command("list")
@_allowlist_option
@json_option
def list_rules(file: Path | None, as_json: bool) -> None:
    """Show the allowlist's path and rules."""
    allowlist = Allowlist.of(_settings(file))
    listing = allowlist.to_json()
    if as_json:
        click.echo(json.dumps(listing, indent=2))
        return
    budget = allowlist.budget
    click.echo(f"# {printable(listing['path'])}")
    click.echo("".join(map(as_yaml, listing["rules"])) or "# No rules: everything is denied.\n", nl=False)
    click.echo(
        f"# Each run may make {budget.requests} requests, "
        f"send {format_size(budget.sent)} and receive {format_size(budget.received)}."
    )
    _warn(allowlist)


def _commas(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",")]


def _pairs(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for value in values:
        at = min((value.index(mark) for mark in ":=" if mark in value), default=0)
        if not at:  # the value is not shown: it may be a secret
            raise click.BadParameter("write NAME=VALUE or 'NAME: VALUE'")
        if (name := value[:at].strip()) in pairs:
            raise click.BadParameter(f"{name} is given twice; join its values")
        pairs[name] = value[at + 1 :].lstrip()
    return pairs


_list_option = partial(click.option, multiple=True, callback=_commas)
_pairs_option = partial(click.option, multiple=True, callback=_pairs)


@command.command("add")
@click.argument("host")
@click.option("--name", help="The rule's name. Default: the host.")
@_list_option("--scheme", "schemes", help="A scheme to allow: https (the default) or http.")
@_list_option("--port", "ports", help="A port to allow. Default: each scheme's own.")
@_list_option("--method", "methods", help="A method to allow. Default: GET and HEAD.")
@click.option("--path", "paths", multiple=True, help="A path to allow, such as '/repos/acme/*'. Default: all.")
@_list_option("--subject", "subjects", help="A subject that the rule applies to. Default: every caller.")
@_pairs_option("--inject", help="A header to set, like 'Authorization: Bearer ${env:TOKEN}'.")
@_pairs_option("--inject-query", help="A query parameter to set, like 'api_key=${file:acme.key}'.")
@_list_option("--address", "addresses", help="A private range that HOST may resolve to.")
@click.option(
    "--ca-file",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="The CA to trust for HOST, in place of the public ones.",
)
@click.option("--expires", help="When the rule ends, such as 2027-06-01.")
@click.option("--websocket", is_flag=True, help="Allow WebSocket.")
@click.option("--passthrough", is_flag=True, help="Relay TLS without reading it.")
@click.option("--before", metavar="RULE", help="Put it ahead of this rule, instead of last.")
@_allowlist_option
def add(host: str, before: str | None, file: Path | None, **given: Any) -> None:
    """Add a rule for HOST, such as api.example.com, '*.example.com' or http://example.com:8080.

    Options that take a list may be repeated.
    """
    fields = host_fields(host) | {name: value for name, value in given.items() if value or value == ""}
    _add(_settings(file).allowlist_path, fields, before)


@command.command("remove")
@click.argument("name")
@_allowlist_option
def remove(name: str, file: Path | None) -> None:
    """Remove the rule NAME."""
    path = _settings(file).allowlist_path
    edit.remove(path, name, actor=_actor())
    click.echo(printable(f"removed rule {name} from {path}"))


@command.command("check")
@click.argument("method")
@click.argument("url")
@click.option("--subject", default="local", show_default=True, help="The subject that makes the request.")
@_allowlist_option
@json_option
def check(method: str, url: str, subject: str, file: Path | None, as_json: bool) -> None:
    """Decide a request without resolving or connecting. Exits with 0 for allow and 1 for deny."""
    allowlist = Allowlist.of(_settings(file))
    decision = allowlist.check(method, url, subject)
    verdict = f"{'allow' if decision.allowed else 'deny'}: {decision.reason}"
    click.echo(json.dumps(decision.to_json()) if as_json else printable(verdict))
    _warn(allowlist)
    sys.exit(0 if decision.allowed else DENIED)


@command.command("log")
@_filters
@click.option(
    "--verdict",
    type=click.Choice(["allow", "deny", "allowed", "denied"], case_sensitive=False),
    help="Only allowed requests, or only denied ones.",
)
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=100, show_default=True, help="Show the latest N records."
)
@click.option("--edits", "of_edits", is_flag=True, help="Show edits of the allowlist instead.")
@json_option
def show_log(verdict: str | None, limit: int, of_edits: bool, as_json: bool, **filters: Any) -> None:
    """Show recorded decisions, oldest first."""
    rows: list[Sequence[str]]
    if of_edits:
        if verdict or any(filters.values()):
            raise BadRequest("--edits takes no filter but --limit")
        lines = log.edits(limit)
        titles = ["TIME", "ACTOR", "ACTION", "RULE", "FILE"]
        rows = [(line["actor"], line["action"], line["rule"]["name"], line["path"]) for line in lines]
    else:
        records = log.decisions(**filters, allowed=verdict.startswith("allow") if verdict else None, limit=limit)
        lines = [record.to_json() for record in records]
        titles = ["TIME", "RUN", "SUBJECT", "DECISION"]
        rows = [(record.run_id, record.subject, str(record)) for record in records]
    if as_json:
        click.echo(json.dumps(lines, indent=2))
        return
    times = (f"{datetime.fromtimestamp(line['time']):%Y-%m-%d %H:%M:%S}" for line in lines)
    print_rows([titles, *((time, *row) for time, row in zip(times, rows, strict=True))])


@command.command("suggest")
@_filters
@click.option("--accept", is_flag=True, help="Ask about each rule, and add it on a yes.")
@_allowlist_option
@json_option
def suggest_rules(accept: bool, file: Path | None, as_json: bool, **filters: Any) -> None:
    """Propose the narrowest rules that would have allowed the recorded denials."""
    allowlist = Allowlist.of(_settings(file))
    suggestions = suggest(allowlist, log.decisions(**filters, allowed=False, limit=None))
    if as_json:
        if accept:
            raise BadRequest("--accept asks about each rule, so it cannot go with --json")
        click.echo(json.dumps([vars(suggestion) for suggestion in suggestions], indent=2))
        return
    for suggestion in suggestions:
        click.echo(f"# denied {suggestion.denials}×{suggestion.note and '; '}{suggestion.note}")
        click.echo(as_yaml(suggestion.rule), nl=False)
        if accept and click.confirm("Add this rule?"):
            _add(allowlist.path, suggestion.rule)
    if not suggestions:
        say("no recorded denial needs a new rule")
    elif not accept:
        say("nothing was changed; --accept asks about each rule")


def _settings(file: Path | None) -> Settings:
    return Settings(allowlist=Path(os.path.expanduser(file)).absolute()) if file else Settings.load(config_path())


def _add(path: Path, fields: dict[str, Any], before: str | None = None) -> None:
    entry = edit.add(path, fields, actor=_actor(), before=before)
    click.echo(printable(f"added rule {entry.name} to {path}"))
    _warn(Allowlist.read(path))


def _actor() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "a local user"


def _warn(allowlist: Allowlist) -> None:
    for warning in allowlist.warnings():
        say(warning)
