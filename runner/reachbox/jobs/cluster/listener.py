"""What a node hears from workers: Celery's heartbeats, and the replies that its callers wait for."""
# mypy: allow-untyped-calls

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from celery.events import EventReceiver  # type: ignore[import-untyped]
from kombu.entity import Queue

from reachbox.jobs.cluster.app import RECONNECT_S, REPLIES, App
from reachbox.jobs.worker import WorkerInfo

FORGOTTEN_S = 3600  # a dead worker shows in /metrics for this long
SILENCE_S = 2  # after which the connection is made again, since one that is cut off raises no error


class Listener(EventReceiver):  # type: ignore[misc]
    connect_max_retries = 0
    connection = None  # for the property that needs an open channel: a node starts even while Redis is down

    def __init__(self, app: App, node: str, lease_s: float, on_reply: Callable[..., object]) -> None:
        super().__init__(None, {"*": self._note}, routing_key="worker.#", node_id=node, app=app)
        self.connection = app.connection_for_read()
        self._replies = Queue(f"{REPLIES.name}.{node}", REPLIES, node, auto_delete=True, expires=60)
        self._lease_s, self._on_reply, self._loop = lease_s, on_reply, asyncio.get_running_loop()
        self._latest: dict[str, tuple[float, dict[str, Any]]] = {}  # each worker's event, and when it came
        self._since = math.inf

    @property
    def workers(self) -> list[WorkerInfo]:
        now = time.monotonic()
        return [
            WorkerInfo(name, event["slots"], event["active"], event["draining"], alive=now - at < self._lease_s)
            for name, (at, event) in self._latest.items()
            if now - at < FORGOTTEN_S and event["type"] != "worker-offline"
        ]

    @property
    def has_heard_all(self) -> bool:
        """Whether silence means death. It does not just after this node's start, or Redis's."""
        return time.monotonic() - self._since > self._lease_s + RECONNECT_S

    def is_gone(self, worker: str, *, or_draining: bool = False) -> bool:
        """To go offline is not enough, since Celery also does that in order to reconnect."""
        at, event = self._latest.get(worker, (-math.inf, {}))
        if event.get("draining") and (or_draining or event["type"] == "worker-offline"):
            return True
        return self.has_heard_all and time.monotonic() - at > self._lease_s

    def run(self) -> None:
        """Blocks until ``should_stop`` is set."""
        while not self.should_stop:
            try:
                with contextlib.suppress(TimeoutError):
                    self.capture(timeout=SILENCE_S, wakeup=False)
            except Exception:  # the sweep raises the alert
                self._since = math.inf
                time.sleep(RECONNECT_S)

    def get_consumers(self, consumer: Any, channel: Any) -> list[Any]:
        on_reply = [lambda body, _: self._loop.call_soon_threadsafe(self._on_reply, *body)]
        replies = consumer([self._replies], callbacks=on_reply, no_ack=True, accept=["msgspec"])
        return [replies, *super().get_consumers(consumer, channel)]

    def on_consume_ready(self, *_: Any, **__: Any) -> None:
        self._since = min(self._since, time.monotonic())

    def _note(self, event: dict[str, Any]) -> None:
        if event.keys() >= {"slots", "active"}:  # a heartbeat that Flower has asked for counts no tasks
            now = time.monotonic()
            recent = {name: heard for name, heard in self._latest.items() if now - heard[0] < FORGOTTEN_S}
            self._latest = recent | {event["hostname"].partition("@")[2]: (now, event)}  # whole, for other threads
