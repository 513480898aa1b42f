"""The record of each run, which the console shows. A call only queues its run; the rest is done off its path."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select, true

from reachbox.calls.adapter import AlertSender
from reachbox.calls.audit.privacy import redactor_for
from reachbox.calls.call import Call
from reachbox.calls.caller import ADMIN, Caller, NotFound, is_label
from reachbox.config.limits import Limits
from reachbox.errors import ContainerLost
from reachbox.sandbox.result import Result
from reachbox.store import Repository, Store, StoreError, WriteBuffer, reading
from reachbox.store.buffer import insert_all
from reachbox.store.tables import run_records as runs
from reachbox.tools.sandbox.run_summary import Finished, row_of
from reachbox.tools.sandbox.specs import RUN
from reachbox.units import GIB

GATHER_S, BATCH = 0.5, 200
MAX_WAITING_BYTES = GIB  # reached only while the database is down
_LISTED = [column for column in runs.c if column.name not in ("detail", "figures")]


class RunRecords(Repository):
    """A caller with ``sandbox:run`` reads its own runs, and one with ``admin`` everybody's."""

    def __init__(self, store: Store, alerts: AlertSender) -> None:
        super().__init__(store)
        self._alerts = alerts
        self._finished = WriteBuffer(list[Finished], self._write)
        self._weight = 0

    async def keep(self, call: Call, limits: Limits, running: Awaitable[Result]) -> Result:
        started = self.store.clock.now()
        try:
            result = await running
        except (asyncio.CancelledError, ContainerLost) as error:
            self._queue(call, limits, started, "lost" if isinstance(error, ContainerLost) else "cancelled")
            raise
        self._queue(call, limits, started, result.status.value, result)
        return result

    async def flush(self) -> None:
        """If the database cannot be written, the runs wait for the next try."""
        try:
            await self._finished.flush()
        except StoreError as error:
            self._alerts.send("store", f"runs wait to be recorded: {error}")

    async def latest(
        self, reader: Caller, *, before: int | None = None, limit: int = 30, **equal: str
    ) -> list[Row[Any]]:
        """Newest first, and without their detail. ``equal`` names subject or trace_id."""
        await self.flush()
        if not all(map(is_label, equal.values())):
            return []
        query = select(*_LISTED).filter_by(**equal).where(_seen_by(reader)).order_by(runs.c.id.desc()).limit(limit)
        query = query.where(runs.c.id < before) if before else query
        return await self.store.read(lambda db: [*db.execute(query)])

    @reading
    def get(self, db: Connection, reader: Caller, number: int) -> Any:
        """Its row, but for the figures. The status is a result's, or "lost"."""
        return _one(db, reader, number, *_LISTED, runs.c.detail)

    @reading
    def figure(self, db: Connection, reader: Caller, number: int, index: int) -> tuple[str, bytes]:
        """Its media type, which is PNG's or JPEG's, and its bytes."""
        detail, data = _one(db, reader, number, runs.c.detail, runs.c.figures)
        figures = detail.get("figures", [])
        if index >= len(figures):
            raise NotFound(f"run {number} has no figure {index}")
        start = sum(figure["size"] for figure in figures[:index])
        return figures[index]["mime"], data[start : start + figures[index]["size"]]

    def _queue(self, call: Call, limits: Limits, started: float, status: str, result: Result | None = None) -> None:
        if self._weight > MAX_WAITING_BYTES:
            self._alerts.send("store", "too many runs wait to be recorded, so the console will lack some")
            return
        wall_ms = (self.store.clock.now() - started) * 1000
        facts = {"at": started, "wall_ms": wall_ms, "status": status, "tool": call.tool.name}
        facts |= {"trace_id": call.trace_id, "span_id": call.trail.span_id, "subject": call.caller.subject}
        args = call.args
        code, lang = (args["command"], "bash") if "command" in args else (args["code"], args.get("lang", "python"))
        redactor = redactor_for(call.request, call.trail, None)
        self._finished.waiting.append(
            run := Finished(facts, code, lang, limits, result, redactor, call.request.workspace)
        )
        self._weight += run.weight

    async def _write(self, finished: list[Finished]) -> None:
        while batch := finished[:BATCH]:
            await insert_all(self.store, runs, await asyncio.to_thread(list, map(row_of, batch)))
            del finished[:BATCH]
            self._weight -= sum(run.weight for run in batch)


def _seen_by(reader: Caller) -> ColumnElement[bool]:
    if ADMIN in reader.scopes:
        return true()
    reader.require(RUN)
    return runs.c.subject == reader.subject


def _one(db: Connection, reader: Caller, number: int, *columns: Any) -> Any:
    if row := db.execute(select(*columns).where(runs.c.id == number, _seen_by(reader))).first():
        return row
    raise NotFound(f"there is no run {number} that you may see; it may have been pruned")
