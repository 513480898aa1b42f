"""What a person does with the inbox: approve, reject, settle and answer."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from reachbox.calls.audit import Audit
from reachbox.calls.call import Approved, Request, Trail
from reachbox.calls.caller import DECIDE, Caller, Forbidden, NotFound
from reachbox.calls.envelope import Code, Problem, Reply
from reachbox.calls.inbox import Inbox, Item, Kind
from reachbox.calls.keys import Keys
from reachbox.calls.ledger import Entry, Ledger
from reachbox.calls.registry import Registry
from reachbox.calls.verifying import Verifier, not_done
from reachbox.errors import BadRequest
from reachbox.store import StoreError

_HOW = {"approval": "approve or reject it", "unknown": "settle its key", "failures": "answer it"}
_LEASE_MARGIN_S = 30  # for hooks and the store, past the approved call's budget


class AlreadyDecided(BadRequest):
    """Someone or something else got there first."""


@dataclass(frozen=True)
class Desk:
    """Every method needs the scope ``approvals:decide``, and nobody decides on their own call."""

    registry: Registry
    inbox: Inbox
    ledger: Ledger
    verifier: Verifier
    keys: Keys
    audit: Audit
    submit: Callable[[Request], Awaitable[Reply]]

    async def items(self, decider: Caller, state: str | None = "open", limit: int = 200) -> list[Item]:
        decider.require(DECIDE)
        await self.ledger.sweep()
        return await self.inbox.list(state, limit)

    async def item(self, item_id: str, decider: Caller) -> Item:
        decider.require(DECIDE)
        if item := await self.inbox.get(item_id):
            return item
        raise NotFound(f"there is no item {item_id!r:.80}; see `reachbox approvals list`")

    async def approve(self, item_id: str, decider: Caller, note: str | None = None) -> Reply:
        """Makes the call, once, as its own caller, and returns its reply."""
        item = await self._open(item_id, "approval", decider)
        tool = self.registry.catalogue.tools.get(item.tool)
        lease_s = (tool.budget_s if tool else 0) + _LEASE_MARGIN_S
        await self._decided(self.inbox.approve(item.id, decider.subject, note, lease_s), item, decider, "approve", note)
        caller = Caller(**item.caller)
        if await self.keys.still_valid(caller):
            consent = Approved(item.id, item.slot or "", item.key or "", decider.subject)
            given = {"reason": item.reason, "trace_id": item.trace_id, **(item.request or {})}
            reply = await self.submit(Request(item.tool, caller=caller, approved=consent, **given))
        else:
            problem = Problem(Code.PERMISSION_DENIED, "the caller's key was revoked while the call waited")
            reply = Reply("failed", error=problem, trace_id=item.trace_id)
        with contextlib.suppress(StoreError):  # the lease lapses, and check_call asks the ledger
            await self.inbox.finish(item.id, reply)
        return reply

    async def reject(self, item_id: str, decider: Caller, note: str | None = None) -> None:
        item = await self._open(item_id, "approval", decider)
        await self._decided(self.inbox.close(item.id, "rejected", decider.subject, note), item, decider, "reject", note)

    async def answer(self, item_id: str, decider: Caller, note: str) -> None:
        """Answers an item about repeated failures."""
        item = await self._open(item_id, "failures", decider)
        await self._decided(self.inbox.close(item.id, "done", decider.subject, note), item, decider, "answer", note)

    async def entry(self, key: str, decider: Caller) -> Entry:
        """``key`` is a ledger key, or the id of the inbox item about it."""
        decider.require(DECIDE)
        item = await self.inbox.get(key)
        if entry := await self.ledger.get(item.key if item and item.key else key):
            return entry
        raise NotFound(f"the ledger has no key {key!r:.80}; see `reachbox ledger list`")

    async def verify(self, key: str, decider: Caller) -> Entry:
        return await self.verifier.refresh(await self.entry(key, decider))

    async def settle(
        self, key: str, decider: Caller, *, succeeded: bool, data: Any = None, note: str | None = None
    ) -> None:
        """Says what became of an unknown write. Success is replayed with ``data``; failure frees the key."""
        entry = await self.entry(key, decider)
        _refuse_own(entry, decider)
        if entry.state != "unknown":
            raise AlreadyDecided(f"{entry.key} is {entry.state}; only an unknown outcome can be settled")
        message = f"a person found that it did not happen{f': {note}' if note else ''}"
        reply = Reply("succeeded", data) if succeeded else not_done(message)
        settling = self.ledger.settle(entry, reply, decider.subject, note)
        await self._decided(settling, entry, decider, f"settle_{reply.status}", note)

    async def _open(self, item_id: str, kind: Kind, decider: Caller) -> Item:
        item = await self.item(item_id, decider)
        _refuse_own(item, decider)
        if item.kind != kind:
            raise BadRequest(f"{item.id} is an item of kind {item.kind}; {_HOW[item.kind]}")
        if item.state != "open":
            raise AlreadyDecided(f"{item.id} is already {item.state}")
        return item

    async def _decided(
        self, change: Awaitable[bool], about: Item | Entry, decider: Caller, action: str, note: str | None
    ) -> None:
        if not await change:
            raise AlreadyDecided(f"this call of {about.tool} was decided meanwhile; look at it again")
        request = Request(f"desk.{action}", {"tool": about.tool, "subject": about.subject}, decider, note)
        await self.audit.record(request, Trail(about.trace_id), Reply("succeeded", key=about.key))


def _refuse_own(about: Item | Entry, decider: Caller) -> None:
    if decider.overlaps(Caller(**about.caller)):
        raise Forbidden(f"{decider.subject} cannot decide on their own call; ask someone else")
