"""The limits of a request's body. Each is checked before any work that grows with what it limits."""

from codecs import BOM_UTF8
from itertools import accumulate
from typing import Any

import msgspec
from starlette.requests import Request

from reachbox.errors import BadRequest
from reachbox.server.errors import TooLarge
from reachbox.units import MIB, format_size

MAX_BYTES = 16 * MIB
MAX_DEPTH = 64
MAX_MARKS = 1_000_000  # quotes, and brackets and commas outside them

_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1, ord(","): 0}
_NOT_MARKS = bytes(set(range(256)) - {*_STEPS, ord('"')})


async def read(request: Request, most: int) -> bytes:
    chunks, size = [], 0
    _check_size(int(request.headers.get("content-length", 0)), most)
    async for chunk in request.stream():
        chunks.append(chunk)
        _check_size(size := size + len(chunk), most)
    return b"".join(chunks)


def parse(body: bytes) -> Any:
    """Strict JSON: no NaN, and no half of a surrogate pair."""
    _check_shape(body)
    try:
        return msgspec.json.decode(body.removeprefix(BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"the body must be JSON in UTF-8: {error}") from None


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise TooLarge(f"the body is over {format_size(most)}; send less at a time")


def _check_shape(body: bytes) -> None:
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS)
    pieces = marks.split(b'"', MAX_MARKS)
    outside = b"".join(pieces[::2])
    if len(pieces) + len(outside) > MAX_MARKS:
        raise TooLarge("the body holds too many values; send a table as a file in the workspace")
    if max(accumulate(map(_STEPS.__getitem__, outside)), default=0) > MAX_DEPTH:
        raise BadRequest(f"the body is nested over {MAX_DEPTH} deep; flatten it")
