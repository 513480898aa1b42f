"""E2B's snapshots. The name of one is a template, from which new sandboxes start."""

import re

import msgspec

from reachbox.calls.adapter import Services
from reachbox.calls.caller import NotFound
from reachbox.errors import BadRequest
from reachbox.tools.e2b.records import PageWanted, StoredSandbox
from reachbox.tools.e2b.running import RunningSandbox
from reachbox.tools.e2b.stored import SNAPSHOTS, SandboxStorage

_NAME = re.compile(r"[\w.-]{1,128}(:[\w.-]{1,64})?", re.ASCII)


class SandboxSnapshots:
    def __init__(self, services: Services) -> None:
        self._services, self._storage = services, SandboxStorage(services, SNAPSHOTS)
        self._templates = services.settings.e2b.templates

    async def take(self, running: RunningSandbox, name: str | None, *, memory: bool) -> StoredSandbox:
        """It replaces any that has the same name."""
        if name is not None and (not _NAME.fullmatch(name) or self._is_template(name)):
            raise BadRequest(f"a snapshot's name has letters, digits or ._- and is no template's, unlike {name!r:.80}")
        with running.in_use() as session:
            saved = await session.save()
        now = self._services.clock.now()
        record = msgspec.structs.replace(running.record, started_at=now, grants={}, auto_pause=False)
        record.files_only = not memory
        record.note_lost(saved.not_carried)
        stored = StoredSandbox(_tagged(name or saved.snapshot_id), record, saved)
        await self._storage.keep(stored, now + self._services.settings.sandbox.snapshot_expiry)
        return stored

    async def for_template(self, subject: str, template: str) -> StoredSandbox | None:
        """None for a name that stands for the server's own environment."""
        if self._is_template(template):
            return None
        if stored := await self._storage.find(subject, _tagged(template)):
            return stored
        raise NotFound(
            f"the template {template!r:.80} was not found; Reachbox builds no templates, so use a snapshot's name or "
            f"one of e2b.templates, which all give this server's environment: {', '.join(self._templates)}"
        )

    async def page(
        self, subject: str, sandbox_id: str | None, name: str | None, wanted: PageWanted
    ) -> list[StoredSandbox]:
        def matches(stored: StoredSandbox) -> bool:
            return sandbox_id in (None, stored.record.id) and name in (None, stored.name, stored.name.partition(":")[0])

        return await self._storage.page(subject, wanted, matches)

    async def delete(self, subject: str, name: str) -> None:
        if not ((stored := await self._storage.find(subject, _tagged(name))) and await self._storage.delete(stored)):
            raise NotFound(f"the snapshot {name!r:.80} was not found")

    def _is_template(self, name: str) -> bool:
        return _tagged(name) in map(_tagged, self._templates)


def _tagged(name: str) -> str:
    return name if ":" in name else f"{name}:default"
