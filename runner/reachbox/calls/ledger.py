"""The record of writes. A write is claimed here, durably, before it is sent; every later step is compare-and-set.

(none), failed, or succeeded and past its window --claim--> pending
pending --> succeeded | failed | unknown (by itself, when its lease lapses)
unknown --> succeeded | failed (by its own late answer, `verify` or a person; never by time)
"""

from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from reachbox.calls.call import Call, Lease, new_id
from reachbox.calls.caller import is_label
from reachbox.calls.envelope import Code, Fault, Problem, Reply, State
from reachbox.calls.inbox import add_item, close_slot, facts
from reachbox.calls.spec import Idempotency, Rate
from reachbox.calls.values import digest
from reachbox.redaction import Redactor
from reachbox.store import NOW, Repository, insert_new, reading, writing
from reachbox.store.jobs import jobs
from reachbox.store.tables import aliases, ledger, quotas

LEASE_MARGIN_S = 2  # past an attempt's deadline, in which to record its outcome
SHAPING_S = 15  # past a success, in which to record its reply


@dataclass(frozen=True)
class Entry:
    key: str
    sent_key: str
    state: State
    attempt: str
    subject: str
    caller: dict[str, Any]
    tool: str
    args: Any
    trace_id: str
    reply: dict[str, Any] | None
    settled_by: str | None
    window_s: float | None
    created_at: float
    lease_until: float  # once it is unknown: since when nothing more has been sent
    expires_at: float | None
    now: float  # when this was read

    def as_reply(self) -> Reply:
        """What a repeat of the call, or a check on it, is told."""
        if self.state == "unknown":
            return replace(unknown("the call was sent, and its outcome is not known"), key=self.key)
        if self.reply:
            return replace(Reply.from_dict(self.reply), key=self.key, replayed=self.state == "succeeded")
        if self.state == "succeeded" and self.lease_until < self.now:
            lost = Problem(Code.RESULT_WITHHELD, "the call succeeded, but its reply was lost")
            return Reply("succeeded", replayed=True, key=self.key, error=lost)
        return Reply("pending", key=self.key, error=Problem(Code.IN_PROGRESS, "this call is running", retryable=True))


@dataclass(frozen=True)
class Claim:
    key: str
    attempt: str
    sent_key: str


def unknown(message: str) -> Reply:
    return Reply("unknown", error=Problem(Code.OUTCOME_UNKNOWN, message))


def key_of(call: Call) -> str | None:
    """None for a call that is not recorded: a read, or a built-in tool without the caller's key."""
    tool, subject, alias = call.tool, call.caller.subject, call.request.idempotency_key
    rule = tool.spec.idempotency
    if not (tool.writes and rule):
        return None
    if rule.mode == "key" and rule.fields:
        return digest(tool.name, {name: call.args.get(name) for name in rule.fields})
    if rule.mode == "key":
        return digest(subject, tool.name, call.args)
    if alias:
        return digest(subject, tool.name, call.args, alias)
    if call.request.approved:
        return call.request.approved.key
    return None if tool.builtin else new_id()  # blocks nothing, but no write leaves unrecorded


class Ledger(Repository):
    @writing
    def look_up(self, db: Connection, call: Call) -> Entry | None:
        """The entry that stands in this call's way, if any. Ties the caller's own key to this call."""
        if alias := call.request.idempotency_key:
            _tie(db, call, alias)
        _lapse(db, ledger.c.key == call.key)
        return _entry(db, ledger.c.key == call.key, ~_FREE)

    @writing
    def claim(self, db: Connection, call: Call, key: str) -> Claim | Entry:
        """The right to send, or the entry of whoever has it."""
        spec, attempt, window_s = call.tool.spec, new_id(8), _rule(call).window
        row = {
            **facts(call),
            "args": Redactor().summary(call.args) if call.tool.builtin else call.args,  # code and files can be huge
            "state": "pending",
            "attempt": attempt,
            "reply": None,
            "settled_by": None,
            "window_s": window_s,
            "created_at": NOW,
            "lease_until": NOW + spec.timeout_s + LEASE_MARGIN_S,
            "expires_at": window_s and NOW + window_s,
        }
        # The key may have been used before. An upstream that remembers it must not take this call for that one.
        sent_key = f"{key}-{attempt}"
        while not insert_new(db, ledger, key=key, sent_key=sent_key, **row):
            if _update(db, ledger.c.key == key, _FREE, sent_key=sent_key, **row):
                break
            if holder := _entry(db, ledger.c.key == key, ~_FREE):
                return holder
        if call.request.lease:
            _tell_job(db, call.request.lease, key, attempt)
        if spec.quota:
            _spend(db, spec.name, spec.quota)
        return Claim(key, attempt, sent_key)

    @writing
    def renew(self, db: Connection, claim: Claim, seconds: float) -> bool:
        return _update(db, _held(claim), ledger.c.state == "pending", lease_until=NOW + seconds + LEASE_MARGIN_S)

    @writing
    def finish(self, db: Connection, claim: Claim, state: State, reply: Reply | None = None) -> bool:
        """False if someone else settled it first. A success is recorded at once, and its reply by ``keep``."""
        lease_until = NOW + (SHAPING_S if state == "succeeded" else 0)
        values = {"state": state, "reply": reply and reply.to_dict(), "lease_until": lease_until}
        if not _update(db, _held(claim), ledger.c.state.in_(("pending", "unknown")), **values):
            return False
        if state == "unknown":
            _queue(db, claim.key, reply.error.message if reply and reply.error else None)
        else:
            close_slot(db, claim.attempt, "upstream", None)
        return True

    @writing
    def keep(self, db: Connection, claim: Claim, reply: Reply) -> None:
        _update(db, _held(claim), ledger.c.state == "succeeded", reply=reply.to_dict())

    @writing
    def settle(self, db: Connection, entry: Entry, reply: Reply, by: str, answer: str | None = None) -> bool:
        """Ends an unknown outcome. The window starts again, or the retry that has been waiting would act twice."""
        values = {"state": reply.status, "reply": reply.to_dict(), "expires_at": NOW + ledger.c.window_s}
        if not _update(db, _held(entry), ledger.c.state == "unknown", settled_by=by, **values):
            return False
        close_slot(db, entry.attempt, by, answer)
        return True

    @writing
    def get(self, db: Connection, key: str) -> Entry | None:
        if not is_label(key):
            return None
        _lapse(db, ledger.c.key == key)
        return _entry(db, ledger.c.key == key)

    @reading
    def key_for_alias(self, db: Connection, subject: str, alias: str) -> str | None:
        return db.scalar(select(aliases.c.key).filter_by(subject=subject, alias=alias)) if is_label(alias) else None

    @writing
    def abandon(self, db: Connection, key: str, attempt: str) -> None:
        """Ends a claim's lease now, since the process that held it is known to have stopped."""
        ours = (ledger.c.key == key) & (ledger.c.attempt == attempt)
        _update(db, ours, ledger.c.lease_until > NOW - 1, lease_until=NOW - 1)
        _lapse(db, ours)

    @writing
    def sweep(self, db: Connection) -> None:
        """Marks as unknown, and queues, the writes whose process died."""
        _lapse(db)

    @reading
    def list(self, db: Connection, /, limit: int = 200, **equal: str) -> list[Entry]:
        """Newest first. ``equal`` names columns, such as state, tool or subject."""
        query = _ENTRIES.filter_by(**equal).order_by(ledger.c.created_at.desc()).limit(limit)
        return [Entry(**row._asdict()) for row in db.execute(query)]


_ENTRIES = select(ledger, NOW.label("now"))
_PAST_WINDOW = ledger.c.expires_at.is_not(None) & (ledger.c.expires_at <= NOW)
_FREE = (ledger.c.state == "failed") | ((ledger.c.state == "succeeded") & _PAST_WINDOW)


def _rule(call: Call) -> Idempotency:
    assert call.tool.spec.idempotency, "only a call with a key reaches the ledger"
    return call.tool.spec.idempotency


def _held(by: Claim | Entry) -> ColumnElement[bool]:
    return (ledger.c.key == by.key) & (ledger.c.attempt == by.attempt)


def _entry(db: Connection, *where: ColumnElement[bool]) -> Entry | None:
    row = db.execute(_ENTRIES.where(*where)).first()
    return Entry(**row._asdict()) if row else None


def _update(db: Connection, /, *where: ColumnElement[bool], **values: Any) -> bool:
    return db.execute(ledger.update().where(*where).values(values)).rowcount == 1


def _lapse(db: Connection, *where: ColumnElement[bool]) -> None:
    lapsed = (ledger.c.state == "pending") & (ledger.c.lease_until < NOW)
    for key in db.scalars(select(ledger.c.key).where(lapsed, *where).order_by(ledger.c.key)).all():
        if _update(db, ledger.c.key == key, lapsed, state="unknown"):
            _queue(db, key, "the process that was making the call stopped")


def _queue(db: Connection, key: str, reason: str | None) -> None:
    row = db.execute(select(ledger).filter_by(key=key)).one()
    shared = {name: getattr(row, name) for name in ("subject", "caller", "tool", "args", "trace_id", "key")}
    impact = "It may or may not have happened. Look in the upstream system, then settle it."
    add_item(db, "unknown", row.attempt, reason=reason, impact=impact, **shared)


def _tie(db: Connection, call: Call, alias: str) -> None:
    name = {"subject": call.caller.subject, "alias": alias}
    call_digest, window_s = digest(call.tool.name, call.args), _rule(call).window
    db.execute(aliases.delete().filter_by(**name).where(aliases.c.expires_at <= NOW))
    insert_new(db, aliases, **name, key=call.key, call_digest=call_digest, expires_at=window_s and NOW + window_s)
    if db.scalar(select(aliases.c.call_digest).filter_by(**name)) not in (call_digest, None):
        raise Fault(Code.KEY_REUSED, "this idempotency key was already used for a call with other arguments")


def _tell_job(db: Connection, lease: Lease, key: str, attempt: str) -> None:
    """With the claim or not at all, so a job without a key has sent nothing, and one that was taken away cannot."""
    held = jobs.update().filter_by(id=lease.job_id, attempt=lease.attempt, state="running", cancelled=False)
    if not db.execute(held.values(key=key, key_attempt=attempt)).rowcount:
        raise Fault(Code.CANCELLED, "the job was cancelled before anything was sent")


def _spend(db: Connection, name: str, quota: Rate) -> None:
    """Raising rolls the claim back too."""
    fresh, ours = {"used": 0, "resets_at": NOW + quota.seconds}, quotas.update().filter_by(name=name)
    insert_new(db, quotas, name=name, **fresh)
    db.execute(ours.where(quotas.c.resets_at <= NOW).values(fresh))
    if not db.execute(ours.where(quotas.c.used < quota.count).values(used=quotas.c.used + 1)).rowcount:
        wait = db.execute(select(quotas.c.resets_at - NOW).filter_by(name=name)).scalar_one()
        message = f"this tool's quota of {quota.count} is used up; it starts again in {wait:,.0f} s"
        raise Fault(Code.RATE_LIMITED, message, transient=True, retry_after=wait)
