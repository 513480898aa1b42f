"""One run's way out."""

import asyncio
import socket
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reachbox.egress.records import EgressRecord
from reachbox.errors import ReachboxError

if TYPE_CHECKING:
    from reachbox.egress.gateway import Egress
    from reachbox.egress.proxy.process import ProxyProcess
    from reachbox_proxy.policy import Rule
    from reachbox_proxy.runs import ProxiedRun

MAX_CONNECTIONS = 128
MAX_RECORDS = 1000  # of each verdict
MAX_CHANGES = 20  # on one record


class RunAccess:
    """Made by ``Egress.door``. Whatever arrives through it is judged as this run's and this subject's."""

    def __init__(self, egress: "Egress", number: int, run_id: str, subject: str, rules: "tuple[Rule, ...]") -> None:
        self.number, self.run_id, self.subject, self.rules = number, run_id, subject, rules
        self.spent: dict[str, int] = {}
        self._egress = egress
        self._closing: asyncio.Task[None] | None = None
        self._closed = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._proxy: ProxyProcess | None = None
        self._in_proxy = 0
        self._records: list[EgressRecord] = []
        self._places: dict[tuple[float, str, str], int] = {}  # of the allowed ones
        self._counts: Counter[bool] = Counter()
        self._used = False

    @property
    def trust(self) -> bytes:
        """The PEM that the container should trust; empty if there is no allowlist and no rule of the run's own."""
        return self._egress.trust(self)

    def accept(self, sock: socket.socket) -> None:
        """Take over a connection that arrived on the container's proxy port."""
        if self._closed or self._egress.closed:
            sock.close()
            return
        self._used = True
        self._egress.enter(self)
        sock.setblocking(False)
        if self._proxy and not self._proxy.alive:
            self._in_proxy = 0
        if len(self._tasks) + self._in_proxy >= MAX_CONNECTIONS:
            from reachbox.egress.refusal import refuse_at_once

            reason = f"the run has {MAX_CONNECTIONS} connections open; close some"
            refuse_at_once(sock, self._run(), self._refused, reason)
            return
        task = asyncio.create_task(self._serve(sock))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: sock.close())

    async def close(self) -> tuple[EgressRecord, ...]:
        """Close the run's connections, and give its records."""
        self._closed = True
        if not self._used:
            return ()
        self._closing = self._closing or asyncio.create_task(self._shut())
        await asyncio.shield(self._closing)
        records = list(self._records)
        for allowed, count in self._counts.items():
            if count > MAX_RECORDS:
                last = max(at for at, record in enumerate(records) if record.allowed == allowed)
                records[last] = replace(records[last], omitted=count - MAX_RECORDS)
        return tuple(records)

    def note(self, record: EgressRecord) -> bool:
        """Keep a record, and say whether to log it. Denials cost a run nothing, so it could flood the log with them."""
        self._counts[record.allowed] += 1
        if kept := self._counts[record.allowed] <= MAX_RECORDS:
            if record.allowed:
                self._places[record.time, record.method, record.url] = len(self._records)
            self._records.append(record)
        return kept or record.allowed

    def note_change(self, fields: dict[str, Any], change: str) -> None:
        """Says on a request's record what the proxy altered. One that was left out has the last record say so."""
        if (at := self._places.get((fields["time"], fields["method"], fields["url"]))) is None:
            at, change = max(self._places.values()), f"in a later request, {change}"
        if change not in (record := self._records[at]).changes:
            self._records[at] = replace(record, changes=(*record.changes, change)[:MAX_CHANGES])

    def connection_ended(self) -> None:
        self._in_proxy = max(self._in_proxy - 1, 0)

    async def _serve(self, sock: socket.socket) -> None:
        from reachbox.egress.refusal import refuse

        await self._egress.refreshed()
        run = self._run()
        if not any(run.policy.open_to(self.subject)):
            await refuse(sock, run, self._refused)
            return
        try:
            self._proxy = await self._egress.proxy()
        except ReachboxError as error:
            await refuse(sock, run, self._refused, str(error))
            return
        self._proxy.send(("accept", self.number, self._run().terms), sock)
        self._in_proxy += 1

    def _run(self) -> "ProxiedRun":
        from reachbox_proxy.channel import Terms
        from reachbox_proxy.runs import ProxiedRun

        spent = {**self.spent, "requests": self._counts[True]}
        return ProxiedRun(Terms(self.run_id, self.subject, self.rules, spent), self._egress.policy)

    def _refused(self, record: EgressRecord) -> None:
        if self.note(record):
            self._egress.log([record])

    async def _shut(self) -> None:
        try:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if self._proxy:
                await self._proxy.close_door(self.number)
        finally:
            await self._egress.leave(self)
