"""Asks a person when one caller fails three times in a row at one tool, and brings the answer back."""

from dataclasses import replace

from sqlalchemy import Connection, bindparam, select

from reachbox.calls.audit.privacy import redactor_for
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Problem
from reachbox.calls.inbox import add_item, facts
from reachbox.calls.values import digest
from reachbox.store import Repository, Store, WriteBuffer, insert_new, writing
from reachbox.store.tables import inbox, streaks

IN_A_ROW = 3
_NOT_COUNTED = (Code.RATE_LIMITED, Code.CANCELLED)
_END = streaks.delete().where(streaks.c.subject == bindparam("who"), streaks.c.tool == bindparam("what"))


class RepeatedFailures(Repository):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._ended = WriteBuffer(set[tuple[str, str]], self._end)  # so that a success costs no I/O

    def succeeded(self, call: Call) -> None:
        self._ended.waiting.add((call.caller.subject, call.tool.name))

    async def failed(self, call: Call, problem: Problem) -> Problem:
        """``problem``, with word from the person if there is any."""
        if problem.code in _NOT_COUNTED or call.request.full:  # code, unlike a model, may expect failures
            return problem
        await self.flush()
        news = await self._count(call, problem)
        return replace(problem, suggestion=f"{problem.suggestion} {news}") if news else problem

    async def flush(self) -> None:
        await self._ended.flush()

    @writing
    def _end(self, db: Connection, ended: set[tuple[str, str]]) -> None:
        db.execute(_END, [{"who": who, "what": what} for who, what in sorted(ended)])

    @writing
    def _count(self, db: Connection, call: Call, problem: Problem) -> str | None:
        name = {"subject": call.caller.subject, "tool": call.tool.name}
        ours = streaks.update().filter_by(**name)
        insert_new(db, streaks, **name, failures=0)
        db.execute(ours.values(failures=streaks.c.failures + 1))
        row = db.execute(select(streaks).filter_by(**name)).first()
        if not row or row.failures < IN_A_ROW:
            return None
        asked = db.execute(select(inbox).filter_by(id=row.item_id)).first()
        if asked and asked.state != "open":
            db.execute(streaks.delete().filter_by(**name))
            return asked.answer and f"A person looked at these failures and says: {asked.answer}"
        redactor = redactor_for(call.request, call.trail, call.request.args)
        about = {
            "args": redactor.summary(call.request.args),
            "reason": redactor.text(f"{problem.code}: {problem.message}"),
            "impact": f"{IN_A_ROW} failures in a row. Your answer goes to the caller.",
        }
        item_id = add_item(db, "failures", digest(name), **facts(call), **about)
        db.execute(ours.values(item_id=item_id))
        return f"This keeps failing, so a person was asked; check_call with id {item_id} gives their answer."
