"""Records how a job ended, and says what has become of one."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

from reachbox.calls.caller import is_label
from reachbox.calls.envelope import Code, Problem, Reply, spooled_envelope
from reachbox.calls.inbox import Inbox
from reachbox.calls.ledger.entries import Ledger, unknown
from reachbox.calls.ledger.repeats import BLOCKED_BY
from reachbox.calls.review.lookup import FindCall
from reachbox.calls.stages.approval import waiting
from reachbox.calls.workspace import is_hidden
from reachbox.jobs.records import AWAITED_KEEP_S, Job, JobTable
from reachbox.store import StoreError
from reachbox.store.large_values import LargeValues

MOST_ATTEMPTS = 8  # a take-over counts too, so a job that kills its runner does so four times at most
CANCELLED = Reply("failed", error=Problem(Code.CANCELLED, "the job was cancelled"))


def pending(job_id: str, state: str) -> Reply:
    problem = Problem(Code.IN_PROGRESS, f"the job is {state}", "Carry on, and use check_call with the job_id later.")
    return Reply("pending", {"job_id": job_id, "state": state}, error=problem)


def unavailable(message: str, suggestion: str = "") -> Reply:
    return Reply("failed", error=Problem(Code.UNAVAILABLE, message, suggestion, retryable=True))


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    table: JobTable
    ledger: Ledger
    inbox: Inbox
    large_values: LargeValues
    follow: FindCall
    keep_s: float

    async def finish(self, job: Job, reply: Reply) -> Job | None:
        """The job with its reply, unless it has been taken over."""
        keep_s = AWAITED_KEEP_S if job.waiter else self.keep_s + 3600
        stored = await self.large_values.for_row(spooled_envelope(reply), keep_s)
        if not await self.table.finish(job, stored):
            return None
        if arguments := (job.request or {}).get("blob"):
            with contextlib.suppress(StoreError):  # then they go in their own time
                await self.large_values.discard(arguments)
        return replace(job, reply=stored)

    async def requeue(self, job: Job, failure: Reply) -> bool:
        """For a job that did nothing. The database may have taken its claim and gone down before it said so."""
        now = await self.table.get(job.id)
        if now and now.lease == job.lease and now.key and now.key_attempt:
            await self.ledger.release(now.key, now.key_attempt, failure)
        return await self.table.requeue(job, 2 ** (job.attempt - 1), even_with_key=True)

    async def recover(self) -> None:
        """Runs again what provably had no effect. Anything else is as the ledger says, or unknown."""
        for job in await self.table.take_lapsed():
            if job.key and job.key_attempt:
                await self.ledger.abandon(job.key, job.key_attempt)
                await self.finish(job, await self._from_ledger(job, job.key))
            elif job.key:
                await self.finish(job, waiting(job.key))
            elif not job.repeatable:
                await self.finish(job, unknown("the process that was running the job stopped; it may have run in part"))
            elif job.attempt >= MOST_ATTEMPTS:
                await self.finish(job, unavailable("each process that ran the job stopped before it ended"))
            elif not await self.table.requeue(job, 0):
                await self.finish(job, CANCELLED)

    async def withdraw_approval(self, job_id: str) -> None:
        if job := await self.table.get(job_id):
            asked = _approval(await self.opened(job.reply)) if job.reply else None if job.key_attempt else job.key
            if asked:
                await self.inbox.withdraw(asked, job.subject)

    async def find(self, subject: str, job_id: str, workspace: str | None = None) -> Reply | None:
        job = await self.table.get(job_id) if job_id.startswith("job_") and is_label(job_id) else None
        if not job or job.subject != subject or is_hidden(job.workspace, workspace):
            return None
        return await self.current(job)

    async def current(self, job: Job) -> Reply:
        """No job waits for a person, so one that ended as pending or unknown follows its approval or its key."""
        reply = await self.opened(job.reply) if job.reply else pending(job.id, job.state)
        undecided = reply.status in ("pending", "unknown") and BLOCKED_BY not in (reply.data or ())
        if job.reply and undecided and (name := reply.key or _approval(reply)):
            reply = await self.follow(job.subject, name) or reply
        return replace(reply, trace_id=job.trace_id)

    async def opened(self, stored: dict[str, Any]) -> Reply:
        return Reply.from_dict(await self.large_values.from_row(stored))

    async def _from_ledger(self, job: Job, key: str) -> Reply:
        entry = await self.ledger.get(key)
        if entry and entry.attempt == job.key_attempt:
            return replace((await self.ledger.opened(entry)).as_reply(), replayed=False)
        return unknown("the process that was running the job stopped, and a later call has taken its key")


def _approval(reply: Reply) -> str | None:
    return reply.data.get("approval_id") if reply.status == "pending" and isinstance(reply.data, dict) else None
