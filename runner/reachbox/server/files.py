"""A workspace's files as the bodies of requests and responses. A client that falls silent is given up on."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from reachbox.errors import BadRequest
from reachbox.server.responses import SILENCE_S, send_pieces
from reachbox.spool import Contents, Spool
from reachbox.tools.workspaces.transfers import Download
from reachbox.units import KIB, MIB

_SEND_SIZE = 256 * KIB
_RANGE = re.compile(r"bytes=(?:([0-9]{1,18})-([0-9]{0,18})|-([0-9]{1,18}))", re.IGNORECASE)
# A script wrote the file, so a browser must never show it as a page.
_INERT = {"content-type": "application/octet-stream", "x-content-type-options": "nosniff", "cache-control": "no-store"}


async def body_of(request: Request) -> AsyncIterator[bytes]:
    """Raises ClientDisconnect if it is cut off."""
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout(SILENCE_S):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise BadRequest(
                f"no more of the body came for {SILENCE_S} s, so nothing was saved; send it again"
            ) from None
        if chunk is None:
            return
        yield chunk


class FileDownload(Response):
    """Opens the file only when it is sent, so that nothing is left open if it never is."""

    def __init__(self, opening: contextlib.AbstractAsyncContextManager[Download], save_as: str = "") -> None:
        name = f"; filename*=UTF-8''{quote(save_as, safe='')}" if save_as else ""
        super().__init__(headers=_INERT | {"content-disposition": f"attachment{name}", "accept-ranges": "bytes"})
        self._opening = opening

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._opening as download:
            asked, self.headers["etag"] = Headers(scope=scope), f'"{download.version}"'
            unchanged = asked.get("if-range") in (None, self.headers["etag"])
            part = byte_range(asked.get("range", "") if unchanged else "", download.size)
            start, end = part or (0, download.size)
            self.headers["content-length"] = str(end - start)
            if part:
                self.headers["content-range"] = f"bytes {start}-{end - 1}/{download.size}"
            pieces = download.pieces(start, start if scope["method"] == "HEAD" else end)
            body = _slices(await anext(pieces, b""), pieces)  # a failure to read the first can still be a refusal
            await send_pieces(body, 206 if part else 200, self.headers, scope, receive, send)


def byte_range(header: str, size: int) -> tuple[int, int] | None:
    """The start and end that a Range header names. None, for the whole file, unless it is one well-formed range."""
    if not size or not (match := _RANGE.fullmatch(header.strip())):
        return None
    first, last, suffix = match.groups()
    if last and int(last) < int(first):
        return None
    start = max(size - int(suffix), 0) if suffix else int(first)
    if start >= size:
        problem = f"the range is past the end of the file, which has {size:,} bytes"
        raise HTTPException(416, problem, {"content-range": f"bytes */{size}"})
    return start, min(int(last) + 1, size) if last else size


async def _slices(piece: Contents, rest: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """Small enough that a slow client takes each in time. A bucket's pieces are too large to hold meanwhile."""
    while piece := Spool(MIB).moved(piece):
        for at in range(0, len(piece), _SEND_SIZE):
            yield piece[at : at + _SEND_SIZE]
        piece = await anext(rest, b"")
