"""The ledger, for people with the scope ``approvals:decide``."""

from typing import Any, Literal

from fastapi import APIRouter, Request

from reachbox.calls.envelope import State, spooled_envelope
from reachbox.calls.review.pages import ledger_page
from reachbox.server.models import DecisionBody, Envelope, PageLimit, ParsedRoute, Text, Visiting, page_response
from reachbox.server.responses import JsonResponse

router = APIRouter(prefix="/v1", tags=["people"], route_class=ParsedRoute)


class SettlementBody(DecisionBody):
    outcome: Literal["succeeded", "failed"]
    data: Any = None


@router.get("/ledger")
async def list_entries(
    visit: Visiting,
    http: Request,
    state: State | None = None,
    tool: Text = "",
    subject: Text = "",
    limit: PageLimit = None,
    after: Text = "",
) -> JsonResponse:
    """List recorded writes, newest first. A `Link` header leads to the next page."""
    page = await ledger_page(visit.reach.desk, visit.caller, limit, after, state=state, tool=tool, subject=subject)
    return page_response(http, page)


@router.get("/ledger/{key}")
async def show_entry(key: str, visit: Visiting) -> JsonResponse:
    """Give one recorded write."""
    return JsonResponse(await visit.reach.desk.entry(key, visit.caller))


@router.post("/ledger/{key}/verify", response_model=Envelope)
async def verify(key: str, visit: Visiting) -> JsonResponse:
    """Try to settle an unknown write by its tool's `verify` read, and say how it stands."""
    return JsonResponse(spooled_envelope((await visit.reach.desk.verify(key, visit.caller)).as_reply()))


@router.post("/ledger/{key}/settle", status_code=204)
async def settle(key: str, body: SettlementBody, visit: Visiting) -> None:
    """Say what became of an unknown write. `failed` lets it be sent again, so look upstream first."""
    succeeded = body.outcome == "succeeded"
    await visit.reach.desk.settle(key, visit.caller, succeeded=succeeded, data=body.data, note=body.note)
