"""MCP, on standard input and output or over HTTP. It lists what ``list_capabilities`` gives, and calls any name."""

import contextlib
import os
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import anyio
import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.types import Receive, Scope, Send

from reachbox.calls.builtin.follow_up import READ_RESULT
from reachbox.calls.builtin.search_tools import CALL_TOOL
from reachbox.calls.call import CallRequest, Event
from reachbox.calls.caller import Caller
from reachbox.calls.capabilities import export, prompt
from reachbox.calls.envelope import Attachment, Code, Reply
from reachbox.calls.results.links import LINK
from reachbox.calls.results.shape import AS_TEXT
from reachbox.calls.values import dig
from reachbox.reach import Reach
from reachbox.server.requests import BODY, MAX_BYTES, VISIT, ids
from reachbox.server.streaming import Relay
from reachbox.tools.sandbox import Sandbox

PATIENCE_S = 20  # of a call that finds the sandbox preparing; clients commonly give up at 60

McpContext = ServerRequestContext[Any, Any]
Identify = Callable[[McpContext], tuple[Caller, Mapping[str, str]]]  # a message's caller and headers


class _Replies(anyio.AsyncFile[str]):
    """Standard output. The SDK's own takes two trips to a thread for each reply, which is much of a short call."""

    _FITS_A_PIPE = 4096

    def __init__(self) -> None:
        super().__init__(os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8", newline="\n"))
        os.dup2(2, 1)  # whatever a hook or a child prints must not pass for a message

    async def write(self, text: Any) -> int:
        return self.wrapped.write(text) if len(text) < self._FITS_A_PIPE else await super().write(text)

    async def flush(self) -> None:
        """Every message is a line, and the end of a line flushes."""


async def serve_stdio(reach: Reach, caller: Caller, workspace: str | None = None) -> None:
    """Opens ``reach``, and serves until standard input ends."""
    relay = Relay(reach)
    server = _server(relay, lambda _: (caller, {} if workspace is None else {"reach-workspace": workspace}))
    async with reach:
        if sandbox := Sandbox.among(reach.toolsets):
            sandbox.prepare(patience=PATIENCE_S)
        try:
            async with stdio_server(stdout=_Replies()) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            await relay.finish()


class McpEndpoint:
    """An ASGI application for use behind the guard. It keeps no sessions, so every message shows its own key.

    It answers in plain JSON, which is quicker, except to a call whose progress is asked for and can come.
    """

    def __init__(self, relay: Relay) -> None:
        self._reach = relay.reach
        server = _server(relay, _visitor)
        transport = partial(StreamableHTTPSessionManager, server, stateless=True, max_request_body_size=MAX_BYTES)
        self._in_json = transport(json_response=True, json_cancel_on_disconnect=True)
        self._in_events = transport()

    @contextlib.asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        async with self._in_json.run(), self._in_events.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        params = dig(scope.get(BODY), "params")
        in_events = (
            dig(params, "_meta.progressToken") is not None
            and b"text/event-stream" in dict(scope["headers"]).get(b"accept", b"")
            and _streams(self._reach, dig(params, "name"), dig(params, "arguments"))
        )
        await (self._in_events if in_events else self._in_json).handle_request(scope, receive, send)


def _visitor(context: McpContext) -> tuple[Caller, Mapping[str, str]]:
    assert context.request
    visit = context.request.scope[VISIT]
    return visit.caller, visit.headers


def _streams(reach: Reach, name: Any, args: Any) -> bool:
    """Not a run's tool: its events are output, which its reply holds."""
    tool = reach.registry.catalogue.tools.get(str(dig(args, "name") if name == CALL_TOOL.name else name))
    chain = (tool, *tool.members, *tool.stand_ins) if tool else ()
    return any(each.connection and each.connection.adapter.abilities.stream for each in chain)


def _server(relay: Relay, identify: Identify) -> Server[Any]:
    async def list_tools(context: McpContext, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = await relay.reach.list_capabilities(identify(context)[0])
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in export(tools, "mcp")])

    async def call_tool(context: McpContext, params: types.CallToolRequestParams) -> types.CallToolResult:
        caller, headers = identify(context)
        meta: dict[str, Any] = dict(params.meta or {})
        request = CallRequest(params.name, params.arguments or {}, caller, meta.get("reason"), **ids(headers, meta))

        async def report(event: Event) -> None:
            if event.get("type") == "progress":
                with contextlib.suppress(Exception):  # a client that has gone must not fail a write
                    await context.session.report_progress(event["progress"], event.get("total"), event.get("message"))

        if meta.get("progress_token") is not None and _streams(relay.reach, params.name, params.arguments):
            request = replace(request, on_event=report)
        return _result(await relay.call(request))

    async def list_resources(context: McpContext, _: types.PaginatedRequestParams | None) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])  # there are only those that a tool's result links to

    async def read_resource(context: McpContext, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        caller, headers = identify(context)
        labels = ids(headers, dict(params.meta or {}))
        reply = await relay.call(CallRequest(READ_RESULT.name, {"handle": params.uri}, caller, full=True, **labels))
        if error := reply.error:
            wrong = error.code in (Code.NOT_FOUND, Code.INVALID_ARGS)
            raise MCPError(types.INVALID_PARAMS if wrong else types.INTERNAL_ERROR, error.message)
        if not reply.attachments:
            raise MCPError(types.INVALID_PARAMS, " ".join(reply.notes) or "there is no such resource")
        return types.ReadResourceResult(contents=[*map(_resource, reply.attachments)])

    server: Server[Any] = Server(
        "reachbox",
        version=version("reachbox"),
        instructions=prompt(),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
        get_tool_input_schema=lambda _: None,  # or the SDK lists every tool for every call
    )
    server.middleware.clear()  # the SDK's spans are not redacted, and the pipeline makes its own
    return server


def _result(reply: Reply) -> types.CallToolResult:
    envelope = reply.to_dict(attachments=False)
    return types.CallToolResult(
        content=[types.TextContent(text=msgspec.json.encode(envelope).decode()), *map(_block, reply.attachments)],
        structured_content=envelope,
        is_error=reply.status in ("failed", "unknown"),
    )


def _block(attachment: Attachment) -> types.ContentBlock:
    mime = attachment.mime
    if mime == LINK + AS_TEXT:
        return types.ResourceLink.model_validate_json(attachment.data)
    if mime.endswith(AS_TEXT):
        if not attachment.name:
            return types.TextContent(text=attachment.data.decode(errors="replace"))
    elif mime.startswith("image/"):
        return types.ImageContent(data=b64encode(attachment.data).decode(), mime_type=mime)
    elif mime.startswith("audio/"):
        return types.AudioContent(data=b64encode(attachment.data).decode(), mime_type=mime)
    return types.EmbeddedResource(resource=_resource(attachment))


def _resource(attachment: Attachment) -> types.TextResourceContents | types.BlobResourceContents:
    name, mime = attachment.name or "attachment", attachment.mime
    uri = name if re.match(r"[A-Za-z][\w+.-]*:", name) else f"reachbox://attachments/{quote(name)}"
    if mime.endswith(AS_TEXT):
        text = attachment.data.decode(errors="replace")
        return types.TextResourceContents(uri=uri, mime_type=mime.removesuffix(AS_TEXT), text=text)
    return types.BlobResourceContents(uri=uri, mime_type=mime, blob=b64encode(attachment.data).decode())
