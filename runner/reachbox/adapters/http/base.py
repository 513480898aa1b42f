"""What the http, agent and webhook adapters share: one origin, its connections and its health check."""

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
        headers = {"content-type": "application/json", **headers, **self.connection.call_headers(call)}
        return await self._exchange("POST", path, headers, body, call.deadline)

    async def status_of(self, method: str, path: str, headers: dict[str, str]) -> int:
        return (await self._exchange(method, path, headers, None, time.monotonic() + CONNECT_S)).head.status_code

    async def health(self) -> None:
        """Any answer shows a server, even a refusal of the method, unless it says that the server is failing."""
        status = await self.status_of("OPTIONS", "", {})
        if status >= 500 and status != 501:
            raise Fault(Code.UPSTREAM_ERROR, f"the upstream answered {status}")

    async def _exchange(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None, deadline: float
    ) -> Response:
        connection = self.connection
        url = connection.base_url.rstrip("/") + path if path else connection.base_url
        encoded = httpx.Headers(DEFAULT_HEADERS | connection.headers | headers, "utf-8")  # subjects need not be ASCII
        request = httpx.Request(method, url, params=connection.query or None, headers=encoded, content=body)
        return await self._pool.exchange(request, deadline, connection.max_response)
