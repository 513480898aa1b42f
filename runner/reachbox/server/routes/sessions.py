"""The caller's sessions, awake and asleep."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field

from reachbox.calls.envelope import spooled_envelope
from reachbox.calls.workspace import agreed_name
from reachbox.server.errors import status_of
from reachbox.server.models import CallOptions, Envelope, ParsedRoute, Visiting
from reachbox.server.requests import Visit
from reachbox.server.responses import JsonResponse
from reachbox.server.routes.sandbox import Workspace, checked_name, sandbox_of
from reachbox.tools.sandbox.specs import SNAPSHOT_SESSION

router = APIRouter(prefix="/v1/sessions", tags=["sandbox"], route_class=ParsedRoute)


async def _session(name: str, request: Request) -> str:
    return await checked_name(name, request)


Session = Annotated[str, Depends(_session)]


class ForkBody(CallOptions):
    session: str = Field(description="The name of the new session.")
    code: str = Field("", description="Its first cell.")


@router.get("")
async def list_sessions(visit: Visiting) -> JsonResponse:
    """List the caller's `sessions`, each with `name`, `workspace`, `state` (awake or asleep), `size`, `expires_at`."""
    return JsonResponse({"sessions": await sandbox_of(visit).list_sessions(visit.caller)})


@router.post("/{name:path}/snapshot", response_model=Envelope)
async def snapshot_session(
    visit: Visiting, session: Session, workspace: Workspace, body: CallOptions | None = None
) -> Response:
    """Take a snapshot of a session's variables and files. `data` has its `id`, `size`, `skipped` and `expires_at`."""
    return await _call(visit, body or CallOptions.model_validate({}), workspace, SNAPSHOT_SESSION, session=session)


@router.post("/{name:path}/fork", response_model=Envelope)
async def fork_session(visit: Visiting, session: Session, workspace: Workspace, body: ForkBody) -> Response:
    """Begin a session with a copy of this one's variables. The reply is that of `run_python`."""
    return await _call(visit, body, workspace, "run_python", code=body.code, session=body.session, from_session=session)


@router.delete("/{name:path}", status_code=204)
async def end_session(visit: Visiting, session: Session, workspace: Workspace) -> None:
    """End a session, awake or asleep. A cell that it is running is cancelled."""
    await sandbox_of(visit).end_session(visit.caller, session, workspace=workspace)


async def _call(visit: Visit, body: CallOptions, workspace: str | None, tool: str, **args: str) -> Response:
    body.workspace = agreed_name(body.workspace, workspace)
    reply = await visit.reach.submit(body.request(visit, tool, args))
    return JsonResponse(spooled_envelope(reply), status_of(reply))
