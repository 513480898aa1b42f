"""Named sessions, each private to its workspace, and which version of each workspace file their containers hold."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import Unpack

from reachbox.calls.call import Event
from reachbox.calls.workspace import WorkspaceId
from reachbox.config.limits import Limits
from reachbox.errors import BadRequest, Busy
from reachbox.sandbox.request import INTERPRETER, CellOptions, OnCall, room_for
from reachbox.sandbox.result import Result
from reachbox.sandbox.runner import AsyncRunner
from reachbox.sandbox.stream import AsyncStream
from reachbox.tools.sandbox.runtime import among, relay
from reachbox.tools.workspaces import Deleted, File, Manifest, Workspaces
from reachbox.units import format_size


class NamedSession:
    def __init__(self, runner: AsyncRunner, subject: str, packages: Sequence[str], limits: Limits) -> None:
        self.packages, self.limits = {*packages}, limits  # those that it began with, and has been offered since
        self.container = runner.session(subject=subject, packages=packages, limits=limits)
        self._room = min(int(limits.work), int(limits.memory) - INTERPRETER)
        self.turn = asyncio.Lock()
        self.cells = 0
        self.workspace_number = 0  # unless it is in the default workspace, which is never deleted
        self.lost_state_untold = False  # in a cell whose caller had left
        self._held: dict[str, File | None] = {}  # None where the container's file may be no version of the workspace's
        self._cell: asyncio.Task[Result] | None = None

    def lacks(self, path: str, file: File) -> bool:
        return self._held.get(path) != file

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
        if self.workspace_number not in (0, manifest.number):
            raise Deleted
        if files and (size := room_for(file.size for file in manifest.values())) > self._room:
            raise BadRequest(
                f"the workspace has grown to {format_size(size)}, too much for this session's container; "
                "close the session with end_session and begin it again, or delete files"
            )
        remove = [path for path in self._held if path not in manifest]
        options |= {"files": files, "attributes": manifest.attributes, "on_call": on_call}
        stream = self.container.stream(code, remove=remove, **options)
        self._held |= dict.fromkeys(files)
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

    def agree(self, manifest: dict[str, File], deleted: Collection[str], differing: Collection[str]) -> None:
        """The last cell's changes were saved, and are in ``manifest``, except at or below ``differing``."""
        self._held = {path: None if among(path, differing) else manifest[path] for path in manifest.keys() - deleted}

    async def settled(self) -> None:
        if self._cell and not self._cell.done():
            await asyncio.wait([self._cell])

    async def _read(self, stream: AsyncStream, emit: Callable[[Event], Awaitable[None]]) -> Result:
        accounted_for = False
        try:
            result = await relay(stream, emit)
            self._held |= dict.fromkeys([*result.files, *result.deleted, *result.skipped.keys() & self._held])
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
    def __init__(self, most: int, workspaces: Workspaces) -> None:
        self._most, self._workspaces = most, workspaces  # the most that a subject has, in all its workspaces
        self._open: dict[tuple[WorkspaceId, str], NamedSession] = {}

    @contextlib.asynccontextmanager
    async def turn(
        self, runner: AsyncRunner, workspace: WorkspaceId, name: str, packages: Sequence[str], limits: Limits
    ) -> AsyncIterator[NamedSession]:
        """The session, for one cell. One that has ended is replaced by a new one, which gets ``limits``."""
        while True:
            session = self._find(runner, workspace, name, packages, limits)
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

    def _find(
        self, runner: AsyncRunner, workspace: WorkspaceId, name: str, packages: Sequence[str], limits: Limits
    ) -> NamedSession:
        self._open = {key: session for key, session in self._open.items() if not session.container.ended}
        if not (session := self._open.get((workspace, name))):
            self._check_room(workspace)
            session = self._open[workspace, name] = NamedSession(runner, workspace.subject, packages, limits)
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
