"""An interactive session's files. Each operation is done inside the container, as its user."""

import asyncio
import contextlib
import errno
import signal
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from typing import Any, TypeVar

import msgspec

from reachbox.errors import BadRequest
from reachbox.sandbox.interactive.activity import Activity
from reachbox.sandbox.interactive.checks import Using, absolute, checked, why_it_failed
from reachbox.sandbox.interactive.dispatcher import ActivityDispatcher
from reachbox.sandbox.interactive.values import FileChange, FileInfo
from reachbox.units import MIB
from reachbox_guest.interactive import protocol

T = TypeVar("T")

MAX_LISTING = 32 * MIB  # as JSON: about 150,000 entries
_LONGEST_LINE = MIB
_QUICK_S = 0.1


class FileOperation:
    """One that is under way."""

    def __init__(self, activity: Activity, dispatcher: ActivityDispatcher, path: str) -> None:
        self.activity, self._limits, self._path = activity, dispatcher.container.limits, path

    @classmethod
    @contextlib.asynccontextmanager
    async def begun(
        cls, dispatcher: ActivityDispatcher, operation: str, path: str, **arguments: object
    ) -> AsyncIterator["FileOperation"]:
        asked = {"operation": operation, "arguments": {"path": path, **arguments}, "stdin": operation == "write"}
        activity = await dispatcher.open(asked)
        try:
            yield cls(activity, dispatcher, path)
        finally:
            activity.abandon(signal.SIGTERM)

    async def value(self, kind: type[T]) -> T:
        if not (report := await self.activity.report()):
            raise why_it_failed(await self.activity.ended(), self._limits, self._path)
        report.check()
        try:
            return msgspec.convert(report.value, kind)
        except msgspec.ValidationError:
            raise self._malformed() from None

    async def pieces(self) -> AsyncGenerator[bytes]:
        while piece := await self.activity.read():
            if piece[0] == protocol.STDOUT:
                yield piece[1]
        await self.value(object)

    async def lines(self, kind: type[T], most: float = float("inf")) -> AsyncGenerator[T | None]:
        """None stands for an empty one."""
        rest = b""
        async for piece in self.pieces():
            *whole, rest = (rest + piece).split(b"\n")
            if (most := most - len(piece)) < 0:
                raise BadRequest(f"{self._path} holds too much to list; ask for less depth, or for a folder within it")
            if len(rest) > _LONGEST_LINE:
                raise self._malformed()
            for line in whole:
                try:
                    item = msgspec.json.decode(line, type=kind) if line else None
                except (ValueError, RecursionError):
                    raise self._malformed() from None
                yield item

    def _malformed(self) -> OSError:
        return OSError(errno.EIO, "The sandbox gave a malformed answer", self._path)


class SessionFiles:
    """Each method raises the kernel's ``OSError``, such as ``FileNotFoundError``, with ``errno`` and ``filename``."""

    def __init__(self, using: Using) -> None:
        self._using = using
        self._turn = asyncio.Lock()

    async def read(self, path: str, *, offset: int = 0) -> AsyncGenerator[bytes]:
        """An error in opening it is raised before the first piece."""
        if not 0 <= offset < 2**63:
            raise BadRequest(f"offset must be 0 or more, not {offset!r}")
        async with self._begun("read", path, offset=offset) as operation:
            async for piece in operation.pieces():
                yield piece

    async def write(
        self, path: str, data: bytes | AsyncIterable[bytes], *, metadata: Mapping[str, str] | None = None
    ) -> FileInfo:
        """Makes its folders too. ``metadata`` takes the place of any that it had. A failure leaves no cut file."""
        async with self._begun("write", path, metadata=checked(env=metadata).env) as operation:
            async for piece in _once(data) if isinstance(data, bytes) else data:
                if not await operation.activity.write(piece, confirmed=False):
                    break
            await operation.activity.end_input()
            return await operation.value(FileInfo)

    async def stat(self, path: str) -> FileInfo:
        async with self._begun("stat", path) as operation:
            return await operation.value(FileInfo)

    async def listed(self, path: str, depth: int = 1) -> list[FileInfo]:
        """By name, each folder before its contents. It follows ``path`` if that is a link, and no link beneath."""
        if depth < 1:
            raise BadRequest(f"depth must be 1 or more, not {depth!r}")
        async with self._begun("list", path, depth=depth) as operation:
            return [info async for info in operation.lines(FileInfo, MAX_LISTING) if info]

    async def rename(self, source: str, target: str) -> FileInfo:
        """Makes the target's folders too."""
        async with self._begun("rename", source, target=absolute(target)) as operation:
            return await operation.value(FileInfo)

    async def remove(self, path: str) -> None:
        """With all that it holds. ``FileNotFoundError`` if it is not there."""
        async with self._begun("remove", path) as operation:
            await operation.value(object)

    async def make_folder(self, path: str) -> FileInfo:
        """With its parents. ``FileExistsError`` if the folder is there, and ``NotADirectoryError`` if a file is."""
        async with self._begun("make_folder", path) as operation:
            return await operation.value(FileInfo)

    @contextlib.asynccontextmanager
    async def watch(self, path: str, *, recursive: bool = False) -> AsyncIterator[AsyncIterable[FileChange]]:
        """The watch is in place once this is entered. Its changes end when the folder is removed."""
        async with self._begun("watch", path, recursive=recursive) as operation:
            await anext(lines := operation.lines(FileChange), None)
            yield (change async for change in lines if change)

    @contextlib.asynccontextmanager
    async def _begun(self, operation: str, path: str, **arguments: Any) -> AsyncIterator[FileOperation]:
        path = absolute(path)
        async with (
            self._using("") as dispatcher,
            self._in_turn(),
            FileOperation.begun(dispatcher, operation, path, **arguments) as begun,
        ):
            yield begun

    @contextlib.asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        """Operations that overlap take a process each. So quick ones go one by one, and a slow one lets others by."""
        await self._turn.acquire()
        with contextlib.ExitStack() as held:
            held.callback(self._turn.release)
            held.callback(asyncio.get_running_loop().call_later(_QUICK_S, held.close).cancel)
            yield


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
