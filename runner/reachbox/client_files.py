"""Files of this machine as the bodies of a client's uploads and downloads. None is ever whole in memory."""

import asyncio
import contextlib
import os
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO

from reachbox.errors import BadRequest
from reachbox.files import drafted
from reachbox.units import MIB

PIECE = MIB


@contextlib.contextmanager
def upload_body(source: object) -> Iterator[tuple[AsyncIterator[bytes], dict[bytes, bytes]]]:
    """Its pieces, and the header that gives its length if that is known."""
    if isinstance(source, bytes | bytearray | memoryview):
        yield _slices(data := bytes(source)), {b"content-length": b"%d" % len(data)}
        return
    if not isinstance(source, str | os.PathLike):
        raise BadRequest(f"give the bytes to upload or a file's path, not {type(source).__name__}")
    with contextlib.ExitStack() as stack:
        with _naming("read", source):
            info = os.fstat((file := stack.enter_context(open(source, "rb"))).fileno())
        size = info.st_size if stat.S_ISREG(info.st_mode) else 0  # a pipe has none, and nor has a file under /proc
        yield _pieces(file, size), {b"content-length": b"%d" % size} if size else {}


async def save(pieces: AsyncIterator[bytes], path: Path) -> None:
    """The file is replaced only once all of it has come."""
    loop = asyncio.get_running_loop()

    async def following() -> bytes | None:
        return await anext(pieces, None)

    def write() -> None:
        arriving = iter(lambda: asyncio.run_coroutine_threadsafe(following(), loop).result(), None)
        with _naming("write", path):
            if (real := path.resolve()).exists() and not real.is_file():
                raise BadRequest(f"cannot write {path}: it is not a file; give the file's own path")
            real.parent.mkdir(parents=True, exist_ok=True)
            with drafted(real, arriving, private=False) as draft:
                draft.replace(real)

    await asyncio.to_thread(write)


async def _slices(data: bytes) -> AsyncIterator[bytes]:
    for at in range(0, len(data), PIECE):
        yield data[at : at + PIECE]


async def _pieces(file: BinaryIO, size: int) -> AsyncIterator[bytes]:
    """It reads one piece ahead, so that a file whose size has changed is never sent to its end."""
    piece, read = b"", 0
    while True:
        with _naming("read", file.name):
            following = await asyncio.to_thread(file.read, PIECE)
        read += len(following)
        if size and (read > size or (read < size and not following)):
            raise BadRequest(f"{file.name} changed while it was sent, so nothing was saved; upload it again")
        yield piece
        if not (piece := following):
            return


@contextlib.contextmanager
def _naming(verb: str, path: object) -> Iterator[None]:
    try:
        yield
    except BadRequest:
        raise
    except (OSError, ValueError) as error:
        raise BadRequest(f"cannot {verb} {str(path)!r:.200}: {getattr(error, 'strerror', error)}") from None
