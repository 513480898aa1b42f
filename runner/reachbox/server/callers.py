"""Turns a request's headers into its caller."""

from collections.abc import Mapping
from dataclasses import replace

from starlette.datastructures import Headers

from reachbox.calls.caller import Caller
from reachbox.calls.keys import Keys
from reachbox.errors import BadRequest
from reachbox.server.errors import Unauthenticated


def decoded(headers: Headers) -> dict[str, str]:
    """Headers as UTF-8, so that a subject may be in any script. Repeats are joined, and so match no key or host."""
    found: dict[str, str] = {}
    for raw_name, raw_value in headers.raw:
        name, value = raw_name.decode("latin-1"), raw_value.decode(errors="surrogateescape")
        if name == "reach-subject" and name in found:
            raise BadRequest("Reach-Subject was sent twice; send it once")
        found[name] = f"{found[name]}, {value}" if name in found else value
    return found


async def identify(keys: Keys, headers: Mapping[str, str]) -> Caller:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    caller = await keys.authenticate(token.strip()) if scheme.lower() == "bearer" else None
    if not caller:
        raise Unauthenticated("send a live key as `Authorization: Bearer KEY`; `reachbox keys create` makes one")
    if (subject := headers.get("reach-subject", caller.subject)) != caller.subject:
        caller = caller.acting_as(subject)
    if "reach-scopes" in headers:
        caller = replace(caller, scopes=set(headers["reach-scopes"].split()).intersection(caller.scopes))
    return caller
