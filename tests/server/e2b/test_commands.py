"""Commands, through both SDKs."""

import pytest
from e2b import CommandExitException, InvalidArgumentException, NotFoundException, TimeoutException
from e2b_code_interpreter import Sandbox

from tests.server.e2b.support import done
from tests.support.calls import until


async def test_a_command_gives_its_output_and_exit_code(sandbox):
    seen = []
    command = "pwd; echo $A; printf '\\xe2' >&2"
    result = await done(sandbox.commands.run(command, envs={"A": "$(x) 'y'"}, on_stdout=seen.append))

    assert (result.stdout, result.stderr, result.exit_code) == ("/home/user\n$(x) 'y'\n", "\ufffd", 0)
    assert "".join(seen) == result.stdout
    assert (await done(sandbox.commands.run("pwd; cat", cwd="/tmp"))).stdout == "/tmp\n"
    with pytest.raises(CommandExitException) as raised:
        await done(sandbox.commands.run("echo no >&2; exit 3"))
    assert (raised.value.exit_code, raised.value.stderr, raised.value.error) == (3, "no\n", "exit status 3")
    with pytest.raises(InvalidArgumentException, match="missing"):
        await done(sandbox.commands.run("true", cwd="/missing"))


async def test_long_output_arrives_whole(sandbox):
    assert (await done(sandbox.commands.run("seq 300000"))).stdout.split() == [*map(str, range(1, 300_001))]


async def test_a_background_command_is_listed_fed_and_followed_again(sdk, sandbox):
    commands = sandbox.commands
    first = await done(commands.run("cat", background=True, stdin=True, envs={"A": "b"}))
    await done(first.disconnect())
    (listed,) = await done(commands.list())
    again = await done(commands.connect(first.pid))

    await done(commands.send_stdin(first.pid, "one "))
    if sdk is Sandbox:
        commands.stream_input(first.pid, ["two ", b"three"])
    else:
        async with await done(commands.stream_input(first.pid)) as stream:
            await stream.send("two ")
            await stream.send(b"three")
    await done(commands.close_stdin(first.pid))

    assert (listed.pid, listed.args[-1], listed.envs) == (first.pid, "cat", {"A": "b"})
    assert (await done(again.wait())).stdout == "one two three"
    assert await done(commands.list()) == []
    for call in commands.connect, lambda pid: commands.send_stdin(pid, "x"):
        with pytest.raises(NotFoundException):
            await done(call(first.pid))


async def test_a_command_is_killed(sandbox):
    command = await done(sandbox.commands.run("sleep 600", background=True))

    assert [await done(command.kill()), await done(sandbox.commands.kill(command.pid))] == [True, False]
    with pytest.raises(CommandExitException) as raised:
        await done(command.wait())
    assert (raised.value.exit_code, raised.value.error) == (-1, "signal: killed")


async def test_a_command_ends_at_its_timeout(sandbox):
    await done(sandbox.commands.run("true"))

    with pytest.raises(TimeoutException):
        await done(sandbox.commands.run("sleep 600", timeout=0.3))

    async def ended():
        return not await done(sandbox.commands.list())

    await until(ended)


async def test_a_command_goes_on_with_nobody_there(server):
    sandbox = Sandbox.create()
    sandbox.commands.run("until [ -e go ]; do sleep 0.01; done; seq 1000000; touch done", background=True).disconnect()
    sandbox.run_code("open('go', 'w').close()")

    await until(lambda: sandbox.files.exists("done"), 60)


def test_a_stream_that_is_not_read_holds_up_nothing_else(server):
    sandbox = Sandbox.create()
    flood = sandbox.commands.run("yes", background=True)

    assert sandbox.run_code("1 + 1").text == "2"
    assert sandbox.commands.run("echo fine").stdout == "fine\n"
    assert flood.kill()
    flood.disconnect()
