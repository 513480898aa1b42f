"""Tells a repeat of a write from a new one that looks like it. docs/calls.md has the rule as a table."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import ColumnElement, Connection, bindparam, select

from reachbox.calls import aliases
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault, Reply
from reachbox.calls.intents import Intent, goes_by_arguments, resource_kind
from reachbox.calls.ledger import ENTRIES, Entry, current, entry_at
from reachbox.store.tables import ledger

BLOCKED_BY = "blocked_by"  # in the data of a call that was not sent, and whose outcome is not the earlier call's

Kind = Literal["same", "new", "ambiguous"]

_NEWEST = ENTRIES.where(ledger.c.intent == bindparam("intent"), ledger.c.state != "failed")
_NEWEST = _NEWEST.order_by(ledger.c.created_at.desc()).limit(1)


@dataclass(frozen=True)
class Repeat:
    """How a call stands to the identical one before it."""

    kind: Kind
    earlier: Entry
    why: str = ""  # a sentence, if there is more to it than that they are identical

    def may_be_sent(self, call: Call) -> bool:
        allowed = self.kind == "new" or (self.kind == "ambiguous" and call.request.approved is not None)
        return allowed and self.earlier.state == "succeeded"

    def reply(self, call: Call) -> Reply | None:
        """What the earlier call decides. None if this one goes on, to be approved or sent."""
        earlier = self.earlier
        if earlier.subject != call.caller.subject:
            raise Fault(Code.DUPLICATE, "another caller has already made this call")
        reply = earlier.as_reply()
        if self.kind == "same":
            return replace(reply, notes=(*self._replay_notes(call), *reply.notes)) if reply.replayed else reply
        if earlier.state == "succeeded" or (earlier.state == "pending" and not call.request.approved):
            return None
        note = f"This call was not sent, because an identical one has not ended. {self.why} Ask again once it has."
        return replace(reply, data={BLOCKED_BY: earlier.key}, notes=(note,))

    def described(self) -> str:
        """For whoever approves the call, and for its caller."""
        earlier = self.earlier
        verb = "was done" if earlier.state == "succeeded" else "began"
        return f"An identical call {verb} at {_moment(earlier.created_at)}, with the key {earlier.key}. {self.why}"

    def _replay_notes(self, call: Call) -> list[str]:
        earlier = self.earlier
        notes = [f"This was already done at {_moment(earlier.created_at)}. Nothing was sent now: this is that reply."]
        names = {*call.args, *earlier.args} if not call.tool.builtin else ()
        if other := sorted(name for name in names if call.args.get(name) != earlier.args.get(name)):
            notes.append(f"That call had other values for {', '.join(other)}, and yours were not applied.")
        return [*notes, f"{self.why} So it may no longer hold."] if self.why else notes


def repeat_of(db: Connection, call: Call, intent: Intent, upstreams: Collection[str]) -> Repeat | None:
    """None if no identical call still replays or blocks. Reserves the caller's key, and ties it to a replay."""
    alias, upstream = call.request.idempotency_key, call.tool.upstream
    if alias:
        key = aliases.tied_to(db, call.caller.subject, alias, upstreams)
        named = entry_at(db, key) if key else None
        aliases.reserve(db, call, upstreams, renew=not named or named.is_spent)
        if named and not named.is_spent and upstream.is_at(named.upstream, named.folder):
            return Repeat("same", named, _since(db, call, intent, named)[1])
    if not (earlier := _newest(db, intent)) or earlier.is_spent:
        return None
    if not upstream.is_at(earlier.upstream, earlier.folder):
        return Repeat("ambiguous", earlier, "It was made from another copy of this project, which may act elsewhere.")
    kind, why = _since(db, call, intent, earlier)
    if kind == "same" and alias and goes_by_arguments(call.tool) and aliases.has_alias(db, earlier.key):
        kind, why = "ambiguous", "It had another idempotency key, so this one may be meant as a second."
    if kind == "same" and earlier.subject == call.caller.subject:
        aliases.tie(db, call, earlier.key)
    return Repeat(kind, earlier, why)


def _newest(db: Connection, intent: Intent) -> Entry | None:
    """The last identical call that may have acted."""
    for each in dict.fromkeys(filter(None, (intent.id, intent.unplaced_id))):
        if entry := current(db, db.execute(_NEWEST, {"intent": each}).first()):
            return entry
    return None


def _since(db: Connection, call: Call, intent: Intent, earlier: Entry) -> tuple[Kind, str]:
    """What the writes that may have acted after ``earlier`` make of this call."""
    tool, own = call.tool, ledger.c.subject == call.caller.subject
    if not goes_by_arguments(tool):
        return "same", ""
    if not intent.resource:
        if tool.sets_state and _later(db, earlier, own, ledger.c.upstream == tool.upstream.id):
            # An entry that names no upstream cannot be said to share one with that write.
            return "ambiguous" if earlier.upstream else "same", "A different write has been made since."
        return "same", ""

    kind = resource_kind(tool) or ""
    touching, alike = ledger.c.resource == intent.resource, ledger.c.resource_kind == kind
    if earlier.ended_at:
        surely_after = (ledger.c.state == "succeeded") & (ledger.c.created_at >= earlier.ended_at)
        if _later(db, earlier, touching, own, alike, surely_after):
            return "new", "Other values have been written to the same resource since."
    related = alike | ~ledger.c.resource_kind.startswith("/") if kind.startswith("/") else touching
    if _later(db, earlier, touching, own, related):
        return "ambiguous", "Another write to the same resource may have acted after it."
    if _later(db, earlier, touching, related):
        return "ambiguous" if tool.sets_state else "same", "Another caller has written to the same resource since."
    return "same", ""


def _later(db: Connection, earlier: Entry, *where: ColumnElement[bool]) -> bool:
    """Whether a different write that meets ``where`` may have acted once ``earlier`` had begun."""
    different = ledger.c.intent.is_distinct_from(earlier.intent) & (ledger.c.state != "failed")
    query = select(ledger.c.key).where(different, *where).limit(1)
    # As two queries, since with an OR neither database would use the index's second column.
    ends = ledger.c.ended_at > earlier.created_at, ledger.c.ended_at.is_(None)
    return any(db.scalar(query.where(each)) for each in ends)


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
