"""A remote runner's snapshots. These need no container, so a cluster's server answers by itself."""

from typing import Any

from reachbox.calls.adapter import Services
from reachbox.calls.call import Call
from reachbox.sandbox.snapshot.handle import AsyncSnapshot, SnapshotFacts
from reachbox.snapshots import SnapshotNotFound
from reachbox.spool import Spool
from reachbox.spooled_json import Base64, SpooledDict
from reachbox.tools.sandbox.runtime import Runtime
from reachbox.tools.sandbox.specs import FILES


def facts_of(snapshot: SnapshotFacts) -> dict[str, Any]:
    return {name: getattr(snapshot, name) for name in ("id", "subject", "size", "skipped", "expires_at")}


class SnapshotActions:
    def __init__(self, runtime: Runtime, services: Services) -> None:
        self._runtime, self._services = runtime, services
        self.actions = {
            "list_snapshots": self._list,
            "find_snapshot": self._find,
            "list_files": self._list_files,
            "read_file": self._read_file,
            "delete_snapshot": self._delete,
        }

    async def _list(self, call: Call) -> dict[str, Any]:
        return {"snapshots": [*map(facts_of, await self._runtime.runner.snapshots(subject=call.caller.subject))]}

    async def _find(self, call: Call) -> dict[str, Any]:
        return facts_of(await self._own(call))

    async def _list_files(self, call: Call) -> dict[str, Any]:
        call.caller.require(FILES)
        return {"sizes": await (await self._own(call)).files()}

    async def _read_file(self, call: Call) -> dict[str, Any]:
        call.caller.require(FILES)
        snapshot, spool = await self._own(call), Spool()
        async with self._services.snapshots.open(snapshot.subject, snapshot.id) as reader:
            async for piece in reader.read(await reader.file(call.args["name"])):
                spool.write(piece)
        return SpooledDict(contents=Base64(spool.take()))

    async def _delete(self, call: Call) -> dict[str, Any]:
        try:
            snapshot = await self._own(call)
        except SnapshotNotFound:
            return {"deleted": False}
        await snapshot.delete()
        return {"deleted": True}

    async def _own(self, call: Call) -> AsyncSnapshot:
        subject = call.caller.subject
        info = await self._services.snapshots.unnamed(subject, call.args["snapshot"])
        return await self._runtime.runner.snapshot(info.id, subject=subject)
