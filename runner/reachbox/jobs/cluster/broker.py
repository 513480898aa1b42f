"""Celery carries job ids to workers, and Redis's channels carry replies back. Either may lose any message."""

import asyncio
import contextlib
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import redis.asyncio
from celery import Celery  # type: ignore[import-untyped]
from celery.worker import state as worker_state  # type: ignore[import-untyped]

from reachbox.errors import Unavailable
from reachbox.jobs.cluster.broker_url import BrokerAddress

TASK = "reachbox.job"
_WAITS: dict[str, Any] = {"socket_timeout": 5, "socket_connect_timeout": 2}

log = logging.getLogger("reachbox.jobs")


class _Celery(Celery):  # type: ignore[misc]
    """Connects as the cache does. Given the URL, Celery would verify no certificate, and prefer CELERY_BROKER_URL."""

    def __init__(self, address: BrokerAddress) -> None:
        super().__init__("reachbox", set_as_current=False, fixups=[])
        self._address = address

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        to = self._address
        where = {"hostname": to.host, "port": to.port, "virtual_host": str(to.db), "transport": "redis"}
        who = {"userid": to.username, "password": to.password, "ssl": to.tls}
        return self.amqp.Connection(**where, **who, transport_options=self.conf.broker_transport_options)

    connection_for_write = connection_for_read


class Broker:
    def __init__(self, url: str) -> None:
        to = BrokerAddress.parse(url)
        self._celery = _Celery(to)
        self._celery.conf.update(
            # The table's leases bring a lost job back, so Redis need not hold a copy until it is acknowledged.
            broker_transport_options={"ack_emulation": False, "max_retries": 0, **_WAITS},
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            task_ignore_result=True,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=0,
            worker_cancel_long_running_tasks_on_connection_loss=False,
        )
        # A pool apart from Celery's, so that replies cannot starve the broker of connections, nor it them.
        kind = redis.asyncio.SSLConnection if to.tls else redis.asyncio.Connection
        options = {"host": to.host, "port": to.port, "db": to.db, "username": to.username, "password": to.password}
        pool = redis.asyncio.BlockingConnectionPool(
            max_connections=8, timeout=2, connection_class=kind, **{**options, **to.tls, **_WAITS}
        )
        self._cache = redis.asyncio.Redis.from_pool(pool)
        self._sender = ThreadPoolExecutor(1, "reachbox-broker")

    def offer(self, job_id: str, queue: str) -> None:
        """Returns at once. If it never arrives, the sweeper offers it again."""
        self._sender.submit(self._send, job_id, queue)

    async def offered(self, queue: str) -> int:
        try:
            return int(await self._cache.llen(queue))
        except (redis.RedisError, OSError) as error:
            raise Unavailable(f"cannot use the broker: {error}; check REACHBOX_BROKER_URL") from None

    async def park(self, job_id: str, data: bytes, seconds: float) -> bool:
        try:
            return bool(await self._cache.set(f"reachbox.args.{job_id}", data, ex=int(seconds) + 60))
        except (redis.RedisError, OSError):
            return False

    async def unpark(self, job_id: str) -> Any:
        with contextlib.suppress(redis.RedisError, OSError):
            return json.loads(await self._cache.getdel(f"reachbox.args.{job_id}") or "null")
        return None

    async def tell(self, node: str, job_id: str, reply: dict[str, Any]) -> None:
        with contextlib.suppress(redis.RedisError, OSError):  # the waiter also looks in the table
            await self._cache.publish(f"reachbox.replies.{node}", json.dumps([job_id, reply]))

    async def listen(self, node: str, hear: Callable[[str, dict[str, Any]], None]) -> None:
        while True:
            with contextlib.suppress(redis.RedisError, OSError):
                async with self._cache.pubsub(ignore_subscribe_messages=True) as channel:
                    await channel.subscribe(f"reachbox.replies.{node}")
                    while True:
                        if message := await channel.get_message(timeout=60):
                            hear(*json.loads(message["data"]))
            await asyncio.sleep(0.5)

    def consume(self, node: str, queues: list[str], take: Callable[[str], None]) -> threading.Thread:
        """Runs Celery's worker on a thread. It fetches nothing while ``take`` blocks, so a full worker takes no job."""
        self._celery.task(name=TASK, shared=False, lazy=False)(take)
        alone = {"without_heartbeat": True, "without_mingle": True, "without_gossip": True}
        worker = self._celery.WorkController(hostname=node, pool_cls="solo", concurrency=1, queues=queues, **alone)

        def work() -> None:
            self._celery.set_current()  # for this thread, where Celery looks its tasks up
            worker.start()

        thread = threading.Thread(target=work, name="reachbox-celery", daemon=True)
        thread.start()
        return thread

    def stop_consuming(self) -> None:
        worker_state.should_stop = 0

    async def aclose(self) -> None:
        await asyncio.to_thread(self._sender.shutdown, cancel_futures=True)
        if "_producer" in vars(self):
            self._producer.connection.collect()
        await self._cache.aclose()

    @cached_property
    def _producer(self) -> Any:
        return self._celery.amqp.Producer(self._celery.connection_for_write(), auto_declare=False)

    def _send(self, job_id: str, queue: str) -> None:
        try:
            # Celery's own message, without the routing and signals of `send_task`, which cost several times as much.
            self._producer.publish({"task": TASK, "id": job_id, "args": [job_id]}, routing_key=queue, serializer="json")
        except Exception as error:
            log.debug("%s was not offered: %r", job_id, error)
            vars(self).pop("_producer").connection.collect()
