"""Which worker gets each session's calls. Any other could take it over, at the cost of a snapshot."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, select

from reachbox.calls.call import sha
from reachbox.calls.workspace import in_workspace
from reachbox.jobs.records import BATCH
from reachbox.jobs.worker import WorkerInfo
from reachbox.store import NOW, Repository, insert_new, reading, writing
from reachbox.store.tables import jobs, session_homes


class SessionHomes(Repository):
    @writing
    def find(self, db: Connection, subject: str, session: str, choices: Sequence[WorkerInfo]) -> str | None:
        """A session that has no worker is given the one with the fewest."""
        name = {"subject": subject, "session": sha(session)}
        used = session_homes.update().filter_by(**name).values(used_at=NOW).returning(session_homes.c.worker)
        worker: str | None = db.scalar(used)
        if choices and not worker:
            held = Counter(db.scalars(select(session_homes.c.worker)))
            emptiest = min(choices, key=lambda each: (held[each.id], each.running))
            insert_new(db, session_homes, **name, worker=emptiest.id, used_at=NOW)
            worker = db.scalar(used)  # another node may have chosen first
        return worker

    async def forget(self, subject: str, session: str, worker: str) -> None:
        await self.store.execute(session_homes.delete().filter_by(subject=subject, session=sha(session), worker=worker))

    @reading
    def queued(self, db: Connection, queue: str) -> list[tuple[str, str, str]]:
        """The oldest jobs that wait in a worker's own queue: the id, subject and session of each."""
        waiting = select(*jobs.c["id", "subject", "request"]).filter_by(state="queued", queue=queue)
        rows = db.execute(waiting.order_by(jobs.c.created_at).limit(BATCH))
        return [(job, who, in_workspace(asked["workspace"], asked["args"]["session"])) for job, who, asked in rows]

    async def move(self, job_id: str, queue: str) -> None:
        """It is then due to be sent again."""
        await self.store.execute(jobs.update().filter_by(id=job_id, state="queued").values(queue=queue, due_at=NOW))

    async def prune(self, session_idle_s: float) -> None:
        await self.store.execute(session_homes.delete().where(session_homes.c.used_at < NOW - session_idle_s - 86400))
