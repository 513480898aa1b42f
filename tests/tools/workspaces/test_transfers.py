"""Uploads and downloads in pieces, on both databases."""

import asyncio
import contextlib
import random

import pytest
from sqlalchemy import select

from reachbox import Unavailable
from reachbox.calls.workspace import WorkspaceId
from reachbox.store import Store, leases
from reachbox.store.blobs import FolderBlobs
from reachbox.store.tables import blob_leases, loose_blobs
from reachbox.tools.workspaces import Conflict, OverQuota, Workspaces, transfers
from reachbox.tools.workspaces.transfers import Transfers
from reachbox_guest import names
from tests.support.calls import until

ANA, QUOTA = WorkspaceId("ana"), 100


class Node:
    def __init__(self, store, folder):
        self.store, self.folder, blobs = store, folder, FolderBlobs(folder)
        blobs.read_size = 8
        self.workspaces = Workspaces(store, blobs, QUOTA)
        self.transfers = Transfers(self.workspaces, blobs)
        self.upload, self.open = self.transfers.upload, self.transfers.open

    async def read(self, path, workspace=ANA):
        async with self.open(workspace, path) as download:
            return await whole(download)

    def on_disk(self):
        return sorted(blob.stat().st_size for blob in self.folder.iterdir())


class Upload:
    """One whose client the test plays. Each step returns when the server wants more, or has ended."""

    def __init__(self, node, path, size=0, workspace=ANA):
        self.chunks, self.wanted = asyncio.Queue(), asyncio.Event()
        self.task = asyncio.create_task(node.upload(workspace, path, self._body(), size))
        self.task.add_done_callback(lambda _: self.wanted.set())

    async def _body(self):
        while self.wanted.set() or (chunk := await self.chunks.get()):
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    async def send(self, *chunks):
        """None ends the body."""
        await self.wanted.wait()
        for chunk in chunks:
            if not self.task.done():
                self.wanted.clear()
                self.chunks.put_nowait(chunk)
                await self.wanted.wait()
        if self.task.done():
            self.task.result()
        return self


async def whole(download):
    return b"".join([piece async for piece in download.pieces(0, download.size)])


@pytest.fixture
async def nodes(database, tmp_path, monkeypatch):
    """Two, as in two processes."""
    monkeypatch.setattr(transfers, "SMALL", 0)
    monkeypatch.setattr(transfers, "WRITE_SIZE", 1)
    monkeypatch.setattr("reachbox.store.blobs._SYNC_EVERY", 1)
    (folder := tmp_path / "blobs").mkdir()
    async with Store(database) as one, Store(database) as two:
        made = [Node(store, folder) for store in (one, two)]
        yield made
        for node in made:
            node.transfers.close()
            node.workspaces.close()


async def test_random_transfers_match_a_dict_keep_to_the_quota_and_leave_nothing(nodes):
    chance, model, uploads, downloads, outcomes = random.Random(1), {}, [], [], set()

    async def go_on(upload, place, sent, left):
        cut = chance.random() < 0.1
        chunk = ConnectionError() if cut else left[:20] or None
        try:
            await upload.send(chunk)
        except (OverQuota, ConnectionError) as error:
            outcomes.add(type(error))
            return
        if chunk:
            uploads.append((upload, place, sent + chunk, left[20:]))
        else:
            model[place] = sent
            outcomes.add("saved")

    for _ in range(150):
        node, place = chance.choice(nodes), (WorkspaceId("ana", chance.choice(["", "chat"])), chance.choice("ab"))
        step = chance.choice(["upload", "go on", "go on", "go on", "open", "finish", "delete"])
        if step == "upload":
            data = chance.randbytes(chance.randrange(60))
            await go_on(Upload(node, place[1], chance.choice([0, len(data)]), place[0]), place, b"", data)
        elif step == "go on" and uploads:
            await go_on(*uploads.pop(chance.randrange(len(uploads))))
        elif step == "open" and place in model:
            downloads.append((opening := node.open(*place), await opening.__aenter__(), model[place]))
        elif step == "finish" and downloads:
            opening, download, data = downloads.pop(0)
            assert await whole(download) == data
            await opening.__aexit__(None, None, None)
        elif step == "delete" and place in model and not uploads:
            await node.workspaces.remove(*place)
            del model[place]
        await node.workspaces.collect()
        stored, held = sum(map(len, model.values())), sum(len(data) for *_, data in downloads)
        replaced = sum(len(model.get(place, b"")) for place in {place for _, place, *_ in uploads})
        assert stored <= QUOTA and sum(node.on_disk()) <= QUOTA + replaced + held
    for upload, *_ in uploads:
        upload.task.cancel()
        await asyncio.wait([upload.task])
    for opening, *_ in downloads:
        await opening.__aexit__(None, None, None)
    await node.workspaces.collect()
    assert {place: await node.read(place[1], place[0]) for place in model} == model
    assert node.on_disk() == sorted(map(len, model.values()))
    assert not await node.store.execute(select(blob_leases)) and not await node.store.execute(select(loose_blobs))
    assert outcomes == {"saved", OverQuota, ConnectionError}


async def test_an_upload_that_cannot_be_saved_is_refused_unread(nodes, monkeypatch):
    await nodes[0].upload(ANA, "a", bytes(60))
    with pytest.raises(OverQuota, match="at least 41 bytes, but there is room for 40"):
        await Upload(nodes[1], "b", 41).send()
    with pytest.raises(Conflict, match="both a file and a folder"):
        await Upload(nodes[1], "a/b", 10).send()
    monkeypatch.setattr(names, "MAX_FILES", 1)
    with pytest.raises(OverQuota, match="2 files"):
        await Upload(nodes[1], "b", 10).send()


async def test_an_upload_of_unknown_size_is_refused_as_it_passes_the_quota(nodes):
    upload = await Upload(nodes[0], "a").send(bytes(50), bytes(50))
    with pytest.raises(OverQuota, match="at least 102 bytes"):
        await upload.send(bytes(2))
    assert nodes[0].on_disk() == []


@pytest.mark.parametrize("size", [0, 40])
async def test_uploads_that_race_in_two_processes_share_the_quota(nodes, size):
    uploads = [Upload(nodes[n % 2], "a", size, WorkspaceId("ana", f"{n}")) for n in range(8)]
    sent = await asyncio.gather(*(upload.send(bytes(40)) for upload in uploads), return_exceptions=True)
    assert ["other uploads" in str(each) for each in sent if isinstance(each, OverQuota)] == [True] * 6
    assert nodes[0].on_disk() == [40, 40]
    await nodes[0].upload(WorkspaceId("bo"), "a", bytes(QUOTA))
    await asyncio.gather(*(each.send(None) for each in sent if isinstance(each, Upload)))
    assert sum(each.used for each in await nodes[0].workspaces.listed("ana")) == 80


async def test_a_file_as_large_as_the_quota_can_be_replaced_by_one_upload_at_a_time(nodes):
    await nodes[0].upload(ANA, "a", bytes(QUOTA))
    first = await Upload(nodes[0], "a", QUOTA).send()
    with pytest.raises(OverQuota, match="other uploads"):
        await Upload(nodes[1], "a", QUOTA).send()
    await nodes[1].workspaces.remove(ANA, "a")
    with pytest.raises(OverQuota, match="other uploads"):  # the first now needs room of its own
        await Upload(nodes[1], "b", QUOTA).send()
    await first.send(b"x" * QUOTA, None)
    assert await nodes[1].read("a") == b"x" * QUOTA


async def test_slow_downloads_cannot_keep_any_number_of_old_versions(nodes):
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(2):
            await nodes[0].upload(ANA, "a", bytes(QUOTA))
            await stack.enter_async_context(nodes[1].open(ANA, "a"))
        await nodes[0].upload(ANA, "a", bytes(QUOTA))
        with pytest.raises(Unavailable, match="still downloading"):
            await nodes[0].read("a")
    assert await nodes[0].read("a") == bytes(QUOTA)


async def test_an_upload_whose_lease_has_expired_is_collected_and_never_committed(nodes):
    upload = await Upload(nodes[0], "a", 60).send(bytes(60))
    await nodes[1].store.execute(blob_leases.update().values(ends_at=0))
    await nodes[1].workspaces.collect()
    assert nodes[1].on_disk() == []
    with pytest.raises(Unavailable, match="try again"):
        await upload.send(None)
    assert not await nodes[1].workspaces.manifest(ANA)


async def test_a_silent_upload_keeps_its_lease_and_its_blob(nodes, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_S", 0.2)
    upload = await Upload(nodes[0], "a", 60).send(bytes(60))
    monkeypatch.setattr(leases, "LEASE_S", 10**6)
    (before,) = await nodes[1].store.execute(select(loose_blobs.c.due_at))
    await until(lambda: nodes[1].store.execute(select(blob_leases).where(blob_leases.c.ends_at > before.due_at)))
    assert (await nodes[1].store.execute(select(loose_blobs.c.due_at)))[0] > before
    await upload.send(None)


@pytest.mark.parametrize("size", [5, 50])
async def test_a_file_that_is_replaced_as_it_is_opened_gives_the_new_version(nodes, monkeypatch, size):
    await nodes[0].upload(ANA, "a", bytes(size))
    manifest = nodes[0].workspaces.manifest

    async def then_replace(workspace):
        found = await manifest(workspace)
        monkeypatch.setattr(nodes[0].workspaces, "manifest", manifest)
        await nodes[1].upload(ANA, "a", b"x" * size)
        await nodes[1].workspaces.collect()
        return found

    monkeypatch.setattr(nodes[0].workspaces, "manifest", then_replace)
    assert await nodes[0].read("a") == b"x" * size


@pytest.mark.parametrize("size", [5, 50])
async def test_a_blob_that_has_lost_its_end_is_an_error(nodes, size):
    await nodes[0].upload(ANA, "a", bytes(size))
    next(nodes[0].folder.iterdir()).write_bytes(bytes(size - 1))
    with pytest.raises(Unavailable, match="missing"):
        await nodes[0].read("a")
