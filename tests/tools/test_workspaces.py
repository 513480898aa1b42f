"""Manifests and blobs, on both databases."""

import asyncio
import contextlib
import random
import subprocess
import sys

import pytest

from reachbox import Unavailable
from reachbox.calls.workspace import WorkspaceId
from reachbox.store import Store
from reachbox.store.blobs import FolderBlobs
from reachbox.store.tables import loose_blobs
from reachbox.tools.workspaces import Conflict, OverQuota, Workspaces

ANA = WorkspaceId("ana")
DIES_AFTER_ITS_BLOBS = """
import asyncio, os, pathlib, sys
from reachbox.calls.workspace import WorkspaceId
from reachbox.store.blobs import FolderBlobs
from reachbox.tools.workspaces import Workspaces
from reachbox.store import Store

class Dying(FolderBlobs):
    def put(self, blobs):
        super().put(blobs)
        os.kill(os.getpid(), 9)

async def main():
    async with Store() as store:
        node = Workspaces(store, Dying(pathlib.Path(sys.argv[1])), 100)
        await node.commit(WorkspaceId("ana"), None, {"a": b"new"}, ["b"])

asyncio.run(main())
"""


@pytest.fixture
async def nodes(database, tmp_path):
    """Two, as in two processes."""
    async with Store(database) as one, Store(database) as two:
        made = [Workspaces(store, FolderBlobs(tmp_path / "blobs"), 100) for store in (one, two)]
        yield made
        for node in made:
            node.close()


async def test_random_commits_match_a_dict_and_leave_no_blob_behind(nodes, tmp_path):
    chance, model = random.Random(1), {}
    for _ in range(60):
        node = chance.choice(nodes)
        assert (await node.load(ANA))[1] == model
        paths = chance.sample(["a", "a/b", "c", "d/e", "d/f"], 3)
        written = {path: chance.randbytes(chance.randrange(45)) for path in paths[:2]}
        after = {path: data for path, data in (model | written).items() if path != paths[2]}
        clash, large = {"a", "a/b"} <= after.keys(), sum(map(len, after.values())) > 100
        with pytest.raises(Conflict if clash else OverQuota) if clash or large else contextlib.nullcontext():
            await node.commit(ANA, None, written, paths[2:])
            model = after
    await nodes[0].collect()
    assert sorted(blob.read_bytes() for blob in (tmp_path / "blobs").iterdir()) == sorted(model.values())


async def test_no_update_is_lost_among_racing_writers_and_collectors(nodes):
    async def add_one(node):
        while True:
            base, files = await node.load(ANA)
            with contextlib.suppress(Conflict):
                await node.commit(ANA, base, {"n": files.get("n", b"") + b"x"})
                return await node.collect()

    await asyncio.gather(*(add_one(node) for node in nodes * 5))
    assert (await nodes[0].load(ANA))[1] == {"n": b"x" * 10}


async def test_racing_writers_share_one_quota(nodes):
    commits = (nodes[n % 2].commit(ANA, None, {f"f{n}": bytes(40)}) for n in range(8))
    outcomes = await asyncio.gather(*commits, return_exceptions=True)
    assert sum(isinstance(outcome, OverQuota) for outcome in outcomes) == 6


async def test_a_process_killed_in_mid_commit_changes_nothing_and_leaks_nothing(tmp_path):
    async with Store() as store:
        node = Workspaces(store, FolderBlobs(tmp_path), 100)
        await node.commit(ANA, None, before := {"a": b"old", "b": b"kept"})
        assert subprocess.run([sys.executable, "-c", DIES_AFTER_ITS_BLOBS, tmp_path]).returncode == -9
        await node.collect()
        assert len([*tmp_path.iterdir()]) == 3  # its writer might still be alive
        await store.write(lambda db: db.execute(loose_blobs.update().values(due_at=0)).close())
        await node.collect()
        assert sorted(blob.read_bytes() for blob in tmp_path.iterdir()) == [b"kept", b"old"]
        assert (await node.load(ANA))[1] == before
        node.close()


async def test_a_lost_blob_is_an_error_and_its_file_can_still_be_replaced(nodes, tmp_path):
    written = await nodes[0].commit(ANA, None, {"a": b"1"})
    (tmp_path / "blobs" / written["a"].blob).unlink()
    with pytest.raises(Unavailable, match="missing"):
        await nodes[1].load(ANA)
    await nodes[1].commit(ANA, None, {"a": b"2"})
    assert (await nodes[1].load(ANA))[1] == {"a": b"2"}
