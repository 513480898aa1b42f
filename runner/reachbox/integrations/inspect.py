"""An Inspect sandbox, ``Task(..., sandbox="reachbox")``. Inspect loads this module by an entry point."""

import asyncio
import errno
import math
from typing import Any, Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from reachbox.errors import BadRequest, Busy, ContainerLost, SessionEnded, Unavailable
from reachbox.integrations.inspect_config import ReachboxConfig, SampleSessions, config_of, runner_options
from reachbox.integrations.shell import FileReads, FileWrites, ShellCell, ShellCommand
from reachbox.sandbox.result import Result
from reachbox.sandbox.session import AsyncSession
from reachbox_guest.layout import UID, USER

__all__ = ["ReachboxConfig", "ReachboxEnvironment"]

_NOT_FOUND, _NOT_RUN = 127, 126  # as a shell exits
_sessions: dict[object, SampleSessions] = {}


def _key(config: SandboxEnvironmentConfigType | None) -> object:
    return asyncio.get_running_loop(), *runner_options(config_of(config)).items()


@sandboxenv(name="reachbox")
class ReachboxEnvironment(SandboxEnvironment):
    """One sample's sandbox: a session of its own, whose working folder is /work."""

    def __init__(self, session: AsyncSession) -> None:
        super().__init__()
        self.session = session

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        if (key := _key(config)) not in _sessions:
            _sessions[key] = SampleSessions(config_of(config))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        await cls.task_init(task_name, config)  # a sample may have a configuration of its own
        return {"default": cls(await _sessions[_key(config)].open(config_of(config)))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await _sessions[_key(config)].release(environment.as_type(ReachboxEnvironment).session)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        if sessions := _sessions.pop(_key(config), None):
            await sessions.close()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> ReachboxConfig:
        return ReachboxConfig(**config)

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _check_user(user)
        if not cmd:
            raise BadRequest("cmd must name a program")
        seconds = min(timeout or math.inf, self.session.max_timeout)
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        command = ShellCommand(cmd, stdin=_bytes(input or b""), cwd=cwd or "", env=env, limit=limit)
        result = await self._run(command, seconds)
        try:
            outcome = command.outcome(result)
        except PermissionError:
            raise
        except OSError as error:
            code = _NOT_FOUND if error.errno == errno.ENOENT else _NOT_RUN
            return ExecResult(False, code, "", f"{error.filename}: {error.strerror}\n")
        if outcome.timed_out:
            message = f"the command timed out after {seconds:g} s, and was killed"
            raise SandboxTimeoutError(message, outcome.stdout + outcome.stderr, reason="command")
        if outcome.truncated:
            limit_text = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit_text, outcome.stdout + outcome.stderr)
        return ExecResult(outcome.exit_code == 0, outcome.exit_code, outcome.stdout, outcome.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _check_user(user)
        write = FileWrites([(file, _bytes(contents))])
        [error] = write.errors(await self._run(write))
        if error and error.errno == errno.EROFS:  # Inspect shows a model only the errors that it knows
            raise PermissionError(errno.EROFS, f"{error.strerror}; write under /work or /tmp", file)
        if error:
            raise error

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        _check_user(user)
        read = FileReads([file], SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        [data] = read.contents(await self._run(read))
        if isinstance(data, OSError):
            if data.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
            raise data
        return data.decode() if text else data

    async def _run(self, cell: ShellCell, timeout: float | None = None) -> Result:
        cell.options["timeout"] = timeout or self.session.max_timeout
        with cell:
            try:
                return await self.session.run(cell.code, **cell.options)
            except (Busy, ContainerLost, SessionEnded, Unavailable) as error:
                raise SandboxUnavailableError(str(error)) from error


def _check_user(user: str | None) -> None:
    if user not in (None, USER, str(UID)):
        raise SandboxUserUnsupportedError(f"a Reachbox container has one user, {USER}, so nothing can run as {user!r}")


def _bytes(given: str | bytes) -> bytes:
    return given.encode() if isinstance(given, str) else given
