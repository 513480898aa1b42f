"""MCP, on standard input and output or over HTTP. It lists what ``list_capabilities`` gives, and calls any name."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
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
from reachbox.calls.envelope import Code, Reply
from reachbox.calls.results.links import FILE_PREFIX
from reachbox.calls.tool import Tool
from reachbox.calls.values import dig
from reachbox.errors import BadRequest, Unavailable
from reachbox.reach import Reach
from reachbox.server.bodies import MAX_BYTES
from reachbox.server.mcp import content
from reachbox.server.mcp.long_messages import EXCHANGE, Exchange
from reachbox.server.mcp.progress import ProgressResponse, heartbeat
from reachbox.server.requests import BODY, VISIT, ids
from reachbox.server.streaming import Relay
from reachbox.spooled_json import Marks
from reachbox.store import StoreError
from reachbox.tools.sandbox import Sandbox
from reachbox.tools.sandbox.file_links import FileLink, FileLinks

PATIENCE_S = 20  # of a call that finds the sandbox preparing; clients commonly give up at 60
_REPORT = "reachbox.report"  # where a scope has the function that sends progress

McpContext = ServerRequestContext[Any, Any]
Identify = Callable[[McpContext], tuple[Caller, Mapping[str, str]]]  # a message's caller and headers


class _Replies(anyio.AsyncFile[str]):
    """Standard output. The SDK's own takes two trips to a thread for each reply, which is much of a short call."""

    _FITS_A_PIPE = 4096

    def __init__(self, marks: Marks) -> None:
        super().__init__(output := os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8", newline="\n"))
        self._bytes = output.buffer
        os.dup2(2, 1)  # whatever a hook or a child prints must not pass for a message
        self._marks = marks

    async def write(self, text: Any) -> int:
        if self._marks:
            await asyncio.to_thread(self._write_pieces, self._marks.filled(text.encode()).pieces())
            return len(text)
        return self.wrapped.write(text) if len(text) < self._FITS_A_PIPE else await super().write(text)

    async def flush(self) -> None:
        """Every message is a line, and the end of a line flushes."""

    def _write_pieces(self, pieces: Iterator[bytes]) -> None:
        for piece in pieces:
            self._bytes.write(piece)
        self._bytes.flush()


async def serve_stdio(reach: Reach, caller: Caller, workspace: str | None = None) -> None:
    """Opens ``reach``, and serves until standard input ends."""
    relay, marks = Relay(reach), Marks()
    server = _server(relay, lambda _: (caller, {} if workspace is None else {"reach-workspace": workspace}), marks)
    async with reach:
        if sandbox := Sandbox.among(reach.toolsets):
            sandbox.prepare(patience=PATIENCE_S)
        try:
            async with stdio_server(stdout=_Replies(marks)) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            await relay.finish()


class McpEndpoint:
    """An ASGI application for use behind the guard. It keeps no sessions, so every message shows its own key.

    It answers in plain JSON, which is quicker, unless a call has progress to report first.
    """

    def __init__(self, relay: Relay) -> None:
        self._transport = StreamableHTTPSessionManager(
            _server(relay, _visitor),
            stateless=True,
            max_request_body_size=MAX_BYTES,
            json_response=True,
            json_cancel_on_disconnect=True,
        )
        self.run = self._transport.run

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope[EXCHANGE] = Exchange(scope, receive, send)
        receive, send = exchange.receive, exchange.send
        token = dig(scope.get(BODY), "params._meta.progressToken")
        if token is not None and b"text/event-stream" in dict(scope["headers"]).get(b"accept", b""):
            response = ProgressResponse(send, token)
            scope[_REPORT], send = response.report, response.send
        try:
            await self._transport.handle_request(scope, receive, send)
        finally:  # a connection that is kept alive still has its last scope
            del scope[EXCHANGE]
            scope.pop(_REPORT, None)
        await exchange.finish()


def _visitor(context: McpContext) -> tuple[Caller, Mapping[str, str]]:
    assert context.request
    visit = context.request.scope[VISIT]
    return visit.caller, visit.headers


def _tool(reach: Reach, name: str) -> Tool | None:
    return reach.registry.catalogue.tools.get(name)


def _streams(reach: Reach, request: CallRequest) -> bool:
    """Whether the tool reports its own progress. Not a run's: its events are output, which its reply holds."""
    tool = _tool(reach, str(dig(request.args, "name")) if request.name == CALL_TOOL.name else request.name)
    chain = (tool, *tool.members, *tool.stand_ins) if tool else ()
    return any(each.connection and each.connection.adapter.abilities.stream for each in chain)


async def _call_with_progress(relay: Relay, request: CallRequest, context: McpContext) -> Reply:
    send = context.request.scope.get(_REPORT) if context.request else context.session.report_progress
    if not send or (context.meta or {}).get("progress_token") is None:
        return await relay.call(request)

    async def report(progress: float, total: float | None, message: str | None) -> None:
        with contextlib.suppress(Exception):  # a client that has gone must not fail a write
            await send(progress, total, message)

    async def pass_on(event: Event) -> None:
        if event.get("type") == "progress":
            await report(event["progress"], event.get("total"), event.get("message"))

    if _streams(relay.reach, request):
        return await relay.call(replace(request, on_event=pass_on))
    async with heartbeat(report):
        return await relay.call(request)


@contextlib.contextmanager
def _as_mcp_errors() -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        raise MCPError(types.INVALID_PARAMS, str(error)) from None
    except StoreError:
        raise MCPError(types.INTERNAL_ERROR, "the database cannot be used now; try later") from None
    except Unavailable as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None


def _server(relay: Relay, identify: Identify, on_stdio: Marks | None = None) -> Server[Any]:
    sandbox = Sandbox.among(relay.reach.toolsets)
    files = sandbox and FileLinks(sandbox)

    def marks_of(context: McpContext) -> Marks:
        marks = context.request.scope[EXCHANGE].marks if context.request else on_stdio
        assert isinstance(marks, Marks)
        return marks

    def request_of(context: McpContext, name: str, args: dict[str, Any]) -> CallRequest:
        caller, headers = identify(context)
        meta: dict[str, Any] = dict(context.meta or {})
        freed = context.request.scope[VISIT].on_spooled if context.request else None
        return CallRequest(name, args, caller, meta.get("reason"), spooled=True, on_spooled=freed, **ids(headers, meta))

    async def list_tools(context: McpContext, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = await relay.reach.list_capabilities(identify(context)[0])
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in export(tools, "mcp")])

    async def call_tool(context: McpContext, params: types.CallToolRequestParams) -> types.CallToolResult:
        marks, long = marks_of(context), context.request and context.request.scope[EXCHANGE].arguments
        request, links = request_of(context, params.name, long or params.arguments or {}), list[FileLink]()
        reply = await _call_with_progress(relay, request, context)
        if files and content.has_links(context.protocol_version):
            reply, links = await files.of_reply(request, reply)
        tool = _tool(relay.reach, params.name)
        has_schema = bool(tool and tool.spec.output_schema)
        return content.result(reply, links, context.protocol_version, marks, has_schema=has_schema)

    async def list_resources(
        context: McpContext, page: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        if not files:
            return types.ListResourcesResult(resources=[])
        with _as_mcp_errors():
            links, cursor = await files.listed(request_of(context, "", {}), page.cursor if page else None)
        resources = [types.Resource(**content.described(link)) for link in links]
        return types.ListResourcesResult(resources=resources, next_cursor=cursor)

    async def read_resource(context: McpContext, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        request, marks = request_of(context, READ_RESULT.name, {"handle": params.uri}), marks_of(context)
        if files and params.uri.startswith(FILE_PREFIX):
            with _as_mcp_errors():
                return types.ReadResourceResult(contents=[content.linked(await files.read(request, params.uri), marks)])
        reply = await relay.call(replace(request, full=True))
        if error := reply.error:
            wrong = error.code in (Code.NOT_FOUND, Code.INVALID_ARGS)
            raise MCPError(types.INVALID_PARAMS if wrong else types.INTERNAL_ERROR, error.message)
        if not reply.attachments:
            raise MCPError(types.INVALID_PARAMS, " ".join(reply.notes) or "there is no such resource")
        return types.ReadResourceResult(contents=[content.resource(each, marks) for each in reply.attachments])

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
