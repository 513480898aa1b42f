"""``reachbox call``"""

import sys
from typing import Any

import click

from reachbox.cli.reach_options import local_caller, parse_json, print_reply, scope_option, subject_option, with_reach
from reachbox.reach import Reach


@click.command("call")
@click.argument("name")
@click.argument("args", default="{}")
@subject_option
@scope_option
@click.option("--reason", help="Why, for the approver and the audit.")
@click.option("--idempotency-key", help="Your own name for this call.")
@click.option("--trace-id", help="The trace to add this call to. Default: a new one.")
@click.option("--conversation-id", help="The conversation whose context the call uses.")
@click.option("--workspace", help="The workspace that the sandbox tools use. Default: the subject's default one.")
@with_reach()
async def command(reach: Reach, name: str, args: str, subject: str, scopes: tuple[str, ...], **options: Any) -> int:
    """Call the tool NAME with ARGS, a JSON object or - for standard input, and print its reply.

    Exits with 0 if it succeeded, 1 if it failed, 3 if it is pending and 4 if its outcome is unknown.
    """
    given = parse_json(sys.stdin.buffer.read() if args == "-" else args, "ARGS")
    return print_reply(await reach.call(name, given, local_caller(reach, subject, scopes), **options))
