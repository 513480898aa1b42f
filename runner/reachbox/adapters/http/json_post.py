"""What the adapters that post JSON to one HTTP origin share."""

import time

import httpx

from reachbox.adapters.base.errors import CONNECT_S
from reachbox.adapters.http.pool import ConnectionPool
from reachbox.adapters.http.requests import DEFAULT_HEADERS
from reachbox.adapters.http.responses import Response
from reachbox.adapters.http.spec import HttpConnection
from reachbox.calls.adapter import Adapter, Services
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault


class OriginAdapter(Adapter):
    connection: HttpConnection

    def __init__(self, connection: HttpConnection, services: Services) -> None:
        super().__init__(connection, services)
        self._pool = ConnectionPool(connection)

    def secrets(self) -> list[str]:
        return self.connection.credentials

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def post(self, call: Call, path: str, body: bytes, headers: dict[str, str]) -> Response:
        headers = {"content-type": "application/json", **call.trace_headers, **headers}
        if self.connection.idempotency_header and call.sent_key:
            headers[self.connection.idempotency_header] = call.sent_key
        request = _request(self.connection, "POST", path, headers, body)
        return await self._pool.exchange(request, call.deadline, self.connection.max_response)

    async def status_of(self, method: str, path: str, headers: dict[str, str]) -> int:
        return await _status_of(self._pool, self.connection, _request(self.connection, method, path, headers))

    async def health(self) -> None:
        await probe(self._pool, self.connection)


async def probe(pool: ConnectionPool, connection: HttpConnection) -> None:
    """Any answer shows a server, even a refusal of the method, unless it says that the server is failing."""
    status = await _status_of(pool, connection, _request(connection, "OPTIONS", "", {}))
    if status >= 500 and status != 501:
        raise Fault(Code.UPSTREAM_ERROR, f"the upstream answered {status}")


async def _status_of(pool: ConnectionPool, connection: HttpConnection, request: httpx.Request) -> int:
    return (await pool.exchange(request, time.monotonic() + CONNECT_S, connection.max_response)).head.status_code


def _request(
    connection: HttpConnection, method: str, path: str, headers: dict[str, str], body: bytes | None = None
) -> httpx.Request:
    url = connection.base_url.rstrip("/") + path if path else connection.base_url
    encoded = httpx.Headers(DEFAULT_HEADERS | connection.headers | headers, "utf-8")  # a subject may be in any script
    return httpx.Request(method, url, params=connection.query or None, headers=encoded, content=body)
