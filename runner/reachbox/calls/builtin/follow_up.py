"""The built-in tools that follow up on an earlier call. They need no scope, and show only the caller's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from reachbox.calls.adapter import Builtin, Outcome
from reachbox.calls.builtin.specs import builtin_spec
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault, spooled_envelope
from reachbox.calls.results.links import LinkReader
from reachbox.calls.results.stored import Results
from reachbox.calls.review.lookup import FindCall

_TEXT = {"type": "string", "maxLength": 1000}
READ_RESULT = builtin_spec(
    "read_result",
    "read",
    "Use when a reply was cut short. Returns the next items of a list, or the next part of a long text.",
    "handle",
    handle={**_TEXT, "description": "A cursor, handle or resource link from an earlier reply, exactly as given."},
)
CHECK_CALL = builtin_spec(
    "check_call",
    "read",
    "Use to learn what became of a call that was pending or unknown. Returns that call's status, data and error.",
    "id",
    id={**_TEXT, "description": "The job_id, approval_id or key from its reply."},
)


@dataclass(frozen=True, kw_only=True)
class FollowUps:
    results: Results
    links: LinkReader
    find_job: FindCall
    find_call: FindCall

    def tools(self) -> Sequence[Builtin]:
        return Builtin(READ_RESULT, self._read_result), Builtin(CHECK_CALL, self._check_call)

    async def _read_result(self, call: Call) -> Outcome:
        linked = await self.links.read(call)
        return linked or Outcome(await self.results.read(call.workspace, call.args["handle"]), shaped=True)

    async def _check_call(self, call: Call) -> Outcome:
        (subject, workspace), name = call.workspace, call.args["id"]
        if reply := await self.find_job(subject, name, workspace) or await self.find_call(subject, name, workspace):
            return Outcome(spooled_envelope(reply, attachments=False), reply.attachments, shaped=True)
        raise Fault(Code.NOT_FOUND, "you have no call with this id", "Pass the id or key from its reply.")
