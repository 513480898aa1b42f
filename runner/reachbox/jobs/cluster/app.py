"""The Celery app, which servers, workers and Celery's own tools share."""
# mypy: allow-untyped-calls

from typing import Any

import msgspec
from celery import Celery  # type: ignore[import-untyped]
from kombu import serialization
from kombu.connection import Connection
from kombu.entity import Exchange

from reachbox.jobs.cluster.broker_url import connection_options

TASK = "reachbox.job"
RECONNECT_S = 1
# A reply is no Celery result, which would stay in Redis, and be shown to whoever can open Flower.
REPLIES = Exchange("reachbox.replies", "fanout")

# Celery's own JSON is slower, and takes any object with the keys __type__ and __value__ for one of its own.
serialization.register("msgspec", lambda body: msgspec.json.encode(body).decode(), msgspec.json.decode, "text/json")

_SETTINGS = {
    "task_serializer": "msgspec",
    "accept_content": ["json", "msgspec"],
    "task_ignore_result": True,
    "task_publish_retry": False,  # a job whose task is missing is sent again from its record
    # These three make a worker fetch a task only for a free slot, and at once when one is freed.
    "task_acks_late": True,
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
    # A job outlives the connection that brought it, and a worker any outage.
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    "worker_enable_prefetch_count_reduction": False,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    "broker_channel_error_retry": True,
    "broker_transport_options": {
        # A visibility timeout must outlast the longest job, so it is the job's lease that notices a dead worker.
        "ack_emulation": False,
        "body_encoding": "utf-8",  # not base64, which would cost a run with 200 KB of files a millisecond
        "max_retries": 0,
        "socket_timeout": 5,
        "socket_connect_timeout": 2,
    },
}


class BrokerConnection(Connection):
    def ensure_connection(self, *args: Any, **options: Any) -> Any:
        """Without pauses that grow to 30 s, in which a worker would be taken for dead, and its sessions for lost."""
        steady = {"interval_start": RECONNECT_S, "interval_step": 0, "interval_max": RECONNECT_S}
        return super().ensure_connection(*args, **steady | options)

    def channel(self) -> Any:
        channel = super().channel()
        channel.do_restore = False  # or the tasks that were running when Redis went down are dumped in a file
        return channel

    def info(self) -> dict[str, Any]:
        """``celery inspect stats`` shows this, and the TLS options may hold a key's password."""
        return {**super().info(), "ssl": bool(self.ssl)}


class App(Celery):  # type: ignore[misc]
    def __init__(self, broker_url: str) -> None:
        super().__init__("reachbox", set_as_current=False, fixups=[], changes=dict(_SETTINGS))
        self._options = connection_options(broker_url)

    def connection_for_read(self, url: str | None = None, **options: Any) -> BrokerConnection:
        return BrokerConnection(**self._options, transport_options=self.conf.broker_transport_options)

    connection_for_write = connection_for_read
