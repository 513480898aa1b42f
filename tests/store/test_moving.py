import asyncio
import subprocess
import sys

import pytest

from tests.support.calls import ANA, write_tool


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_a_database_moves_whole_from_sqlite_to_postgresql(database, project, upstream, open_reach, monkeypatch):
    def move():
        return subprocess.run([sys.executable, "-m", "reachbox.store.moving", database], capture_output=True, text=True)

    monkeypatch.delenv("REACHBOX_DATABASE_URL")
    project.declare(upstream.url, write_tool())
    old = await open_reach()
    key = await old.keys.create("ana", {"use"})
    await old.call("put_thing", {"n": "订\0"}, ANA)
    assert (await asyncio.to_thread(move)).stdout.startswith("copied")
    assert "already has rows" in (await asyncio.to_thread(move)).stderr

    monkeypatch.setenv("REACHBOX_DATABASE_URL", database)
    new = await open_reach()
    assert (await new.keys.authenticate(key)).subject == "ana"
    assert (await new.call("put_thing", {"n": "订\0"}, ANA)).replayed
    assert (len(await new.audit.search()), len(upstream.seen)) == (2, 1)
