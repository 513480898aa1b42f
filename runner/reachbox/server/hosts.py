"""Which Host and Origin a request may carry, so that a web page cannot reach the server through a browser."""

import re
from collections.abc import Iterable

from reachbox.calls.caller import Forbidden
from reachbox.errors import BadRequest

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_AUTHORITY = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")


class Hosts:
    """A name is allowed on any port: one that is mapped or proxied is not the one that the server listens on."""

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        self._names = {*LOOPBACK, *map(_typed, allowed)}

    def check(self, host: str, origin: str | None) -> None:
        if _name(host) not in self._names:
            raise Forbidden(
                f"this server does not answer to the Host {host!r:.80}; see `reachbox serve --allowed-host`"
            )
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            raise Forbidden(f"a page at the Origin {origin!r:.80} may not use this server; only its own pages may")


def _name(authority: str) -> str | None:
    match = _AUTHORITY.fullmatch(authority.lower())
    return match[1].removesuffix(".") if match else None


def _typed(text: str) -> str:
    if name := _name(text.strip()):
        return name
    raise BadRequest(
        f"--allowed-host {text!r} is not one name or address; write it like reach.example.com or [fd00::1]"
    )
