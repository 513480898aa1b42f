"""A command or a file operation: a child of the supervisor with pipes, which holds nothing else of the supervisor's."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import contextlib
import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from reachbox_guest import script
from reachbox_guest.channel import Channel
from reachbox_guest.connections import Handlers
from reachbox_guest.interactive import processes, protocol
from reachbox_guest.interactive.activity import NEVER, GuestActivity, status_of
from reachbox_guest.interactive.user import user_variables, valid_text
from reachbox_guest.supervisor import ScriptProcess

_PIPE_BYTES = 2**20  # the most that a pipe can be grown to hold
_SECONDS_TO_FOLLOW = 0.5  # for the output of processes that outlive it, as `tee` does after `exec > >(tee log)`


class Program(GuestActivity):
    def __init__(
        self, channel: Channel, number: int, work: Callable[[], object], stdin: bool, left_open: set[int]
    ) -> None:
        """What ``work`` returns or raises is the report. ``left_open`` gets the pipes that outlast the program."""
        super().__init__(channel, number)
        with contextlib.ExitStack() as failed, contextlib.ExitStack() as childs:
            report, their_report = _socket.socketpair()
            failed.callback(report.close)
            childs.callback(their_report.close)
            (out, their_out), (err, their_err) = _pipe(failed, childs), _pipe(failed, childs)
            their_input, self._input = _pipe(childs, failed) if stdin else (0, -1)
            if not (pid := os.fork()):
                _do(work, their_input, their_report.fileno(), their_out, their_err)
            failed.pop_all()
        self.process, self._left_open = ScriptProcess(pid, report), left_open
        self._open = {report.fileno(): protocol.REPORT, out: protocol.STDOUT, err: protocol.STDERR}
        self._pipes, self._pending = (out, err), b""
        for descriptor in (*self._open, *[self._input] * stdin):
            os.set_blocking(descriptor, False)
        self.tell(protocol.STARTED, {"pid": pid})

    def handle(self, kind: int, payload: bytes) -> None:
        if kind == protocol.SIGNAL:
            processes.signal_family(self.process.pid, int(payload))
        elif kind == protocol.INPUT and payload and self._input >= 0:
            self._pending = payload
        elif kind == protocol.INPUT:
            self._close_input()
            self.tell(protocol.TAKEN, b"closed" * bool(payload))
        super().handle(kind, payload)

    def watch(self, readers: Handlers, writers: Handlers) -> None:
        for descriptor, kind in self._open.items():
            if kind == protocol.REPORT or not self.backlog:
                readers[descriptor] = partial(self._relay, descriptor)
        if self._pending:
            writers[self._input] = self._write

    def outcome(self, now: float, frozen: bool) -> dict[str, object] | None:
        if self.process.status is None:
            return None
        if self.due == NEVER or frozen:
            self.due = now + _SECONDS_TO_FOLLOW
        if self._open and now < self.due:
            return None
        for descriptor in [*self._open]:
            self._relay(descriptor, _PIPE_BYTES)
        for descriptor in self._pipes:  # closing one that a daemon still writes to would kill that
            self._left_open.add(descriptor) if descriptor in self._open else os.close(descriptor)
        self.process.control.close()
        self._close_input()
        return status_of(self.process)

    def _relay(self, descriptor: int, most: int = 2**16) -> None:
        try:
            data = os.read(descriptor, most)
        except BlockingIOError:
            return
        if (kind := self._open[descriptor]) == protocol.REPORT:
            self.tell(kind, data)
        elif data:
            self.output(kind, data)
        if not data:
            del self._open[descriptor]

    def _write(self) -> None:
        try:
            self._pending = self._pending[os.write(self._input, self._pending) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._pending = b""
            self.tell(protocol.TAKEN, b"closed")
            return
        if not self._pending:
            self.tell(protocol.TAKEN)

    def _close_input(self) -> None:
        if self._input >= 0:
            os.close(self._input)
            self._input, self._pending = -1, b""


def become_command(asked: dict[str, Any], variables: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and `yes | head` needs them
    os.chdir(asked["cwd"])
    variables = {**os.environ, **user_variables(asked["cwd"]), **variables, **asked["env"]}
    try:
        os.execvpe(asked["cmd"], [asked["cmd"], *asked["args"]], variables)
    except OSError as error:
        raise OSError(error.errno, error.strerror, asked["cmd"]) from None


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _do(work: Callable[[], object], stdin: int, report: int, stdout: int, stderr: int) -> NoReturn:
    try:
        os.dup2(stdin, 0)
        script.shed_supervisor(report, stdout, stderr)
        try:
            said = {"value": work()}
        except OSError as error:
            path = error.filename if isinstance(error.filename, str) else None
            said = {
                "errno": error.errno or 0,
                "reason": error.strerror or str(error),
                "path": path and valid_text(path),
            }
        except Exception as error:
            said = {"errno": 0, "reason": valid_text(repr(error))}
        with open(script.CONTROL, "wb") as file:
            file.write(json.dumps(said).encode())
        os._exit(0)
    finally:
        os._exit(1)  # never return into the supervisor's code
