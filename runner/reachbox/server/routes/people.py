"""The inbox and the ledger, for people with the scope ``approvals:decide``."""

from typing import Any, Literal

from fastapi import APIRouter

from reachbox.calls.caller import DECIDE
from reachbox.calls.envelope import State
from reachbox.server.models import Body, Envelope, Limit, Text
from reachbox.server.refusals import Json
from reachbox.server.visit import Visiting

router = APIRouter(prefix="/v1", tags=["people"])


class Decision(Body):
    note: Text | None = None


class Answer(Body):
    note: Text


class Settlement(Decision):
    outcome: Literal["succeeded", "failed"]
    data: Any = None


@router.get("/approvals")
async def list_items(
    visit: Visiting,
    state: Literal["open", "approved", "done", "rejected", "lapsed", "all"] = "open",
    limit: Limit = 200,
) -> Json:
    """The inbox: approvals, unknown outcomes and repeated failures."""
    return Json(await visit.reach.desk.items(visit.caller, None if state == "all" else state, limit))


@router.get("/approvals/{item_id}")
async def show_item(item_id: str, visit: Visiting) -> Json:
    return Json(await visit.reach.desk.item(item_id, visit.caller))


@router.post("/approvals/{item_id}/approve", response_model=Envelope)
async def approve(item_id: str, visit: Visiting, body: Decision | None = None) -> Json:
    """Make the waiting call, once, and give its reply."""
    return Json((await visit.reach.desk.approve(item_id, visit.caller, body.note if body else None)).to_dict())


@router.post("/approvals/{item_id}/reject", status_code=204)
async def reject(item_id: str, visit: Visiting, body: Decision | None = None) -> None:
    await visit.reach.desk.reject(item_id, visit.caller, body.note if body else None)


@router.post("/approvals/{item_id}/answer", status_code=204)
async def answer(item_id: str, body: Answer, visit: Visiting) -> None:
    """Tell a caller whose calls keep failing what to do."""
    await visit.reach.desk.answer(item_id, visit.caller, body.note)


@router.get("/ledger")
async def list_entries(
    visit: Visiting, state: State | None = None, tool: Text = "", subject: Text = "", limit: Limit = 200
) -> Json:
    """Recorded writes, newest first."""
    visit.caller.require(DECIDE)
    wanted = {"state": state, "tool": tool, "subject": subject}
    await visit.reach.ledger.sweep()
    return Json(await visit.reach.ledger.list(limit, **{name: value for name, value in wanted.items() if value}))


@router.get("/ledger/{key}")
async def show_entry(key: str, visit: Visiting) -> Json:
    return Json(await visit.reach.desk.entry(key, visit.caller))


@router.post("/ledger/{key}/verify", response_model=Envelope)
async def verify(key: str, visit: Visiting) -> Json:
    """Try to settle an unknown write by its tool's `verify` read, and say how it stands."""
    return Json((await visit.reach.desk.verify(key, visit.caller)).as_reply().to_dict())


@router.post("/ledger/{key}/settle", status_code=204)
async def settle(key: str, body: Settlement, visit: Visiting) -> None:
    """Say what became of an unknown write. `failed` lets it be sent again, so look upstream first."""
    succeeded = body.outcome == "succeeded"
    await visit.reach.desk.settle(key, visit.caller, succeeded=succeeded, data=body.data, note=body.note)
