"""One session with an MCP server, as a process of ours or over HTTP."""

import asyncio
import contextlib
import json
import os
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import anyio
import httpx2
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import BeforeValidator, Field, model_validator

from reachbox.adapters.base.errors import CONNECT_S
from reachbox.adapters.base.upstream import (
    BuiltinConnection,
    address,
    arguments,
    moving_with,
    selectors,
    settings,
    spelled,
)
from reachbox.adapters.http.pool import KEEP_ALIVE_S
from reachbox.adapters.http.spec import Address, Headers
from reachbox.calls.catalogue.mounts import MountSpec
from reachbox.calls.spec import ExistingPath
from reachbox.calls.values import dig
from reachbox.units import MIB

HANDSHAKE_S = 60  # a first start may have to install the server
MAX_MESSAGE = 64 * MIB  # the SDK's own limit, 1 MiB, is less than many a PDF

Word = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class McpConnection(BuiltinConnection):
    public = frozenset({"cwd", "ca_file", "mount"})

    command: tuple[Word, ...] = ()
    env: dict[str, Word] = Field(default_factory=dict)
    cwd: ExistingPath = Field(default=Path(), validate_default=True)
    url: Address | None = None
    headers: Headers = Field(default_factory=dict)
    ca_file: ExistingPath | None = None
    mount: tuple[MountSpec, ...] = ()

    @property
    def upstream(self) -> str:
        if self.url:
            return spelled(address(self._bare(self.url)), selectors(self._bare(self.headers)))
        cwd = moving_with(self._project, os.path.normpath(self.cwd))
        return spelled(
            arguments(self._bare([*self.command]), self._project), settings(self._bare(self.env), self._project), cwd
        )

    @property
    def folder(self) -> Path | None:
        return None if self.url else self._project

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command, such as [python, server.py], or url")
        for key in self.model_fields_set & ({"env", "cwd"} if self.url else {"headers", "ca_file"}):
            raise ValueError(f"{key} has no meaning beside {'url' if self.url else 'command'}; remove it")
        return self


@dataclass(frozen=True, eq=False)
class McpSession:
    client: Client
    exited: asyncio.Event  # the process has gone, so a request can be known not to reach it
    # The SDK hides HTTP's errors, so they are collected for each call under way, by its traceparent.
    error_answers: dict[str, list[httpx2.Response]]


@contextlib.asynccontextmanager
async def open_session(connection: McpConnection) -> AsyncIterator[McpSession]:
    exited = asyncio.Event()
    error_answers: dict[str, list[httpx2.Response]] = {}
    transport = _http(connection, error_answers) if connection.url else _stdio(connection, exited)
    async with (
        asyncio.timeout(HANDSHAKE_S) as handshake,
        Client(transport, cache=None, validate_tool_results=False) as client,
    ):
        handshake.reschedule(None)
        yield McpSession(client, exited, error_answers)


@contextlib.asynccontextmanager
async def _http(connection: McpConnection, error_answers: dict[str, list[httpx2.Response]]) -> AsyncIterator[Any]:
    async def collect(response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            trace = dig(json.loads(response.request.content), "params._meta.traceparent")
            if (answers := error_answers.get(trace)) is not None:
                await response.aread()
                answers.append(response)

    async with (
        httpx2.AsyncClient(
            headers=connection.headers,
            verify=ssl.create_default_context(cafile=connection.ca_file) if connection.ca_file else True,
            timeout=httpx2.Timeout(None, connect=connection.timeout_s or CONNECT_S),
            limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_S),
            trust_env=False,
            event_hooks={"response": [collect]},
        ) as http,
        streamable_http_client(
            str(connection.url), http_client=http, keep_open_on_network_error=True, max_sse_event_size=MAX_MESSAGE
        ) as streams,
    ):
        yield streams


@contextlib.asynccontextmanager
async def _stdio(connection: McpConnection, exited: asyncio.Event) -> AsyncIterator[Any]:
    program, *words = connection.command
    server = StdioServerParameters(command=program, args=words, env=connection.env, cwd=connection.cwd)
    inlet, outlet = anyio.create_memory_object_stream[Any]()

    async def forward(messages: Any) -> None:
        with inlet, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await inlet.send(message)
            exited.set()

    async with stdio_client(server) as (read, write), anyio.create_task_group() as tasks, outlet:
        tasks.start_soon(forward, read)
        yield outlet, write
        tasks.cancel_scope.cancel()
