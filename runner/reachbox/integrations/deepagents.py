"""A deepagents backend. Its file tools and its commands work in one session, and so see one folder."""

import asyncio
import errno
import functools
import inspect
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar, Unpack, cast

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse, WriteResult
from deepagents.backends.sandbox import BaseSandbox

from reachbox.errors import BadRequest
from reachbox.integrations.shell import FileReads, FileWrites, ShellCommand
from reachbox.sandbox.blocking import Runner, Stream
from reachbox.sandbox.request import MAX_ARGUMENT, ContainerOptions
from reachbox.sandbox.result import Result
from reachbox.units import GIB, MIB
from reachbox_guest.layout import HOME, WORK

T = TypeVar("T")

MAX_OUTPUT = 4 * MIB
MAX_DOWNLOAD = GIB
_BATCH_FILES, _BATCH_BYTES = 500, 8 * MIB
_RELATIVE = OSError(errno.EINVAL, "the path must be absolute")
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
        started: Future[Stream] = Future()
        try:
            return await asyncio.to_thread(self._execute, command, timeout, started.set_result)
        except asyncio.CancelledError:
            started.add_done_callback(lambda _: started.result().cancel())
            raise

    def _execute(self, command: str, timeout: float | None, on_start: Callable[[Stream], None]) -> ExecuteResponse:
        script = command.encode(errors="replace")
        words, stdin = ([command], b"") if len(script) < MAX_ARGUMENT else (['eval "$(cat)"'], script)
        with ShellCommand(["bash", "-c", *words], stdin=stdin, merge=True, limit=MAX_OUTPUT) as cell:
            try:
                cell.options["timeout"] = self.session.max_timeout if timeout == 0 else timeout
                on_start(stream := self.session.stream(cell.code, **cell.options))
                *_, result = stream
                outcome = cell.outcome(cast(Result, result))
            except (OSError, BadRequest) as error:
                return ExecuteResponse(f"reachbox: the command was not run: {error}", 1)
        if outcome.timed_out:
            seconds = cell.options["timeout"] or self.session.limits.timeout
            note = f"reachbox: the command timed out after {seconds:g} s, and was killed"
            return ExecuteResponse(f"{outcome.stdout}{outcome.stderr}\n{note}".lstrip(), _TIMED_OUT, outcome.truncated)
        return ExecuteResponse(outcome.stdout + outcome.stderr, outcome.exit_code, outcome.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        wanted = [(_placed(path), data) for path, data in files if path.startswith("/")]
        errors = (error for batch in _batches(wanted, lambda file: len(file[1])) for error in self._write(batch))
        return [
            FileUploadResponse(path, _named(next(errors) if path.startswith("/") else _RELATIVE)) for path, _ in files
        ]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        wanted = [_placed(path) for path in paths if path.startswith("/")]
        contents = (data for batch in _batches(wanted, lambda _: 0) for data in self._read(batch))
        found = ((path, next(contents) if path.startswith("/") else _RELATIVE) for path in paths)
        return [
            FileDownloadResponse(path, data)
            if isinstance(data, bytes)
            else FileDownloadResponse(path, None, _named(data))
            for path, data in found
        ]

    def write(self, file_path: str, content: str) -> WriteResult:
        [error] = self._write([(_placed(file_path), content.encode())])
        if not error:
            return WriteResult(path=file_path)
        is_outside = isinstance(error, OSError) and error.errno == errno.EROFS
        return WriteResult(error=f"Error: {error}." + f" Write under {WORK}, the working folder." * is_outside)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    def _read(self, paths: list[str]) -> list[bytes | OSError]:
        with FileReads(paths, MAX_DOWNLOAD) as cell:
            return cell.contents(self.session.run(cell.code, **cell.options))

    def _write(self, files: list[tuple[str, bytes]]) -> Sequence[Exception | None]:
        with FileWrites(files) as cell:
            try:
                return cell.errors(self.session.run(cell.code, **cell.options))
            except BadRequest as error:  # they do not fit in its memory
                return [error] * len(files)


def _batches(items: Sequence[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Each is one cell, after which the session looks through all of /work."""
    batch: list[T] = []
    size = 0
    for item in items:
        if batch and (len(batch) == _BATCH_FILES or size + size_of(item) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += size_of(item)
    if batch:
        yield batch


def _named(error: Exception | None) -> str | None:
    """By deepagents' word for it, if there is one."""
    return _ERRORS.get(getattr(error, "errno", 0), str(error)) if error else None
