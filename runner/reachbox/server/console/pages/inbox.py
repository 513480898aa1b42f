"""Inbox: approvals, unknown outcomes and repeated failures, and what a person does about them."""

from typing import Any

from starlette.responses import Response

from reachbox.calls.caller import Caller
from reachbox.calls.review.pages import inbox_page
from reachbox.errors import BadRequest
from reachbox.server import requests
from reachbox.server.console.rendering import ROOT, redirect
from reachbox.server.console.view import Routes, View, read_form
from reachbox.server.errors import problem_of

OPEN, DECIDED = 50, 20
_ENDED = ("done", "rejected", "lapsed", "withdrawn")


async def list_items(view: View) -> Response:
    acted = view.asked("item")
    return await _page(view, acted=await view.reach.desk.item(acted, view.caller) if acted else None)


async def decide(view: View) -> Response:
    item = await view.reach.desk.item(view.asked("item"), view.caller)
    form = await read_form(view.request)
    try:
        why = await _act(view, item.id, form)
    except BadRequest as error:
        status, problem = problem_of(error)
        return await _page(view, status, problem=problem.message, typed={item.id: form})
    if why and (item := await view.reach.desk.item(item.id, view.caller)).state == "open":
        return await _page(view, acted=item, why=why, typed={item.id: form})
    return redirect(f"{ROOT}/inbox?item={item.id}")


async def _act(view: View, item_id: str, form: dict[str, str]) -> str | None:
    """Gives the reason, if there is one, why the item may still wait."""
    desk, decider, note = view.reach.desk, view.caller, form.get("note", "").strip() or None
    match form.get("action"):
        case "approve":
            reply = await desk.approve(item_id, decider, note)
            return " ".join(reply.notes) or (reply.error.message if reply.error else None)
        case "reject":
            await desk.reject(item_id, decider, note)
        case "answer" if note:
            await desk.answer(item_id, decider, note)
        case "answer":
            raise BadRequest("the answer is empty; say what the caller should do")
        case "verify":
            return (await desk.verify(item_id, decider)).finding
        case "succeeded":
            await desk.settle(item_id, decider, succeeded=True, data=_result(form.get("data", "")), note=note)
        case "failed":
            await desk.settle(item_id, decider, succeeded=False, note=note)
        case other:
            raise BadRequest(f"{other!r:.40} is not something to do with an item")
    return None


def _result(typed: str) -> Any:
    try:
        return requests.parse_json(typed.encode()) if typed.strip() else None
    except BadRequest as error:
        raise BadRequest(f'nothing was settled: write the result like {{"id": "R1"}} ({error})') from None


async def _page(view: View, status: int = 200, **values: Any) -> Response:
    desk, tools = view.reach.desk, view.reach.registry.catalogue.tools
    page = await inbox_page(desk, view.caller, "open", OPEN, view.asked("after"))
    ended = [item for state in _ENDED for item in await desk.items(view.caller, state, DECIDED)]
    return await view.show(
        "inbox.html",
        status,
        items=page.rows,
        more=bool(page.after),
        own={item.id for item in page.rows if view.caller.overlaps(Caller(**item.caller))},
        verifiable={name for name, tool in tools.items() if tool.spec.verify},
        decided=sorted(ended, key=lambda item: -item.created_at)[:DECIDED],
        **{"acted": None, "why": None, "typed": {}, **values},
    )


ROUTES: Routes = [("GET", "/inbox", list_items), ("POST", "/inbox/{item}", decide)]
