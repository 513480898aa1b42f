"""Signs events as Standard Webhooks specifies, and posts them to receivers of which only the status matters."""

import time
from base64 import b64decode
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import httpx
import standardwebhooks

SHORTEST_KEY = 16
UNDELIVERED = (httpx.HTTPError, httpx.InvalidURL, TimeoutError)  # name only their type: a hook's URL is a credential


def long_enough(secret: str) -> str:
    if len(_key(secret)) < SHORTEST_KEY:
        raise ValueError(f"it must hold at least {SHORTEST_KEY} bytes, as text or as whsec_ and base64")
    return secret


def signed(secret: str, event_id: str, body: bytes) -> dict[str, str]:
    """The headers by which a receiver knows the sender."""
    now = int(time.time())
    signature = standardwebhooks.Webhook(_key(secret)).sign(event_id, datetime.fromtimestamp(now, UTC), body)
    return {"webhook-id": event_id, "webhook-timestamp": str(now), "webhook-signature": signature}


async def post(
    send: Callable[[httpx.Request], Awaitable[httpx.Response]], url: str, body: bytes, headers: dict[str, str]
) -> httpx.Response:
    """``send`` must leave the answer's body unread. It stays so, and a redirect is never followed."""
    headers = {"content-type": "application/json", "user-agent": "reachbox", **headers}
    response = await send(httpx.Request("POST", url, content=body, headers=headers))
    await response.aclose()
    return response


def _key(secret: str) -> bytes:
    """The library would read a secret without the prefix as base64 too."""
    return b64decode(secret[6:] + "==") if secret.startswith("whsec_") else secret.encode()
