"""Manifests and blobs, on both databases."""

import asyncio
import contextlib
import random
import subprocess
import sys

import pytest
from sqlalchemy import event

from reachbox import BadRequest, Unavailable
from reachbox.calls.caller import NotFound
from reachbox.calls.workspace import WorkspaceId
from reachbox.config.settings import state_dir
from reachbox.store import Store
from reachbox.store.blobs import FolderBlobs
from reachbox.store.tables import loose_blobs, workspaces
from reachbox.tools.workspaces import Conflict, OverQuota, Workspaces, quota, rows
from reachbox_guest import names

ANA, CHAT = WorkspaceId("ana"), WorkspaceId("ana", "chat")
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


async def test_a_process_that_is_behind_reads_only_the_entries_that_changed(nodes, monkeypatch):
    monkeypatch.setattr(rows, "LARGE", 3)
    monkeypatch.setattr(rows, "_LISTED", 4)
    chance, paths, caught_up = random.Random(2), ["a", "a/b", "a/b/c", "d", "d/e", "f"], 0
    for _ in range(80):
        one, two = chance.choices(nodes, [5, 1])[0], chance.choices(nodes, [5, 1])[0]
        with contextlib.suppress(Conflict, NotFound):
            if chance.random() < 0.05:
                await one.delete(CHAT)
            await one.commit(CHAT, None, {chance.choice(paths): b"x"}, chance.sample(paths, chance.randrange(3)))
        known, whole = await two.manifest(CHAT), await two.store.read(lambda db: rows.manifest(db, CHAT))
        assert (known, known.attributes, known.size, known.version) == (
            whole,
            whole.attributes,
            whole.size,
            whole.version,
        )
        assert sorted(known.below("")) == sorted(whole.attributes)
        caught_up += two is not one and bool(known.edits)
    assert caught_up > 5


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


@pytest.mark.parametrize("count", [1, 8])
async def test_racing_writers_share_one_quota_however_many_workspaces_they_use(nodes, count):
    commits = (nodes[n % 2].commit(WorkspaceId("ana", f"{n % count}"), None, {f"f{n}": bytes(40)}) for n in range(8))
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


async def test_the_quota_is_the_subjects_and_a_deleted_workspace_frees_its_share(nodes, tmp_path):
    one, two = nodes
    await one.commit(CHAT, None, {"d/a": bytes(70)})
    await one.commit(WorkspaceId("bo", "chat"), None, {"d/a": bytes(100)})
    with pytest.raises(OverQuota, match=r"hold 40 bytes, but has room for 30: .* other workspaces"):
        await two.commit(ANA, None, {"a": bytes(40)})
    assert [(each.name, each.files, each.used) for each in await two.listed("ana")] == [("chat", 1, 70)]
    await two.delete(CHAT)
    await one.commit(ANA, None, {"a": bytes(40)})
    await one.collect()
    assert sorted(blob.stat().st_size for blob in (tmp_path / "blobs").iterdir()) == [40, 100]
    with pytest.raises(NotFound):
        await one.delete(CHAT)


async def test_a_call_that_began_before_a_deletion_saves_nothing_even_if_the_name_is_used_again(nodes):
    one, two = nodes
    await one.commit(CHAT, None, {"a": b"old"})
    base = await one.manifest(CHAT)
    await two.delete(CHAT)
    for files in ({}, {"b": b"new"}):
        await two.commit(CHAT, None, files)
        with pytest.raises(Conflict, match="was deleted"):
            await one.commit(CHAT, base, {"c": b"late"})
        assert (await one.load(CHAT))[1] == files


async def test_workspaces_are_counted_and_long_empty_ones_make_way(nodes, monkeypatch):
    monkeypatch.setattr(quota, "MAX_WORKSPACES", 3)
    await nodes[0].make(CHAT)
    commits = (nodes[n % 2].commit(WorkspaceId("ana", str(n)), None, {"a": b""}) for n in range(6))
    refused = [each for each in await asyncio.gather(*commits, return_exceptions=True) if isinstance(each, OverQuota)]
    assert ["has 3 others" in str(each) for each in refused] == [True] * 4
    await nodes[0].commit(ANA, None, {"a": b""})
    await nodes[0].store.execute(workspaces.update().values(changed_at=0))
    await nodes[0].make(WorkspaceId("ana", "new"))
    assert [each.files for each in await nodes[0].listed("ana")] == [1, 1, 1, 0]
    with pytest.raises(OverQuota):
        await nodes[0].make(CHAT)


async def test_empty_files_and_folders_are_limited_too(nodes, monkeypatch):
    monkeypatch.setattr(quota, "MAX_ENTRIES", 5)
    monkeypatch.setattr(names, "MAX_FOLDERS", 2)
    with pytest.raises(OverQuota, match="3 folders"):
        await nodes[0].commit(ANA, None, {"a/b/c/d": b""})
    await nodes[0].commit(ANA, None, {"a/b/c": b""})
    with pytest.raises(OverQuota, match="over 5 files and folders"):
        await nodes[0].commit(CHAT, None, {"a/b/c": b""})


async def test_a_commit_costs_the_same_however_many_workspaces_there_are():
    async with Store() as store:
        node, steps = Workspaces(store, FolderBlobs(state_dir() / "blobs"), 100), []
        event.listen(store.engine, "checkout", lambda db, *_: db.set_progress_handler(lambda: steps.append(1), 1))

        async def cost():
            steps.clear()
            await node.commit(CHAT, None, {"a": b"1"})
            return len(steps)

        alone = [await cost() for _ in range(3)][-1]
        row = {"subject": "ana", "number": 0, "version": 0, "files": 0, "entries": 0, "size": 0, "changed_at": 0}
        await store.write(lambda db: db.execute(workspaces.insert(), [row | {"name": f"{n}"} for n in range(5000)]))
        assert 0 < await cost() < 1.2 * alone
        node.close()


async def test_the_longest_names_fit_the_database(nodes):
    chance = random.Random(1)
    subject, name, *parts = ("".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(255)) for _ in range(6))
    files = {"/".join(part[:63] for part in parts): b"1"}
    await nodes[0].commit(WorkspaceId(subject, name), None, files)
    assert (await nodes[1].load(WorkspaceId(subject, name)))[1] == files


async def test_a_folder_outlasts_its_last_file_and_can_then_be_removed(nodes):
    node = nodes[0]
    await node.commit(ANA, None, {"d/e/a": b""})
    with pytest.raises(BadRequest, match="holds files"):
        await node.remove(ANA, "d")
    await node.remove(ANA, "d/e/a")
    assert (await node.manifest(ANA)).folders == {"d", "d/e"}
    await node.remove(ANA, "d")
    assert (await nodes[1].manifest(ANA)).attributes == {}
