"""Named sessions, each private to its workspace, and which version of each workspace file their containers hold."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Unpack

from reachbox.calls.call import Event
from reachbox.calls.workspace import WorkspaceId
from reachbox.errors import BadRequest, Busy
from reachbox.sandbox.request import INTERPRETER, CellOptions, OnCall, room_for
from reachbox.sandbox.result import Result
from reachbox.sandbox.runner import AsyncRunner
from reachbox.sandbox.stream import AsyncStream
from reachbox.tools.sandbox.runtime import relay
from reachbox.tools.sandbox.work.folder import WorkFolder
from reachbox.tools.sandbox.work.mounting import Mounting
from reachbox.tools.workspaces import Deleted, Manifest, Workspaces
from reachbox.units import format_size


class NamedSession:
    def __init__(self, runner: AsyncRunner, subject: str, packages: Sequence[str], work: WorkFolder) -> None:
        self.packages = {*packages}  # those that it began with, and has been offered since
        self.work, self.limits = work, work.limits
        self.container = runner.session(**work.container_options | {"subject": subject, "packages": packages})
        self._room = min(int(self.limits.work), int(self.limits.memory) - INTERPRETER)
        self.turn = asyncio.Lock()
        self.cells = 0
        self.workspace_number = 0  # unless it is in the default workspace, which is never deleted
        self.lost_state_untold = False  # in a cell whose caller had left
        self._cell: asyncio.Task[Result] | None = None
        if work.layer:
            container, turn = self.container, self.turn
            work.layer.hold(lambda: not container.ended or turn.locked())

    def lacking(self, manifest: Manifest) -> list[str]:
        """The files that its next cell must be sent."""
        if self.workspace_number not in (0, manifest.number):
            raise Deleted
        paths = self.work.lacking(manifest)
        size = room_for(manifest[path].size for path in (paths if self.work.layer or not paths else manifest))
        if size > self._room:
            grown = "changed by" if self.work.layer else "grown to"
            raise BadRequest(
                f"the workspace has {grown} {format_size(size)}, too much for this session's container; "
                "close the session with end_session and begin it again, or delete files"
            )
        return paths

    async def run_cell(
        self,
        code: str,
        manifest: Manifest,
        files: dict[str, bytes],
        on_call: OnCall,
        emit: Callable[[Event], Awaitable[None]],
        /,
        **options: Unpack[CellOptions],
    ) -> Result:
        """A cancelled cell is still read to its end, so that the next can undo what it did to the files."""
        sent, remove = self.work.sending(manifest, files)
        stream = self.container.stream(code, remove=remove, **options | sent | {"on_call": on_call})
        events: asyncio.Task[None] | None = None
        listening = True

        async def forward(event: Event) -> None:
            nonlocal events
            if listening:
                await asyncio.wait([events := asyncio.ensure_future(emit(event))])
                if not events.cancelled():
                    events.result()

        self._cell = asyncio.create_task(self._read(stream, forward))
        self._cell.add_done_callback(lambda cell: cell.cancelled() or cell.exception())
        try:
            return await asyncio.shield(self._cell)
        except asyncio.CancelledError:
            listening = False
            if events:
                events.cancel()
            stream.cancel()
            raise

    async def settled(self) -> None:
        if self._cell and not self._cell.done():
            await asyncio.wait([self._cell])

    async def _read(self, stream: AsyncStream, emit: Callable[[Event], Awaitable[None]]) -> Result:
        accounted_for = False
        try:
            result = await relay(stream, emit)
            self.work.ran(result)
            self.cells += 1
            self.lost_state_untold = result.status == "cancelled" and not result.state_kept
            accounted_for = result.files_complete
            return result
        except (BadRequest, Busy):
            accounted_for = self.cells > 0  # nothing ran
            raise
        finally:
            if not accounted_for:
                await self.container.close()


class NamedSessions:
    def __init__(self, most: int, workspaces: Workspaces, mounting: Mounting) -> None:
        self._most, self._workspaces = most, workspaces  # the most that a subject has, in all its workspaces
        self._mounting = mounting
        self._open: dict[tuple[WorkspaceId, str], NamedSession] = {}

    @contextlib.asynccontextmanager
    async def turn(
        self, runner: AsyncRunner, workspace: WorkspaceId, name: str, packages: Sequence[str]
    ) -> AsyncIterator[NamedSession]:
        """The session, for one cell. One that has ended is replaced by a new one."""
        while True:
            session = await self._find(runner, workspace, name, packages)
            async with session.turn:
                await session.settled()
                try:
                    if await self._goes_on(session, workspace):
                        yield session
                        return
                finally:
                    if not session.cells:  # with no container, it would never end by being idle
                        await session.container.close()

    async def end_deleted(self) -> None:
        """Ends the sessions whose workspace has been deleted, by whichever process."""
        held = [
            (key[0], each) for key, each in self._open.items() if each.workspace_number and not each.container.ended
        ]
        numbers = await self._workspaces.numbers({workspace for workspace, _ in held}) if held else {}
        for workspace, session in held:
            if numbers.get(workspace) != session.workspace_number:
                await session.container.close()

    async def _goes_on(self, session: NamedSession, workspace: WorkspaceId) -> bool:
        """A session makes its workspace, so that there is one to delete even if it saves no file."""
        if workspace.name and not session.container.ended:
            number = await self._workspaces.make(workspace)
            if session.workspace_number not in (0, number):
                await session.container.close()
            session.workspace_number = number
        return not session.container.ended

    async def _find(
        self, runner: AsyncRunner, workspace: WorkspaceId, name: str, packages: Sequence[str]
    ) -> NamedSession:
        if session := self._living(workspace, name):
            return session
        async with self._mounting.work_folder(workspace, await self._workspaces.manifest(workspace)) as work:
            if not (session := self._living(workspace, name)):
                session = self._open[workspace, name] = NamedSession(runner, workspace.subject, packages, work)
            return session

    def _living(self, workspace: WorkspaceId, name: str) -> NamedSession | None:
        """If there is none, there is room for one."""
        self._open = {key: session for key, session in self._open.items() if not session.container.ended}
        if not (session := self._open.get((workspace, name))):
            self._check_room(workspace)
        return session

    def _check_room(self, workspace: WorkspaceId) -> None:
        if (count := sum(where.subject == workspace.subject for where, _ in self._open)) < self._most:
            return
        own = [name for where, name in self._open if where == workspace]
        limit, elsewhere = f"you may have {self._most} open sessions", f"{count - len(own)} in other workspaces"
        if count and not own:
            raise BadRequest(
                f"{limit}, and have {elsewhere}, which end when they are idle; "
                "call without session, and keep what you need in files"
            )
        others = f" and {elsewhere}" * (count > len(own))
        raise BadRequest(f"{limit}, and have {own}{others}; use one, or close one with end_session")
