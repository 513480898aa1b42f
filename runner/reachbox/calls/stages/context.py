"""Values that last for one request or one conversation, and belong to one caller."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, select

from reachbox.calls.adapter import Builtin, Outcome, Services
from reachbox.calls.call import Call, CallRequest
from reachbox.calls.caller import Caller, is_label
from reachbox.calls.envelope import Code, Fault, Reply
from reachbox.calls.spec import ToolSpec
from reachbox.calls.stages import arguments
from reachbox.calls.values import as_text, dig, digest
from reachbox.errors import BadRequest
from reachbox.store import NOW, Repository, StoreError, insert_new, reading, writing
from reachbox.store.tables import context_values

END_CONVERSATION = ToolSpec(
    name="end_conversation",
    summary="Use when the conversation is over. Forgets the values that it kept.",
    effect="write",
    reversible=True,
    scopes=frozenset(),
    timeout_s=30,
)
_CUT = re.compile(r"r_[0-9a-f]{16}\.")  # the start of a handle


class Context(Repository):
    def __init__(self, services: Services) -> None:
        super().__init__(services.store)
        self._keep_s = services.settings.calls.context_s
        self._alerts = services.alerts

    def tools(self) -> Sequence[Builtin]:
        return [Builtin(END_CONVERSATION, self._end_conversation, listed=False)]

    async def set(self, caller: Caller, conversation_id: str, values: Mapping[str, Any]) -> None:
        """Adds ``values`` to what the conversation holds. A value of None removes its name."""
        if not is_label(conversation_id):
            raise BadRequest("conversation_id must be 1 to 255 printable characters")
        try:
            await self._set(_owner(caller, conversation_id), arguments.checked_context(values))
        except Fault as fault:
            raise BadRequest(fault.problem.message) from None

    @reading
    def get(self, db: Connection, caller: Caller, conversation_id: str) -> dict[str, Any]:
        """Returns the values that the conversation holds."""
        query = select(context_values).filter_by(conversation=_owner(caller, conversation_id))
        return {row.name: row.value for row in db.execute(query.where(context_values.c.expires_at > NOW))}

    @writing
    def end(self, db: Connection, caller: Caller, conversation_id: str) -> None:
        """Forgets all the values of the conversation."""
        db.execute(context_values.delete().filter_by(conversation=_owner(caller, conversation_id)))

    @writing
    def sweep(self, db: Connection) -> None:
        db.execute(context_values.delete().where(context_values.c.expires_at <= NOW))

    async def in_scope(self, request: CallRequest) -> dict[str, Any]:
        own = arguments.checked_context(request.context)
        if request.conversation_id is None or request.approved:  # the latter brings what was in scope when it asked
            return own
        return {**await self.get(request.caller, request.conversation_id), **own}

    async def remember(self, call: Call, reply: Reply) -> None:
        """Keeps what the tool lists under ``remember``. What cannot be kept is forgotten, never left stale."""
        wanted, conversation_id = call.tool.spec.remember, call.request.conversation_id
        if not wanted or conversation_id is None:
            return
        values = {name: _result_at(call, reply, path) for name, path in wanted.items()}
        try:
            try:
                await self.set(call.caller, conversation_id, values)
            except BadRequest:
                await self.set(call.caller, conversation_id, dict.fromkeys(values))
                raise
        except (BadRequest, StoreError) as error:
            self._alerts.about(call, "context", f"the result was not remembered: {error}")

    @writing
    def _set(self, db: Connection, owner: str, values: dict[str, Any]) -> None:
        for name, value in sorted(values.items()):  # one order, so that two writers cannot deadlock
            key, row = {"conversation": owner, "name": name}, {"value": value, "expires_at": NOW + self._keep_s}
            if value is None:
                db.execute(context_values.delete().filter_by(**key))
            elif not insert_new(db, context_values, **key, **row):
                db.execute(context_values.update().filter_by(**key).values(row))

    async def _end_conversation(self, call: Call) -> Outcome:
        if call.request.conversation_id is None:
            raise Fault(Code.INVALID_ARGS, "send this call with the conversation_id to end")
        await self.end(call.caller, call.request.conversation_id)
        return Outcome({"ended": True})


def _owner(caller: Caller, conversation_id: str) -> str:
    return digest(caller.subject, caller.actor, conversation_id)


def _result_at(call: Call, reply: Reply, path: str) -> Any:
    if call.trail.result is not None:
        return dig(call.trail.result, path)
    value = dig(reply.data, path) if reply.key else None  # a replayed or settled write has only what the model got
    return None if _CUT.search(as_text(value)) else value
