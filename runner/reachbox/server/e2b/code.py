"""The code interpreter's routes: cells, whose events are lines of JSON, and contexts."""

import json
import time
from typing import Any

import msgspec

from reachbox.sandbox.interactive import CHART, COLUMNS, CellError, CellEvent, CellResult, CellStarted, CodeContext
from reachbox.server.e2b.exchange import HttpExchange
from reachbox.tools.e2b.inside import code
from reachbox.tools.e2b.inside.access import SandboxAccess

_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    COLUMNS: "data",
    CHART: "chart",
}


class CellBody(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


class ContextBody(msgspec.Struct, forbid_unknown_fields=True):
    language: str | None = None
    cwd: str | None = None


async def execute(exchange: HttpExchange, access: SandboxAccess) -> None:
    """The SDK keeps the cell's timeout, and hangs up when it is reached."""

    async def emit(event: CellEvent) -> None:
        await exchange.write(json.dumps(_line(event)).encode() + b"\n")  # in ASCII: the SDK also splits at U+2028

    body = await exchange.json(CellBody)
    exchange.streams("application/x-ndjson")
    exchange.patience = access.lifecycle.stall_s
    await exchange.while_connected(
        code.run_code(access, body.code, emit, context=body.context_id, language=body.language, envs=body.env_vars)
    )
    await exchange.write(b"", last=True)


async def list_contexts(exchange: HttpExchange, access: SandboxAccess) -> None:
    await exchange.answer([*map(_context, await code.list_contexts(access))])


async def create_context(exchange: HttpExchange, access: SandboxAccess) -> None:
    body = await exchange.json(ContextBody)
    await exchange.answer(_context(await code.create_context(access, body.language, body.cwd)))


async def restart_context(exchange: HttpExchange, access: SandboxAccess) -> None:
    await code.restart_context(access, exchange.params["id"])
    await exchange.answer(None, 204)


async def remove_context(exchange: HttpExchange, access: SandboxAccess) -> None:
    await code.remove_context(access, exchange.params["id"])
    await exchange.answer(None, 204)


def _context(context: CodeContext) -> dict[str, str]:
    return {"id": context.id, "language": context.language, "cwd": context.cwd}


def _line(event: CellEvent) -> dict[str, Any]:
    if isinstance(event, CellStarted):
        return {"type": "number_of_executions", "execution_count": event.count}
    if isinstance(event, CellError):
        return {"type": "error", "name": event.name, "value": event.value, "traceback": event.traceback}
    if isinstance(event, CellResult):
        return _result(event)
    return {"type": event.kind, "text": event.text, "timestamp": time.time_ns()}


def _result(result: CellResult) -> dict[str, Any]:
    fields = {_FIELDS[kind]: value for kind, value in result.forms.items() if kind in _FIELDS}
    text = fields.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        fields["text"] = text[1:-1]  # E2B gives a string without its quotes
    extra = {kind: value for kind, value in result.forms.items() if kind not in _FIELDS}
    return {"type": "result", **fields, "is_main_result": result.is_main, "extra": extra}
