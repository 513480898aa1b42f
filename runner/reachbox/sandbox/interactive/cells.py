"""One context, and the way of a cell through it."""

import asyncio
import codecs
import signal
from collections.abc import AsyncGenerator, Mapping

import msgspec

from reachbox.config.limits import Limits
from reachbox.sandbox.interactive.activity import Activity, ActivityEnd
from reachbox.sandbox.interactive.checks import limits_met
from reachbox.sandbox.interactive.dispatcher import ActivityDispatcher
from reachbox.sandbox.interactive.values import CellError, CellEvent, CellResult, CellStarted, CodeContext
from reachbox.sandbox.result import Output
from reachbox_guest.interactive import protocol

_RESTARTED = "this context's interpreter had ended, so the variables of its earlier cells are gone"
_EVENTS: dict[int, type[CellResult | CellError]] = {protocol.RESULT: CellResult, protocol.ERROR: CellError}


class ContextState:
    def __init__(self, context: CodeContext, count: int = 0) -> None:
        self.context, self.count = context, count
        self.turn = asyncio.Lock()  # held until a cell has ended, even if its caller has left
        self.pid: int | None = None  # of its interpreter, as far as its caller has been told
        self.cell: Activity | None = None
        self.has_code = False  # of that cell
        self.stopped: Activity | None = None  # the cell that a restart or a removal cut short
        self.note = ""  # for its next cell

    async def open_cell(
        self,
        dispatcher: ActivityDispatcher,
        code: str | None,
        env: Mapping[str, str] | None = None,
        *,
        save: str | None = None,
        load: str | None = None,
    ) -> Activity:
        """The caller has the turn. With no code, the interpreter only starts, or is saved to a file."""
        context = vars(self.context) | {"env": env or {}, "save": save, "load": load}
        run: dict[str, object] = {
            "lang": "python",
            "args": [],
            "hints": None,
            "memory": dispatcher.container.limits.memory,
        }
        if self.cell:  # one with no code may have been given up, and so have left its turn early
            await self.cell.ended()
            self.pid = self.pid or (self.cell.pid if self.count else None)
        self.cell, self.has_code = await dispatcher.open(run | {"cell": code, "context": context}), code is not None
        return self.cell

    async def events(self, cell: Activity, limits: Limits, counts: bool = True) -> AsyncGenerator[CellEvent]:
        """The cell is interrupted if this is closed early."""
        try:
            had_cells, self.count = self.count > 0, self.count + counts
            if (pid := await cell.started()) and self.pid not in (None, pid):
                self.note, self.count = _RESTARTED if had_cells else self.note, int(counts)
            self.pid = pid or self.pid
            yield CellStarted(self.count)
            if self.note and counts:
                note, self.note = self.note, ""
                yield _notice(note)
            failed = False
            async for event in _decoded(cell):
                failed |= isinstance(event, CellError)
                yield event
            end = await cell.ended()
            if pid and not end.state_kept and self.pid == pid:
                self.pid, self.count = None, 0
            if event := self._last_event(cell, end, limits_met(end, limits), failed):  # type: ignore[assignment]
                yield event
        finally:
            cell.abandon(signal.SIGINT)

    def _last_event(self, cell: Activity, end: ActivityEnd, limit: str, failed: bool) -> CellEvent | None:
        if cell.pid is None:
            return CellError(
                "ContextNotStarted", f"its interpreter could not start: {limit or 'too many files are open'}"
            )
        if end.state_kept:
            if end.exit_code and not failed:
                return CellError("KeyboardInterrupt", "")
            return _notice(limit) if limit else None
        if cell is self.stopped:
            return CellError("ContextRestarted", "the context was restarted or removed while this cell ran")
        how = f"was killed by signal {end.exit_code - 128}" if end.signalled else f"exited with code {end.exit_code}"
        text = f"{limit or f'the interpreter {how}'}; this context's variables are gone, and the files are kept"
        return CellError("MemoryError" if limit and end.oom_kills else "InterpreterEnded", text, text)


async def _decoded(cell: Activity) -> AsyncGenerator[CellEvent]:
    unfinished = {protocol.STDOUT: b"", protocol.STDERR: b""}  # of a character

    def output(kind: int, payload: bytes) -> Output:
        data = unfinished[kind] + payload
        text, used = codecs.utf_8_decode(data, "replace", not payload)
        unfinished[kind] = data[used:]
        return Output("stdout" if kind == protocol.STDOUT else "stderr", text, data[:used])

    while piece := await cell.read():
        if piece[0] in _EVENTS:
            yield _parsed(*piece)
        elif (text := output(*piece)).text:
            yield text
    for kind in unfinished:
        if (text := output(kind, b"")).text:
            yield text


def _parsed(kind: int, payload: bytes) -> CellEvent:
    """Any process in the container can send one, so a bad one is the code's doing."""
    try:
        return msgspec.json.decode(payload, type=_EVENTS[kind])
    except (ValueError, RecursionError):
        return _notice("a malformed result is left out")


def _notice(text: str) -> Output:
    return Output("stderr", line := f"reachbox: {text}\n", line.encode())
