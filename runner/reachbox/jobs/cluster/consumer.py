"""Celery's worker, on threads beside the event loop. Each of its tasks waits while the loop runs a job."""

import asyncio
import concurrent.futures
import contextlib
import threading
from typing import Any

from celery.exceptions import Reject  # type: ignore[import-untyped]
from celery.worker import state  # type: ignore[import-untyped]
from celery.worker.request import Request  # type: ignore[import-untyped]

from reachbox.concurrency.tasks import Background
from reachbox.errors import Unavailable
from reachbox.jobs.cluster.app import REPLIES, TASK, App
from reachbox.jobs.records import Job
from reachbox.jobs.worker import Worker
from reachbox.store import StoreError

HEARTBEAT_S = 0.5
SPARE_S, SHARED_SPARE_S = 0.05, 0.01  # between a full worker's looks for a subject that has no slot
STOP_S = 10


class DiscreetRequest(Request):  # type: ignore[misc]
    def info(self, safe: bool = True) -> Any:
        """``celery inspect active`` would show the call's arguments."""
        return super().info(safe=True)


class Consumer:
    def __init__(self, app: App, node: str, queues: list[str], worker: Worker) -> None:
        self._app, self._queues, self._worker = app, queues, worker
        self._loop = asyncio.get_running_loop()
        app.set_default()  # where the pool's threads look tasks up
        app.task(name=TASK, Request=DiscreetRequest, shared=False, lazy=False)(self._job)
        state.SOFTWARE_INFO.update(slots=worker.slots, draining=False)  # which every heartbeat carries
        self._celery = app.WorkController(
            hostname=f"reachbox@{node}",
            queues=queues,
            pool_cls="threads",
            concurrency=worker.slots,
            heartbeat_interval=HEARTBEAT_S,
            without_mingle=True,
            without_gossip=True,
        )
        self._thread = threading.Thread(target=self._celery.start, name="reachbox-celery", daemon=True)
        self._thread.start()
        self._spares = Background()
        self._looking = self._spares.start(self._fill_spare_slots())

    def is_working(self) -> bool:
        """False after ``celery control shutdown``."""
        if self._celery.exitcode:
            raise Unavailable("the connection to the broker failed for good; check REACHBOX_BROKER_URL")
        return self._thread.is_alive()

    def take_no_more(self) -> None:
        """It still sends heartbeats, and answers ``celery inspect``."""
        state.SOFTWARE_INFO["draining"] = True
        consumer = self._celery.consumer
        if consumer.task_consumer:
            for queue in self._queues:
                consumer.call_soon(consumer.cancel_task_queue, queue)

    async def aclose(self) -> None:
        """Celery's last event says that the worker has left."""
        state.should_stop = 0
        self._looking.cancel()
        await self._spares.finish()
        await asyncio.to_thread(self._thread.join, STOP_S)

    async def _fill_spare_slots(self) -> None:
        """Celery fetches nothing for a full worker, so these jobs come straight from the table."""
        while True:
            await asyncio.sleep(SHARED_SPARE_S if self._worker.is_shared else SPARE_S)
            with contextlib.suppress(StoreError):
                for queue in self._queues:
                    while running := await self._worker.run_spare(queue):
                        self._spares.start(self._reply_when_ended(running))

    async def _reply_when_ended(self, running: asyncio.Task[Job | None]) -> None:
        await asyncio.to_thread(self._reply, await running)

    def _job(self, job_id: str, arguments: dict[str, Any] | None = None) -> str:
        """Flower shows what this returns, so it says nothing of the reply."""
        if self._worker.draining:
            raise Reject("the worker is draining", requeue=True)
        try:
            running = self._worker.run(job_id, arguments, self._queues)
            ended = asyncio.run_coroutine_threadsafe(running, self._loop).result()
        except concurrent.futures.CancelledError:
            return "stopped"
        self._reply(ended)
        return "ended" if ended else "not ended"

    def _reply(self, ended: Job | None) -> None:
        if ended and ended.waiter:
            # If this is lost, the waiter finds the reply in the job's record.
            with contextlib.suppress(Exception), self._app.producer_or_acquire() as producer:
                message = [ended.id, ended.reply]
                producer.publish(message, ended.waiter, exchange=REPLIES, declare=[REPLIES], serializer="msgspec")
