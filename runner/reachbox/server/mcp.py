"""MCP, on standard input and output or over HTTP. It lists what ``list_capabilities`` gives, and calls any name."""

import os
from base64 import b64encode
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from reachbox.adapters.sandbox import Sandbox
from reachbox.calls.call import Request
from reachbox.calls.caller import Caller
from reachbox.calls.capabilities import export, prompt
from reachbox.calls.envelope import Reply
from reachbox.reach import Reach
from reachbox.server.ids import ids
from reachbox.server.relay import Relay

PATIENCE_S = 20  # of a call that finds the sandbox preparing; clients commonly give up at 60

Context = ServerRequestContext[Any, Any]
Identify = Callable[[Context], tuple[Caller, Mapping[str, str]]]  # a message's caller and headers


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


async def serve_stdio(reach: Reach, caller: Caller) -> None:
    """Opens ``reach``, and serves until standard input ends."""
    relay = Relay(reach)
    server = _server(relay, lambda _: (caller, {}))
    async with reach:
        if sandbox := Sandbox.among(reach.toolsets):
            sandbox.prepare(patience=PATIENCE_S)
        try:
            async with stdio_server(stdout=_Replies()) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            await relay.finish()


def over_http(relay: Relay, max_bytes: int) -> StreamableHTTPSessionManager:
    """For use behind the guard. It keeps no sessions, so every message shows its own key."""

    def identify(context: Context) -> tuple[Caller, Mapping[str, str]]:
        assert context.request
        visit = context.request.scope["reachbox.visit"]
        return visit.caller, visit.headers

    return StreamableHTTPSessionManager(
        _server(relay, identify),
        stateless=True,
        json_response=True,
        json_cancel_on_disconnect=True,
        max_request_body_size=max_bytes,
    )


def _server(relay: Relay, identify: Identify) -> Server[Any]:
    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = await relay.reach.list_capabilities(identify(context)[0])
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in export(tools, "mcp")])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        caller, headers = identify(context)
        meta: dict[str, Any] = dict(params.meta or {})
        request = Request(params.name, params.arguments or {}, caller, meta.get("reason"), **ids(headers, meta))
        return _result(await relay.call(request))

    server: Server[Any] = Server(
        "reachbox",
        version=version("reachbox"),
        instructions=prompt(),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=lambda _: None,  # or the SDK lists every tool for every call
    )
    server.middleware.clear()  # the SDK's spans are not redacted, and the pipeline makes its own
    return server


def _result(reply: Reply) -> types.CallToolResult:
    envelope = reply.to_dict(attachments=False)
    images = [
        types.ImageContent(data=b64encode(attachment.data).decode(), mime_type=attachment.mime)
        for attachment in reply.attachments
        if attachment.mime.startswith("image/")
    ]
    return types.CallToolResult(
        content=[types.TextContent(text=msgspec.json.encode(envelope).decode()), *images],
        structured_content=envelope,
        is_error=reply.status in ("failed", "unknown"),
    )
