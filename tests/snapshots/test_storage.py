"""What is kept of snapshots, for whom and for how long, on both databases."""

import asyncio
import contextlib
import random
import stat
from dataclasses import replace

import pytest

from reachbox import BadRequest, Unavailable
from reachbox.config.settings import Settings
from reachbox.snapshots import SessionName, SnapshotNotFound, SnapshotOverQuota, Snapshots, parts, reader, rows, writer
from reachbox.store import leases
from reachbox.store.blobs import FolderBlobs
from reachbox.store.moving import move
from reachbox_guest import names
from tests.snapshots.stored import blobs, contents, files_of, joined, put, rows_left
from tests.support.calls import until

QUOTA, BLOCK, DAY = 100_000, 1024, 86400
CHAT = SessionName("", "chat")
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
async def nodes(database, clock, monkeypatch):
    """Two, as in two processes. Blocks and batches are small, so that little data crosses many."""
    for module in parts, reader:
        monkeypatch.setattr(module, "BLOCK", BLOCK)
    monkeypatch.setattr(FolderBlobs, "read_size", 4 * BLOCK)
    monkeypatch.setattr(writer, "BATCH", 8 * BLOCK)
    monkeypatch.setattr(parts, "_JOIN_BELOW", 500)
    settings = Settings.load()
    settings = replace(settings, sandbox=replace(settings.sandbox, snapshot_quota=QUOTA))
    async with Snapshots.opened(settings, clock) as one, Snapshots.opened(settings, clock) as two:
        yield one, two


async def test_random_snapshots_match_a_dict_keep_to_the_quota_and_leave_nothing(nodes):
    chance, kept, refused = random.Random(0), {}, 0

    def data():
        return chance.randbytes(chance.choice([0, 1, BLOCK - 1, BLOCK, 4 * BLOCK, chance.randrange(20 * BLOCK)]))

    async def write(node, name, state, files):
        async with node.writer("ana", name) as draft:
            for path, rest in {**files, None: state}.items():
                while True:
                    piece, rest = rest[: (size := chance.randrange(3000))], rest[size:]
                    await (draft.write_file(path, piece) if path else draft.write_state(memoryview(piece)))
                    if not rest:
                        break
            return await draft.commit({}, {})

    for _ in range(30):
        node, name = chance.choice(nodes), chance.choice([None, None, CHAT])
        if kept and chance.random() < 0.2:
            assert await node.delete("ana", kept.pop(chance.choice([*kept]))[0].id)
        made = data(), {path: data() for path in chance.sample(["z", "a/b", "a/c/d", "二"], chance.randrange(4))}
        try:
            info = await write(node, name, *made)
            kept[name or info.id] = info, made
        except SnapshotOverQuota:
            refused += 1
        info, (state, files) = chance.choice([*kept.values()])
        async with chance.choice(nodes).open("ana", info.id) as opened:
            assert (await joined(opened.state()), await files_of(opened)) == (state, files)
            for path, whole in files.items():
                start, end = sorted(chance.randrange(len(whole) + 9) for _ in "ab")
                assert await joined(opened.read(await opened.file(path), start, end)) == whole[start:end]
        assert await node.used("ana") == sum(info.size for info, _ in kept.values()) <= QUOTA
    assert 0 < refused < 20
    assert {info.id for info in await node.listed("ana")} == {info.id for info, _ in kept.values()}
    assert {blob.partition(".")[0] for blob in blobs()} <= {info.id for info, _ in kept.values()}
    assert await rows_left(node) == [len(kept), 0, 0]


async def test_no_subject_finds_anothers_and_any_text_is_kept(nodes):
    one, two = nodes
    subjects = [None, "None", "", "ana", "ana\0", "\ud800", "x" * 9000]
    name, skipped = SessionName("二" * 255, "\0'\ud800"), {"a\0": "\ud800"}
    made = [await put(one, ascii(each).encode(), subject=each, name=name, skipped=skipped) for each in subjects]
    for subject, info, other in zip(subjects, made, [made[-1], *made], strict=False):
        assert await two.listed(subject) == [info] == [await two.named(subject, name)]
        assert (info.name, info.skipped) == (name, skipped)
        assert await contents(two, info, subject) == (ascii(subject).encode(), {})
        for unknown in other.id, "", "../a", "\0", info.id + "\n", 7:
            with pytest.raises(SnapshotNotFound, match="you have no snapshot"):
                await two.get(subject, unknown)
            assert not await two.delete(subject, unknown)
        with pytest.raises(SnapshotNotFound):
            await contents(two, other, subject)
        with pytest.raises(SnapshotNotFound):
            await two.listed(subject, after=other.id)


@on_sqlite
async def test_modes_times_and_empty_folders_are_kept(nodes):
    async with nodes[0].writer("ana") as draft:
        draft.set_attributes("run.sh", stat.S_IFREG | 0o4755, -5)
        await draft.write_file("a/b/c", buffer := bytearray(b"1"))
        buffer[0] = 0
        await draft.write_file("run.sh", b"2")
        draft.set_attributes("a", stat.S_IFDIR | 0o700, 7)
        draft.set_attributes("empty", stat.S_IFDIR | 0o555, 8)
        info = await draft.commit({}, {"packages": ["x"]})
    assert (info.files, info.files_size, info.details) == (2, 2, {"packages": ["x"]})
    async with nodes[1].open("ana", info.id) as opened:
        found = {each.path: (stat.filemode(each.mode), each.mtime_ns) for each in await opened.entries()}
        assert await files_of(opened) == {"a/b/c": b"1", "run.sh": b"2"}
        with pytest.raises(SnapshotNotFound, match="no file 'a'"):
            await opened.file("a")
    assert [*found] == ["a", "a/b", "empty", "a/b/c", "run.sh"]
    assert [found[path] for path in ("a", "empty", "run.sh")] == [
        ("drwx------", 7),
        ("dr-xr-xr-x", 8),
        ("-rwxr-xr-x", -5),
    ]


@on_sqlite
async def test_reading_files_one_by_one_reads_only_their_blocks(nodes, monkeypatch):
    def counting(self, name, start, end, read=FolderBlobs.read):
        sizes.append(end - start)
        return read(self, name, start, end)

    info, sizes = await put(nodes[0], files={str(n): bytes([n]) * 128 for n in range(200)}), []
    monkeypatch.setattr(FolderBlobs, "read", counting)
    for n in 0, 99, 150:
        sizes.clear()
        async with nodes[0].open("ana", info.id) as opened:
            assert await joined(opened.read(await opened.file(str(n)))) == bytes([n]) * 128
        assert n == 0 or sizes == [BLOCK]


@on_sqlite
async def test_files_that_no_folder_could_hold_are_refused_and_the_rest_cannot_be_committed(nodes, monkeypatch):
    monkeypatch.setattr(names, "MAX_FILES", 3)
    for paths, why in (
        (["../a"], "holds '..'"),
        (["/a"], "absolute"),
        (["a", "b", "a"], "twice"),
        (["a", "a/b"], "both as a file and as a folder"),
        (["a/b", "a"], "both as a file and as a folder"),
        ("abcd", "at most 3 files"),
    ):
        async with nodes[0].writer("ana") as draft:
            for path in paths[:-1]:
                await draft.write_file(path, bytes(9 * BLOCK))
            with pytest.raises(BadRequest, match=why):
                await draft.write_file(paths[-1])
            with pytest.raises(BadRequest, match="given up"):
                await draft.commit({}, {})
    with pytest.raises(BadRequest, match="neither a file nor a folder"):
        nodes[0].writer("ana").set_attributes("link", stat.S_IFLNK | 0o777, 0)
    with pytest.raises(SnapshotOverQuota, match="skipped"):
        await put(nodes[0], skipped={"a": "x" * writer.MAX_DESCRIPTION})
    assert (blobs(), await rows_left(nodes[0])) == ([], [0, 0, 0])


async def test_racing_writers_share_the_quota_and_one_of_racing_deleters_wins(nodes):
    racing = (put(node, bytes(7000)) for node in nodes * 10)
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert sum(isinstance(each, SnapshotOverQuota) for each in outcomes) == 6
    newest, *_ = listed = await nodes[0].listed("ana")
    assert len(listed) == len(blobs()) == 14
    assert await nodes[1].listed("ana", limit=2, after=newest.id) == listed[1:3]
    assert sum(await asyncio.gather(*(node.delete("ana", newest.id) for node in nodes * 3))) == 1
    await put(nodes[0], bytes(90_000), subject="bo")


async def test_racing_commits_under_one_name_leave_one_whole_snapshot(nodes):
    await asyncio.gather(*(put(node, bytes([n]), {"n": bytes([n])}, name=CHAT) for n, node in enumerate(nodes * 4)))
    (info,) = await nodes[0].listed("ana", named=True)
    state, files = await contents(nodes[1], info)
    assert (files, len(blobs()), await nodes[0].listed("ana", named=False)) == ({"n": state}, 2, [])


@on_sqlite
async def test_a_replacement_counts_on_the_room_of_the_old_one_which_stays_if_it_fails(nodes, monkeypatch):
    node = nodes[0]
    monkeypatch.setattr(rows, "MAX_SNAPSHOTS", 1)
    await put(node, bytes(90_000), name=CHAT)
    old = await put(node, b"1" * 90_000, name=CHAT)
    with pytest.raises(SnapshotOverQuota, match="already has 1 snapshots"):
        await put(node, name=SessionName("other", "chat"))
    with pytest.raises(SnapshotOverQuota, match=r"room for 100,000 .*snapshot_quota"):
        await put(node, bytes(QUOTA), name=CHAT)
    with pytest.raises(ZeroDivisionError):
        async with node.writer("ana", CHAT) as draft:
            await draft.write_state(bytes(20_000))
            await draft.commit({}, {}, also=lambda *_: 1 / 0)
    assert (await node.listed("ana"), await contents(node, old)) == ([old], (b"1" * 90_000, {}))
    assert len(blobs()) == 1


@on_sqlite
async def test_named_snapshots_are_deleted_by_session_or_by_workspace(nodes):
    node, plain = nodes[0], await put(nodes[0])
    for name in ("", "a"), ("w", "a"), ("w", "b"), ("w", "c"):
        await put(node, name=SessionName(*name))
    assert [await node.delete_named(*each) for each in (("bo", "w"), ("ana", "w", "a"), ("ana", "w"))] == [0, 1, 2]
    assert await node.delete_named("ana", "") == 1
    assert (await node.listed("ana"), len(blobs())) == ([plain], 1)


async def test_a_snapshot_expires_and_frees_its_room_before_it_is_collected(nodes, clock):
    info = await put(nodes[0], bytes(90_000), name=CHAT)
    clock.advance(7 * DAY - 3600)
    assert await nodes[1].get("ana", info.id) == info
    clock.advance(3601)
    with pytest.raises(SnapshotNotFound):
        await contents(nodes[1], info)
    assert (await nodes[1].named("ana", CHAT), await nodes[1].listed("ana")) == (None, [])
    later = await put(nodes[1], bytes(90_000))
    assert (await rows_left(nodes[0]), blobs()) == ([1, 0, 0], [f"{later.id}.state"])


@pytest.mark.parametrize("size", [10, 20 * BLOCK])
async def test_deleting_a_snapshot_harms_no_reader(nodes, size):
    one, two = nodes
    info = await put(one, state := b"s" * size, files := {"a": b"f" * size})
    async with one.open("ana", info.id) as opened:
        assert await two.delete("ana", info.id)
        await two.collect()
        assert (await joined(opened.state()), await files_of(opened)) == (state, files)
    assert (await rows_left(two), blobs()) == ([0, 0, 0], [])


@on_sqlite
async def test_one_that_is_deleted_as_it_is_opened_is_not_found_rather_than_damaged(nodes, monkeypatch):
    async def late(self, read=reader.SnapshotReader.read_if_small):
        await nodes[1].delete("ana", self.info.id)
        return await read(self)

    monkeypatch.setattr(reader.SnapshotReader, "read_if_small", late)
    for size in 10, 20 * BLOCK:
        with pytest.raises(SnapshotNotFound):
            await contents(nodes[0], await put(nodes[0], bytes(size)))


@on_sqlite
async def test_slow_readers_cannot_keep_any_number_of_deleted_snapshots(nodes):
    node = nodes[0]
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(2):
            info = await put(node, bytes(60_000))
            await stack.enter_async_context(node.open("ana", info.id))
            await node.delete("ana", info.id)
        with pytest.raises(Unavailable, match="still reading"):
            await contents(node, info := await put(node, bytes(60_000)))
    assert await contents(node, info) == (bytes(60_000), {})


async def test_a_draft_is_unseen_and_once_its_lease_has_expired_is_never_committed(nodes, clock):
    one, two = nodes
    async with one.writer("ana") as draft:
        await draft.write_state(bytes(60_000))
        assert (await two.listed("ana"), await two.delete("ana", draft.id)) == ([], False)
        with pytest.raises(SnapshotOverQuota):
            await put(two, bytes(60_000))
        clock.advance(leases.LEASE_S + 1)
        other = await put(two, bytes(60_000))
        with pytest.raises(Unavailable, match="given up"):
            await draft.commit({}, {})
    assert (await rows_left(two), blobs()) == ([1, 0, 0], [f"{other.id}.state"])


@on_sqlite
async def test_a_silent_writer_and_a_silent_reader_keep_their_leases(nodes, clock, monkeypatch):
    async def renewed():
        (earliest,) = await one._access.read(lambda db: db.exec_driver_sql(query).one())
        return earliest > clock.now() + 30

    one, two = nodes
    query = "SELECT min(at) FROM (SELECT expires_at AS at FROM snapshots UNION SELECT ends_at FROM blob_leases)"
    monkeypatch.setattr("reachbox.snapshots.access.RENEW_S", 0.01)
    old = await put(one, bytes(9000))
    async with one.open("ana", old.id) as opened, one.writer("ana") as draft:
        await draft.write_state(bytes(9000))
        await two.delete("ana", old.id)
        for _ in range(3):
            clock.advance(31)
            await until(renewed)
            await two.collect()
        assert await joined(opened.state()) == bytes(9000)
        assert await contents(two, await draft.commit({}, {})) == (bytes(9000), {})


@on_sqlite
async def test_a_writer_that_is_cancelled_at_any_step_commits_all_or_leaves_nothing(nodes):
    node, made, cancelled = nodes[0], [], 0
    for steps in (int(1.4**power) for power in range(40)):
        writing = asyncio.create_task(put(node, bytes(9000), {"a": bytes(9000)}))
        for _ in range(steps):
            await asyncio.sleep(0)
        writing.cancel()
        try:
            made.append(await writing)
            break
        except asyncio.CancelledError:
            cancelled += 1
    assert cancelled
    assert await node.listed("ana") == made
    assert (await rows_left(node), len(blobs())) == ([len(made), 0, 0], 2 * len(made))


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_snapshots_move_with_their_database(database):
    async with Snapshots.opened(Settings()) as old:
        info = await put(old, b"state", {"a": b"1"}, name=CHAT, skipped={"db": "二"})
    await move(None, database)
    async with Snapshots.opened(Settings.load()) as new:
        assert (await new.named("ana", CHAT), await contents(new, info)) == (info, (b"state", {"a": b"1"}))
