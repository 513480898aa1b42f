"""A subject's workspaces stay apart wherever a call goes."""

import asyncio
import re

import pytest

from tests.sandbox.host.test_out import tree
from tests.support.calls import until, write_tool
from tests.tools.workspaces.agents import within

APPEND = {"code": "open('log', 'a').write('x')\nprint(open('log').read())"}


def succeeded(reply):
    return reply.status == "succeeded"


async def test_files_variables_keys_and_results_stay_in_their_workspace(configured):
    agents = default, one, two = within(await configured(), None, "default", "../二 #?")
    for number, agent in enumerate(agents):
        done = await agent.python(f"import os\nprint(os.listdir(), 'x' in dir())\nx = {number}", session="s")
        assert done["stdout"] == "[] False\n"
        replies = [await agent.ask("run_python", APPEND, idempotency_key="k") for _ in range(2)]
        assert [(reply.replayed, reply.data["stdout"]) for reply in replies] == [(False, "x\n"), (True, "x\n")]
        assert (await agent.ok("check_call", id="k"))["key"] == replies[0].key
        for other in agents:
            assert succeeded(await other.call("check_call", id=replies[0].key)) == (other is agent)
    assert [(await agent.python("x", session="s"))["value"] for agent in agents] == ["0", "1", "2"]

    await default.ask("write_file", {"path": "own", "content": "1"}, idempotency_key="own")
    assert "NOT_FOUND" in await one.refused("check_call", id="own")
    assert succeeded(await one.ask("write_file", {"path": "other", "content": "2"}, idempotency_key="own"))
    assert [sorted(await agent.files()) for agent in agents] == [["log", "own"], ["log", "other"], ["log"]]

    handle = re.search(r"r_[0-9a-f]{16}[^\s\"\]]*", (await two.python("print('y' * 100_000)"))["stdout"])[0]
    assert [succeeded(await agent.call("read_result", handle=handle)) for agent in agents] == [False, False, True]


async def test_a_job_runs_in_its_workspace_and_a_model_finds_it_only_there(configured):
    agent, chat = within(await configured(sandbox={"workspaces": "conversation"}), None, "chat")
    job_id = (await agent.ask("run_python", APPEND, conversation_id="chat", as_job=True)).data["job_id"]

    async def ended():
        return succeeded(await agent.reach.jobs.get(job_id, agent.caller))

    await until(ended, 60)
    assert (await agent.files(), await chat.files()) == ({}, {"log": b"x"})
    assert [succeeded(await each.call("check_call", id=job_id)) for each in (agent, chat)] == [False, True]


@pytest.mark.parametrize(("mode", "made"), [("subject", [None, "named"]), ("conversation", [None, "a/b", "named"])])
async def test_a_conversation_is_a_workspace_only_by_the_setting_and_a_name_comes_first(configured, mode, made):
    agent, named = within(await configured(sandbox={"workspaces": mode}), None, "named")
    for each, conversation_id in (agent, None), (agent, "a/b"), (named, "c"):
        assert succeeded(await each.ask("write_file", {"path": "a", "content": ""}, conversation_id=conversation_id))
    assert [each.name for each in await agent.sandbox.list_workspaces(agent.caller)] == made


async def test_a_bad_name_is_refused_and_the_model_cannot_name_one(configured):
    agent = await configured()
    for each in within(agent, "", " a", "a\n", "x" * 256, 7, False, ["a"]):
        assert "a workspace's name is" in await each.refused("write_file", path="a", content="")
    assert "INVALID_ARGS" in await agent.refused("run_python", **APPEND, workspace="a")
    wrapped = {"name": "run_python", "args": APPEND, "workspace": "a"}
    assert (await agent.reach.call("call_tool", wrapped, agent.caller)).error.code == "INVALID_ARGS"
    assert await agent.sandbox.list_workspaces(agent.caller) == []


async def test_a_write_to_an_upstream_is_the_same_write_in_every_workspace(configured, project, upstream):
    project.declare(upstream.url, write_tool())
    one, two = within(await configured("use"), "one", "two")
    assert [(await each.ask("put_thing", {"n": 1}, idempotency_key="k")).replayed for each in (one, two)] == [0, 1]
    assert (await two.ok("check_call", id="k"))["status"] == "succeeded"
    assert len(upstream.seen) == 1


async def test_a_tool_that_code_calls_is_in_the_runs_workspace(configured):
    (one,) = within(await configured(), "one")
    await one.ask("run_python", APPEND, idempotency_key="k")
    assert (await one.python("from reach import tools\ntools.check_call(id='k')['status']"))["value"] == "'succeeded'"


@pytest.mark.parametrize("elsewhere", [False, True], ids=["here", "by another process"])
async def test_deleting_a_workspace_ends_its_sessions_and_its_running_calls_save_nothing(configured, elsewhere):
    agent = await configured(sandbox={"sessions": 2})
    deleting = await configured() if elsewhere else agent
    one, two = within(agent, "one", "two")
    for each in one, two:
        await each.python("x = 1", session=f"of-{each.workspace}")

    async def delete_once(_):
        if not deleted.is_set():
            deleted.set()
            await deleting.sandbox.delete_workspace(agent.caller, "one")

    deleted = asyncio.Event()
    late = await one.ask("run_python", APPEND, on_event=delete_once)
    assert (late.status, late.error.code) == ("failed", "CONFLICT")
    assert [each.name for each in await agent.sandbox.list_workspaces(agent.caller)] == ["two"]
    assert (await one.python("'x' in dir()", session="of-one"))["value"] == "False"
    assert (await two.python("x", session="of-two"))["value"] == "1"


@pytest.mark.slow
async def test_a_session_whose_workspace_another_process_deleted_ends_unasked(configured):
    (one,) = within(await configured(), "one")
    await one.python("", session="s")
    await (await configured()).sandbox.delete_workspace(one.caller, "one")
    await until(lambda: not one.sandbox.runtime.runner._local._sessions, 60)


async def test_each_workspace_has_a_folder_of_its_own_in_the_out_folder(configured, tmp_path):
    names = "chat", "Chat", "../..", "con", "x" * 255
    default, *named = within(await configured(out=(out := tmp_path / "out")), None, *names)
    for number, agent in enumerate(named):
        await agent.ok("write_file", path="report.txt", content=str(number))
    landed = tree(out)
    assert (sorted(landed.values()), landed["chat/report.txt"]) == ([*"01234"], "0")
    assert len({path.lower() for path in landed}) == 5
    assert all(re.fullmatch(r"chat/report.txt|[a-z]*~[0-9a-f]{16}/report.txt", path) for path in landed)
    await default.ok("write_file", path="chat/report.txt", content="default")
    assert tree(out)["chat/report.kept-1.txt"] == "0"
