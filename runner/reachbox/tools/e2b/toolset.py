"""The sandbox tools, with E2B's sandboxes on the same runner, so that all share its slots and memory fairly."""

from collections.abc import Sequence
from pathlib import Path

from reachbox.calls.adapter import Builtin, Services
from reachbox.errors import ConfigError
from reachbox.tools.e2b.lifecycle import SandboxLifecycle
from reachbox.tools.e2b.operations import hidden_tools
from reachbox.tools.e2b.snapshots import SandboxSnapshots
from reachbox.tools.sandbox import Sandbox


class E2bToolset(Sandbox):
    def __init__(self, services: Services, data: Path | str | None = None, out: Path | str | None = None) -> None:
        if services.settings.jobs.runs != "here":
            raise ConfigError(
                "E2B's sandboxes run on the server itself, but jobs.runs leaves runs to workers; "
                "give --e2b-port to a server that has `jobs.runs: here`"
            )
        super().__init__(services, data, out)
        self.lifecycle = SandboxLifecycle(services, self.runtime)
        self.snapshots = SandboxSnapshots(services)

    def tools(self) -> Sequence[Builtin]:
        return [*super().tools(), *hidden_tools(self.services.settings)]

    async def aclose(self) -> None:
        await self.lifecycle.stop()
        await super().aclose()
