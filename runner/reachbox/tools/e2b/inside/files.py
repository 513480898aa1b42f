"""A sandbox's files. They are opened inside its container, so no path means anything to the host."""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping

from reachbox.sandbox.interactive import USER_HOME, FileChange, FileInfo
from reachbox.tools.e2b.inside.access import SandboxAccess
from reachbox.tools.e2b.operations import READ_FILES, WRITE_FILES
from reachbox.tools.e2b.running import RunningSandbox
from reachbox.tools.e2b.watchers import shown


async def read(access: SandboxAccess, path: str, emit: Callable[[bytes], Awaitable[None]]) -> None:
    async def pass_on(running: RunningSandbox) -> None:
        async with contextlib.aclosing(running.session.files.read(path)) as pieces:
            async for piece in pieces:
                await emit(piece)

    await access.perform(READ_FILES, {"action": "read", "path": path}, pass_on)


async def write(access: SandboxAccess, path: str, data: AsyncIterable[bytes], metadata: Mapping[str, str]) -> FileInfo:
    return await access.perform(
        WRITE_FILES,
        {"action": "write", "path": path},
        lambda running: running.session.files.write(path, data, metadata=metadata),
        lambda info: {"size": info.size},
    )


async def stat(access: SandboxAccess, path: str) -> FileInfo:
    async def look(running: RunningSandbox) -> FileInfo:
        try:
            return await running.session.files.stat(path)
        except NotADirectoryError as error:  # nothing is below a file, so `exists` must say no
            raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from None

    return await access.perform(READ_FILES, {"action": "stat", "path": path}, look)


async def listed(access: SandboxAccess, path: str, depth: int) -> list[FileInfo]:
    args = {"action": "list", "path": path}
    return await access.perform(READ_FILES, args, lambda running: running.session.files.listed(path, depth))


async def make_folder(access: SandboxAccess, path: str) -> FileInfo:
    args = {"action": "make_dir", "path": path}
    return await access.perform(WRITE_FILES, args, lambda running: running.session.files.make_folder(path))


async def rename(access: SandboxAccess, source: str, target: str) -> FileInfo:
    args = {"action": "rename", "path": source, "to": target}
    return await access.perform(WRITE_FILES, args, lambda running: running.session.files.rename(source, target))


async def remove(access: SandboxAccess, path: str) -> None:
    """As on E2B, it is no error if nothing is there."""

    async def if_there(running: RunningSandbox) -> None:
        with contextlib.suppress(FileNotFoundError):
            await running.session.files.remove(path)

    await access.perform(WRITE_FILES, {"action": "remove", "path": path}, if_there)


async def watch(
    access: SandboxAccess,
    path: str,
    emit: Callable[[FileChange | None], Awaitable[None]],
    *,
    recursive: bool,
    with_info: bool,
) -> None:
    """Emits None once the watch is in place, and then each change until it is cancelled."""

    async def pass_on(running: RunningSandbox) -> None:
        async with running.session.files.watch(path, recursive=recursive) as changes:
            await emit(None)
            async for change in changes:
                await emit(shown(change, with_info))

    await access.perform(READ_FILES, {"action": "watch", "path": path}, pass_on)


async def add_watcher(access: SandboxAccess, path: str, *, recursive: bool, with_info: bool) -> str:
    return await access.perform(
        READ_FILES,
        {"action": "watch", "path": path},
        lambda running: running.watchers.add(running.session, path, recursive=recursive, with_info=with_info),
    )


async def take_changes(access: SandboxAccess, watcher_id: str) -> list[FileChange]:
    async def take(running: RunningSandbox) -> list[FileChange]:
        await running.session.files.stat(USER_HOME)  # whose answer comes after the changes that were made before it
        await asyncio.sleep(0)
        return running.watchers.take(watcher_id)

    return await access.perform(READ_FILES, {"action": "get_changes"}, take)


async def remove_watcher(access: SandboxAccess, watcher_id: str) -> None:
    async def stop(running: RunningSandbox) -> None:
        running.watchers.remove(watcher_id)

    await access.perform(READ_FILES, {"action": "stop_watching"}, stop)
