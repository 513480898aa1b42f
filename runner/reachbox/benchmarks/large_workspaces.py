"""A Reach with throwaway storage, and workspaces of many files in it."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from typing import Any

from reachbox.calls.caller import Caller
from reachbox.calls.workspace import WorkspaceId
from reachbox.config.settings import SandboxSettings, Settings
from reachbox.errors import Unavailable
from reachbox.reach import Reach
from reachbox.tools import builtin_toolsets
from reachbox.tools.sandbox import Sandbox

_CALLER = Caller("bench", {"sandbox:run", "sandbox:files"})
_FILES_A_COMMIT = 500


class Bench:
    def __init__(self, reach: Reach) -> None:
        sandbox = Sandbox.among(reach.toolsets)
        assert sandbox
        self.reach, self.sandbox = reach, sandbox

    async def fill(self, workspace: str, paths: list[str], size: int) -> None:
        """Each file is lines of random hexadecimal digits."""
        for start in range(0, len(paths), _FILES_A_COMMIT):
            files = {
                path: os.urandom(size // 2).hex("\n", 32).encode()[:size] for path in paths[start:][:_FILES_A_COMMIT]
            }
            await self.sandbox.workspaces.commit(WorkspaceId(_CALLER.subject, workspace), None, files)

    async def call(self, workspace: str, tool: str, **args: object) -> dict[str, Any]:
        reply = await self.reach.call(tool, args, _CALLER, workspace=workspace)
        if reply.status != "succeeded":
            raise Unavailable(f"{tool} failed: {reply.error}")
        return dict(reply.data)

    async def read(self, workspace: str, path: str) -> bytes:
        return await self.sandbox.download(_CALLER, path, workspace=workspace)

    async def require_mounted(self, workspace: str) -> None:
        if "overlay" not in (await self.call(workspace, "run_shell", command="stat -fc %T ."))["stdout"]:
            raise Unavailable("workspaces cannot be mounted here")


@contextlib.asynccontextmanager
async def opened(backend: Any) -> AsyncIterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        places = {"database_url": f"sqlite:///{folder}/reachbox.db", "storage_url": f"{folder}/blobs"}
        async with Reach(Settings(SandboxSettings(backend=backend), **places), builtin_toolsets()) as reach:  # type: ignore[arg-type]
            yield Bench(reach)
