"""Sends a tool's request, and gathers the pages of a paged answer."""

from typing import Any
from urllib.parse import unquote

import httpx

from reachbox.adapters import origin
from reachbox.adapters.http import bodies, requests
from reachbox.adapters.http.pool import Pool
from reachbox.adapters.http.responses import Response, Unreadable
from reachbox.adapters.http.spec import HttpConnection, HttpRequest, Paging
from reachbox.calls.adapter import Adapter, Outcome, Services
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Problem
from reachbox.calls.schemas import Schema
from reachbox.calls.spec import ToolSpec
from reachbox.calls.values import dig, placeholders


class HttpAdapter(Adapter):
    Connection = HttpConnection
    Request = HttpRequest
    connection: HttpConnection

    def __init__(self, connection: HttpConnection, services: Services) -> None:
        super().__init__(connection, services)
        self._pool = Pool(connection)

    def resource(self, request: HttpRequest) -> str | None:
        return request.path[: request.path.rindex("}") + 1] if placeholders(request.path) else None

    def check(self, spec: ToolSpec, request: HttpRequest, params: Schema) -> None:
        requests.check(spec, request, params)

    def admit(self, call: Call) -> None:
        parts = requests.place(call)
        if parts.body is not None and call.tool.request.encoding != "json":  # every argument fits JSON
            bodies.encode(call.tool.request, parts.body)

    async def send(self, call: Call) -> Outcome:
        parts, paging = requests.place(call), call.tool.request.paging
        try:
            if paging:
                return Outcome(await self._gather(call, parts, paging))
            url = requests.url_of(self.connection, parts, {})
            return Outcome(_data(call, await self._fetch(call, parts, url, self.connection.max_response)))
        except Unreadable as cause:
            return Outcome(unreadable=Problem(cause.code, str(cause)))

    async def health(self) -> None:
        await origin.probe(self._pool, self.connection)

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _fetch(self, call: Call, parts: requests.Parts, url: httpx.URL, max_bytes: int) -> Response:
        call.trail.note("request", {**vars(parts), "path": unquote(parts.path)})
        request = requests.build(self.connection, call, parts, url)
        response = await self._pool.exchange(request, call.deadline, max_bytes)
        if fault := response.fault(call):
            raise fault
        return response

    async def _gather(self, call: Call, parts: requests.Parts, paging: Paging) -> list[Any]:
        """Every item, or an error: part of a list would pass for all of it."""
        items: list[Any] = []
        room = self.connection.max_response
        url = requests.url_of(self.connection, parts, _counted(paging, 0, 0))
        for pages in range(1, paging.max_pages + 1):
            response = await self._fetch(call, parts, url, room)
            data = _data(call, response)
            found = [] if data is None else dig(data, paging.items)
            if not isinstance(found, list):
                raise Unreadable("the upstream's page has no list where this tool expects one")
            items += found
            room -= response.size
            if counted := _counted(paging, pages, len(items)):
                after = requests.url_of(self.connection, parts, counted) if found else None
            else:
                after = self._linked(parts, paging, url, response, data)
            if after is None:
                return items
            url = after
        raise Unreadable(f"the upstream's answer has over {paging.max_pages} pages", Code.RESULT_TOO_LARGE)

    def _linked(
        self, parts: requests.Parts, paging: Paging, url: httpx.URL, response: Response, data: Any
    ) -> httpx.URL | None:
        link = dig(data, paging.next) if paging.next else response.head.links.get("next", {}).get("url")
        if not link:
            return None
        if paging.param:
            return requests.url_of(self.connection, parts, {paging.param: link})
        try:
            after = url.join(str(link))
        except (httpx.InvalidURL, ValueError):
            raise Unreadable("the upstream's link to its next page is not a URL") from None
        if (after.scheme, after.netloc, after.userinfo) != (url.scheme, url.netloc, b""):
            raise Unreadable("the upstream's next page is on another origin, which is never followed")
        return after.copy_merge_params(self.connection.query) if self.connection.query else after


def _data(call: Call, response: Response) -> Any:
    return response.data(exact=bool(call.tool.spec.result.money))


def _counted(paging: Paging, pages: int, items: int) -> dict[str, int]:
    """The query for the next page of a listing that counts; empty for one that links."""
    if paging.next or not paging.param:
        return {}
    first, done = (1, pages) if paging.by == "page" else (0, items)
    return {paging.param: (first if paging.start is None else paging.start) + done}
