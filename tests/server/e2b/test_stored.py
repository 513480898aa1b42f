"""Stored sandboxes on each database, as time passes with no server running."""

import pytest

from reachbox.sandbox.interactive import SavedSession
from reachbox.tools.e2b.options import NewSandbox, SandboxPolicy
from reachbox.tools.e2b.records import PageWanted, StoredSandbox
from reachbox.tools.e2b.stored import SANDBOXES, SandboxStorage


@pytest.fixture
async def stored(database, open_reach, clock):
    async def keep(subject="ana", name=None, **asked):
        async with services.snapshots.writer(subject) as writer:
            await writer.write_state(b"state")
            saved = SavedSession((await writer.commit({}, {})).id, [], {})
        clock.advance(1)
        record = policy.record(subject, NewSandbox("base", **asked), clock.now(), None)
        await storage.keep(sandbox := StoredSandbox(name or record.id, record, saved), policy.kept_until(record))
        return sandbox

    services = (await open_reach(clock=clock)).services
    storage, policy = SandboxStorage(services, SANDBOXES), SandboxPolicy(services.settings)
    return storage, keep, services.snapshots


async def test_at_its_timeout_one_is_gone_and_another_is_paused(stored, clock):
    storage, keep, _ = stored
    killed, paused = await keep(timeout=600), await keep(timeout=600, auto_pause=True, paused_retention_seconds=3600)
    assert [await storage.find("ana", each.name) for each in (killed, paused)] == [killed, paused]

    clock.advance(900)
    assert await storage.find("ana", killed.name) is None
    assert (await storage.find("ana", paused.name)).record.paused
    clock.advance(3600)
    assert await storage.find("ana", paused.name) is None


async def test_pages_names_and_the_quota(stored):
    storage, keep, snapshots = stored
    await keep(name="same")
    own = [await keep(name="same"), await keep(), await keep(metadata={"long\0": "x" * 9000})]
    await keep("bo", name="same")

    async def page(**wanted):
        return await storage.page("ana", PageWanted(**wanted), lambda _: True)

    assert await page(newest_first=False) == own
    assert await page(limit=1) == [own[2], own[1]]
    assert await page(after=own[1].record.position) == [own[0]]
    assert await snapshots.used("ana") > 9000
    assert [await storage.delete(own[0]), await storage.delete(own[0])] == [True, False]
