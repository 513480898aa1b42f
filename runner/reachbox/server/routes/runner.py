"""The WebSocket of ``Runner(server=...)``. Its frames are private to one version of Reachbox."""

from fastapi import APIRouter, WebSocket

from reachbox.errors import BadRequest
from reachbox.sandbox.remote import frames
from reachbox.server.errors import refusal
from reachbox.server.models import Visiting
from reachbox.server.remote.connection import PeerConnection
from reachbox.tools.sandbox import Sandbox
from reachbox.tools.sandbox.specs import RUN

router = APIRouter()


@router.websocket(frames.PATH)
async def talk(socket: WebSocket, visit: Visiting) -> None:
    try:
        visit.caller.require(RUN)
        if not (sandbox := Sandbox.among(visit.reach.toolsets)):
            raise BadRequest("this server was started without the sandbox, so it runs no scripts")
    except BadRequest as error:
        await socket.send_denial_response(refusal(error))
        return
    await socket.accept()
    await PeerConnection(socket, visit, sandbox).serve()
