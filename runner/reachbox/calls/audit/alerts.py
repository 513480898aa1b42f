"""Tells the operator that something needs attention: in the log, in the store, and to any listener."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass

from sqlalchemy import select

from reachbox.calls.audit.privacy import redactor_for
from reachbox.calls.call import Call
from reachbox.redaction.redactor import Redactor, pseudonym
from reachbox.store import Repository, RowBuffer, Store
from reachbox.store.tables import alerts

log = logging.getLogger("reachbox.alerts")

QUIET_S = 60  # for which an alert is not repeated


@dataclass(frozen=True)
class Alert:
    at: float
    kind: str
    message: str
    tool: str | None = None
    trace_id: str | None = None


class Alerts(Repository):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.listeners: list[Callable[[Alert], None]] = []
        self._rows = RowBuffer(store, alerts)
        self._sent: set[tuple[str, str, str | None]] = set()
        self._since = store.clock.monotonic()

    def about(self, call: Call, kind: str, message: str) -> None:
        safe = redactor_for(call.request, call.trail, [call.args, call.trail.hops]).text(message)
        self.send(kind, safe, call.tool.name, call.trace_id)

    def send(self, kind: str, message: str, tool: str | None = None, trace_id: str | None = None) -> None:
        """Never waits and never raises."""
        clock = self.store.clock
        if clock.monotonic() > self._since + QUIET_S:
            self._sent, self._since = set(), clock.monotonic()
        if (kind, message, tool) in self._sent:
            return
        self._sent.add((kind, message, tool))
        alert = Alert(clock.now(), kind, Redactor().text(message, 1000), tool, trace_id and pseudonym(trace_id))
        fields = {"kind": kind, "tool": tool, "trace_id": alert.trace_id}
        where = f" on {repr(tool)[1:-1]}" if tool else ""  # a mounted server chooses its tools' names
        log.warning("%s alert%s: %r", kind, where, alert.message, extra={"fields": fields})
        self._rows.add(asdict(alert))
        for listener in self.listeners:
            try:
                listener(alert)
            except Exception:
                log.exception("an alert listener failed")

    async def flush(self) -> None:
        await self._rows.flush()

    async def recent(self, limit: int = 100) -> list[Alert]:
        """Returns the latest alerts."""
        await self.flush()
        query = select(*alerts.c["at", "kind", "message", "tool", "trace_id"]).order_by(alerts.c.id.desc()).limit(limit)
        return await self.store.read(lambda db: [Alert(*row) for row in db.execute(query)])
