"""Runs a request on a Reachbox server, and so on its cluster's workers."""

import asyncio
import base64
import random
from typing import Any

from reachbox.config.limits import Limits
from reachbox.connection import ServerConnection
from reachbox.errors import BadRequest, Busy, ReachboxError, Unavailable
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import Result

_SECONDS_BUSY = 600


def body(request: RunRequest, defaults: Limits) -> dict[str, Any]:
    """Limits that were left at their defaults are the server's to choose."""
    if request.allow or request.live_stdin or request.on_call or request.sample_every or request.subject != "local":
        raise BadRequest("a run on a server cannot set allow, subject, sample_every, on_call, or a file as stdin")
    if request.stem != "main":
        raise BadRequest("on a server a script is always named main, so a run cannot set stem")
    if not request.snapshot_files:
        raise BadRequest("on a server a run gets its snapshot's files, so it cannot set snapshot_files")
    limits = vars(request.limits)
    if not (request.snapshot and request.given_limits):  # which are all to replace the snapshot's
        limits = {name: value for name, value in limits.items() if value != getattr(defaults, name)}
    try:
        code, stdin = request.code.decode(), request.stdin.decode()
    except UnicodeDecodeError:
        raise BadRequest("on a server, code and stdin must be UTF-8 text; pass other bytes as files") from None
    return {
        "code": code,
        "lang": request.lang,
        "files": {name: base64.b64encode(data).decode() for name, data in request.files.items()},
        "stdin": stdin,
        "args": request.args,
        "env": request.env,
        "packages": request.packages,
        **({"snapshot": request.snapshot} if request.snapshot else {}),
        "limits": limits,
    }


async def run(server: ServerConnection, request: RunRequest, defaults: Limits) -> Result:
    """A busy server has run nothing, so it is asked again."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + _SECONDS_BUSY
    while True:
        try:
            return await server.ask("POST", "/v1/runs", _result, _refusal, "result", json=body(request, defaults))
        except Busy:
            if clock() > deadline:
                raise
        await asyncio.sleep(0.2 + random.random())


def _result(reply: dict[str, Any]) -> Result:
    if reply["status"] != "succeeded":
        raise _refusal(200, reply["error"]["message"])
    return Result.from_json(reply["data"])


def _refusal(status: int, message: str) -> ReachboxError:
    kind = Busy if status == 429 else BadRequest if 400 <= status < 500 else Unavailable
    return kind(f"the server said: {message}")
