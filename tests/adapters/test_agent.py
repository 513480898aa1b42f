import pytest

from reachbox import Caller
from reachbox.adapters.base.health import check_health
from reachbox.calls.call import CallRequest
from tests.adapters.rigs import declare, note_tool, outcome
from tests.support.calls import ANA, read_tool


@pytest.fixture
def front(other_reachbox, project, open_reach):
    async def opened(**keys):
        connection = {"type": "agent", "base_url": f"http://127.0.0.1:{other_reachbox.port}", "key": other_reachbox.key}
        names = ("whoami", "whoami_extra", "hand_on", "absent")
        reads = [read_tool(name, request={"tool": name}, scopes=[]) for name in names]
        declare(project, connection | keys, *reads, note_tool({"tool": "pin_note"}))
        return await open_reach()

    return opened


async def test_the_caller_trace_and_context_travel(front):
    asked = {"reason": "to see", "trace_id": "t-1", "conversation_id": "c-1", "context": {"shop": "北京"}}
    seen = (await (await front()).submit(CallRequest("whoami", {}, Caller("安娜", {"use"}), **asked))).data
    assert len(seen.pop("parent")) == 16
    assert seen.pop("key_id")
    caller = {"subject": "安娜", "actor": "front", "scopes": ["use"]}
    assert seen == {
        **caller,
        "trace": "t-1",
        "conversation": "c-1",
        "context": {"shop": "北京"},
        "depth": 1,
        "why": "to see",
    }


async def test_the_workspace_travels_and_a_write_in_another_is_no_replay_here(front):
    reach = await front()
    assert (await reach.call("whoami", {}, ANA, workspace="one")).data["workspace"] == "one"
    made = [await reach.call("add_note", {"text": "w"}, ANA, workspace=name) for name in ("one", "two", "one")]
    assert made[0].key == made[2].key != made[1].key


async def test_the_other_side_grants_no_more_than_both_caller_and_key_have(front):
    reach = await front()
    for scopes, granted in ((set(), []), ({"use", "root", "act-as", "x extra"}, ["use"]), ({"extra"}, ["extra"])):
        caller = Caller("ana", scopes)
        assert (await reach.call("whoami", {}, caller)).data["scopes"] == granted
        expected = ("succeeded", None) if "extra" in granted else ("failed", "PERMISSION_DENIED")
        assert outcome(await reach.call("whoami_extra", {}, caller)) == expected


async def test_a_loop_ends_at_the_depth_limit(front):
    reach = await front(max_depth=1)
    looped = await reach.call("hand_on", {}, ANA)
    assert outcome(looped) == ("failed", "PERMISSION_DENIED")
    assert "handed on 3 times" in looped.error.message
    assert "limit is 1" in (await reach.submit(CallRequest("whoami", {}, ANA, depth=1))).error.message


async def test_what_waits_for_approval_there_blocks_here(front):
    reach = await front()
    reply = await reach.call("add_note", {"text": "a"}, ANA)
    assert reply.status == "unknown"
    assert "APPROVAL_REQUIRED" in reply.error.message
    assert outcome(await reach.call("absent", {}, ANA)) == ("failed", "UPSTREAM_ERROR")


async def test_callers_share_a_subject_only_if_asked_to(front, other_reachbox):
    assert "act-as" in (await (await front(key=other_reachbox.plain_key)).call("whoami", {}, ANA)).error.message
    reach = await front(key=other_reachbox.plain_key, act_as=False)
    seen = (await reach.call("whoami", {}, ANA, conversation_id="c-1")).data
    assert (seen["subject"], seen["conversation"]) == ("front", None)
    assert "401" in (await check_health((await front(key="rbx_wrong")).registry.catalogue))[0].problem


async def test_what_the_other_side_notes_is_passed_on(upstream, project, open_reach):
    declare(project, {"type": "agent", "base_url": upstream.url, "key": "rbx_key"}, note_tool({"tool": "add_note"}))
    reach = await open_reach()
    upstream.answer({"status": "succeeded", "data": 1, "notes": ["Only accepted."]})
    upstream.answer({"status": "succeeded", "data": 1, "replayed": True})
    assert (await reach.call("add_note", {"text": "a"}, ANA)).notes == ("Only accepted.",)
    assert "done this before" in (await reach.call("add_note", {"text": "b"}, ANA)).notes[0]
