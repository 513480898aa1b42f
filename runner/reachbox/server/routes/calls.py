"""The two verbs: list the tools, and call one."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from reachbox.calls.capabilities import FORMATS, export
from reachbox.calls.envelope import spooled_envelope
from reachbox.server.models import CallBody, Envelope, ParsedRoute, Streamed, Visiting, visit_of
from reachbox.server.responses import JsonResponse
from reachbox.server.streaming import STREAMS, EventStream

router = APIRouter(prefix="/v1", tags=["calls"], route_class=ParsedRoute)


class HttpCall(CallBody):
    stream: Streamed = False


@router.post("/call", response_model=Envelope, responses={200: STREAMS})
async def call(body: HttpCall, http: Request) -> Response:
    """Call a tool. The HTTP status is 200 however the call ends, so that nothing on the way sends it again."""
    visit = await visit_of(http)  # not as a dependency, which would cost the busiest route a few per cent
    request = body.request(visit, body.name, body.args)
    if body.stream:
        return EventStream(visit.relay, request)
    return JsonResponse(spooled_envelope(await visit.reach.submit(request)))


@router.get("/capabilities")
async def list_capabilities(
    visit: Visiting,
    format: Annotated[str, Query(json_schema_extra={"enum": [*FORMATS]})] = "reachbox",
    query: Annotated[str | None, Query(max_length=4000)] = None,
    domain: str | None = None,
    everything: bool = False,
) -> JsonResponse:
    """List the tools that the caller may use, in a model API's `format`: at most 12, unless `everything`."""
    return JsonResponse(
        export(await visit.reach.list_capabilities(visit.caller, query, domain, everything=everything), format)
    )
