"""Commands and files in a session, by any path of its container. Each is one cell, of a session that blocks or not."""

import errno
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from reachbox.integrations import guest
from reachbox.integrations.guest.messages import pack
from reachbox.integrations.inbox import MessageInbox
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

    def __init__(self, steps: Sequence[tuple[str, bytes, Mapping[str, object]]], limit: int) -> None:
        """Each step is an action, the bytes that it is given, and its options."""
        self._inbox, self._count = MessageInbox(self._take, limit), len(steps)
        self._reports: list[dict[str, Any]] = []
        self._pieces: list[bytes] = []
        message = pack([[action, len(data), options] for action, data, options in steps])
        stdin = b"".join([message, *(data for _, data, _ in steps)])
        self.options = guest.program("messages", "shell") | {"stdin": stdin, "on_call": self._inbox}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._inbox.close()

    async def _take(self, head: Any, pieces: list[bytes]) -> bytes:
        is_whole = isinstance(head, list) and len(head) == self._count <= len(pieces)
        if is_whole and all(isinstance(report, dict) for report in head):
            self._reports, self._pieces = head, pieces
        return b""

    def _error(self, result: Result, step: int, name: str) -> OSError | None:
        if not self._reports:
            number = {Status.TIMEOUT: errno.ETIMEDOUT, Status.OUT_OF_MEMORY: errno.ENOMEM}.get(result.status, errno.EIO)
            return OSError(number, f"{os.strerror(number)} {result.stderr[-500:]}".strip(), name)
        if "errno" not in (report := self._reports[step]):
            return None
        number = report["errno"] if type(report["errno"]) is int and report["errno"] in errno.errorcode else errno.EIO
        return OSError(number, os.strerror(number), name)


class FileReads(ShellCell):
    def __init__(self, paths: Sequence[str], limit: int) -> None:
        """``limit`` is for each file, and for all together."""
        super().__init__([("read", b"", {"path": path, "limit": limit}) for path in paths], limit)
        self._paths = paths

    def contents(self, result: Result) -> list[bytes | OSError]:
        """The error of a file that is over the limit is ``EFBIG``."""
        return [self._error(result, step, path) or self._pieces[step] for step, path in enumerate(self._paths)]


class FileWrites(ShellCell):
    """It makes the folders that are missing."""

    def __init__(self, files: Sequence[tuple[str, bytes]]) -> None:
        super().__init__([("write", data, {"path": path, "size": len(data)}) for path, data in files], 0)
        self._paths = [path for path, _ in files]

    def errors(self, result: Result) -> list[OSError | None]:
        return [self._error(result, step, path) for step, path in enumerate(self._paths)]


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
        super().__init__([("run", stdin, options)], 2 * limit)
        self._program, self._cwd = words[0], cwd

    def outcome(self, result: Result) -> CommandOutcome:
        """Raises OSError if it could not be started."""
        notes, timed_out = "".join(f"reachbox: {note}\n" for note in _notes(result)), result.status == Status.TIMEOUT
        if not self._reports:
            return CommandOutcome(result.exit_code or _KILLED, "", result.stderr + notes, False, timed_out)
        is_of_cwd = self._cwd and self._reports[0].get("name") not in (None, self._program)
        if error := self._error(result, 0, self._cwd if is_of_cwd else self._program):
            raise error
        match self._reports[0], self._pieces:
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
