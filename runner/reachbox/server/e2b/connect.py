"""Calls in the Connect protocol, in which the SDK asks for commands and for all but the contents of files."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from reachbox.errors import BadRequest
from reachbox.server.bodies import MAX_BYTES
from reachbox.server.e2b.envelopes import STREAM_TYPE, enveloped, messages_in
from reachbox.server.e2b.exchange import HttpExchange, parsed

T = TypeVar("T")
Emit = Callable[[Any], Awaitable[None]]

KEEP_ALIVE_S = 25  # the SDK, and proxies, give up on a stream that is silent for a minute


def is_stream(exchange: HttpExchange) -> bool:
    return exchange.headers.get("content-type", "").startswith(STREAM_TYPE)


def timeout_of(exchange: HttpExchange) -> float | None:
    if (given := exchange.headers.get("connect-timeout-ms")) is None:
        return None
    if not re.fullmatch("[0-9]{1,15}", given):
        raise BadRequest("Connect-Timeout-Ms must be a number of milliseconds")
    return int(given) / 1000 or None


async def only_message(exchange: HttpExchange, kind: type[T]) -> T:
    async def whole() -> AsyncIterator[bytes]:
        yield await exchange.body()

    found = []
    async for message in messages_in(whole(), MAX_BYTES):
        found.append(message)
        if len(found) > 1:
            break
    if len(found) != 1 or not is_stream(exchange):
        raise BadRequest(f"send one message, as {STREAM_TYPE}")
    return parsed(found[0], kind)


async def stream(exchange: HttpExchange, produce: Callable[[Emit], Awaitable[None]], keep_alive: object) -> None:
    """Sends what ``produce`` emits, until it ends, the call's timeout is reached or the client hangs up."""
    turn = asyncio.Lock()

    async def emit(message: object) -> None:
        async with turn:
            await exchange.write(enveloped(message))

    async def ping() -> None:
        with contextlib.suppress(BadRequest):  # then the next message finds that the client has gone
            while True:
                await asyncio.sleep(KEEP_ALIVE_S)
                if exchange.begun:
                    await emit(keep_alive)

    async def in_time() -> None:
        async with asyncio.timeout(timeout_of(exchange)):
            await produce(emit)

    exchange.streams(STREAM_TYPE)
    pinging = asyncio.create_task(ping())
    try:
        await exchange.while_connected(in_time())
    finally:
        pinging.cancel()
    await end(exchange, None)


async def end(exchange: HttpExchange, error: object) -> None:
    exchange.streams(STREAM_TYPE)
    await exchange.write(enveloped({"error": error} if error else {}, last=True), last=True)
