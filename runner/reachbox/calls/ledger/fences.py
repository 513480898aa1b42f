"""Ties a claim or an approval to what it is made for, in its own transaction. Raising rolls that back."""

from sqlalchemy import Connection

from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault
from reachbox.store.tables import inbox, jobs


def tell_job(db: Connection, call: Call, name: str, attempt: str | None = None) -> None:
    """So a job that names no claim or approval has done nothing, and one that was taken away can do nothing.

    ``name`` is a ledger key, with its ``attempt``, or an approval's id.
    """
    if lease := call.request.lease:
        held = jobs.update().filter_by(id=lease.job_id, attempt=lease.attempt, state="running", cancelled=False)
        if not db.execute(held.values(key=name, key_attempt=attempt)).rowcount:
            raise Fault(Code.CANCELLED, "the job was cancelled before anything was sent")


def use_approval(db: Connection, call: Call, key: str) -> None:
    """An approval is good for one claim, unless it has been withdrawn or another approver has taken it over."""
    if approved := call.request.approved:
        held = inbox.update().filter_by(id=approved.id, slot=approved.slot, state="approved", key=None)
        if not db.execute(held.values(key=key)).rowcount:
            raise Fault(Code.APPROVAL_REFUSED, "the approval was withdrawn or taken over before this could be sent")
