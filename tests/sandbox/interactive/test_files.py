import asyncio
import contextlib
import errno
import random

import pytest

from reachbox import BadRequest, Limits
from reachbox.sandbox.interactive import InteractiveSession
from tests.sandbox.interactive import cell, eventually, one_loop, read, shell

pytestmark = one_loop


async def test_files_are_written_listed_renamed_and_removed(session):
    files = session.files
    written = await files.write("a/b/ü $x.txt", b"text")
    assert (written.path, written.size, written.owner, written.mode) == ("/home/user/a/b/ü $x.txt", 4, "user", 0o100644)
    assert await files.stat("~/a/../a/b/ü $x.txt") == written
    assert await read(session, written.path, offset=1) == b"ext"
    await shell(session, "ln -s b a/link; ln -s absent a/broken; touch a/$'\\xff'")
    listed = [(info.path[11:], info.kind, info.link_target, info.target_kind) for info in await files.listed("a", 2)]
    assert listed == [
        ("a/b", "folder", None, None),
        ("a/b/ü $x.txt", "file", None, None),
        ("a/broken", "link", "absent", None),
        ("a/link", "link", "b", "folder"),
        ("a/\ufffd", "file", None, None),
    ]
    assert len(await files.listed("a")) == 4
    assert (await files.rename("a", "/tmp/moved/a")).kind == "folder"
    assert await read(session, "/tmp/moved/a/link/ü $x.txt") == b"text"
    await files.remove("/tmp/moved")
    assert await files.listed("/tmp") == await files.listed("~") == []


async def test_errors_are_the_kernels(session):
    files = session.files
    await files.write("file", b"")
    await files.make_folder("folder")
    for call, number in (
        (read(session, "absent"), errno.ENOENT),
        (read(session, "folder"), errno.EISDIR),
        (files.write("folder", bytes(10**6)), errno.EISDIR),
        (files.write("file/inner", b"x"), errno.ENOTDIR),
        (files.write("/usr/new", b"x"), errno.EROFS),
        (files.listed("file"), errno.ENOTDIR),
        (files.make_folder("folder"), errno.EEXIST),
        (files.make_folder("file"), errno.ENOTDIR),
        (files.rename("absent", "new/name"), errno.ENOENT),
        (files.remove("absent"), errno.ENOENT),
    ):
        with pytest.raises(OSError) as raised:
            await call
        assert raised.value.errno == number and raised.value.filename
    with pytest.raises(BadRequest, match="NUL"):
        await files.stat("a\0")
    assert [info.path for info in await files.listed(".")] == ["/home/user/file", "/home/user/folder"]


async def test_an_operation_holds_nothing_of_the_supervisors(session):
    with pytest.raises(PermissionError):
        await session.files.listed("/proc/1/fd")
    targets = [info.link_target for info in await session.files.listed("/proc/self/fd")]
    assert sum(target.startswith("socket:") for target in targets) == 1  # on which it is told what to do
    assert not any("cgroup" in target for target in targets)
    assert (await shell(session, "ls /proc/self/fd")).stdout.split() == ["0", "1", "2", "3"]


async def test_one_that_is_stuck_or_unread_holds_up_no_other(session):
    await shell(session, "mkfifo pipe")
    stuck = asyncio.create_task(read(session, "pipe"))
    async with contextlib.aclosing(session.files.read("/dev/zero")) as endless:
        await anext(endless)
        rng = random.Random(1)
        contents = {f"many/{n}": rng.randbytes(rng.choice([0, 1, 2**18, 2**18 + 1, 10**6])) for n in range(12)}
        await asyncio.gather(*(session.files.write(name, data) for name, data in contents.items()))
        assert await asyncio.gather(*(read(session, name) for name in contents)) == [*contents.values()]
    await session.files.write("pipe", b"through")
    assert await stuck == b"through"


async def test_more_operations_at_once_than_it_may_have_processes(session):
    await asyncio.gather(*(session.files.write(str(number), b"x") for number in range(150)))
    assert len(await session.files.listed(".")) == 150


async def test_a_write_that_fails_leaves_no_cut_file(native_runner):
    async def endless():
        while True:
            yield bytes(100_000)

    async def broken():
        yield bytes(10**6)
        raise ConnectionError

    async with InteractiveSession(native_runner, limits=Limits(work="2m")) as session:
        await session.files.write("old", b"kept")
        for name in ("old", "new"):
            with pytest.raises(OSError, match="No space"):
                await session.files.write(name, endless())
            with pytest.raises(ConnectionError):
                await session.files.write(name, broken())
            await eventually(lambda: not session._dispatcher.is_busy)
        assert (await shell(session, "ls -A; cat old")).stdout == "old\nkept"
        await session.files.write("old", data := random.Random(0).randbytes(2 * 10**6))
        assert await read(session, "old") == data
        assert (usage := await session.usage()).disk_limit == 2**21 and usage.disk >= len(data)
        assert "No space" in (await cell(session, "open('more', 'wb').write(bytes(10**6))")).error.value


async def test_a_watch_sees_changes_in_new_folders(session):
    await session.files.make_folder("top")
    async with session.files.watch("top", recursive=True) as changes:
        seen = aiter(changes)
        await session.files.write("top/new", b"x")
        first, second = await anext(seen), await anext(seen)
        assert [(each.name, each.kind) for each in (first, second)] == [("new", "create"), ("new", "write")]
        await shell(session, "rm top/new; mkdir -p top/a/b; echo > top/a/b/c")
        while (await anext(seen)).name != "a/b/c":
            pass
        await session.files.remove("top")
        assert [change.name async for change in seen if change.kind == "remove"] == ["a/b/c", "a/b", "a"]
    with pytest.raises(FileNotFoundError):
        async with session.files.watch("top"):
            pass
