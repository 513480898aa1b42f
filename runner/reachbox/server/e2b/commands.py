"""The service ``process.Process``."""

import contextlib
import signal
from typing import Any, Literal

import msgspec

from reachbox.errors import BadRequest
from reachbox.sandbox.interactive import CommandEvent, CommandInfo, CommandOutput
from reachbox.server.e2b import connect
from reachbox.server.e2b.envelopes import STREAM_TYPE, enveloped, messages_in
from reachbox.server.e2b.exchange import HttpExchange, parsed
from reachbox.tools.e2b.errors import NotOffered
from reachbox.tools.e2b.inside import commands
from reachbox.tools.e2b.inside.access import SandboxAccess
from reachbox.units import MIB

MAX_STREAMED = 2 * MIB  # of one message among many, which takes none of the room for bodies


class ProgramBody(msgspec.Struct, forbid_unknown_fields=True):
    cmd: str
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str | None = None


class StartBody(msgspec.Struct, forbid_unknown_fields=True):
    process: ProgramBody
    pty: Any = None
    tag: str | None = None
    stdin: bool = True  # the oldest SDKs do not say


class SelectorBody(msgspec.Struct, forbid_unknown_fields=True):
    pid: int = 0
    tag: str | None = None


class InputBody(msgspec.Struct, forbid_unknown_fields=True):
    stdin: bytes = b""
    pty: Any = None

    @property
    def data(self) -> bytes:
        if self.pty is not None:
            raise no_terminals()
        return self.stdin


class ProcessBody(msgspec.Struct, forbid_unknown_fields=True):
    process: SelectorBody = msgspec.field(default_factory=SelectorBody)
    input: InputBody = msgspec.field(default_factory=InputBody)
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL"] = "SIGNAL_SIGKILL"

    @property
    def which(self) -> commands.Selector:
        return self.process.tag or self.process.pid


class StreamedInputBody(msgspec.Struct, forbid_unknown_fields=True):
    start: ProcessBody | None = None
    data: ProcessBody | None = None
    keepalive: Any = None


def no_terminals() -> NotOffered:
    return NotOffered("terminals (pty)", "use commands.run with stdin=True")


async def start(exchange: HttpExchange, access: SandboxAccess) -> None:
    body = await connect.only_message(exchange, StartBody)
    if body.pty is not None:
        raise no_terminals()

    async def produce(emit: connect.Emit) -> None:
        program, timeout = body.process, connect.timeout_of(exchange)
        options: Any = {"envs": program.envs, "cwd": program.cwd or None, "stdin": body.stdin, "tag": body.tag}
        await _follow(await commands.start(access, [program.cmd, *program.args], timeout=timeout, **options), emit)

    await connect.stream(exchange, produce, {"event": {"keepalive": {}}})


async def reconnect(exchange: HttpExchange, access: SandboxAccess) -> None:
    body = await connect.only_message(exchange, ProcessBody)

    async def produce(emit: connect.Emit) -> None:
        await _follow(await commands.connect(access, body.which), emit)

    await connect.stream(exchange, produce, {"event": {"keepalive": {}}})


async def listed(exchange: HttpExchange, access: SandboxAccess) -> None:
    await exchange.body()
    await exchange.answer({"processes": [*map(_described, await commands.listed(access))]})


async def send_input(exchange: HttpExchange, access: SandboxAccess) -> None:
    body = await exchange.json(ProcessBody)
    await exchange.while_connected(commands.send_stdin(access, body.which, body.input.data))
    await exchange.answer({})


async def stream_input(exchange: HttpExchange, access: SandboxAccess) -> None:
    which = None
    async for message in messages_in(exchange.chunks(), MAX_STREAMED):
        body = parsed(message, StreamedInputBody)
        which = body.start.which if body.start else which
        if which is None:
            raise BadRequest("the first message must name the process")
        await commands.send_stdin(access, which, body.data.input.data if body.data else b"")
    exchange.streams(STREAM_TYPE)
    await exchange.write(enveloped({}))
    await connect.end(exchange, None)


async def close_stdin(exchange: HttpExchange, access: SandboxAccess) -> None:
    await commands.close_stdin(access, (await exchange.json(ProcessBody)).which)
    await exchange.answer({})


async def send_signal(exchange: HttpExchange, access: SandboxAccess) -> None:
    body = await exchange.json(ProcessBody)
    await commands.send_signal(access, body.which, 15 if body.signal == "SIGNAL_SIGTERM" else 9)
    await exchange.answer({})


async def resize(exchange: HttpExchange, access: SandboxAccess) -> None:
    raise no_terminals()


async def _follow(command: commands.FollowedCommand, emit: connect.Emit) -> None:
    with contextlib.closing(command):
        await emit({"event": {"start": {"pid": command.reader.info.pid}}})
        async with contextlib.aclosing(command.events()) as events:
            async for event in events:
                await emit({"event": _event(event)})


def _event(event: CommandEvent) -> dict[str, Any]:
    if isinstance(event, CommandOutput):
        return {"data": {event.stream: event.data}}
    if event.signal is None:
        end = {"exitCode": event.exit_code, "exited": True, "status": f"exit status {event.exit_code}"}
    else:
        name = signal.strsignal(event.signal) if event.signal in signal.valid_signals() else None
        end = {"exitCode": -1, "exited": False, "status": f"signal: {(name or str(event.signal)).lower()}"}
    return {"end": end | ({"error": end["status"]} if end["exitCode"] else {})}


def _described(info: CommandInfo) -> dict[str, Any]:
    config = {"cmd": info.cmd, "args": info.args, "envs": dict(info.env)} | ({"cwd": info.cwd} if info.cwd else {})
    return {"pid": info.pid, "config": config} | ({"tag": info.tag} if info.tag else {})
