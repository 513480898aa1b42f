"""Commands and files in a session, by any path of its container. Each is one cell, of a session that blocks or not."""

import errno
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from reachbox.integrations import guest
from reachbox.integrations.guest.messages import pack
from reachbox.integrations.inbox import MessageInbox
from reachbox.sandbox.request import CellOptions
from reachbox.sandbox.result import Result, Status

_KILLED = 137  # as a shell reports it


@dataclass(frozen=True)
class CommandOutcome:
    exit_code: int
    stdout: str
    stderr: str  # ends with what Reachbox has to say, such as that memory ran out
    truncated: bool
    timed_out: bool


class ShellCell:
    """Run it as ``session.run(cell.code, **cell.options)``, inside ``with``."""

    code = guest.START

    def __init__(self, action: str, options: Mapping[str, object], pieces: Sequence[bytes], limit: int) -> None:
        self._inbox = MessageInbox(self._take, limit)
        self._report: tuple[dict[str, Any], list[bytes]] | None = None
        self.options: CellOptions = {"stdin": pack([action, options], pieces), "on_call": self._inbox}
        self.options |= guest.program("messages", "shell")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._inbox.close()

    async def _take(self, head: object, pieces: list[bytes]) -> bytes:
        if isinstance(head, dict):
            self._report = head, pieces
        return b""

    def _reported(self, result: Result, name: str) -> tuple[dict[str, Any], list[bytes]]:
        """Raises the OSError that it met."""
        if not self._report:
            number = {Status.TIMEOUT: errno.ETIMEDOUT, Status.OUT_OF_MEMORY: errno.ENOMEM}.get(result.status, errno.EIO)
            raise OSError(number, f"{os.strerror(number)} {result.stderr[-500:]}".strip(), name)
        if "errno" in (head := self._report[0]):
            number = head["errno"] if type(head["errno"]) is int and head["errno"] in errno.errorcode else errno.EIO
            raise OSError(number, os.strerror(number), name)
        return self._report


class FileRead(ShellCell):
    def __init__(self, path: str, limit: int) -> None:
        super().__init__("read", {"path": path, "limit": limit}, (), limit)
        self._path = path

    def contents(self, result: Result) -> bytes:
        """Raises OSError, which is ``EFBIG`` for a file that is over the limit."""
        return b"".join(self._reported(result, self._path)[1])


class FileWrite(ShellCell):
    """It makes the folders that are missing."""

    def __init__(self, path: str, data: bytes) -> None:
        super().__init__("write", {"path": path}, [data], 0)
        self._path = path

    def check(self, result: Result) -> None:
        """Raises OSError."""
        self._reported(result, self._path)


class ShellCommand(ShellCell):
    """Its time is the cell's. When that is up, it is killed with all that it started."""

    def __init__(
        self,
        words: Sequence[str],
        *,
        limit: int,
        stdin: bytes = b"",
        cwd: str = "",
        env: Mapping[str, str] | None = None,
        merge: bool = False,
    ) -> None:
        """Each stream keeps ``limit`` bytes, from its start and its end. With ``merge``, both are standard output."""
        options = {"words": [*words], "cwd": cwd, "env": {**(env or {})}, "merge": merge, "limit": limit}
        super().__init__("run", options, [stdin], 2 * limit)
        self._program, self._cwd = words[0], cwd

    def outcome(self, result: Result) -> CommandOutcome:
        """Raises OSError if it could not be started."""
        notes, timed_out = "".join(f"reachbox: {note}\n" for note in _notes(result)), result.status == Status.TIMEOUT
        if not self._report:
            return CommandOutcome(result.exit_code or _KILLED, "", result.stderr + notes, False, timed_out)
        is_of_cwd = self._cwd and self._report[0].get("name") not in (None, self._program)
        match self._reported(result, self._cwd if is_of_cwd else self._program):
            case {"exit_code": int(code), "dropped": [int(lost_out), int(lost_err)]}, [out, out_end, err, err_end]:
                stdout, stderr = _text(out, lost_out, out_end), _text(err, lost_err, err_end)
                return CommandOutcome(code, stdout, stderr + notes, bool(lost_out or lost_err), timed_out)
        raise OSError(errno.EBADMSG, os.strerror(errno.EBADMSG), self._program)


def _text(start: bytes, dropped: int, end: bytes) -> str:
    marker = f"\n[reachbox: {dropped:,} bytes were left out here]\n".encode() if dropped else b""
    return (start + marker + end).decode(errors="replace")


def _notes(result: Result) -> list[str]:
    notes = [*result.package_notes]
    if "memory" in result.limits_hit:
        notes.append("a process was killed, because the sandbox reached its memory limit")
    if "pids" in result.limits_hit:
        notes.append("a process could not start, because the sandbox reached its limit on processes")
    if not result.state_kept:
        notes.append("every process in the sandbox was stopped, so output may be missing")
    return notes
