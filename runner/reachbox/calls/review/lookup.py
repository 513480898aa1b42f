"""Says what has become of a call, given the id of its approval, its caller's own key, or its ledger key."""

from dataclasses import dataclass, replace
from typing import Protocol

from reachbox.calls.envelope import Code, Problem, Reply
from reachbox.calls.inbox import Inbox, Item
from reachbox.calls.ledger.claims import Claims
from reachbox.calls.ledger.entries import Ledger
from reachbox.calls.ledger.verify import Verifier
from reachbox.calls.stages.approval import waiting
from reachbox.calls.workspace import is_hidden


class FindCall(Protocol):
    async def __call__(self, subject: str, name: str, workspace: str | None = None) -> Reply | None:
        """None if the subject has no such call, or if it is private to another workspace than the one given."""


@dataclass(frozen=True, kw_only=True)
class CallLookup:
    ledger: Ledger
    claims: Claims
    inbox: Inbox
    verifier: Verifier

    async def find(self, subject: str, name: str, workspace: str | None = None) -> Reply | None:
        for find in self._find_item, self._find_alias, self._find_key:
            if reply := await find(subject, name, workspace):
                return reply
        return None

    async def _find_alias(self, subject: str, alias: str, workspace: str | None) -> Reply | None:
        if not (name := await self.claims.named_by(subject, alias, workspace)):
            return None
        return await self._find_item(subject, name, workspace) or await self._find_key(subject, name, workspace)

    async def _find_key(self, subject: str, key: str, workspace: str | None) -> Reply | None:
        entry = await self.ledger.get(key)
        if not entry or entry.subject != subject or is_hidden(entry.workspace, workspace):
            return None
        entry = await self.ledger.opened(await self.verifier.refresh(entry))
        return replace(entry.as_reply(), trace_id=entry.trace_id)

    async def _find_item(self, subject: str, item_id: str, workspace: str | None) -> Reply | None:
        item = await self.inbox.get(item_id)
        if not item or item.subject != subject:
            return None
        reply = _told(item) or await self._find_key(subject, item.key or "", workspace)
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
