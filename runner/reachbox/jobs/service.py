"""Accepts jobs, and keeps them moving: in this process by default, or on workers when there is a broker."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from functools import cached_property

from reachbox.calls.adapter import Services
from reachbox.calls.builtin.follow_up import FollowUps
from reachbox.calls.call import Call, new_id
from reachbox.calls.caller import Caller, NotFound
from reachbox.calls.catalogue.registry import Registry
from reachbox.calls.envelope import Code, Fault, Reply
from reachbox.calls.keys import Keys
from reachbox.calls.ledger.entries import Ledger
from reachbox.calls.review.inbox import Inbox
from reachbox.calls.stages import arguments
from reachbox.errors import ConfigError
from reachbox.jobs.callbacks import Callbacks
from reachbox.jobs.cluster.dispatch import ANY_WORKER, OFFER_S, Cluster, session_of
from reachbox.jobs.cluster.workers import WorkerInfo
from reachbox.jobs.outcomes import CANCELLED, Outcomes, pending, unavailable
from reachbox.jobs.records import Backlog, JobTable
from reachbox.jobs.worker import Worker, packed
from reachbox.store import NOW, StoreError
from reachbox.store.jobs import jobs
from reachbox.store.large_values import LargeValues
from reachbox.tasks import Background

BEAT_S, MIRROR_S, PRUNE_S = 0.5, 0.125, 60
UNTAKEN_S = 7 * 86400
_STEADY_S = 3  # of contact with the database before others' leases are judged: after an outage, all have lapsed


class Jobs:
    def __init__(
        self,
        services: Services,
        registry: Registry,
        ledger: Ledger,
        inbox: Inbox,
        keys: Keys,
        follow_ups: FollowUps,
        shelf: LargeValues,
    ) -> None:
        settings = services.settings
        if settings.broker_url and not services.store.is_shared:
            raise ConfigError("a broker needs PostgreSQL: set REACHBOX_DATABASE_URL too, or unset REACHBOX_BROKER_URL")
        if settings.jobs.runs == "workers" and not settings.broker_url:
            raise ConfigError("jobs.runs is workers, but there is no broker; set REACHBOX_BROKER_URL")
        self._services, self._registry, self._settings = services, registry, settings
        self._keep_s = settings.retention.days * 86400
        self._queue = f"file:{settings.source or ''}"  # projects share the default database, but not their tools
        self._table = table = JobTable(services.store, settings.jobs.lease_s)
        self._outcomes = Outcomes(table, ledger, inbox, follow_ups, shelf, self._keep_s)
        self._callbacks = Callbacks(services, table, self._outcomes)
        slots = settings.jobs.concurrency or settings.sandbox.concurrency or 2 * _cores()
        self._crew = Worker(services, registry, keys, table, self._outcomes, slots)
        self._chores, self._stopping = Background(), Background()
        self._arrived = asyncio.Event()
        self._started = self._is_worker = False
        self._steady_since: float | None = None
        self.backlog: list[Backlog] = []  # these two are as of the last beat
        self.workers: list[WorkerInfo] = []
        follow_ups.finders.insert(0, self._outcomes.find)

    @cached_property
    def _cluster(self) -> Cluster | None:
        return Cluster(self._services, self._table, self._outcomes) if self._settings.broker_url else None

    def takes(self, call: Call) -> bool:
        request = call.request
        if request.as_job or request.callback is not None:
            return True
        if request.lease or not self._settings.broker_url or not (call.tool.builtin and call.tool.domain == "sandbox"):
            return False
        return self._settings.jobs.runs == "workers" or session_of(call) is not None

    async def accept(self, call: Call) -> Reply:
        request, cluster, job_id = call.request, self._cluster, f"job_{new_id()}"
        self._check(call)
        queue = await cluster.queue_for(call) if cluster else self._queue
        call.trail.note("job", job_id)
        carried = packed(call, arguments.checked_context(request.context))
        row = {
            "request": {**carried, "args": None} if cluster and await cluster.park(job_id, call) else carried,
            "repeatable": not (call.tool.builtin and call.tool.writes) or bool(request.idempotency_key),
            "waiter": cluster.node if cluster and not request.as_job else None,
            "callback": request.callback,
        }
        names = {"subject": call.caller.subject, "tool": call.tool.name, "trace_id": call.trace_id}
        call.trail.may_have_acted = call.tool.writes
        try:
            await self._table.add(OFFER_S if cluster else 0, id=job_id, queue=queue, **names, **row)
            if cluster:
                cluster.offer(job_id, queue)
            if cluster and not request.as_job:
                reply = await cluster.wait(job_id, call)
                call.trail.kept_elsewhere = reply.status == "succeeded" and not reply.error
                return reply
        except (asyncio.CancelledError, StoreError):  # the row may be there, and its caller will never know its id
            self._stopping.start(self._take_back(job_id))
            raise
        if not cluster:
            await self.start()
            self._arrived.set()
        return pending(job_id, "queued")

    async def get(self, job_id: str, caller: Caller) -> Reply:
        """Returns a ``pending`` reply until the job ends, and then the call's own reply."""
        if reply := await self._outcomes.find(caller.subject, job_id):
            return reply
        raise NotFound(f"you have no job {job_id!r:.80}; pass the job_id from its reply")

    async def cancel(self, job_id: str, caller: Caller) -> Reply:
        """Ends a waiting job at once, and a running read or run within a second. A write that was sent goes on."""
        await self.get(job_id, caller)
        await self._stop(job_id)
        return await self.get(job_id, caller)

    async def start(self) -> None:
        """Starts running jobs in this process, including those that an earlier process left."""
        if self._started:
            return
        self._started = True
        if self._cluster:
            await self._join()
            self._cluster.listen()
        else:
            self._repeat(0, self._take_next)
        self._repeat(BEAT_S, self._beat)
        self._repeat(BEAT_S, self._sweep)
        self._repeat(BEAT_S, lambda: self._callbacks.send_due(None if self._cluster else self._queue))
        self._repeat(PRUNE_S, self._prune)

    async def work(self) -> Callable[[], bool]:
        """Makes this process a worker. Returns a way to ask whether it still is one."""
        if not self._cluster:
            raise ConfigError(
                "a worker needs REACHBOX_BROKER_URL and REACHBOX_DATABASE_URL; without them, serve runs jobs"
            )
        await self.start()
        is_working = await self._cluster.consume(self._crew)
        self._is_worker = True
        await self._beat()
        return is_working

    async def drain(self) -> None:
        if self._is_worker and self._cluster:
            self._cluster.stop_consuming()
        await self._crew.drain(self._settings.jobs.drain_s)

    async def aclose(self) -> None:
        for tasks in (self._chores, self._callbacks.tasks):
            tasks.cancel()
            await tasks.finish()
        await self._stopping.finish()
        if cluster := vars(self).get("_cluster"):
            if self._is_worker:
                with contextlib.suppress(StoreError):
                    await cluster.roster.leave(cluster.node)
            await cluster.aclose()

    def _check(self, call: Call) -> None:
        if call.request.callback is not None:
            if not call.request.as_job:
                raise Fault(Code.INVALID_ARGS, 'a callback is for a job; add "async": true')
            self._callbacks.check(call.request.callback, call.caller.subject)
        if sum(each.count for each in self.backlog if each.state == "queued") >= (most := self._settings.jobs.queue):
            raise Fault(Code.RATE_LIMITED, f"{most:,} jobs are waiting already", transient=True)
        call.args = arguments.valid(call.tool, call.request.args)  # they are bound, and pass hooks, when it runs

    async def _stop(self, job_id: str) -> None:
        await self._table.ask_to_stop(job_id)  # first, so that it cannot be queued again in between
        await self._table.withdraw(CANCELLED, jobs.c.id == job_id)
        await self._outcomes.withdraw_approval(job_id)

    async def _take_back(self, job_id: str) -> None:
        for _ in range(int(self._table.lease_s / BEAT_S)):
            with contextlib.suppress(StoreError):
                await self._stop(job_id)
                break
            if self._crew.draining:
                break
            await asyncio.sleep(BEAT_S)

    async def _join(self) -> None:
        from reachbox.jobs.cluster.config_sync import join

        for poll in await join(self._services, self._registry):
            self._repeat(MIRROR_S, poll)

    async def _take_next(self) -> None:
        await self._crew.wait_for_room()
        self._arrived.clear()
        if self._crew.draining or not await self._crew.take(self._table.claim_next(self._queue)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(BEAT_S):
                    await self._arrived.wait()

    async def _beat(self) -> None:
        crew, cluster = self._crew, self._cluster
        await crew.renew()
        if cluster and self._is_worker:
            await cluster.roster.report(cluster.node, crew.slots, crew.running, crew.draining)

    async def _sweep(self) -> None:
        crew, cluster = self._crew, self._cluster
        since, self._steady_since = self._steady_since or time.monotonic(), None
        own = ANY_WORKER if cluster else self._queue
        self.backlog = [each for each in await self._table.backlog() if each.queue.startswith(own)]
        itself = WorkerInfo("embedded", crew.slots, crew.running, crew.draining, alive=True)
        self.workers = await cluster.roster.everyone() if cluster else [itself]
        self._steady_since = since
        if trusted := time.monotonic() - since > min(_STEADY_S, self._table.lease_s):
            await self._outcomes.recover()
        if cluster:
            await cluster.sweep(self.backlog, self.workers, trusted)

    async def _prune(self) -> None:
        await self._table.withdraw(unavailable("nothing took the job for a week"), jobs.c.created_at < NOW - UNTAKEN_S)
        await self._table.prune(self._keep_s)
        if self._cluster:
            await self._cluster.roster.prune(self._settings.sandbox.session_idle)

    def _repeat(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        async def forever() -> None:
            failing = False
            while True:
                try:
                    await chore()
                    failing = False
                except Exception as error:
                    if not failing:  # once for each outage
                        self._services.alerts.send("jobs", repr(error))
                    failing = True
                await asyncio.sleep(max(seconds, BEAT_S * failing))

        self._chores.start(forever())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
