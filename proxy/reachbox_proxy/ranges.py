"""Ranges of bytes from a host that is sent a secret, which a range could bring back in pieces too short to know.

So a little more is fetched on each side than was asked for. It is masked with the rest, and then cut off again.
"""

import re
from dataclasses import dataclass

from mitmproxy import http

from reachbox_proxy.runs import RequestDenied

_HEADERS = ("range", "x-ms-range", "request-range")
_ASKED = re.compile(r"bytes=(?=-?[0-9])([0-9]{0,18})-([0-9]{0,18})", re.IGNORECASE)
_GIVEN = re.compile(r"bytes[ =]([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18}|\*)", re.IGNORECASE)
_UNSEARCHABLE = "so it cannot be searched for the secret that is sent to this host"


@dataclass(frozen=True)
class Asked:
    """As in the header: with no ``first``, ``last`` counts bytes from the end."""

    first: int | None = 0
    last: int | None = None

    def within(self, size: int | None) -> tuple[int, int | None]:
        """The first byte, and the one after the last."""
        if self.first is None:
            return max((size or 0) - (self.last or 0), 0), size
        return self.first, min(filter(None, (size, self.last is not None and self.last + 1)), default=None)


class Trim:
    """Cuts a streamed body down to what was asked for."""

    def __init__(self, skip: int, keep: int) -> None:
        self._skip, self._keep = skip, keep

    def feed(self, chunk: bytes) -> bytes:
        kept = chunk[self._skip : self._skip + self._keep]
        self._skip, self._keep = max(self._skip - len(chunk), 0), self._keep - len(kept)
        return kept


def widen(head: http.Request, margin: int) -> Asked:
    """Other units, such as an API's ``items=0-9``, are left alone."""
    names = [name for name in _HEADERS if "bytes" in head.headers.get(name, "").lower()]
    if head.method != "GET" or not names:
        return Asked()
    first, *others = {head.headers[name].replace(" ", "") for name in names}
    if others or not (match := _ASKED.fullmatch(first)):
        raise RequestDenied(f"it asks for other than one range of bytes, {_UNSEARCHABLE}")
    asked = Asked(*(int(number) if number else None for number in match.groups()))
    start = "" if asked.first is None else max(asked.first - margin, 0)
    for name in names:
        head.headers[name] = f"bytes={start}-{'' if asked.last is None else asked.last + margin}"
    return asked


def narrow(reply: http.Response, asked: Asked, margin: int) -> Trim | None:
    """Makes ``reply`` the answer to ``asked``. None if it is no part of a file."""
    given = reply.headers.get("content-range", "")
    if reply.status_code not in (200, 206) or not (
        "bytes" in given.lower() or (reply.status_code == 206 and not given)
    ):
        return None
    if not (match := _GIVEN.fullmatch(given)):
        raise RequestDenied(f"the reply is not one range of bytes, {_UNSEARCHABLE}")
    first, end, size = int(match[1]), int(match[2]) + 1, None if match[3] == "*" else int(match[3])
    if int(reply.headers.get("content-length", end - first)) != end - first:
        raise RequestDenied(f"the reply's length is not that of its range, {_UNSEARCHABLE}")
    start, stop = asked.within(size)
    if size is not None and (start >= size or (stop or 0) <= start):
        reply.status_code, reply.reason, start, stop = 416, "Range Not Satisfiable", first, first
        reply.headers["Content-Range"] = f"bytes */{size}"
    else:
        # A server may give less than it was asked for, and then so do we.
        stop = min(end if stop is None else stop, end if end == size else end - margin)
        if first > max(start - margin, 0) or stop <= start:
            raise RequestDenied(f"the reply is another range than was asked for, {_UNSEARCHABLE}")
        if (start, stop) != (0, size):
            reply.status_code = 206
        reply.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{match[3]}"
    if (start, stop) != (first, end):
        for name in ("content-md5", "content-digest", "x-ms-content-crc64"):  # of the wider range
            reply.headers.pop(name, None)
        if "content-length" in reply.headers:
            reply.headers["Content-Length"] = str(stop - start)
    return Trim(start - first, stop - start)
