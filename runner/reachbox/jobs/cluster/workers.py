"""Which workers are alive, and which of them holds each session."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from reachbox.calls.call import sha
from reachbox.store import NOW, Repository, Store, insert_new, reading, writing
from reachbox.store.jobs import session_homes, workers

FORGOTTEN_S = 3600  # a dead worker shows in /metrics for this long


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    slots: int
    running: int
    draining: bool
    alive: bool


class Roster(Repository):
    def __init__(self, store: Store, lease_s: float) -> None:
        super().__init__(store)
        self._alive = workers.c.seen_at > NOW - lease_s

    @writing
    def report(self, db: Connection, worker: str, slots: int, running: int, draining: bool) -> None:
        state = {"slots": slots, "running": running, "draining": draining, "seen_at": NOW}
        if not db.execute(workers.update().filter_by(id=worker).values(state)).rowcount:
            insert_new(db, workers, id=worker, **state)

    async def leave(self, worker: str) -> None:
        await self.store.execute(workers.delete().filter_by(id=worker))

    @reading
    def everyone(self, db: Connection) -> list[WorkerInfo]:
        return [
            WorkerInfo(**row)
            for row in db.execute(
                select(*workers.c["id", "slots", "running", "draining"], self._alive.label("alive"))
            ).mappings()
        ]

    @writing
    def home(self, db: Connection, subject: str, session: str, ending: bool) -> tuple[str | None, bool]:
        """The session's worker, chosen now if it has none, and whether that is at work. A gone one is named once."""
        name = {"subject": subject, "session": sha(session)}
        working = select(workers.c.id).where(self._alive, ~workers.c.draining)
        held = select(func.count()).where(session_homes.c.worker == workers.c.id).scalar_subquery()
        if emptiest := db.scalar(working.order_by(held, workers.c.running).limit(1)):
            insert_new(db, session_homes, **name, worker=emptiest, used_at=NOW)
        used = session_homes.update().filter_by(**name).values(used_at=NOW)
        worker = db.scalar(used.returning(session_homes.c.worker))
        at_work = bool(db.scalar(working.where(workers.c.id == worker)))
        if ending or not at_work:
            db.execute(session_homes.delete().filter_by(**name))
        return worker, at_work

    @writing
    def prune(self, db: Connection, session_idle_s: float) -> None:
        db.execute(workers.delete().where(workers.c.seen_at < NOW - FORGOTTEN_S))
        db.execute(session_homes.delete().where(session_homes.c.used_at < NOW - session_idle_s - 86400))
