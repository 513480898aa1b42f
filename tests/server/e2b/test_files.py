"""Files, through both SDKs."""

import io
import random

import httpx
import pytest
from e2b import (
    FileNotFoundException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
    SandboxException,
)
from e2b_code_interpreter import AsyncSandbox, Sandbox

from tests.server.e2b.support import done
from tests.support.calls import until

DATA = random.Random(0).randbytes(700_000) + b"\r\n--\r\n"


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"use_octet_stream": True}], ids=["form", "gzip", "raw"])
async def test_what_is_written_is_read(sandbox, options):
    for data in DATA, io.BytesIO(DATA):
        info = await done(sandbox.files.write("new/数据.bin", data, **options))
        assert (info.name, info.path, info.type) == ("数据.bin", "/home/user/new/数据.bin", FileType.FILE)
        assert await done(sandbox.files.read(info.path, "bytes", gzip="gzip" in options)) == DATA
    await done(sandbox.files.write(info.path, "", **options))
    assert await done(sandbox.files.read(info.path)) == ""


async def test_several_files_keep_their_odd_names(sandbox):
    names = ["a/b.txt", "/tmp/c d", 'q"uote', "back\\slash", "C:\\x", "semi;colon=1", "line\nbreak", "50%", "é"]
    written = await done(sandbox.files.write_files([{"path": name, "data": name} for name in names]))

    assert [each.path.removeprefix("/home/user/") for each in written] == names
    assert [await done(sandbox.files.read(name)) for name in names] == names


async def test_a_read_may_be_a_stream(sdk, sandbox):
    await done(sandbox.files.write("data", DATA))
    stream = await done(sandbox.files.read("data", "stream"))

    assert b"".join(stream if sdk is Sandbox else [piece async for piece in stream]) == DATA


async def test_folders_listings_renames_and_removals(sandbox):
    files = sandbox.files
    assert [await done(files.make_dir("top/inner")), await done(files.make_dir("top/inner"))] == [True, False]
    await done(files.write("top/inner/a.txt", "four"))
    await done(sandbox.commands.run("ln -s inner/a.txt top/link"))

    assert [each.name for each in await done(files.list("top"))] == ["inner", "link"]
    folder, file, link = await done(files.list("top", depth=2))
    assert (folder.type, folder.permissions) == (FileType.DIR, "drwxr-xr-x")
    assert (file.size, file.mode, file.owner, file.group) == (4, 0o644, "user", "user")
    assert (link.type, link.symlink_target, link.symlink_target_type) == (FileType.SYMLINK, file.path, FileType.FILE)
    assert await done(files.get_info("top/inner/a.txt")) == file

    assert (await done(files.rename("top/inner/a.txt", "other/b.txt"))).path == "/home/user/other/b.txt"
    for _ in range(2):
        await done(files.remove("top"))
    assert [await done(files.exists(path)) for path in ("top", "other/b.txt", "other/b.txt/x")] == [False, True, False]


async def test_each_error_is_the_sdks_own(sandbox):
    files = sandbox.files
    await done(files.write("file", "x"))

    for call in files.read, files.get_info, files.list, lambda path: files.rename(path, "b"):
        with pytest.raises(FileNotFoundException, match="missing"):
            await done(call("missing"))
    for call in (
        lambda: files.read("/tmp"),
        lambda: files.write("/tmp", "x"),
        lambda: files.list("file"),
        lambda: files.make_dir("file"),
        lambda: files.read("a\0b"),
        lambda: files.remove(""),
    ):
        with pytest.raises(InvalidArgumentException):
            await done(call())
    with pytest.raises(SandboxException, match="/home/user or /tmp"):
        await done(files.write("/usr/mine", "x"))


@pytest.mark.slow
def test_a_full_folder_refuses_an_upload_however_well_it_is_compressed(server):
    sandbox = Sandbox.create()

    with pytest.raises(NotEnoughSpaceException):
        sandbox.files.write("/tmp/zeros", bytes(70 * 2**20), gzip=True)
    assert sandbox.is_running()


def test_signed_urls_are_for_one_path_and_operation_until_they_expire(server):
    Sandbox.create()
    sandbox = Sandbox.create()

    with httpx.Client(trust_env=False) as http:
        assert http.post(sandbox.upload_url("a b.txt"), files={"file": b"sent"}).status_code == 200
        assert http.get(url := sandbox.download_url("a b.txt", "user", 600)).text == "sent"
        assert http.post(url, content=b"changed").status_code == 401
        assert http.get(url.replace("a%20b", "other")).status_code == 401
        assert http.get(sandbox.download_url("a b.txt", use_signature_expiration=-9)).status_code == 401
        assert http.get(f"{server.url}/files?path=a%20b.txt").status_code == 401


async def test_a_watcher_is_asked_for_changes(server):
    sandbox, seen = Sandbox.create(), []
    sandbox.files.make_dir("watched/inner")
    watcher = sandbox.files.watch_dir("watched", recursive=True)
    sandbox.files.write("watched/inner/a", "x")

    def written():
        seen.extend((each.name, each.type) for each in watcher.get_new_events())
        return ("inner/a", FilesystemEventType.WRITE) in seen

    await until(written)
    assert seen[0] == ("inner/a", FilesystemEventType.CREATE)
    watcher.stop()
    with pytest.raises(FileNotFoundException):
        sandbox.files.watch_dir("missing")


async def test_a_watch_streams_changes(server):
    sandbox, seen = await AsyncSandbox.create(), []
    watch = await sandbox.files.watch_dir("/home/user", seen.append)
    await sandbox.commands.run("mkdir made")

    await until(lambda: seen)
    assert (seen[0].name, seen[0].type) == ("made", FilesystemEventType.CREATE)
    await watch.stop()
