"""What a node does only when there is a broker: hand jobs to workers, wait for them, or be a worker."""

import asyncio
import concurrent.futures
import contextlib
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from reachbox.calls.adapter import Services
from reachbox.calls.call import Call, new_id
from reachbox.calls.envelope import Code, Fault, Reply
from reachbox.calls.ledger.entries import unknown
from reachbox.extras import needing
from reachbox.jobs.cluster.workers import Roster, WorkerInfo
from reachbox.jobs.outcomes import Outcomes, unavailable
from reachbox.jobs.records import Backlog, Job, JobTable
from reachbox.jobs.worker import Worker
from reachbox.store import StoreError
from reachbox.store.jobs import jobs
from reachbox.tasks import Background
from reachbox.units import KIB

ANY_WORKER = "reachbox.jobs"  # a worker's own queue is this, a dot, and its id
OFFER_S = 2  # an offer is not taken for lost sooner
PARKED = 32 * KIB
LOOK_S = 1  # between a waiting caller's looks in the table
_NO_WORKER = unavailable("no worker is running, so nothing was run", "Ask the operator to start `reachbox worker`.")
_GONE = unavailable(
    "the worker that held this session is gone, and its variables with it; nothing was run",
    "Call again to begin the session anew. Your workspace's files are safe.",
)


class Cluster:
    def __init__(self, services: Services, table: JobTable, outcomes: Outcomes) -> None:
        with needing("cluster"):
            from reachbox.jobs.cluster.broker import Broker
        self.node = f"{socket.gethostname()}-{new_id(4)}"
        self.roster = Roster(services.store, table.lease_s)
        self._broker = Broker(services.settings.broker_url or "")
        self._table, self._outcomes = table, outcomes
        self._waiting: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._listening: asyncio.Task[None] | None = None
        self._telling = Background()
        outcomes.on_end = self._tell

    async def queue_for(self, call: Call) -> str:
        if (session := session_of(call)) is None:
            return ANY_WORKER
        worker, at_work = await self.roster.home(call.caller.subject, session, bool(call.args.get("end_session")))
        if not at_work:
            problem = (_GONE if worker else _NO_WORKER).error
            assert problem
            raise Fault(Code.UNAVAILABLE, problem.message, problem.suggestion, transient=True)
        return f"{ANY_WORKER}.{worker}"

    async def park(self, job_id: str, call: Call) -> bool:
        """Large arguments go by Redis if their caller waits, and so can be told if they are lost.

        Writing a run's files through PostgreSQL's log would be a quarter of what its job costs.
        """
        if call.request.as_job or len(data := msgspec.json.encode(call.args)) < PARKED:
            return False
        return await self._broker.park(job_id, data, call.tool.budget_s)

    def offer(self, job_id: str, queue: str) -> None:
        self._broker.offer(job_id, queue)

    def listen(self) -> None:
        self._listening = self._listening or asyncio.create_task(self._broker.listen(self.node, self._hear))

    async def wait(self, job_id: str, call: Call) -> Reply:
        """For a job that was offered without a turn of the loop since."""
        reply = await self._reply(job_id, call.tool.budget_s)
        if reply.error == _GONE.error and (session := session_of(call)):
            with contextlib.suppress(StoreError):  # its caller has been told, so the next call begins anew
                await self.roster.home(call.caller.subject, session, ending=False)
        return reply

    async def _reply(self, job_id: str, budget_s: float) -> Reply:
        self.listen()
        heard = self._waiting[job_id] = asyncio.get_running_loop().create_future()
        began = time.monotonic()
        try:
            while (waited := time.monotonic() - began) < budget_s + 2 * self._table.lease_s:
                await asyncio.wait([heard], timeout=LOOK_S)
                with contextlib.suppress(StoreError):
                    if stored := heard.result() if heard.done() else await self._look(job_id, waited, budget_s):
                        return await self._outcomes.opened(stored)
                if heard.done():
                    await asyncio.sleep(LOOK_S)  # its blob cannot be read now
        finally:
            del self._waiting[job_id]
        return unknown(f"the worker did not answer in time; check_call with id {job_id} says what became of it")

    async def sweep(self, backlog: Sequence[Backlog], workers: Sequence[WorkerInfo], trusted: bool) -> None:
        """Offers again as many jobs as Redis lacks, the oldest first, and ends those whose one worker is gone."""
        served = {ANY_WORKER, *(f"{ANY_WORKER}.{worker.id}" for worker in workers if worker.alive)}
        for each in backlog:
            if each.state != "queued" or not each.queue.startswith(ANY_WORKER):
                continue
            if each.queue not in served and trusted:
                await self._table.withdraw(_GONE, jobs.c.queue == each.queue)
            elif (lacking := each.count - await self._broker.offered(each.queue)) > 0:
                for job in await self._table.take_unoffered(each.queue, lacking, OFFER_S):
                    self.offer(job.id, job.queue)

    async def consume(self, crew: Worker) -> Callable[[], bool]:
        """Makes this node a worker. Returns a way to ask whether it still is one."""
        await self._broker.offered(ANY_WORKER)  # Celery would try a wrong URL for ever
        loop = asyncio.get_running_loop()

        def take(job_id: str) -> None:
            with contextlib.suppress(concurrent.futures.CancelledError, RuntimeError):  # the loop has ended
                asyncio.run_coroutine_threadsafe(self._take(job_id, crew), loop).result()

        return self._broker.consume(self.node, [ANY_WORKER, f"{ANY_WORKER}.{self.node}"], take).is_alive

    def stop_consuming(self) -> None:
        self._broker.stop_consuming()

    async def aclose(self) -> None:
        await self._telling.finish()
        while self._listening and self._listening.cancel():  # redis-py can swallow one while it connects
            await asyncio.wait([self._listening], timeout=0.1)
        await self._broker.aclose()

    async def _take(self, job_id: str, crew: Worker) -> None:
        if crew.draining:
            return  # the sweeper offers it to another
        with contextlib.suppress(StoreError):
            await crew.take(self._claim(job_id))
        await crew.wait_for_room()

    async def _claim(self, job_id: str) -> Job | None:
        job = await self._table.claim(job_id)
        if job and job.request and job.request["args"] is None:
            if (args := await self._broker.unpark(job_id)) is None:
                await self._outcomes.finish(job, unavailable("the call's arguments were lost, so nothing was run"))
                return None
            job.request["args"] = args
        return job

    async def _look(self, job_id: str, waited_s: float, budget_s: float) -> dict[str, Any] | None:
        job = await self._table.get(job_id)
        if job and job.state == "queued":
            if waited_s > budget_s:
                await self._table.withdraw(
                    unavailable("every worker was busy, so nothing was run"), jobs.c.id == job_id
                )
            elif waited_s > self._table.lease_s and not any(each.alive for each in await self.roster.everyone()):
                await self._table.withdraw(_NO_WORKER if job.queue == ANY_WORKER else _GONE, jobs.c.id == job_id)
        return job.reply if job else None

    def _tell(self, job: Job, stored: dict[str, Any]) -> None:
        if job.waiter:
            self._telling.start(self._broker.tell(job.waiter, job.id, stored))

    def _hear(self, job_id: str, stored: dict[str, Any]) -> None:
        if (heard := self._waiting.get(job_id)) and not heard.done():
            heard.set_result(stored)


def session_of(call: Call) -> str | None:
    args = call.request.args
    named = call.tool.name == "run_python" and call.tool.builtin and isinstance(args, dict) and args.get("session")
    return named if isinstance(named, str) else None
