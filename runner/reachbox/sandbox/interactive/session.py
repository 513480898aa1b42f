"""``InteractiveSession``: the signatures.

Any call may raise ``BadRequest``, ``Busy``, ``Unavailable``, ``ContainerLost`` (it broke during the call) or
``SessionEnded`` (it was closed, or had broken before). Close each generator, as with ``contextlib.aclosing``.
A path may be absolute, or begin with ``~``; any other is taken from /home/user.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from reachbox.config.limits import Limits
from reachbox.egress import EgressRecord
from reachbox.sandbox.interactive.values import (
    CellEvent,
    CodeContext,
    CommandEvent,
    CommandInfo,
    FileChange,
    FileInfo,
    SavedSession,
)
from reachbox.sandbox.request import Language
from reachbox.sandbox.runner import AsyncRunner


class InteractiveSession:
    contexts: "CodeContexts"
    commands: "SessionCommands"
    files: "SessionFiles"
    ended: str | None  # why, once it has
    not_restored: Mapping[str, str]  # what the snapshot or the copy that it loaded lacked, and why

    def __init__(
        self,
        runner: AsyncRunner,
        *,
        subject: str = "local",
        limits: Limits | None = None,
        packages: Sequence[str] | None = None,
        allow: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        saved: SavedSession | None = None,
        on_egress: Callable[[Sequence[EgressRecord]], object] | None = None,
    ) -> None:
        """Starts nothing: the first call takes a container. It lasts until it is closed; ``limits.timeout`` is unused.

        While idle it is frozen. If runs then wait for its memory it sleeps in a snapshot, and the next call wakes it.
        ``env`` is for every cell and command. Pass it, and ``allow``, again with ``saved``.
        """
        raise NotImplementedError

    async def start(self) -> None:
        """Takes its container now, and loads ``saved``, which may be deleted afterwards."""
        raise NotImplementedError

    def run_code(
        self,
        code: str,
        *,
        context: str | None = None,
        language: Language | None = None,
        env: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[CellEvent]:
        """Runs a cell in the context with that id, or in the language's default one. A context's cells take turns.

        Errors of the request are raised before the first event, which is ``CellStarted``. Code that fails, or runs
        out of memory, gives a ``CellError``. Closing or cancelling this interrupts the cell; variables are kept.
        """
        raise NotImplementedError

    async def save(self) -> SavedSession:
        """Stores variables, contexts and files, once running cells have ended. The session goes on.

        Delete it with ``(await runner.snapshot(saved.snapshot_id, subject=...)).delete()``.
        """
        raise NotImplementedError

    async def pause(self) -> SavedSession:
        """Interrupts running cells, saves and closes. On ``SnapshotFailed`` the session goes on."""
        raise NotImplementedError

    async def fork(self) -> "InteractiveSession":
        """A started copy, with the same options. Its ``not_restored`` names what it lacks, such as commands."""
        raise NotImplementedError

    async def close(self) -> None:
        """Destroys the container. Calls that are under way raise ``SessionEnded``."""
        raise NotImplementedError


class CodeContexts:
    def listed(self) -> list[CodeContext]:
        """Python's default one comes first. Another language's is there once it has been used."""
        raise NotImplementedError

    async def create(self, language: Language = "python", cwd: str | None = None) -> CodeContext:
        """``BadRequest`` if the sandbox lacks the language, or ``cwd`` is no folder and cannot be made."""
        raise NotImplementedError

    async def restart(self, context: str) -> None:
        """Its variables go. ``ContextNotFound`` if there is none."""
        raise NotImplementedError

    async def remove(self, context: str) -> None:
        raise NotImplementedError


class CommandReader:
    """A command's output, and last its ``CommandEnded``. A reader that falls behind holds the command up."""

    info: CommandInfo

    def __aiter__(self) -> "CommandReader":
        return self

    async def __anext__(self) -> CommandEvent:
        raise NotImplementedError

    def close(self) -> None:
        """Stops reading. The command goes on, and the end of what nobody has read is kept for the next reader."""
        raise NotImplementedError


class SessionCommands:
    """A method that takes a pid raises ``CommandNotFound`` unless that command is running."""

    async def start(
        self,
        cmd: str,
        args: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        stdin: bool = False,
        tag: str | None = None,
    ) -> CommandReader:
        """``OSError`` if it cannot start; its ``filename`` is ``cmd`` or the folder. Always close the reader."""
        raise NotImplementedError

    def connect(self, pid: int) -> CommandReader:
        raise NotImplementedError

    def listed(self) -> list[CommandInfo]:
        raise NotImplementedError

    async def send_stdin(self, pid: int, data: bytes) -> None:
        """Returns once the pipe has taken it. ``BadRequest`` if the command has no input, or that is closed."""
        raise NotImplementedError

    async def close_stdin(self, pid: int) -> None:
        raise NotImplementedError

    async def signal(self, pid: int, number: int = 9) -> None:
        """To it and its children. After SIGKILL it returns when the command has ended."""
        raise NotImplementedError


class SessionFiles:
    """Each raises the kernel's ``OSError``, such as ``FileNotFoundError``, with ``errno`` and ``filename``."""

    def read(self, path: str, *, offset: int = 0) -> AsyncGenerator[bytes]:
        """An error in opening it is raised before the first piece."""
        raise NotImplementedError

    async def write(
        self, path: str, data: bytes | AsyncIterable[bytes], *, metadata: Mapping[str, str] | None = None
    ) -> FileInfo:
        """Makes its folders too. ``metadata`` takes the place of any that it had."""
        raise NotImplementedError

    async def stat(self, path: str) -> FileInfo:
        raise NotImplementedError

    async def listed(self, path: str, depth: int = 1) -> list[FileInfo]:
        """By name, each folder before its contents. It follows ``path`` if that is a link, and no link beneath."""
        raise NotImplementedError

    async def rename(self, source: str, target: str) -> FileInfo:
        """Makes the target's folders too."""
        raise NotImplementedError

    async def remove(self, path: str) -> None:
        """With all that it holds. ``FileNotFoundError`` if it is not there."""
        raise NotImplementedError

    async def make_folder(self, path: str) -> FileInfo:
        """With its parents. ``FileExistsError`` if the folder is there, and ``NotADirectoryError`` if a file is."""
        raise NotImplementedError

    def watch(self, path: str, *, recursive: bool = False) -> AbstractAsyncContextManager[AsyncIterable[FileChange]]:
        """The watch is in place once this is entered."""
        raise NotImplementedError
