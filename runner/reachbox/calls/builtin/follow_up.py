"""The built-in tools that follow up on an earlier call. They need no scope, and show only the caller's own."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from reachbox.calls.adapter import Builtin, Outcome
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault, Problem, Reply
from reachbox.calls.ledger.claims import Claims
from reachbox.calls.ledger.entries import Entry, Ledger
from reachbox.calls.results.stored import Results
from reachbox.calls.review.inbox import Inbox, Item
from reachbox.calls.spec import ToolSpec
from reachbox.calls.stages.approval import waiting

Finder = Callable[[str, str], Awaitable[Reply | None]]  # the state of a subject's id, if it is one of this kind


def _spec(name: str, summary: str, argument: str, description: str) -> ToolSpec:
    schema = {
        "type": "object",
        "properties": {argument: {"type": "string", "maxLength": 1000, "description": description}},
        "required": [argument],
        "additionalProperties": False,
    }
    fixed = {"effect": "read", "scopes": (), "timeout_s": 60}
    return ToolSpec.model_validate({"name": name, "summary": summary, "params_schema": schema, **fixed})


READ_RESULT = _spec(
    "read_result",
    "Use when a reply was cut short. Returns the next items of a list, or the next part of a long text.",
    "handle",
    "A cursor, handle or resource link from an earlier reply, exactly as given.",
)
CHECK_CALL = _spec(
    "check_call",
    "Use to learn what became of a call that was pending or unknown. Returns that call's status, data and error.",
    "id",
    "The job_id, approval_id or key from its reply.",
)


class FollowUps:
    def __init__(
        self,
        results: Results,
        ledger: Ledger,
        claims: Claims,
        inbox: Inbox,
        refresh: Callable[[Entry], Awaitable[Entry]],
    ) -> None:
        self._results = results
        self._ledger = ledger
        self._claims = claims
        self._inbox = inbox
        self._refresh = refresh
        self.finders: list[Finder] = [self._find_item, self._find_alias, self._find_key]
        self.read_link: Callable[[Call], Awaitable[Outcome | None]] | None = None

    def tools(self) -> Sequence[Builtin]:
        return Builtin(READ_RESULT, self._read_result), Builtin(CHECK_CALL, self._check_call)

    async def find(self, subject: str, name: str) -> Reply | None:
        for find in self.finders:
            if reply := await find(subject, name):
                return reply
        return None

    async def _read_result(self, call: Call) -> Outcome:
        if self.read_link and (linked := await self.read_link(call)):
            return linked
        return Outcome(await self._results.read(call.caller.subject, call.args["handle"]), shaped=True)

    async def _check_call(self, call: Call) -> Outcome:
        if reply := await self.find(call.caller.subject, call.args["id"]):
            return Outcome(reply.to_dict(attachments=False), reply.attachments, shaped=True)
        raise Fault(Code.NOT_FOUND, "you have no call with this id", "Pass the id or key from its reply.")

    async def _find_alias(self, subject: str, alias: str) -> Reply | None:
        name = await self._claims.named_by(subject, alias)
        return (await self._find_item(subject, name) or await self._find_key(subject, name)) if name else None

    async def _find_key(self, subject: str, key: str) -> Reply | None:
        entry = await self._ledger.get(key)
        if not entry or entry.subject != subject:
            return None
        return replace((await self._refresh(entry)).as_reply(), trace_id=entry.trace_id)

    async def _find_item(self, subject: str, item_id: str) -> Reply | None:
        item = await self._inbox.get(item_id)
        if not item or item.subject != subject:
            return None
        reply = _told(item) or await self._find_key(subject, item.key or "")
        return reply and replace(reply, trace_id=item.trace_id)


def _told(item: Item) -> Reply | None:
    """What the item itself says. None where the ledger knows better."""
    if item.kind == "failures":
        return Reply("pending") if item.state == "open" else Reply("succeeded", {"answer": item.answer})
    if item.kind == "unknown":
        return None
    if item.state == "open":
        return waiting(item.id)
    if item.state == "approved":
        return Reply("pending", error=Problem(Code.IN_PROGRESS, "it was approved, and is running", "Check again soon."))
    if item.state == "rejected":
        why = f": {item.answer}" if item.answer else ""
        return Reply("failed", error=Problem(Code.APPROVAL_REFUSED, f"a person rejected it{why}"))
    if item.state == "withdrawn":
        return Reply("failed", error=Problem(Code.CANCELLED, "its job was cancelled, so the approval was withdrawn"))
    if item.state == "lapsed":
        return Reply("failed", error=Problem(Code.APPROVAL_REFUSED, "nobody approved it in time"))
    return Reply.from_dict(item.reply) if item.reply and item.reply["status"] in ("succeeded", "failed") else None
