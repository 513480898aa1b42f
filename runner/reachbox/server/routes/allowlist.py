"""The egress allowlist, for the scope ``admin``. These routes use files, so they work in threads."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends

from reachbox.calls.caller import ADMIN
from reachbox.egress import log
from reachbox.egress.allowlist import edit
from reachbox.egress.allowlist.load import Allowlist, shown
from reachbox.egress.allowlist.suggest import suggest
from reachbox.jobs.cluster.config_sync import edit_allowlist
from reachbox.server.models import Limit, ParsedRoute, Visiting
from reachbox.server.requests import Visit
from reachbox.server.responses import JsonResponse


async def _require_admin(visit: Visiting) -> None:
    visit.caller.require(ADMIN)


router = APIRouter(
    prefix="/v1/allowlist", tags=["allowlist"], dependencies=[Depends(_require_admin)], route_class=ParsedRoute
)


@router.get("")
def list_rules(visit: Visiting) -> JsonResponse:
    """List the allowlist's rules."""
    return JsonResponse(Allowlist.of(visit.reach.settings).to_json())


@router.post("/rules", status_code=201)
async def add_rule(
    rule: Annotated[dict[str, Any], Body(examples=[{"host": "api.example.com"}])], visit: Visiting
) -> JsonResponse:
    """Add a rule at the end. One that uses secrets, a CA, private addresses or passthrough is refused."""
    add = partial(edit.add, visit.reach.settings.allowlist_path, rule, actor=_actor(visit), remote=True)
    return JsonResponse(shown(await edit_allowlist(visit.reach.services, add)), 201)


@router.delete("/rules/{name:path}")
async def remove_rule(name: str, visit: Visiting) -> JsonResponse:
    """Remove a rule. One that uses secrets, a CA, private addresses or passthrough is refused."""
    remove = partial(edit.remove, visit.reach.settings.allowlist_path, name, actor=_actor(visit), remote=True)
    return JsonResponse(shown(await edit_allowlist(visit.reach.services, remove)))


@router.get("/check")
def check(visit: Visiting, url: str, method: str = "GET", subject: str = "local") -> JsonResponse:
    """Decide a request without resolving or connecting."""
    return JsonResponse(Allowlist.of(visit.reach.settings).check(method, url, subject).to_json())


@router.get("/decisions")
def list_decisions(
    run_id: str | None = None,
    subject: str | None = None,
    host: str | None = None,
    allowed: bool | None = None,
    limit: Limit = 100,
) -> JsonResponse:
    """List the latest requests that the proxy allowed or denied, oldest first."""
    return JsonResponse(log.decisions(run_id=run_id, subject=subject, host=host, allowed=allowed, limit=limit))


@router.get("/edits")
def list_edits(limit: Limit = 100) -> JsonResponse:
    """List who added or removed which rule."""
    return JsonResponse(log.edits(limit))


@router.get("/suggestions")
def list_suggestions(visit: Visiting, run_id: str | None = None, subject: str | None = None) -> JsonResponse:
    """Suggest the narrowest rules that would have allowed the recorded denials. Each `rule` can be added as it is."""
    denials = log.decisions(run_id=run_id, subject=subject, allowed=False, limit=None)
    return JsonResponse(suggest(Allowlist.of(visit.reach.settings), denials))


def _actor(visit: Visit) -> str:
    caller = visit.caller
    return f"{caller.actor} as {caller.subject}" if caller.actor else caller.subject
