"""A snapshot that a server keeps."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, cast

from reachbox.errors import BadRequest
from reachbox.sandbox.remote.calls import RemoteCalls
from reachbox.sandbox.remote.connection import Answer, RemoteCall
from reachbox.sandbox.snapshot.handle import AsyncSnapshot, SnapshotFacts


class RemoteSnapshot(AsyncSnapshot):
    def __init__(self, calls: RemoteCalls, said: Mapping[str, Any]) -> None:
        SnapshotFacts.__init__(self, said["subject"], cast(Any, SimpleNamespace(**said)))
        self._calls = calls

    async def files(self) -> dict[str, int]:
        return dict((await self._ask("list_files"))[0]["sizes"])

    async def read(self, name: str) -> bytes:
        if not isinstance(name, str):
            raise BadRequest(f"a file's name must be text, not {name!r:.80}")
        return (await self._ask("read_file", name=name))[1]

    async def delete(self) -> None:
        await self._ask("delete_snapshot")

    async def _ask(self, action: str, **more: str) -> Answer:
        return await self._calls.ask(RemoteCall({"action": action, "snapshot": self.id, **more}, self.subject))


def by_id(options: Any) -> Any:
    """A snapshot names the key's subject, where a run leaves that unsaid. The server checks whose it is."""
    return {**options, "snapshot": getattr(given, "id", given)} if (given := options.get("snapshot")) else options
