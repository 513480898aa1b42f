"""The one queue of things that wait for a person: approvals, unknown outcomes and repeated failures."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, exists, select

from reachbox.calls.call import Call, new_id
from reachbox.calls.caller import is_label
from reachbox.calls.envelope import Reply
from reachbox.store import NOW, Repository, insert_new, writing
from reachbox.store.tables import inbox, ledger

Kind = Literal["approval", "unknown", "failures"]
_ENDED = {"slot": None, "request": None}


@dataclass(frozen=True)
class Item:
    id: str
    kind: Kind
    state: Literal["open", "approved", "done", "rejected", "lapsed"]  # an approved call is running
    slot: str | None
    subject: str
    caller: dict[str, Any]
    tool: str
    args: Any
    reason: str | None
    impact: str | None
    request: dict[str, Any] | None  # what it takes to make an approved call
    key: str | None
    trace_id: str
    decided_by: str | None
    answer: str | None
    reply: dict[str, Any] | None
    created_at: float
    expires_at: float | None
    lease_until: float | None


def facts(call: Call) -> dict[str, Any]:
    """The columns that say who called what, in the inbox and in the ledger."""
    caller = call.caller
    return {"subject": caller.subject, "caller": caller.to_dict(), "tool": call.tool.name, "trace_id": call.trace_id}


def add_item(db: Connection, kind: Kind, slot: str, **values: Any) -> str:
    """The id of the live item in ``slot``, which is made if there is none."""
    while not (found := db.scalar(select(inbox.c.id).filter_by(slot=slot))):
        insert_new(db, inbox, id=f"{kind[0]}_{new_id(8)}", kind=kind, state="open", slot=slot, created_at=NOW, **values)
    return str(found)


def close_slot(db: Connection, slot: str, by: str, answer: str | None) -> None:
    db.execute(inbox.update().filter_by(slot=slot).values(state="done", slot=None, decided_by=by, answer=answer))


class Inbox(Repository):
    @writing
    def ask(self, db: Connection, call: Call, slot: str, impact: str, lapse_s: float) -> str:
        _expire(db)
        request = call.request
        again = {name: getattr(request, name) for name in ("args", "idempotency_key", "conversation_id", "depth")}
        again["context"] = call.context  # erased when the item ends, so that it does not outlive the request
        values = {"args": call.args, "reason": request.reason, "impact": impact, "request": again, "key": call.key}
        return add_item(db, "approval", slot, **facts(call), **values, expires_at=NOW + lapse_s)

    @writing
    def get(self, db: Connection, item_id: str) -> Item | None:
        _expire(db)
        row = db.execute(select(inbox).filter_by(id=item_id)).first() if is_label(item_id) else None
        return Item(**row._asdict()) if row else None

    @writing
    def list(self, db: Connection, state: str | None = "open", limit: int = 200) -> list[Item]:
        """Open items come oldest first, all others newest first."""
        _expire(db)
        query = select(inbox).order_by(inbox.c.created_at if state == "open" else inbox.c.created_at.desc())
        rows = db.execute((query.filter_by(state=state) if state else query).limit(limit))
        return [Item(**row._asdict()) for row in rows]

    @writing
    def sweep(self, db: Connection) -> None:
        _expire(db)

    @writing
    def approve(self, db: Connection, item_id: str, by: str, answer: str | None, lease_s: float) -> bool:
        """Only one decider gets True. The slot stays taken, so identical calls keep sharing the item while it runs."""
        return _decide(db, item_id, state="approved", decided_by=by, answer=answer, lease_until=NOW + lease_s)

    @writing
    def close(self, db: Connection, item_id: str, state: str, by: str, answer: str | None) -> bool:
        return _decide(db, item_id, state=state, decided_by=by, answer=answer, **_ENDED)

    @writing
    def finish(self, db: Connection, item_id: str, reply: Reply) -> None:
        db.execute(inbox.update().filter_by(id=item_id).values(**_ENDED, state="done", reply=reply.to_dict()))


def _decide(db: Connection, item_id: str, **values: Any) -> bool:
    _expire(db)
    return db.execute(inbox.update().filter_by(id=item_id, state="open").values(values)).rowcount == 1


def _expire(db: Connection) -> None:
    # An approver that died leaves the outcome to the ledger if it had claimed; if not, nothing was sent.
    abandoned = inbox.update().where(inbox.c.state == "approved", inbox.c.lease_until < NOW)
    claimed = exists().where(ledger.c.key == inbox.c.key, ledger.c.created_at >= inbox.c.created_at)
    db.execute(abandoned.where(claimed).values(**_ENDED, state="done"))
    db.execute(abandoned.values(state="open", decided_by=None))
    db.execute(inbox.update().where(inbox.c.state == "open", inbox.c.expires_at < NOW).values(**_ENDED, state="lapsed"))
