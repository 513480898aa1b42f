"""Runs a request on a Reachbox server, and so on its cluster's workers."""

import asyncio
import base64
import os
import random
from typing import Any

import httpx

from reachbox.config.limits import Limits
from reachbox.errors import BadRequest, Busy, ReachboxError, Unavailable
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import Result

_SECONDS_BUSY = 600


def connect(url: str, key: str | None, timeout: float | None) -> httpx.AsyncClient:
    """An HTTP client for a server, signed with ``key`` or REACHBOX_KEY."""
    key = (key or os.environ.get("REACHBOX_KEY", "")).strip()
    if not (key and key.isascii() and key.isprintable()):
        raise BadRequest("a server needs a key, or REACHBOX_KEY; `reachbox keys create` makes one")
    if not url.lower().startswith(("http://", "https://")):
        raise BadRequest(f"{url!r:.80} is not the server's URL; write it like http://127.0.0.1:8000")
    return httpx.AsyncClient(
        base_url=url,
        headers={"authorization": f"Bearer {key}"},
        timeout=httpx.Timeout(timeout, connect=10),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        trust_env=httpx.URL(url).host not in ("localhost", "127.0.0.1", "::1"),  # a proxy would see the key
    )


def body(request: RunRequest, defaults: Limits) -> dict[str, Any]:
    """Limits that were left at their defaults are the server's to choose."""
    if request.allow or request.live_stdin or request.on_call or request.sample_every or request.subject != "local":
        raise BadRequest("a run on a server cannot set allow, subject, sample_every, on_call, or a file as stdin")
    if request.stem != "main":
        raise BadRequest("on a server a script is always named main, so a run cannot set stem")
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
        "limits": {name: value for name, value in vars(request.limits).items() if value != getattr(defaults, name)},
    }


async def run(server: httpx.AsyncClient, request: RunRequest, defaults: Limits) -> Result:
    """A busy server has run nothing, so it is asked again."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + _SECONDS_BUSY
    while True:
        try:
            response = await server.post("/v1/runs", json=body(request, defaults))
            reply = response.json()
            if reply["status"] == "succeeded":
                return Result.from_json(reply["data"])
            message = f"the server said: {reply['error']['message']}"
        except ReachboxError:
            raise
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise Unavailable(f"no result came from {server.base_url} ({type(error).__name__})") from None
        if response.status_code != 429:
            raise (BadRequest if response.is_client_error else Unavailable)(message)
        if clock() > deadline:
            raise Busy(message)
        await asyncio.sleep(0.2 + random.random())
