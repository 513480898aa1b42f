"""Watches whose changes wait until they are asked for, as the synchronous SDK wants them."""

import asyncio
from dataclasses import dataclass, field

from reachbox.calls.call import new_id
from reachbox.calls.caller import NotFound
from reachbox.concurrency.tasks import Background
from reachbox.errors import BadRequest, ReachboxError
from reachbox.sandbox.interactive import FileChange, InteractiveSession

MAX_WATCHERS = 16  # of one sandbox
MAX_WAITING = 2_000_000  # characters of one watcher's changes
_OVERHEAD = 200  # counted for each change


@dataclass
class _Watch:
    with_info: bool
    changes: list[FileChange] = field(default_factory=list)
    size: int = 0
    problem: Exception | None = None
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Watchers:
    def __init__(self) -> None:
        self._watchers: dict[str, _Watch] = {}
        self._tasks = Background()

    async def add(self, session: InteractiveSession, path: str, *, recursive: bool, with_info: bool) -> str:
        if len(self._watchers) >= MAX_WATCHERS:
            raise BadRequest(f"a sandbox may have {MAX_WATCHERS} watchers; stop one")
        watcher = self._watchers[watcher_id := new_id(8)] = _Watch(with_info)
        watcher.task = self._tasks.start(_collect(watcher, session, path, recursive))
        try:
            await watcher.ready.wait()
            if watcher.problem:
                raise watcher.problem
        except BaseException:
            self.remove(watcher_id)
            raise
        return watcher_id

    def take(self, watcher_id: str) -> list[FileChange]:
        """A watcher that has failed says so once its earlier changes have been taken."""
        watcher = self._find(watcher_id)
        if watcher.problem and not watcher.changes:
            raise watcher.problem
        changes, watcher.changes, watcher.size = watcher.changes, [], 0
        return changes

    def remove(self, watcher_id: str) -> None:
        if task := self._find(watcher_id).task:
            task.cancel()
        del self._watchers[watcher_id]

    def close(self) -> None:
        self._tasks.cancel()

    def _find(self, watcher_id: str) -> _Watch:
        if watcher_id not in self._watchers:
            raise NotFound(f"there is no watcher {watcher_id!r:.80}; it was stopped, or the sandbox was paused")
        return self._watchers[watcher_id]


def shown(change: FileChange, with_info: bool) -> FileChange:
    return change if with_info else FileChange(change.name, change.kind)


async def _collect(watcher: _Watch, session: InteractiveSession, path: str, recursive: bool) -> None:
    try:
        async with session.files.watch(path, recursive=recursive) as changes:
            watcher.ready.set()
            async for change in changes:
                watcher.changes.append(kept := shown(change, watcher.with_info))
                watcher.size += len(repr(kept)) + _OVERHEAD
                if watcher.size > MAX_WAITING:
                    raise BadRequest("too many changes waited unread, so the watcher has stopped; start another")
    except (ReachboxError, OSError) as error:
        watcher.problem = error
    finally:
        watcher.ready.set()
