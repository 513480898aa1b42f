"""Lists and calls the tools of an MCP server."""

import contextlib
import functools
from base64 import b64decode
from collections.abc import AsyncIterator
from typing import Any

import httpx2
import mcp_types as types
import msgspec
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from reachbox.adapters import faults
from reachbox.adapters.lasting import Lasting
from reachbox.adapters.mcp.session import McpConnection, Session, open_session
from reachbox.calls.adapter import Abilities, Adapter, Offer, Outcome, Services
from reachbox.calls.call import Call
from reachbox.calls.envelope import Attachment, Code, Effect, Fault
from reachbox.calls.spec import Model, Text
from reachbox.redaction import without_secrets

MAX_TOOLS = 10_000


class McpRequest(Model):
    tool: Text


class McpAdapter(Adapter):
    Connection = McpConnection
    Request = McpRequest
    abilities = Abilities(stream=True)

    def __init__(self, connection: McpConnection, services: Services) -> None:
        super().__init__(connection, services)
        self._session = Lasting(functools.partial(open_session, connection), self._not_opened)

    async def send(self, call: Call) -> Outcome:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            said = message and without_secrets(message, call.tool.secrets)
            await call.emit({"type": "progress", "progress": progress, "total": total, "message": said})

        name, meta = call.tool.request.tool, _meta(call)
        call.trail.note("request", {"tool": name, "arguments": call.args})
        try:
            async with self._client(faults.early(call.deadline)) as client:
                # The session's own method, since the client's sends a call again after some answers.
                result = await client.session.call_tool(
                    name, call.args, None, report if call.request.on_event else None, meta=meta
                )
        except MCPError as error:
            raise _fault(call, error) from None
        return _outcome(call, result)

    async def health(self) -> None:
        await self.offers()

    async def offers(self) -> list[Offer]:
        tools: list[types.Tool] = []
        cursor = None
        try:
            async with self._client(faults.CONNECT_S) as client:
                while len(tools) <= MAX_TOOLS:
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return [*map(_offer, tools)]
        except MCPError as error:
            raise Fault(Code.UPSTREAM_ERROR, f"the upstream answered with error {error.code}") from None
        raise Fault(Code.RESULT_TOO_LARGE, f"the upstream has over {MAX_TOOLS:,} tools")

    async def aclose(self) -> None:
        await self._session.aclose()

    @contextlib.asynccontextmanager
    async def _client(self, connect_s: float) -> AsyncIterator[Client]:
        session: Session = await self._session.get(connect_s)
        if session.exited.is_set():
            self._session.discard(session)
            session = await self._session.get(connect_s)
        try:
            yield session.client
        except SessionNotFoundError:
            self._session.discard(session)
            raise Fault(
                Code.UPSTREAM_ERROR, "the upstream has restarted", effect=Effect.REFUSED, transient=True
            ) from None
        except ConnectionClosedError as error:
            never_left = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise (faults.unreachable() if never_left else faults.broken()) from None

    def _not_opened(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        self.services.alerts.send("mcp", f"a session with an MCP server failed: {type(error).__name__}")


def _meta(call: Call) -> Any:
    key = {"reachbox/idempotency-key": call.sent_key} if call.sent_key else {}
    return {"traceparent": call.trace_headers["traceparent"], **key}


def _offer(tool: types.Tool) -> Offer:
    read_only = bool(tool.annotations and tool.annotations.read_only_hint)
    return Offer(tool.name, (tool.description or "").strip() or tool.name, tool.input_schema, read_only)


def _fault(call: Call, error: MCPError) -> Fault:
    if error.code == types.INVALID_PARAMS:
        message = faults.quoting(call, "the upstream refused the call", error.message)
        return Fault(Code.INVALID_ARGS, message, effect=Effect.REFUSED)
    effect = Effect.REFUSED if error.code == types.METHOD_NOT_FOUND else Effect.UNKNOWN
    message = f"the upstream answered with error {error.code}"
    return Fault(Code.UPSTREAM_ERROR, message, effect=effect, transient=error.code == types.INTERNAL_ERROR)


def _outcome(call: Call, result: types.CallToolResult) -> Outcome:
    texts, attachments = [], []
    for block in result.content:
        if isinstance(block, types.ImageContent | types.AudioContent):
            attachments.append(Attachment(block.mime_type, b64decode(block.data)))
        elif isinstance(block, types.ResourceLink):
            texts.append(str(block.uri))
        elif isinstance(block, types.TextContent):
            texts.append(block.text)
        elif isinstance(held := block.resource, types.TextResourceContents):
            texts.append(held.text)
        else:
            attachments.append(Attachment(held.mime_type or "application/octet-stream", b64decode(held.blob)))
    text = "\n".join(texts)
    if result.is_error:  # the protocol does not say how far the tool had got
        raise Fault(
            Code.UPSTREAM_ERROR, faults.quoting(call, "the upstream's tool failed", text), effect=Effect.UNKNOWN
        )
    data = _parsed(text) if result.structured_content is None else result.structured_content
    return Outcome(data, tuple(attachments))


def _parsed(text: str) -> Any:
    """Many servers give their JSON only as text."""
    try:
        return msgspec.json.decode(text, type=dict | list)
    except (msgspec.MsgspecError, RecursionError):
        return text or None
