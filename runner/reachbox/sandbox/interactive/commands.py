"""An interactive session's commands. Each goes on until it ends or is killed, whether or not anybody reads it."""

import asyncio
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from reachbox.concurrency.tasks import Background
from reachbox.config.limits import Limits
from reachbox.errors import BadRequest, Busy, ReachboxError
from reachbox.sandbox.interactive.activity import Activity
from reachbox.sandbox.interactive.checks import Using, absolute, checked, limits_met, why_it_failed
from reachbox.sandbox.interactive.values import CommandEnded, CommandEvent, CommandInfo, CommandNotFound, CommandOutput
from reachbox.units import KIB, MIB
from reachbox_guest.interactive import protocol

KEPT = 256 * KIB  # of a command's output for each reader, or for the next one
MAX_READERS = 32
_DROPPED_A_SECOND = 16 * MIB  # a flood that nobody reads must not take the host's processor
_DROPPED = "[reachbox: {:,} bytes that nobody was reading are left out]\n"


class _OutputQueue:
    def __init__(self) -> None:
        self.pieces: deque[CommandOutput] = deque()
        self.cost = self.dropped = 0

    def add(self, piece: CommandOutput) -> None:
        self.pieces.append(piece)
        self.cost += protocol.cost(piece.data)

    def take(self) -> CommandOutput:
        if self.dropped:
            note, self.dropped = _DROPPED.format(self.dropped), 0
            return CommandOutput("stderr", note.encode())
        self.cost -= protocol.cost((piece := self.pieces.popleft()).data)
        return piece

    def trim(self) -> int:
        """Keeps the end. Returns the cost of what it has dropped now."""
        before = self.cost
        while self.cost > KEPT and len(self.pieces) > 1:
            data = self.pieces.popleft().data
            self.cost, self.dropped = self.cost - protocol.cost(data), self.dropped + len(data)
        return before - self.cost


class _RunningCommand:
    def __init__(self, info: CommandInfo, activity: Activity, has_input: bool) -> None:
        self.info, self.activity, self.has_input = info, activity, has_input
        self.queues: list[_OutputQueue] = []  # one for each reader
        self.unread = _OutputQueue()  # while it has none
        self.outcome: CommandEnded | ReachboxError | None = None
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await self._changed.wait()

    async def relay(self, limits: Limits) -> None:
        try:
            while piece := await self.activity.read():
                output = CommandOutput("stdout" if piece[0] == protocol.STDOUT else "stderr", piece[1])
                for queue in self.queues or [self.unread]:
                    queue.add(output)
                self.notify()
                if dropped := self.unread.trim():
                    await asyncio.sleep(dropped / _DROPPED_A_SECOND)
                await self.until(lambda: self.activity.is_over or all(each.cost <= KEPT for each in self.queues))
            end = await self.activity.ended()
            number = end.exit_code - 128 if end.signalled else None
            self.outcome = CommandEnded(end.exit_code, number, limits_met(end, limits))
        except ReachboxError as error:
            self.outcome = error
        self.notify()


class CommandReader:
    """A command's output, and last its ``CommandEnded``. A reader that falls behind holds the command up."""

    def __init__(self, command: _RunningCommand) -> None:
        if len(command.queues) >= MAX_READERS:
            raise Busy(f"busy: the command {command.info.pid} has {MAX_READERS} readers already; close one")
        self.info, self._command = command.info, command
        self._queue, command.unread = command.unread, _OutputQueue()
        self._closed = False
        command.queues.append(self._queue)

    def __aiter__(self) -> "CommandReader":
        return self

    async def __anext__(self) -> CommandEvent:
        command, queue = self._command, self._queue
        await command.until(lambda: self._closed or queue.pieces or command.outcome)
        if self._closed:
            raise StopAsyncIteration
        if queue.pieces:
            command.notify()
            return queue.take()
        self.close()
        if isinstance(command.outcome, CommandEnded):
            return command.outcome
        assert command.outcome
        raise type(command.outcome)(*command.outcome.args)

    def close(self) -> None:
        """Stops reading. The command goes on, and the end of what nobody has read is kept for the next reader."""
        if not self._closed:
            self._closed = True
            self._command.queues.remove(self._queue)
            if not self._command.queues:
                self._command.unread = self._queue
            self._command.notify()


class SessionCommands:
    """A method that takes a pid raises ``CommandNotFound`` unless that command is running."""

    def __init__(self, using: Using, check_open: Callable[[], None], tasks: Background) -> None:
        self._using, self._check_open, self._tasks = using, check_open, tasks
        self._running: dict[int, _RunningCommand] = {}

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
        request = checked(args=args, env=env)
        if not checked(args=[cmd]).args[0]:
            raise BadRequest("a command needs the name of a program")
        asked = {"cmd": cmd, "args": request.args, "env": request.env, "cwd": absolute(cwd or "~"), "stdin": stdin}
        async with self._using("") as dispatcher:
            activity, limits = await dispatcher.open(asked), dispatcher.container.limits
        try:
            if report := await activity.report():
                report.check()
            if activity.pid is None:
                raise why_it_failed(await activity.ended(), limits, cmd)
        except BaseException:
            activity.abandon(signal.SIGKILL)
            raise
        command = _RunningCommand(CommandInfo(activity.pid, cmd, request.args, request.env, cwd, tag), activity, stdin)
        if not activity.is_over:
            self._running[command.info.pid], activity.when_over = command, lambda: self._forget(command)
        self._tasks.start(command.relay(limits))
        return CommandReader(command)

    def connect(self, pid: int) -> CommandReader:
        return CommandReader(self._find(pid))

    def listed(self) -> list[CommandInfo]:
        self._check_open()
        return [command.info for command in self._running.values()]

    async def send_stdin(self, pid: int, data: bytes) -> None:
        """Returns once the pipe has taken it. ``BadRequest`` if the command has no input, or that is closed."""
        command = self._find(pid)
        if not command.has_input:
            raise BadRequest(f"the command {pid} was started without standard input, or that has been closed")
        if data and not await command.activity.write(data):
            raise BadRequest(f"the command {pid} takes no more input: it has ended, or closed its standard input")

    async def close_stdin(self, pid: int) -> None:
        command = self._find(pid)
        if command.has_input:
            command.has_input = False
            await command.activity.end_input()

    async def signal(self, pid: int, number: int = signal.SIGKILL) -> None:
        """To it and its children. After SIGKILL it returns when the command has ended."""
        if not 0 < number <= 64:
            raise BadRequest(f"a signal's number must be from 1 to 64, not {number!r}")
        activity = self._find(pid).activity
        activity.signal(number)
        if number == signal.SIGKILL:
            await activity.ended()

    def _find(self, pid: int) -> _RunningCommand:
        self._check_open()
        if pid not in self._running:
            raise CommandNotFound(f"no command with the pid {pid} is running")
        return self._running[pid]

    def _forget(self, command: _RunningCommand) -> None:
        self._running.pop(command.info.pid, None)
        command.notify()
