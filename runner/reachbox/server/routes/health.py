"""For load balancers and Prometheus."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reachbox.calls.caller import ADMIN
from reachbox.server.models import Visiting

METRICS = "metrics:read"

router = APIRouter(tags=["health"])


@router.get("/healthz", openapi_extra={"security": []})
async def healthz() -> dict[str, str]:
    """Say that the server is answering. It needs no key."""
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(visit: Visiting, request: Request) -> Response:
    """Give the metrics for Prometheus. It needs `metrics:read` or `admin`, since they name every tool."""
    if ADMIN not in visit.caller.scopes:
        visit.caller.require(METRICS)
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)
