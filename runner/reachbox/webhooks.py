"""Signs events as Standard Webhooks specifies, and posts them to receivers of which only the status matters."""

import hmac
import time
from base64 import b64decode, b64encode
from collections.abc import AsyncIterable, Awaitable, Callable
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
    return _headers(event_id, now, signature)


async def signed_in_pieces(secret: str, event_id: str, body: AsyncIterable[bytes]) -> dict[str, str]:
    """The library takes only a whole body."""
    digest = hmac.new(_key(secret), f"{event_id}.{(now := int(time.time()))}.".encode(), "sha256")
    async for piece in body:
        digest.update(piece)
    return _headers(event_id, now, f"v1,{b64encode(digest.digest()).decode()}")


async def post(
    send: Callable[[httpx.Request], Awaitable[httpx.Response]],
    url: str,
    body: bytes | AsyncIterable[bytes],
    headers: dict[str, str],
) -> httpx.Response:
    """``send`` must leave the answer's body unread. It stays so, and a redirect is never followed."""
    headers = {"content-type": "application/json", "user-agent": "reachbox", **headers}
    response = await send(httpx.Request("POST", url, content=body, headers=headers))
    await response.aclose()
    return response


def _headers(event_id: str, now: int, signature: str) -> dict[str, str]:
    return {"webhook-id": event_id, "webhook-timestamp": str(now), "webhook-signature": signature}


def _key(secret: str) -> bytes:
    """The library would read a secret without the prefix as base64 too."""
    return b64decode(secret[6:] + "==") if secret.startswith("whsec_") else secret.encode()
