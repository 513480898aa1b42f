"""The inbox and the ledger, for people with the scope ``approvals:decide``."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request

from reachbox.calls.caller import DECIDE
from reachbox.calls.envelope import State
from reachbox.calls.review.decisions import page_size
from reachbox.server.errors import JsonResponse
from reachbox.server.models import Body, Envelope, ParsedRoute, Text, Visiting

router = APIRouter(prefix="/v1", tags=["people"], route_class=ParsedRoute)
Limit = Annotated[int | None, Query(ge=1, le=10_000)]


class DecisionBody(Body):
    note: Text | None = None


class AnswerBody(Body):
    note: Text


class SettlementBody(DecisionBody):
    outcome: Literal["succeeded", "failed"]
    data: Any = None


@router.get("/approvals")
async def list_items(
    visit: Visiting,
    http: Request,
    state: Literal["open", "approved", "done", "rejected", "lapsed", "withdrawn", "all"] = "open",
    limit: Limit = None,
    after: Text = "",
) -> JsonResponse:
    """The inbox: approvals, unknown outcomes and repeated failures. A `Link` header leads to the next page."""
    size = limit or page_size(state)
    items = await visit.reach.desk.items(visit.caller, None if state == "all" else state, size + 1, after)
    return _page(http, items[:size], items[size - 1].id if items[size:] else None)


@router.get("/approvals/{item_id}")
async def show_item(item_id: str, visit: Visiting) -> JsonResponse:
    return JsonResponse(await visit.reach.desk.item(item_id, visit.caller))


@router.post("/approvals/{item_id}/approve", response_model=Envelope)
async def approve(item_id: str, visit: Visiting, body: DecisionBody | None = None) -> JsonResponse:
    """Make the waiting call, once, and give its reply."""
    return JsonResponse((await visit.reach.desk.approve(item_id, visit.caller, body.note if body else None)).to_dict())


@router.post("/approvals/{item_id}/reject", status_code=204)
async def reject(item_id: str, visit: Visiting, body: DecisionBody | None = None) -> None:
    await visit.reach.desk.reject(item_id, visit.caller, body.note if body else None)


@router.post("/approvals/{item_id}/answer", status_code=204)
async def answer(item_id: str, body: AnswerBody, visit: Visiting) -> None:
    """Tell a caller whose calls keep failing what to do."""
    await visit.reach.desk.answer(item_id, visit.caller, body.note)


@router.get("/ledger")
async def list_entries(
    visit: Visiting,
    http: Request,
    state: State | None = None,
    tool: Text = "",
    subject: Text = "",
    limit: Limit = None,
    after: Text = "",
) -> JsonResponse:
    """Recorded writes, newest first. A `Link` header leads to the next page."""
    visit.caller.require(DECIDE)
    wanted, size = {"state": state, "tool": tool, "subject": subject}, limit or page_size(state)
    await visit.reach.ledger.sweep()
    entries = await visit.reach.ledger.list(size + 1, after, **{name: value for name, value in wanted.items() if value})
    return _page(http, entries[:size], entries[size - 1].key if entries[size:] else None)


@router.get("/ledger/{key}")
async def show_entry(key: str, visit: Visiting) -> JsonResponse:
    return JsonResponse(await visit.reach.desk.entry(key, visit.caller))


@router.post("/ledger/{key}/verify", response_model=Envelope)
async def verify(key: str, visit: Visiting) -> JsonResponse:
    """Try to settle an unknown write by its tool's `verify` read, and say how it stands."""
    return JsonResponse((await visit.reach.desk.verify(key, visit.caller)).as_reply().to_dict())


@router.post("/ledger/{key}/settle", status_code=204)
async def settle(key: str, body: SettlementBody, visit: Visiting) -> None:
    """Say what became of an unknown write. `failed` lets it be sent again, so look upstream first."""
    succeeded = body.outcome == "succeeded"
    await visit.reach.desk.settle(key, visit.caller, succeeded=succeeded, data=body.data, note=body.note)


def _page(http: Request, rows: Sequence[object], after: str | None) -> JsonResponse:
    following = http.url.include_query_params(after=after)
    return JsonResponse(rows, headers={"link": f'<{following.path}?{following.query}>; rel="next"'} if after else None)
