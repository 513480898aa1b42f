"""Workspaces as earlier revisions of the database held them."""

import asyncio

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import text

from reachbox import Caller
from reachbox.calls.workspace import WorkspaceId
from reachbox.config.settings import state_dir
from reachbox.store import Store
from reachbox.store.blobs import FolderBlobs
from reachbox.store.migrate import MIGRATIONS
from reachbox.store.moving import move
from reachbox.tools.sandbox import OverQuota, Sandbox
from tests.conftest import require
from tests.support.calls import until

pytestmark = pytest.mark.slow
FILES = {"ana": {"a/b/c": b"123", "a/d": b"", "e": b"45"}, "bo": {"a": b"6"}}
ANA = Caller("ana", {"sandbox:run", "sandbox:files"})
JOB = """{"name": "run_shell", "args": {"command": "cat a/b/c"}, "reason": null, "idempotency_key": null,
"conversation_id": "chat", "full": false, "depth": 0, "context": {}, "parent_span_id": null,
"caller": {"subject": "ana", "scopes": ["sandbox:run"]}}"""


def fill(url, revision, queue=""):
    state_dir().mkdir(parents=True, exist_ok=True)
    engine = Store(url).engine
    with engine.begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, revision)
        db.execute(text("INSERT INTO workspaces VALUES ('ana', 7), ('bo', 1), ('emptied', 2)"))
        for subject, files in FILES.items():
            for path, data in files.items():
                FolderBlobs(state_dir() / "blobs").put({(blob := f"{subject}{path}".encode().hex()): data})
                row = {"subject": subject, "path": path, "blob": blob, "size": len(data)}
                db.execute(text("INSERT INTO workspace_files VALUES (:subject, :path, :blob, :size)"), row)
        columns = "id, queue, state, subject, tool, trace_id, request, repeatable, attempt, cancelled, callback_tries"
        values = "'job_1', :queue, 'queued', 'ana', 'run_shell', 't', :request, FALSE, 0, FALSE, 0, 1e10, 0"
        db.execute(
            text(f"INSERT INTO jobs ({columns}, created_at, due_at) VALUES ({values})"),
            {"queue": queue, "request": JOB},
        )
    engine.dispose()


async def check(sandbox):
    for subject, files in FILES.items():
        assert (await sandbox.workspaces.load(WorkspaceId(subject)))[1] == files
    assert (await sandbox.workspaces.manifest(WorkspaceId("ana"))).folders == {"a", "a/b"}
    await sandbox.upload(ANA, "fits", bytes(5), workspace="new")
    with pytest.raises(OverQuota):
        await sandbox.upload(ANA, "over", b"1")


@pytest.mark.parametrize("revision", ["0006", "0008"])
async def test_files_count_against_the_quota_and_a_queued_run_finds_them(database, revision, project, open_reach):
    project.settings(sandbox={"backend": require("native"), "workspace_quota": 10, "workspaces": "conversation"})
    await asyncio.to_thread(fill, database, revision, f"file:{project.config}")
    reach = await open_reach()
    await check(Sandbox.among(reach.toolsets))
    await reach.jobs.start()

    async def ended():
        return (await reach.jobs.get("job_1", ANA)).status != "pending"

    await until(ended, 60)
    assert (await reach.jobs.get("job_1", ANA)).data["stdout"] == "123"


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_they_move_to_postgresql_and_outlast_pruning(database, project, open_reach):
    project.settings(sandbox={"workspace_quota": 10}, retention={"days": 0.001, "size": 1})
    await asyncio.to_thread(fill, None, "0008")
    await move(None, database)
    reach = await open_reach()
    await reach.retention.prune()
    await check(Sandbox.among(reach.toolsets))
