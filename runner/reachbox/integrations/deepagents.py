"""A deepagents backend. Its file tools and its commands work in one session, and so see one folder."""

import asyncio
import errno
import functools
import inspect
import math
import uuid
from collections.abc import Callable
from typing import Any, Self, Unpack, cast

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse, WriteResult
from deepagents.backends.sandbox import BaseSandbox

from reachbox.errors import BadRequest
from reachbox.integrations.shell import FileRead, FileWrite, ShellCommand
from reachbox.sandbox.blocking import Runner, Stream
from reachbox.sandbox.request import MAX_ARGUMENT, ContainerOptions
from reachbox.sandbox.result import Result
from reachbox.units import GIB, MIB
from reachbox_guest.layout import HOME, WORK

MAX_OUTPUT = 4 * MIB
MAX_DOWNLOAD = GIB
_TIMED_OUT = 124  # as `timeout` exits
_OFFLOADED = ("large_tool_results", "conversation_history", "blobs")  # deepagents keeps these in the read-only root
_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.EINVAL: "invalid_path",
}


def _placed(path: str) -> str:
    return f"{HOME}/.deepagents{path}" if path.startswith("/") and path.split("/")[1] in _OFFLOADED else path


def _with_placed_path(method: Callable[..., Any]) -> Any:
    """A search with no path is of /work, and not of the whole system."""
    signature = inspect.signature(method)
    name = "path" if "path" in signature.parameters else "file_path"

    @functools.wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        path = bound.arguments.get(name)
        bound.arguments[name] = WORK if path is None else _placed(path)
        return method(*bound.args, **bound.kwargs)

    return call


class _PlacedPaths(BaseSandbox):
    ls, als = map(_with_placed_path, (BaseSandbox.ls, BaseSandbox.als))
    read, aread = map(_with_placed_path, (BaseSandbox.read, BaseSandbox.aread))
    edit, aedit = map(_with_placed_path, (BaseSandbox.edit, BaseSandbox.aedit))
    glob, aglob = map(_with_placed_path, (BaseSandbox.glob, BaseSandbox.aglob))
    grep, agrep = map(_with_placed_path, (BaseSandbox.grep, BaseSandbox.agrep))
    delete, adelete = map(_with_placed_path, (BaseSandbox.delete, BaseSandbox.adelete))


class ReachboxSandbox(_PlacedPaths):
    """A backend for ``create_deep_agent``: one session of ``runner``, which lasts until you close it.

    ``options`` are those of ``Runner.session``. Code that you run in its attribute ``session`` sees the agent's files.
    """

    def __init__(self, runner: Runner, *, idle_timeout: float = math.inf, **options: Unpack[ContainerOptions]) -> None:
        if inspect.iscoroutinefunction(runner.run) or not hasattr(runner, "session"):
            raise BadRequest(f"ReachboxSandbox takes a Runner, for an async agent too, not {type(runner).__name__}")
        self.session = runner.session(idle_timeout=idle_timeout, **options)
        self._id = f"reachbox-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        return self._id

    def close(self) -> None:
        """Destroys the container, with its files."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._execute(command, timeout, lambda _: None)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        streams: list[Stream] = []
        try:
            return await asyncio.to_thread(self._execute, command, timeout, streams.append)
        except asyncio.CancelledError:
            for stream in streams:
                stream.cancel()
            raise

    def _execute(self, command: str, timeout: float | None, on_start: Callable[[Stream], None]) -> ExecuteResponse:
        script = command.encode(errors="replace")
        words, stdin = ([command], b"") if len(script) < MAX_ARGUMENT else (['eval "$(cat)"'], script)
        with ShellCommand(["bash", "-c", *words], stdin=stdin, merge=True, limit=MAX_OUTPUT) as cell:
            try:
                cell.options["timeout"] = self.session._session.max_timeout if timeout == 0 else timeout
                on_start(stream := self.session.stream(cell.code, **cell.options))
                *_, result = stream
                outcome = cell.outcome(cast(Result, result))
            except (OSError, BadRequest) as error:
                return ExecuteResponse(f"reachbox: the command was not run: {error}", 1)
        if outcome.timed_out:
            seconds = cell.options["timeout"] or self.session._session.limits.timeout
            note = f"reachbox: the command timed out after {seconds:g} s, and was killed"
            return ExecuteResponse(f"{outcome.stdout}{outcome.stderr}\n{note}".lstrip(), _TIMED_OUT, outcome.truncated)
        return ExecuteResponse(outcome.stdout + outcome.stderr, outcome.exit_code, outcome.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = []
        for path, data in files:
            try:
                self._write(_absolute(path), data)
                responses.append(FileUploadResponse(path))
            except (OSError, BadRequest) as error:
                responses.append(FileUploadResponse(path, _named(error)))
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = []
        for path in paths:
            try:
                with FileRead(_placed(_absolute(path)), MAX_DOWNLOAD) as cell:
                    responses.append(
                        FileDownloadResponse(path, cell.contents(self.session.run(cell.code, **cell.options)))
                    )
            except OSError as error:
                responses.append(FileDownloadResponse(path, None, _named(error)))
        return responses

    def write(self, file_path: str, content: str) -> WriteResult:
        try:
            self._write(file_path, content.encode())
        except (OSError, BadRequest, UnicodeError) as error:
            is_outside = isinstance(error, OSError) and error.errno == errno.EROFS
            return WriteResult(error=f"Error: {error}." + f" Write under {WORK}, the working folder." * is_outside)
        return WriteResult(path=file_path)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    def _write(self, path: str, data: bytes) -> None:
        with FileWrite(_placed(path), data) as cell:
            cell.check(self.session.run(cell.code, **cell.options))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise OSError(errno.EINVAL, "the path must be absolute", path)
    return path


def _named(error: Exception) -> str:
    """By deepagents' word for it, if there is one."""
    return _ERRORS.get(getattr(error, "errno", 0), str(error))
