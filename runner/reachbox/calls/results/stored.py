"""Keeps what was cut from a reply, for its own caller's ``read_result``."""

import contextlib
from typing import Any

from sqlalchemy import Connection, select

from reachbox.calls.call import Call, new_id
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.results.paging import Cutter, Handle
from reachbox.calls.spec import Sizes
from reachbox.calls.workspace import WorkspaceId
from reachbox.store import NOW, Repository, Store, reading, writing
from reachbox.store.large_values import LargeValues
from reachbox.store.tables import results


class Results(Repository):
    def __init__(self, store: Store, large_values: LargeValues, keep_s: float) -> None:
        super().__init__(store)
        self._large_values = large_values
        self._keep_s = keep_s
        self._recent: dict[str, Any] = {}  # so that paging does not decode the whole again for every page

    async def cut(self, call: Call, data: Any) -> Any:
        """``data`` as the model gets it. The store is touched only if something was left out."""
        result_id = f"r_{new_id(8)}"
        cutter = Cutter(result_id, call.tool.spec.result)
        shown = cutter.first(data)
        if cutter.has_cut:
            await self._keep(result_id, call, data)
        call.trail.size = cutter.size
        return shown

    @reading
    def read(self, db: Connection, workspace: WorkspaceId, text: str) -> Any:
        if handle := Handle.parse(text):
            live = results.c.expires_at.is_(None) | (results.c.expires_at > NOW)
            here = results.c.workspace.is_(None) | (results.c.workspace == workspace.name)
            own = select(results.c.sizes).filter_by(id=handle.result, subject=workspace.subject)
            sizes = db.scalar(own.where(live, here))
            with contextlib.suppress(LookupError):
                if sizes:
                    value = self._value(db, handle.result, sizes.pop("blob", None))
                    return Cutter(handle.result, Sizes(**sizes)).follow(value, handle)
        suggestion = "Pass a cursor or handle exactly as it was given. If it has expired, repeat the read."
        raise Fault(Code.NOT_FOUND, "you have no result with this handle", suggestion)

    @writing
    def sweep(self, db: Connection) -> None:
        db.execute(results.delete().where(results.c.expires_at <= NOW))

    def _value(self, db: Connection, result_id: str, blob: str | None) -> Any:
        recent = self._recent  # other threads replace it, and never change it
        if result_id not in recent:
            value = self._large_values.get(blob) if blob else db.scalar(select(results.c.value).filter_by(id=result_id))
            recent = self._recent = dict([*recent.items(), (result_id, value)][-4:])
        return recent[result_id]

    async def _keep(self, result_id: str, call: Call, data: Any) -> None:
        spec = call.tool.spec
        window_s = spec.idempotency.window if call.key and spec.idempotency else 0  # a replay has the same handles
        keep_s = None if window_s is None else max(window_s, self._keep_s)
        row = {"value": data, "sizes": spec.result.model_dump(include=set(Sizes.model_fields))}
        if self.store.is_shared and (blob := await self._large_values.put(data, keep_s and keep_s + 60)):
            row = {"value": {}, "sizes": {**row["sizes"], "blob": blob}}
        owned = {"id": result_id, "subject": call.caller.subject, "expires_at": keep_s and NOW + keep_s}
        await self.store.execute(results.insert().values(**owned, **row, workspace=call.private_to))
