"""`failed` means that nothing happened, also when a run's files cannot be saved."""

import asyncio
import os
import shutil
import subprocess

import pytest

from reachbox import Unavailable
from reachbox.calls.capabilities import export
from reachbox.errors import ContainerLost
from reachbox.sandbox.execution.run import Run
from reachbox.store import StoreError
from reachbox.store.large_values import LargeValues
from tests.support.calls import read_tool, write_tool
from tests.tools.test_setup import allowlist  # noqa: F401

NOTIFY = "import reach\nprint(reach.tools.put_thing(n=1))\n"
LARGE = "open('a', 'wb').write(bytes(2000));"
SMALL_QUOTA = {"workspace_quota": "1k"}


@pytest.fixture
def notifying(project, upstream):
    project.declare(upstream.url, read_tool(), write_tool(idempotency={"mode": "caller"}, max_retry=0))


@pytest.mark.parametrize("code", ["RESULT_TOO_LARGE", "CONFLICT"])
async def test_a_run_that_called_a_write_tool_has_happened(configured, notifying, upstream, code):
    agent = await configured("use", sandbox=SMALL_QUOTA)
    args = {"code": NOTIFY + (LARGE if code == "RESULT_TOO_LARGE" else "open('a', 'w').close()")}

    async def interfere(event):
        await agent.put({"a": b"theirs"} if code == "CONFLICT" else {})

    for replayed in (False, True):
        reply = await agent.reach.call("run_python", args, agent.caller, idempotency_key="k", on_event=interfere)
        assert (reply.status, reply.error.code, reply.replayed) == ("succeeded", code, replayed)
        assert (reply.data["stdout"], reply.data["not_saved"]["code"]) == ("{'ok': True}\n", code)
        assert (reply.data["files"], len(upstream.seen)) == ([], 1)
        assert "None of its file changes were saved" in reply.data["notes"][0]


async def test_a_run_has_failed_only_if_it_changed_nothing_else(configured, notifying, upstream, allowlist):  # noqa: F811
    agent = await configured("use", sandbox=SMALL_QUOTA, allowlist=allowlist)
    fetch = (
        "import http.client, os\nproxy = http.client.HTTPConnection(os.environ['http_proxy'][7:])\n"
        f"proxy.request('GET', '{upstream.url}/open')\nproxy.getresponse()\n"
    )
    for start, status in (
        ("import reach; reach.tools.get_thing()\n", "failed"),
        (NOTIFY, "succeeded"),
        (fetch, "succeeded"),
    ):
        reply = await agent.call("run_python", code=start + LARGE)
        assert (reply.status, reply.error.code) == (status, "RESULT_TOO_LARGE"), start


async def test_a_lost_container_is_unknown_only_if_its_script_could_have_acted(configured, notifying, monkeypatch):
    """The loss is simulated, at the end of a real run."""
    agent, play = await configured("use"), Run.play

    async def lose(*args):
        await play(*args)
        raise ContainerLost("the container was lost")

    monkeypatch.setattr(Run, "play", lose)
    assert [(await agent.call("run_python", code=code)).status for code in ("1", NOTIFY)] == ["failed", "unknown"]


async def test_a_script_and_its_model_are_told_of_replays(configured, project, upstream):
    project.declare(upstream.url, write_tool())
    agent = await configured("use")
    done = await agent.python(f"for _ in range(3): exec({NOTIFY!r}); print(reach.last_reply()['replayed'])")
    assert done["stdout"].splitlines() == ["{'ok': True}", "False", *["{'ok': True}", "True"] * 2]
    assert (len(upstream.seen), done["stderr"].count("put_thing: ")) == (1, 2)
    assert "2 of its calls to put_thing repeated an earlier one" in done["notes"][0]


async def test_a_write_whose_result_is_withheld_is_no_error_to_a_script(configured, project, upstream):
    project.declare(upstream.url, write_tool(result={"at": "absent"}))
    done = await (await configured("use")).python(NOTIFY)
    assert (done["status"], done["stdout"], "it was done" in done["stderr"]) == ("ok", "None\n", True)
    assert "put_thing succeeded (RESULT_WITHHELD)" in done["notes"][0]


async def test_a_call_that_is_cancelled_while_it_saves_says_that_it_saved(configured, monkeypatch):
    agent = await configured()
    commit = agent.sandbox.workspaces.commit

    async def commit_then_cancel(*args):
        written = await commit(*args)
        call.cancel()
        await asyncio.sleep(0)
        return written

    monkeypatch.setattr(agent.sandbox.workspaces, "commit", commit_then_cancel)
    call = asyncio.create_task(agent.ok("run_shell", command="touch a"))
    await asyncio.wait([call])
    assert not call.cancelled()
    assert (call.result()["files"], await agent.files()) == ([{"path": "a", "size": 0}], {"a": b""})


@pytest.mark.parametrize("made", [False, True])
async def test_a_commit_that_gets_no_answer_is_looked_up(configured, monkeypatch, made):
    agent = await configured()
    switch = agent.sandbox.workspaces._switch

    async def unanswered(*args):
        if made:
            await switch(*args)
        raise StoreError("the connection was lost")

    monkeypatch.setattr(agent.sandbox.workspaces, "_switch", unanswered)
    reply = await agent.call("write_file", path="a", content="x")
    assert (reply.status, await agent.files()) == (("succeeded", {"a": b"x"}) if made else ("failed", {}))


@pytest.mark.parametrize(("name", "args"), [("run_shell", {"command": "touch a"}), ("delete_file", {"path": "b"})])
async def test_a_call_that_only_the_database_failed_may_be_retried(configured, monkeypatch, name, args):
    agent = await configured()
    await agent.put({"b": b""})

    async def down(*_):
        raise StoreError("the connection was lost")

    monkeypatch.setattr(agent.sandbox.workspaces, "_switch", down)
    reply = await agent.call(name, **args)
    assert (reply.status, reply.error.code, reply.error.retryable) == ("failed", "UNAVAILABLE", True)
    assert await agent.files() == {"b": b""}


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    if os.getuid():
        pytest.skip("mounting needs root")
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    monkeypatch.setenv("REACHBOX_STATE", str(disk))
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("filled_meanwhile", [False, True])
async def test_an_upload_that_does_not_fit_leaves_nothing(small_disk, configured, monkeypatch, filled_meanwhile):
    agent = await configured()
    await agent.put({"a": b"1"})
    if filled_meanwhile:
        roomy = shutil.disk_usage("/")
        monkeypatch.setattr(shutil, "disk_usage", lambda _: roomy)
    with pytest.raises(Unavailable, match="No space left"):
        await agent.put({"large": bytes(9 * 2**20)})
    assert len(os.listdir(small_disk / "blobs")) == 1
    await agent.put({"b": b"2"})
    await agent.sandbox.delete(agent.caller, "a")
    assert await agent.files() == {"b": b"2"}


async def test_uploads_leave_the_database_room_to_delete_them(small_disk, configured):
    agent = await configured()
    free = os.statvfs(small_disk)
    with pytest.raises(Unavailable, match="No space left"):
        await agent.put({"large": bytes(free.f_bavail * free.f_frsize - 200_000)})


async def test_a_write_that_a_full_disk_refuses_has_failed(small_disk, configured):
    agent = await configured()
    await agent.put({"a": b"1"})
    subprocess.run(["cp", "/dev/zero", small_disk / "filler"], capture_output=True)
    for name, args in (
        ("write_file", {"path": "a", "content": "2"}),
        ("delete_file", {"path": "a"}),
        ("run_shell", {"command": "echo 2 > a"}),
    ):
        assert (await agent.refused(name, **args)).startswith("UNAVAILABLE")
    (small_disk / "filler").unlink()
    assert await agent.files() == {"a": b"1"}


async def test_a_file_whose_contents_are_lost_can_be_deleted(configured):
    await (await configured()).put({"a": b"1"})
    agent = await configured()
    for blob in agent.reach.settings.blob_folder.iterdir():
        blob.unlink()
    await agent.ok("delete_file", path="a")
    assert await agent.files() == {}


async def test_tools_that_overwrite_or_delete_are_marked_destructive(configured):
    agent = await configured()
    hints = {
        tool["name"]: tool["annotations"] for tool in export(await agent.reach.list_capabilities(agent.caller), "mcp")
    }
    for name in ("delete_file", "write_file", "edit_file", "run_python", "run_shell"):
        assert (hints[name]["readOnlyHint"], hints[name]["destructiveHint"]) == (False, True), name
    for name in ("read_file", "list_files", "search_files", "inspect_table"):
        assert (hints[name]["readOnlyHint"], hints[name]["destructiveHint"]) == (True, False), name


@pytest.mark.parametrize(("start", "status"), [("", "failed"), (NOTIFY, "unknown")])
async def test_a_cancelled_run_has_failed_only_if_it_changed_nothing(configured, notifying, start, status):
    agent = await configured("use")

    async def cancel(event):
        call.cancel()

    args = {"code": f"{start}print(); import time; time.sleep(20)"}
    call = asyncio.create_task(agent.reach.call("run_python", args, agent.caller, idempotency_key="k", on_event=cancel))
    await asyncio.wait([call])
    assert len(await agent.reach.ledger.list(tool="run_python", state=status)) == 1


async def test_a_large_result_that_does_not_fit_leaves_nothing(small_disk, configured, monkeypatch):
    agent, roomy = await configured(), shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: roomy)
    services = agent.sandbox.services
    assert await LargeValues(services.store, services.blobs).put("x" * 9 * 2**20, 60) is None
    assert os.listdir(small_disk / "blobs") == []
