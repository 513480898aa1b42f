"""The connection to a Reachbox server, which ``Client`` and a runner's remote runs share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from reachbox.errors import BadRequest, ReachboxError, Unavailable

T = TypeVar("T")
Refusal = Callable[[int, str], ReachboxError]  # the error for an HTTP status and the server's message


class ServerConnection(httpx.AsyncClient):
    """Signs every request with ``key`` or REACHBOX_KEY."""

    def __init__(self, url: str, key: str | None, timeout: float | None) -> None:
        key = (key or os.environ.get("REACHBOX_KEY", "")).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise BadRequest("a server needs a key, or REACHBOX_KEY; `reachbox keys create` makes one")
        if not url.lower().startswith(("http://", "https://")):
            raise BadRequest(f"{url!r:.80} is not the server's URL; write it like http://127.0.0.1:8000")
        super().__init__(
            base_url=url,
            headers={"authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(timeout, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            trust_env=httpx.URL(url).host not in ("localhost", "127.0.0.1", "::1"),  # a proxy would see the key
        )

    async def ask(
        self, method: str, path: str, read: Callable[[Any], T], refusal: Refusal, wanted: str = "answer", **options: Any
    ) -> T:
        """What ``read`` makes of the JSON in the answer. Whatever is neither that nor a refusal is ``Unavailable``."""
        try:
            response = await self.request(method, path, **options)
            if response.is_success:
                return read(response.json())
            message = response.json()["error"]["message"]
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise Unavailable(f"no {wanted} came from {self.base_url}: {error!r:.200}") from None
        raise refusal(response.status_code, message)
