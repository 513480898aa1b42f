"""Lists and calls the tools of an MCP server."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

import httpx
import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from reachbox.adapters.base import errors, soft_errors
from reachbox.adapters.base.shared_resource import SharedResource
from reachbox.adapters.base.upstream import credentials
from reachbox.adapters.http.responses import Response
from reachbox.adapters.mcp import content
from reachbox.adapters.mcp.session import McpConnection, McpSession, open_session
from reachbox.calls.adapter import Abilities, Adapter, Offer, Outcome, Services
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Effect, Fault
from reachbox.calls.results.links import Links
from reachbox.calls.results.shape import is_narrowed
from reachbox.calls.spec import Model, Text
from reachbox.redaction.redactor import without_secrets
from reachbox.store import StoreError

MAX_TOOLS = 10_000


class McpRequest(Model):
    tool: Text


class McpAdapter(Adapter):
    Connection = McpConnection
    Request = McpRequest
    abilities = Abilities(stream=True)

    def __init__(self, connection: McpConnection, services: Services) -> None:
        super().__init__(connection, services)
        self._session = SharedResource(functools.partial(open_session, connection), self._not_opened)
        self._read_only: set[str] = set()

    def secrets(self) -> list[str]:
        connection = self.connection
        urls = [connection.url, *connection.command, *connection.env.values()]
        return credentials(connection.headers, settings=connection.env, urls=urls)

    async def send(self, call: Call) -> Outcome:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            said = message and without_secrets(message, call.tool.secrets)
            await call.emit({"type": "progress", "progress": progress, "total": total, "message": said})

        name, meta = call.tool.request.tool, _meta(call)
        call.trail.note("request", {"tool": name, "arguments": call.args})
        async with self._calling(call) as client:
            # The session's own method, since the client's sends a call again after some answers.
            result = await client.session.call_tool(
                name, call.args, None, report if call.request.on_event else None, meta=meta
            )
        if result.is_error:  # the protocol does not say how far the tool had got
            text = content.text_of(result.content, {})
            errors.trace_answer(call, "isError", result.structured_content or text)
            raise Fault(
                Code.UPSTREAM_ERROR, errors.quoting(call, "the upstream's tool failed", text), effect=Effect.UNKNOWN
            )
        outcome = content.outcome(call, result.content, result.structured_content, await self._links(call, result))
        # What a reading tool says of a failure is its data, even if it is mounted as a write.
        return outcome if call.tool.writes and name in self._read_only else soft_errors.judged(call, outcome)

    async def read_resource(self, call: Call, uri: str) -> Outcome:
        call.trail.note("request", {"resource": uri})
        async with self._calling(call) as client:
            result = await client.session.read_resource(uri, meta=_meta(call))
        return content.outcome(call, [types.EmbeddedResource(resource=held) for held in result.contents], None, {})

    async def health(self) -> None:
        await self.offers()

    async def offers(self) -> list[Offer]:
        tools: list[types.Tool] = []
        cursor = None
        try:
            async with self._opened(errors.CONNECT_S) as session:
                while len(tools) <= MAX_TOOLS:
                    page = await session.client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        offers = [*map(_offer, tools)]
                        self._read_only = {offer.name for offer in offers if offer.read_only}
                        return offers
        except MCPError as error:
            raise Fault(Code.UPSTREAM_ERROR, f"the upstream answered with error {error.code}") from None
        raise Fault(Code.RESULT_TOO_LARGE, f"the upstream has over {MAX_TOOLS:,} tools")

    async def aclose(self) -> None:
        await self._session.aclose()

    async def _links(self, call: Call, result: types.CallToolResult) -> dict[str, str]:
        uris = [block.uri for block in result.content if isinstance(block, types.ResourceLink)]
        if uris and not is_narrowed(call.tool):
            try:
                return await Links(self.services.store).keep(call, uris, self.services.settings.calls.result_s)
            except StoreError as error:  # the tool has answered all the same
                self.services.alerts.about(call, "mcp", f"its links cannot be followed: {error}")
        return {}

    @contextlib.asynccontextmanager
    async def _calling(self, call: Call) -> AsyncIterator[Client]:
        answers: list[httpx2.Response] = []
        try:
            async with self._opened(errors.early(call.deadline)) as session:
                session.error_answers[trace := call.trace_headers["traceparent"]] = answers
                try:
                    yield session.client
                finally:
                    del session.error_answers[trace]
        except MCPError as error:
            raise _fault(call, error, answers[-1] if answers else None) from None

    @contextlib.asynccontextmanager
    async def _opened(self, connect_s: float) -> AsyncIterator[McpSession]:
        session: McpSession = await self._session.get(connect_s)
        if session.exited.is_set():
            self._session.discard(session)
            session = await self._session.get(connect_s)
        try:
            yield session
        except SessionNotFoundError:
            self._session.discard(session)
            raise Fault(
                Code.UPSTREAM_ERROR, "the upstream has restarted", effect=Effect.REFUSED, transient=True
            ) from None
        except ConnectionClosedError as error:
            # A GET that cannot connect is the attempt to resume an answer that had begun.
            cause = error.__cause__
            never_left = (
                isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"
            )
            raise (errors.unreachable() if never_left else errors.broken()) from None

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


def _fault(call: Call, error: MCPError, answer: httpx2.Response | None) -> Fault:
    """No error of the protocol's shows that a tool did not act: a server may send any of them afterwards."""
    if answer is not None and (answer.status_code in (401, 403, 413, 429) or answer.is_server_error):
        head = httpx.Response(answer.status_code, headers=answer.headers.raw)
        return Response(head, answer.content).fault(call) or errors.broken()
    errors.trace_answer(call, error.code, error.error.model_dump(exclude={"code"}, exclude_none=True))
    refusal = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
    effect = Effect.REFUSED if refusal and not call.tool.writes else Effect.UNKNOWN
    message = f"the upstream answered with error {error.code}"
    if error.code == types.INVALID_PARAMS:
        return Fault(Code.INVALID_ARGS, errors.quoting(call, message, error.message), effect=effect)
    return Fault(Code.UPSTREAM_ERROR, message, effect=effect, transient=error.code == types.INTERNAL_ERROR)
