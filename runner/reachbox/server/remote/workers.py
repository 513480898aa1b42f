"""What changes when scripts run on a cluster's workers: a job is JSON, and nothing comes of it until it ends."""

import asyncio
from collections.abc import Iterator
from typing import Any

from reachbox.errors import BadRequest
from reachbox.sandbox.remote import frames
from reachbox.server.bodies import MAX_BYTES
from reachbox.server.remote.live import LiveStdin
from reachbox.spool import Contents, Spool
from reachbox.spooled_json import Base64
from reachbox.units import KIB, format_size

MAX_INPUT = MAX_BYTES * 3 // 4  # which is a request's whole body in base64
_WHY = "this server runs scripts on workers"
NO_CALLS = f"{_WHY}, which cannot carry on_call; use a server with jobs.runs: here"
TOO_LARGE = f"{_WHY}, so code, files and stdin may take {format_size(MAX_INPUT)} in all; use a workspace for more"
_PIECE = 64 * KIB


async def whole_stdin(stdin: LiveStdin, patience: float) -> Contents:
    spool, size = Spool(), 0
    try:
        while data := await asyncio.wait_for(stdin.ask(), patience):
            if (size := size + len(data)) > MAX_INPUT:
                raise BadRequest(TOO_LARGE)
            spool.write(data)
    except TimeoutError:
        raise BadRequest(
            f"{_WHY}, so standard input must end before a script starts, and it was silent for {patience:g} s; "
            "if the script reads none, give it none, as with < /dev/null"
        ) from None
    return spool.take()


def with_contents(args: dict[str, Any], body: Contents, stdin: Contents) -> dict[str, Any]:
    """The arguments, with base64 in place of each size."""
    if "files" not in args:
        return args
    try:
        given, *files = frames.split(body, [args["stdin"], *args["files"].values()])
    except (AttributeError, LookupError, TypeError, ValueError):
        raise BadRequest("the sizes of stdin and files are not those of what was sent") from None
    texts = {name: Base64(data).text() for name, data in zip(args["files"], files, strict=True)}
    return args | {"stdin": Base64(stdin or given).text(), "files": texts}


def events_of(data: dict[str, Any], body: list[Contents]) -> Iterator[tuple[dict[str, Any], Contents]]:
    """Those that the run would have streamed, as far as its result has them. ``body`` ends with its displays."""
    for kind in "stdout", "stderr":
        for at in range(0, len(text := data[kind]), _PIECE):
            yield {"kind": kind, "run_id": data["run_id"]}, text[at : at + _PIECE].encode()
    for display, contents in zip(data["displays"], body[len(data["files"]) :], strict=True):
        yield {"kind": "display", "run_id": data["run_id"], "mime": display["mime"]}, contents
