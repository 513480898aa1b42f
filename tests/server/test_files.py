"""Uploads and downloads over HTTP, with clients that are slow or that go away."""

import asyncio
import contextlib
import os
import random
import tracemalloc

import httpx
import pytest
from sqlalchemy import select
from starlette.exceptions import HTTPException

from reachbox.config.settings import state_dir
from reachbox.server import files, responses
from reachbox.store.tables import blob_leases
from reachbox.tools.sandbox import Sandbox
from reachbox.units import MIB
from tests.support.calls import until

PATH = "/v1/workspace/a"


@contextlib.asynccontextmanager
async def begun(user, method, *headers, path=PATH):
    """A request of which only the head has been sent. Leaving cuts it off."""
    reader, writer = await asyncio.open_connection("127.0.0.1", user.base_url.port)
    lines = [f"{method} {path} HTTP/1.1", "host: localhost", f"authorization: Bearer {user.key}", *headers, "\r\n"]
    writer.write("\r\n".join(lines).encode())
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def blobs():
    return len(os.listdir(state_dir() / "blobs"))


async def under_way(served, count):
    async def reached():
        return len(await Sandbox.among(served.reach.toolsets).workspaces.store.execute(select(blob_leases))) == count

    await until(reached)


@pytest.mark.slow
async def test_a_large_file_goes_up_and_down_in_little_memory(project, serve):
    project.settings(sandbox={"workspace_quota": "64m"})
    ana, piece, size = await (await serve()).user(), random.Random(1).randbytes(MIB), 0

    async def body():
        for _ in range(64):
            yield piece

    await ana.put(PATH, content=b"")
    tracemalloc.start()
    try:
        assert (await ana.put(PATH, content=body())).json() == {"path": "a", "size": 64 * MIB}
        async with ana.stream("GET", PATH) as response:
            async for chunk in response.aiter_raw(MIB):
                size += len(chunk) * (chunk == piece)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == int(response.headers["content-length"]) == 64 * MIB
    assert peak < 16 * MIB


async def test_an_upload_over_the_quota_is_refused_before_its_end(project, serve):
    project.settings(sandbox={"workspace_quota": "1m"})
    ana = await (await serve()).user()
    async with begun(ana, "PUT", f"content-length: {MIB + 1}", "expect: 100-continue") as (reader, _):
        assert b" 413 " in await reader.readline()
    async with begun(ana, "PUT", "transfer-encoding: chunked") as (reader, writer):
        writer.write(b"%x\r\n%b" % (2 * MIB, bytes(MIB + 1)))
        assert b" 413 " in await reader.readline()
    assert blobs() == 0


@pytest.mark.parametrize("header", [f"content-length: {9 * MIB}", "transfer-encoding: chunked"])
async def test_an_upload_that_is_cut_off_changes_nothing_and_held_up_nobody(serve, header):
    ana = await (served := await serve()).user()
    async with begun(ana, "PUT", header) as (_, writer):
        writer.write(b"%x\r\n%b\r\n" % (5 * MIB, bytes(5 * MIB)))
        await under_way(served, 1)
        assert (await ana.put(PATH, content=b"meanwhile")).status_code == 200
    await under_way(served, 0)
    assert ((await ana.get(PATH)).content, blobs()) == (b"meanwhile", 1)


async def test_a_slow_download_gets_the_version_that_it_began_with(serve):
    ana, old = await (served := await serve()).user(), random.Random(1).randbytes(24 * MIB)
    await ana.put(PATH, content=old)
    async with ana.stream("GET", PATH) as response:
        await ana.put(PATH, content=b"new")
        await Sandbox.among(served.reach.toolsets).workspaces.collect()
        assert ((await ana.get(PATH)).content, blobs()) == (b"new", 2)
        assert await response.aread() == old
    await until(lambda: blobs() == 1)


async def test_clients_that_fall_silent_or_go_away_are_given_up_on(serve, monkeypatch):
    ana = await (served := await serve()).user()
    await ana.put(PATH, content=bytes(24 * MIB))
    async with begun(ana, "GET"):
        await under_way(served, 1)
    await under_way(served, 0)
    monkeypatch.setattr(files, "SILENCE_S", 0.1)
    monkeypatch.setattr(responses, "SILENCE_S", 0.1)
    async with begun(ana, "PUT", f"content-length: {MIB}") as (reader, _):
        assert b" 400 " in await reader.readline()
    async with ana.stream("GET", PATH) as response:
        await under_way(served, 0)
        with pytest.raises(httpx.RemoteProtocolError):
            await response.aread()


@pytest.mark.parametrize("size", [1000, 3 * MIB])
async def test_a_download_can_be_resumed_unless_the_file_has_changed(serve, size):
    ana, data = await (await serve()).user(), random.Random(1).randbytes(size)
    await ana.put(PATH, content=data)
    start = await ana.get(PATH, headers={"range": "bytes=0-9"})
    assert (start.status_code, start.headers["content-range"], start.content) == (206, f"bytes 0-9/{size}", data[:10])
    resuming = {"range": "bytes=10-", "if-range": start.headers["etag"]}
    assert (await ana.get(PATH, headers=resuming)).content == data[10:]
    past = await ana.get(PATH, headers={"range": f"bytes={size}-"})
    assert (past.status_code, past.headers["content-range"]) == (416, f"bytes */{size}")
    await ana.put(PATH, content=data[::-1])
    again = await ana.get(PATH, headers=resuming)
    assert (again.status_code, again.content) == (200, data[::-1])


async def test_a_lost_blob_is_refused_before_any_of_the_file_is_sent(serve):
    ana = await (await serve()).user()
    await ana.put(PATH, content=bytes(3 * MIB))
    next((state_dir() / "blobs").iterdir()).unlink()
    response = await ana.get(PATH)
    assert (response.status_code, "restore the blobs folder" in response.text) == (503, True)


def test_random_ranges_are_slices():
    chance = random.Random(1)
    for _ in range(2000):
        size, first, last = chance.randrange(1, 9), *(chance.choice(["", *range(10)]) for _ in range(2))
        header, numbers = f"bytes={first}-{last}", range(size)
        if first == last == "" or ("" not in (first, last) and last < first):
            assert files.byte_range(header, size) is None
        elif (
            wanted := numbers[max(size - last, 0) :]
            if first == ""
            else numbers[first : None if last == "" else last + 1]
        ):
            assert range(*files.byte_range(header, size)) == wanted
        else:
            with pytest.raises(HTTPException):
                files.byte_range(header, size)
    for header in ("", "bytes=0-1,3-4", "lines=0-1", "bytes=٣-", f"bytes={'9' * 5000}-"):
        assert files.byte_range(header, 9) is None
