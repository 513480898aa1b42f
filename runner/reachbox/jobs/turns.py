"""Whose job is next. Each subject has a line, oldest first, and the line with the fewest jobs running has its turn."""

from collections import Counter
from collections.abc import Collection, Iterator

from sqlalchemy import Connection, bindparam, exists, or_, select

from reachbox.jobs.records import CLAIM, DUE, QUEUED, RUNNING, Job, JobTable
from reachbox.store import Repository, reading
from reachbox.store.tables import jobs

_HERE = jobs.c.queue == bindparam("own")
# With a broker, a job's first due time only says when to send its task again.
_READY = QUEUED & _HERE & or_(jobs.c.attempt == 0, DUE, jobs.c.id == bindparam("delivered"))
_HEAD = select(jobs.c.line, jobs.c.id).where(_READY).order_by(jobs.c.line, jobs.c.created_at).limit(1)
_FIRST, _AFTER = _HEAD.where(jobs.c.line >= ""), _HEAD.where(jobs.c.line > bindparam("after"))

_other = jobs.alias("other")
_RIVAL = exists().where(_other.c.state == "queued", _other.c.queue == jobs.c.queue)
_UNRIVALLED = (  # in three parts, each of which is one step in the index
    ~_RIVAL.where(_other.c.line < jobs.c.line)
    & ~_RIVAL.where(_other.c.line > jobs.c.line)
    & ~_RIVAL.where(_other.c.line == jobs.c.line, _other.c.created_at < jobs.c.created_at)
)
_CLAIM_UNRIVALLED = CLAIM.where(_UNRIVALLED)
_MINE = bindparam("mine", type_=jobs.c.line.type)
_OTHERS = QUEUED & (jobs.c.line < _MINE), QUEUED & (jobs.c.line > _MINE), RUNNING & (jobs.c.subject != bindparam("who"))
_IS_SHARED = select(or_(*(exists().where(_HERE, each) for each in _OTHERS)))


def line_of(subject: str, file_tool: bool = False) -> str:
    """File tools that a caller waits for have a line of their own, so that they never wait behind its runs."""
    return f"{'files' if file_tool else 'jobs'} {subject}"


class Turns(Repository):
    def __init__(self, table: JobTable) -> None:
        super().__init__(table.store)
        self._table = table
        self._last: dict[str, str] = {}  # the line that was served last in each queue

    async def claim(
        self, queue: str, running: Counter[str], *, newcomer: bool = False, delivered: str = ""
    ) -> Job | None:
        """``newcomer`` takes only the job of a line that has none running."""
        while head := await self._next(queue, running, newcomer, delivered):
            self._last[queue], job_id = head
            if job := await self._table.claim(job_id):
                return job
        return None

    async def claim_for_task(
        self, job_id: str, queues: Collection[str], running: Counter[str], *, has_arguments: bool = False
    ) -> Job | None:
        """Redis delivers in order of arrival, so a task runs whichever job of its queue has the turn.

        The job that it names is then run by the other's task. A task that brings arguments runs its own job.
        """
        if job := await self._table.claim(job_id, CLAIM if has_arguments else _CLAIM_UNRIVALLED):
            return job
        named = await self._table.get(job_id)
        if not named or named.queue not in queues:  # it has moved to another worker
            return None
        return await self.claim(named.queue, running, delivered=job_id)

    @reading
    def is_shared(self, db: Connection, queue: str, subject: str) -> bool:
        """Whether other lines have jobs waiting in the queue, or other subjects have jobs running."""
        return bool(db.scalar(_IS_SHARED, {"own": queue, "mine": line_of(subject), "who": subject}))

    @reading
    def _next(
        self, db: Connection, queue: str, running: Counter[str], newcomer: bool, delivered: str
    ) -> tuple[str, str] | None:
        passed = []
        for head in _heads(db, self._last.get(queue, ""), own=queue, delivered=delivered):
            if not running[head[0]]:
                return head
            passed.append(head)
        return None if newcomer else min(passed, key=lambda head: running[head[0]], default=None)


def _heads(db: Connection, last: str, **where: str) -> Iterator[tuple[str, str]]:
    """Each line's name and oldest job, once round from the line after ``last``."""
    seen = set[str]()
    head = db.execute(_AFTER, where | {"after": last}).first()
    while (head := head or db.execute(_FIRST, where).first()) and head.line not in seen:
        seen.add(head.line)
        yield head.line, head.id
        head = db.execute(_AFTER, where | {"after": head.line}).first()
