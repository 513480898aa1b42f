"""A caller's own idempotency keys. Each is reserved for one call's arguments, and names what became of that call."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, exists, select

from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.ledger.entries import Entry, entry_at
from reachbox.calls.ledger.intents import rule_of
from reachbox.calls.values import digest
from reachbox.calls.workspace import in_workspace
from reachbox.store import NOW, insert_new
from reachbox.store.tables import aliases

_NAMED = (aliases.c.subject == bindparam("who")) & (aliases.c.alias == bindparam("name"))
_USES = select(aliases, (aliases.c.expires_at <= NOW).label("expired")).where(_NAMED).order_by(aliases.c.upstream == "")
_TIE = aliases.update().where(_NAMED, aliases.c.upstream == bindparam("at"))


def reserve(db: Connection, call: Call, upstreams: Collection[str]) -> Entry | None:
    """The entry that the call's key stands for, unless that is spent. Refuses a key held for other arguments."""
    name = {"subject": call.caller.subject, "alias": in_workspace(call.private_to, call.request.idempotency_key or "")}
    uses = _uses(db, name["subject"], name["alias"], upstreams)
    entry = entry_at(db, key) if (key := _key(uses)) else None
    if not entry or entry.is_spent:
        for use in filter(lambda use: use.expired, uses):
            db.execute(aliases.delete().filter_by(**name, upstream=use.upstream).where(aliases.c.expires_at <= NOW))
        entry, uses = None, [use for use in uses if not use.expired]
    own, window_s = {"upstream": call.tool.upstream.id}, rule_of(call).window
    call_digest = digest(call.tool.name, call.args)
    if own["upstream"] not in (use.upstream for use in uses) and not insert_new(
        db, aliases, **name, **own, call_digest=call_digest, expires_at=window_s and NOW + window_s
    ):
        return reserve(db, call, upstreams)  # another call has just taken it
    if any(use.call_digest != call_digest for use in uses):
        raise Fault(Code.KEY_REUSED, "this idempotency key was already used for a call with other arguments")
    return entry


def tie(db: Connection, call: Call, name: str) -> None:
    """From now on the call's key, if it has one, stands for this ledger key or approval."""
    if approved := call.request.approved:  # and so do those of the calls that shared its approval
        db.execute(aliases.update().filter_by(key=approved.id).values(key=name))
    if given := call.request.idempotency_key:
        alias = in_workspace(call.private_to, given)
        db.execute(_TIE, {"who": call.caller.subject, "name": alias, "at": call.tool.upstream.id, "key": name})


def tied_to(db: Connection, subject: str, alias: str, workspace: str | None, upstreams: Collection[str]) -> str | None:
    """A call in that workspace comes before one whose tool uses none."""
    forms = dict.fromkeys([in_workspace(workspace, alias), alias])
    return _key([use for each in forms for use in _uses(db, subject, each, upstreams)])


def has_alias(db: Connection, key: str) -> bool:
    return bool(db.scalar(select(exists().where(aliases.c.key == key))))


def _uses(db: Connection, subject: str, alias: str, upstreams: Collection[str]) -> list[Row[Any]]:
    """Projects may share a database. A key that was used with another's upstream is not this one's."""
    return [use for use in db.execute(_USES, {"who": subject, "name": alias}) if use.upstream in upstreams]


def _key(uses: Sequence[Row[Any]]) -> str | None:
    return next((use.key for use in uses if use.key), None)
