"""What a route knows of a request that has passed the guard."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends
from starlette.requests import HTTPConnection

from reachbox.calls.call import CallRequest
from reachbox.calls.caller import Caller
from reachbox.reach import Reach
from reachbox.server.ids import ids
from reachbox.server.models import CallOptions
from reachbox.server.streaming import Relay


@dataclass(frozen=True)
class Visit:
    relay: Relay
    caller: Caller
    headers: Mapping[str, str]

    @property
    def reach(self) -> Reach:
        return self.relay.reach

    def request(self, name: str, args: Any, options: CallOptions) -> CallRequest:
        named = ids(self.headers, vars(options))
        more = {key: getattr(options, key) for key in ("reason", "context", "depth", "as_job", "callback")}
        return CallRequest(name, args, self.caller, **more, **named)


async def visit_of(connection: HTTPConnection) -> Visit:
    visit: Visit = connection.scope["reachbox.visit"]
    return visit


Visiting = Annotated[Visit, Depends(visit_of)]
