"""The lower layers that a mounter keeps: how many, who can read them, and that none is left behind."""

import asyncio
import contextlib
import hashlib
import os
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from reachbox.calls.workspace import WorkspaceId
from reachbox.config.settings import state_dir
from reachbox.units import MIB
from tests.conftest import require
from tests.jobs.conftest import s3  # noqa: F401
from tests.sandbox.processes import eventually, is_gone, newest_keeper, outer_container_of, soaked
from tests.tools.mounted.conftest import mounting, shell
from tests.tools.workspaces.agents import within

BALLAST = {"ballast": bytes(2 * MIB)}
IN_MID_CALL = """
import asyncio, reachbox
async def main():
    ana = reachbox.Caller("ana", {"sandbox:run"})
    async def say(event): print(event.get("text", "").strip(), flush=True)
    async with reachbox.Reach.load() as reach:
        await reach.call("run_shell", {"command": "head -c 2000000 /dev/zero > ballast"}, ana)
        await reach.call("run_shell", {"command": "stat -fc %T .; sleep 25"}, ana, on_event=say)
asyncio.run(main())
"""


def layers():
    return [*state_dir().glob("mounted/*/*/lower/ballast")]


async def settles_at(count):
    await asyncio.to_thread(eventually, lambda: len(layers()) == count)


@pytest.fixture
async def agent(configured):
    agent = await configured()
    await agent.put(BALLAST)
    return agent


async def test_a_state_folder_that_hands_down_its_group_does_not_stop_the_mounting(configured):
    (state_dir() / "mounted").mkdir(parents=True)
    (state_dir() / "mounted").chmod(0o2775)
    agent = await configured()
    await agent.put(BALLAST | {"a/b": b"1"})
    assert (await shell(agent, "rm a/b; stat -fc %T ."))["stdout"] == "overlayfs\n"


async def test_a_small_workspace_is_copied_and_a_large_one_is_kept_privately_until_the_end(configured):
    agent = await configured()
    await agent.put({"a": b"a"})
    assert (await shell(agent, "stat -fc %T ."))["stdout"] == "tmpfs\n"
    assert not (state_dir() / "mounted").exists()
    await agent.put(BALLAST)
    assert (await shell(agent, "stat -fc %T ."))["stdout"] == "overlayfs\n"
    (folder,) = (state_dir() / "mounted").iterdir()
    assert (stat.S_IMODE(folder.stat().st_mode), folder.stat().st_uid) == (0o700, os.geteuid())
    await agent.sandbox.runtime.aclose()
    assert not folder.exists()


async def test_a_change_touches_no_other_file_of_the_layer(agent):
    await shell(agent, "echo 0 > n")
    before = [(path, path.stat().st_ctime_ns) for path in layers()]
    for number in range(3):
        assert (await shell(agent, f"cat n; echo {number + 1} > n"))["stdout"] == f"{number}\n"
    assert [(path, path.stat().st_ctime_ns) for path in layers()] == before


async def test_a_sessions_layer_stays_as_it_is_and_others_get_their_own_once_that_is_cheaper(agent):
    await agent.python("", session="s")
    (held,) = layers()
    for number in range(8):
        await shell(agent, f"head -c 300000 /dev/zero > {number}; test $(ls | wc -l) = {number + 2}")
    assert (len(layers()), os.listdir(held.parent)) == (2, ["ballast"])
    assert (await agent.python("import os; len(os.listdir())", session="s"))["value"] == "9"


async def test_layers_make_way_for_others_and_a_workspace_is_copied_when_none_can(agent):
    await shell(agent, "true")
    mounting(agent).layers.room = 5 * MIB
    others = [agent.other() for _ in range(3)]
    for other in others:
        await other.put(BALLAST)
    kind = "import os; os.popen('stat -fc %T .').read().strip()"
    found = [(await other.python(kind, session="s"))["value"] for other in others]
    assert found == ["'overlayfs'", "'overlayfs'", "'tmpfs'"]
    await settles_at(2)


@pytest.mark.slow
async def test_a_deleted_workspaces_layer_goes_and_one_made_again_is_new(agent):
    (chat,) = within(agent, "chat")
    await chat.put(BALLAST | {"old": b""})
    await chat.python("", session="s")
    await agent.sandbox.delete_workspace(agent.caller, "chat")
    await settles_at(0)
    await chat.put(BALLAST)
    assert (await shell(chat, "ls"))["stdout"] == "ballast\n"


async def test_a_file_that_is_replaced_and_collected_while_a_layer_is_made_is_fetched_again(agent, monkeypatch):
    await agent.put({"a": b"old"})
    workspaces = agent.sandbox.workspaces
    read = workspaces.read

    async def replace_first(pieces):
        monkeypatch.setattr(workspaces, "read", read)
        await agent.put({"a": b"new"})
        await workspaces.collect()
        return await read(pieces)

    monkeypatch.setattr(workspaces, "read", replace_first)
    assert (await shell(agent, "stat -fc %T .; cat a"))["stdout"] == "overlayfs\nnew"


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 5)])
async def test_lost_contents_refuse_the_call_until_that_file_is_deleted(agent, damage):
    await agent.put({"lost": bytes(MIB)})
    manifest = await agent.sandbox.workspaces.manifest(WorkspaceId("ana"))
    damage(agent.reach.settings.blob_folder / manifest["lost"].blob)
    assert "contents are missing" in await agent.refused("run_shell", command="true")
    await agent.ok("delete_file", path="lost")
    assert (await shell(agent, "ls"))["stdout"] == "ballast\n"
    await settles_at(1)


@pytest.mark.slow
async def test_a_layer_is_made_from_a_bucket(s3, configured, monkeypatch):  # noqa: F811
    for name, value in s3[0].items():
        monkeypatch.setenv(name, value)
    agent, files = await configured(), {"large": os.urandom(9 * MIB), "d/empty": b"", "d/small": b"small"}
    await agent.put(files)
    assert len(s3[1]()) == 3
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()
    data = await shell(agent, "stat -fc %T .; cat large d/empty d/small | sha256sum")
    assert data["stdout"].split() == ["overlayfs", digest, "-"]


async def test_where_nothing_can_be_mounted_workspaces_are_copied(agent, caplog):
    (state_dir() / "mounted").write_text("in the way")
    for _ in range(2):
        assert (await shell(agent, "stat -fc %T .; ls"))["stdout"] == "tmpfs\nballast\n"
    assert caplog.text.count("copied into each container") == 1


@pytest.mark.slow
async def test_docker_says_when_a_workspace_is_too_large_to_copy(configured):
    agent = await configured(backend="docker", sandbox={"limits": {"memory": "48m", "work": "16m"}})
    await agent.put({"large": bytes(20 * MIB)})
    (await agent.sandbox.runtime.runner.engine()).admission.memory = 64 * MIB
    assert "too large: the docker backend cannot mount" in await agent.refused("run_shell", command="true")
    await agent.ok("delete_file", path="large")
    await shell(agent, "true")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["keeper", "mounter"])
async def test_the_next_call_works_after_a_kill(agent, victim):
    await shell(agent, "echo 1 > n")
    keeper = newest_keeper()
    (mounter,) = [child for child in keeper.children() if os.path.exists(f"/proc/{child.pid}/root/redirecting-layer")]
    (keeper if victim == "keeper" else mounter).kill()
    eventually(lambda: is_gone(keeper) and is_gone(mounter))
    assert (await shell(agent, "stat -fc %T .; cat n"))["stdout"] == "overlayfs\n1\n"
    await settles_at(1)


@contextlib.contextmanager
def runner_in_mid_call(backend="native"):
    variables = os.environ | {"REACHBOX_BACKEND": require(backend)}
    with subprocess.Popen([sys.executable, "-c", IN_MID_CALL], stdout=subprocess.PIPE, env=variables) as process:
        try:
            assert process.stdout.readline() == b"overlayfs\n"
            yield psutil.Process(process.pid)
        finally:
            process.kill()


@pytest.mark.slow
def test_layers_go_with_a_killed_runner_or_are_swept_by_the_next():
    with runner_in_mid_call() as first:
        family, (left,) = [first, *first.children(recursive=True)], layers()
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(process)
    eventually(lambda: all(map(is_gone, family)))
    assert left.exists()
    with runner_in_mid_call() as second:
        family = second.children(recursive=True)
        assert (left.exists(), len(layers())) == (False, 1)
    eventually(lambda: all(map(is_gone, family)))
    assert os.listdir(state_dir() / "mounted") == []


@pytest.mark.slow
def test_on_nested_the_layers_go_with_a_killed_runner(engine):
    with runner_in_mid_call("nested") as runner:
        outer = outer_container_of(runner, engine)
        volume = Path(outer["Mounts"][0]["Source"])
        assert [*volume.rglob("lower/ballast")]
    eventually(lambda: not engine.containers(all=True, filters={"id": outer["Id"]}) and not volume.exists())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["native", "nested"])
def test_mixed_calls_see_their_own_workspace_whole_and_leave_nothing(name):
    assert soaked("mounted_faults", require(name), 100) == []
