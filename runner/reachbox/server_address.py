"""Where a Reachbox server is, and the key for it, checked before anything is sent."""

import os
from urllib.parse import quote, urlsplit

from reachbox.errors import BadRequest

CONNECT_S = 10


class ServerAddress:
    def __init__(self, url: str, key: str | None) -> None:
        key = key or os.environ.get("REACHBOX_KEY", "")
        self.key = key.strip() if isinstance(key, str) else ""
        if not (self.key and self.key.isascii() and self.key.isprintable()):
            raise BadRequest("a server needs a key, or REACHBOX_KEY; `reachbox keys create` makes one")
        try:
            parts = urlsplit(url if isinstance(url, str) else "")
            self.secure = parts.scheme == "https"
            host, self.port = parts.hostname or "", parts.port
            self.host = host if host.isascii() else host.encode("idna").decode()
            if parts.scheme not in ("http", "https") or not self.host or not (url.isprintable() and " " not in url):
                raise ValueError
        except ValueError:
            raise BadRequest(f"{url!r:.80} is not the server's URL; write it like http://127.0.0.1:8000") from None
        self.authority = (f"[{self.host}]" if ":" in self.host else self.host) + f":{self.port}" * bool(self.port)
        self.path = quote(parts.path.rstrip("/"), safe="/%")  # under which a reverse proxy serves it
        self.url = f"{parts.scheme}://{self.authority}{self.path}"

    @property
    def may_use_proxy(self) -> bool:
        """On the way to this machine, a proxy would only see the key."""
        return self.host not in ("localhost", "127.0.0.1", "::1")

    @property
    def proxy_is_named(self) -> bool:
        """Whether a variable names a proxy that may be on the way."""
        named = (name.lower() for name, value in os.environ.items() if value)
        return self.may_use_proxy and any(name.endswith("_proxy") and name != "no_proxy" for name in named)
