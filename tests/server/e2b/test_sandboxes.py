"""A sandbox's life, through both SDKs."""

from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    InvalidArgumentException,
    PtySize,
    RateLimitException,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    Template,
    TimeoutException,
    Volume,
)
from e2b_code_interpreter import Sandbox

from tests.server.e2b.support import done
from tests.support.calls import until


async def test_create_describe_connect_and_kill(sdk):
    sandbox = await done(sdk.create(timeout=600, metadata={"team": "北"}, envs={"COLOUR": "teal"}, memory_mb=768))
    info = await done(sandbox.get_info())

    assert (info.state, info.metadata, info.memory_mb) == (SandboxState.RUNNING, {"team": "北"}, 768)
    assert round((info.end_at - info.started_at).total_seconds()) == 600
    again = await done(sdk.connect(sandbox.sandbox_id, timeout=5))
    assert (await done(again.get_info())).end_at == info.end_at
    assert (await done(again.commands.run("echo $COLOUR"))).stdout == "teal\n"
    await done(sdk.connect(sandbox.sandbox_id, timeout=900))
    assert (await done(again.get_info())).end_at > info.end_at

    assert [await done(each()) for each in (again.is_running, sandbox.kill, again.is_running, sandbox.kill)] == [
        *(True, True, False, False)
    ]
    for call in sandbox.get_info, sandbox.connect, sandbox.pause, sandbox.fork, lambda: sandbox.set_timeout(5):
        with pytest.raises(SandboxNotFoundException):
            await done(call())
    for call in sandbox.run_code, sandbox.files.read, sandbox.files.exists, sandbox.commands.run:
        with pytest.raises(TimeoutException, match="it was killed"):
            await done(call("x"))


async def test_listing_filters_and_pages_over_running_and_paused(sdk):
    odd = {"a&b=%41": "x y+z/é"}
    made = [await done(sdk.create(metadata=odd if number else {})) for number in range(4)]
    ids = [each.sandbox_id for each in made]
    await done(made[2].pause())

    async def pages(limit=None, order=None, **query):
        paginator, found = sdk.list(SandboxQuery(**query), limit=limit, order=order), []
        while paginator.has_next:
            found.append([ids.index(each.sandbox_id) for each in await done(paginator.next_items())])
        return found

    assert await pages(limit=2) == [[3, 2], [1, 0]]
    assert await pages(limit=2, order="asc", metadata=odd) == [[1, 2], [3]]
    assert await pages(state=[SandboxState.PAUSED]) == [[2]]
    assert await pages(state=[SandboxState.RUNNING], metadata=odd) == [[3, 1]]
    assert await pages(started_after=(await done(made[2].get_info())).started_at) == [[3, 2]]
    assert await pages(template="base") == [[]]


async def test_its_timeout_kills_it_with_a_command_running(sandbox):
    command = await done(sandbox.commands.run("sleep 600", background=True, timeout=0))
    await done(sandbox.set_timeout(0))

    with pytest.raises(TimeoutException, match="killed or reached its end of life: it reached its timeout"):
        await done(command.wait())
    assert not await done(sandbox.is_running())


async def test_pause_and_resume_keep_variables_files_and_contexts(sdk):
    sandbox = await done(sdk.create(envs={"COLOUR": "teal"}))
    context = await done(sandbox.create_code_context())
    await done(sandbox.run_code("x = 41"))
    await done(sandbox.run_code("x = 7", context=context))
    await done(sandbox.files.write("a/b.txt", "kept"))

    assert [await done(sandbox.pause()), await done(sandbox.pause()), await done(sandbox.is_running())] == [
        *(True, False, False)
    ]
    assert (await done(sandbox.get_info())).state == SandboxState.PAUSED
    with pytest.raises(TimeoutException, match="it is paused"):
        await done(sandbox.files.read("a/b.txt"))

    resumed = await done(sdk.connect(sandbox.sandbox_id))
    execution = await done(resumed.run_code("x + 1"))
    assert (execution.text, execution.logs.stderr) == ("42", [])
    assert (await done(sandbox.run_code("x", context=context))).text == "7"
    assert (await done(sandbox.commands.run("cat a/b.txt; echo $COLOUR"))).stdout == "keptteal\n"


async def test_what_a_pause_loses_is_said(server):
    sandbox = Sandbox.create()
    sandbox.run_code("numbers = (n for n in range(3))")
    command = sandbox.commands.run("sleep 600", background=True)
    sandbox.pause()

    with pytest.raises(TimeoutException, match="it was paused"):
        command.wait()
    lost = sandbox.get_info().metadata["reachbox.not_carried"]
    assert "numbers" in lost
    assert "sleep" in lost
    (fork,) = sandbox.connect().fork()
    assert "".join(sandbox.run_code("1").logs.stderr).count("numbers") == 1
    assert sandbox.run_code("1").logs.stderr == []
    assert ["numbers" in fork.commands.run("true").stderr for _ in range(2)] == [True, False]


async def test_a_pause_of_files_only_drops_variables(server):
    sandbox = Sandbox.create()
    sandbox.run_code("x = 1; open('kept', 'w').write('yes')")
    sandbox.pause(mode="filesystem")

    assert sandbox.connect().run_code("x").error.name == "NameError"
    assert sandbox.files.read("kept") == "yes"


async def test_a_timeout_may_pause_it_and_a_request_resume_it(sdk):
    sandbox = await done(sdk.create(lifecycle={"on_timeout": "pause", "auto_resume": True, "paused_retention": 3600}))
    await done(sandbox.run_code("x = 5"))
    await done(sandbox.set_timeout(0))

    async def paused():
        info = await done(sandbox.get_info())
        return info.state == SandboxState.PAUSED and info

    info = await until(paused, 60)
    assert abs(info.paused_expires_at - info.end_at - timedelta(hours=1)) < timedelta(seconds=1)
    assert (await done(sandbox.run_code("x"))).text == "5"
    assert (await done(sandbox.get_info())).end_at > datetime.now(UTC)


async def test_killing_a_paused_one_deletes_it(sandbox):
    await done(sandbox.pause())

    assert await done(sandbox.kill())
    with pytest.raises(SandboxNotFoundException):
        await done(sandbox.connect())


async def test_forks_start_alike_and_then_differ(sandbox):
    await done(sandbox.run_code("x = [1]; open('state', 'w').write('before')"))
    first, second = await done(sandbox.fork(count=2))
    await done(first.run_code("x.append(2); open('state', 'w').write('after')"))

    for each, expected in (first, "([1, 2], 'after')"), (second, "([1], 'before')"), (sandbox, "([1], 'before')"):
        assert (await done(each.run_code("x, open('state').read()"))).text == expected


async def test_a_snapshot_is_a_template(sdk, sandbox):
    await done(sandbox.run_code("x = 1"))
    await done(sandbox.create_snapshot("loaded"))
    await done(sandbox.run_code("x = 2"))
    named, unnamed = await done(sandbox.create_snapshot("loaded")), await done(sandbox.create_snapshot())

    assert await done(sandbox.list_snapshots().next_items()) == [unnamed, named]
    assert await done(sdk.list_snapshots(name="loaded").next_items()) == [named]
    assert (await done((await done(sdk.create("loaded"))).run_code("x"))).text == "2"
    deleted = [await done(sdk.delete_snapshot(each.snapshot_id)) for each in (named, unnamed, named)]
    assert deleted == [True, True, False]


async def test_metrics_are_measured_when_asked_for(sandbox):
    await done(sandbox.get_metrics())
    await done(sandbox.files.write("data", bytes(2**20)))
    before, after = await done(sandbox.get_metrics())

    assert after.disk_used - before.disk_used == 2**20
    assert 0 < after.mem_used < after.mem_total == 512 * 2**20
    assert 0 < after.cpu_used_pct <= 100
    assert await done(sandbox.get_metrics(end=before.timestamp - timedelta(seconds=5))) == []


def test_an_idempotency_key_makes_one_sandbox(server):
    assert Sandbox.create(idempotency_key="a").sandbox_id == Sandbox.create(idempotency_key="a").sandbox_id
    with pytest.raises(SandboxException, match="other options"):
        Sandbox.create(idempotency_key="a", timeout=9)


def test_past_the_cap_a_sandbox_or_a_fork_is_refused(server):
    made = [Sandbox.create() for _ in range(7)]

    assert [type(each) for each in made[0].fork(count=2)] == [Sandbox, RateLimitException]
    with pytest.raises(RateLimitException, match="8 sandboxes"):
        Sandbox.create()
    made[1].kill()
    assert Sandbox.create().is_running()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"template": "my-own"}, "builds no templates"),
        ({"mcp": {"exa": {}}, "template": "base"}, "MCP gateways"),
        ({"volume_mounts": {"/mnt": "disk"}}, "volumes"),
        ({"network": {"allow_out": ["example.com"]}}, "allowOut"),
        ({"network": {"deny_out": ["192.0.2.0/24"]}}, "denyOut"),
        ({"network": {"allow_public_traffic": True}}, "public ports"),
        ({"iam": {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}}, "workload identity"),
        ({"timeout": 10**6}, "e2b.max_timeout"),
        ({"timeout": -1}, "e2b.max_timeout"),
        ({"memory_mb": 2048}, "sandbox.max_limits"),
        ({"envs": {"A=B": "c"}}, "cannot be a variable"),
        ({"metadata": {"n": 1}}, "Expected `str`"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(server, options, said):
    with pytest.raises(SandboxException, match=said):
        Sandbox.create(**options)
    assert Sandbox.list().next_items() == []


def test_what_is_not_offered_says_so(server):
    sandbox = Sandbox.create()

    for call in (
        lambda: sandbox.pty.create(PtySize(rows=24, cols=80)),
        lambda: sandbox.commands.run("id", user="root"),
        lambda: sandbox.files.read("x", user="root"),
        lambda: sandbox.files.list(".", user="root"),
    ):
        with pytest.raises(InvalidArgumentException, match="Reachbox does not offer"):
            call()
    for call in (
        lambda: sandbox.run_code("1", language="java"),
        lambda: sandbox.update_network({"allow_out": ["example.com"]}),
        lambda: Template.build(Template().from_base_image(), "mine"),
        lambda: Volume.create("disk"),
    ):
        with pytest.raises(Exception, match="Reachbox does not offer") as raised:
            call()
        assert type(raised.value).__module__ == "e2b.exceptions"
    assert sandbox.get_host(8000).endswith(".invalid")
