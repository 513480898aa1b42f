"""A caller's own idempotency keys. Each is reserved for one call's arguments, and names what became of that call."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, exists, select

from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.values import digest
from reachbox.store import NOW, insert_new
from reachbox.store.tables import aliases


def reserve(db: Connection, call: Call, upstreams: Collection[str], *, renew: bool) -> None:
    """Refuses a key that is held for other arguments. With ``renew``, one past its window is free again."""
    rule, ours = call.tool.spec.idempotency, _among(call.caller.subject, call.request.idempotency_key, upstreams)
    call_digest, window_s = digest(call.tool.name, call.args), rule and rule.window
    if renew:
        db.execute(aliases.delete().where(ours, aliases.c.expires_at <= NOW))
    insert_new(db, aliases, **_name(call), call_digest=call_digest, expires_at=window_s and NOW + window_s)
    if db.scalar(select(exists().where(ours, aliases.c.call_digest != call_digest))):
        raise Fault(Code.KEY_REUSED, "this idempotency key was already used for a call with other arguments")


def tie(db: Connection, call: Call, name: str) -> None:
    """From now on the call's key, if it has one, stands for this ledger key or approval."""
    if approved := call.request.approved:  # and so do those of the calls that shared its approval
        db.execute(aliases.update().filter_by(key=approved.id).values(key=name))
    if call.request.idempotency_key:
        db.execute(aliases.update().filter_by(**_name(call)).values(key=name))


def tied_to(db: Connection, subject: str, alias: str, upstreams: Collection[str]) -> str | None:
    query = select(aliases.c.key).where(_among(subject, alias, upstreams), aliases.c.key.is_not(None))
    name: str | None = db.scalar(query.order_by(aliases.c.upstream == ""))
    return name


def has_alias(db: Connection, key: str) -> bool:
    return bool(db.scalar(select(exists().where(aliases.c.key == key))))


def _name(call: Call) -> dict[str, str | None]:
    return {"subject": call.caller.subject, "alias": call.request.idempotency_key, "upstream": call.tool.upstream.id}


def _among(subject: str, alias: str | None, upstreams: Collection[str]) -> ColumnElement[bool]:
    """Projects may share a database. A key that was used with another's upstream is not this one's."""
    return (aliases.c.subject == subject) & (aliases.c.alias == alias) & aliases.c.upstream.in_(upstreams)
