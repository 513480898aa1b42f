"""run_python, run_shell and the bare run."""

import asyncio
import base64
from pathlib import Path

import pytest

from reachbox.tools.sandbox import RUN_CODE
from tests.tools.conftest import on_both, shared_loop

pytestmark = shared_loop

HALF_WRITTEN = "import os, time\nopen('a', 'w').write('half')\nos.remove('b')\nprint('written')\n"
BEFORE = {"a": b"whole", "b": b"kept"}
END = {"end_session": True}


async def started(agent, code, **args):
    """The call's task, once its script has printed something."""
    printed = asyncio.Event()

    async def listen(event):
        printed.set()

    task = asyncio.create_task(agent.reach.call("run_python", {"code": code, **args}, agent.caller, on_event=listen))
    await printed.wait()
    return task


@on_both
async def test_files_last_between_calls_and_land_on_the_host(agent):
    made = await agent.python(
        "import os\nos.mkdir('报告')\nopen('报告/a.txt', 'w').write('one')\nopen('b', 'w').close()"
    )
    assert made["files"] == [{"path": "b", "size": 0}, {"path": "报告/a.txt", "size": 3}]
    assert [Path(path).read_text() for path in made["saved_to"]] == ["", "one"]
    shell = await agent.ok("run_shell", command="ls; grep -rl grep .; cat 报告/a.txt; rm b; exit 3")
    assert (shell["stdout"], shell["exit_code"], shell["deleted"]) == ("b\n报告\none", 3, ["b"])
    assert await agent.files() == {"报告/a.txt": b"one"}
    assert (await agent.other().ok("run_shell", command="ls -A"))["stdout"] == ""


async def test_a_workspaces_own_main_files_are_not_the_scripts(agent):
    assert "is this script itself" in (await agent.python("import os\nos.listdir()"))["notes"][0]
    await agent.ok("run_shell", command="echo 'print(7)' > main.py; echo 'echo 8' > main.sh")
    assert (await agent.ok("run_shell", command="ls; python main.py; bash main.sh"))["stdout"] == (
        "main.py\nmain.sh\n7\n8\n"
    )
    assert (await agent.python("import main"))["stdout"] == "7\n"
    assert await agent.files() == {"main.py": b"print(7)\n", "main.sh": b"echo 8\n"}


async def test_silence_failure_and_long_output_are_explained(agent):
    assert "printed nothing" in (await agent.python("x = 1"))["notes"][0]
    failed = await agent.python("1 / 0")
    assert (failed["status"], failed["notes"]) == ("error", [])
    assert "ZeroDivisionError" in failed["stderr"]
    long = (await agent.python("print('head' + '.' * 50_000 + 'tail')"))["stdout"]
    assert (long[:4], long[-5:], "read_result" in long, len(long) < 8200) == ("head", "tail\n", True, True)


@on_both
async def test_a_figure_is_attached_and_lands_on_the_host(agent):
    reply = await agent.call("run_python", code="import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
    (figure,) = reply.attachments
    assert (figure.mime, figure.data[:4]) == ("image/png", b"\x89PNG")
    assert [Path(path).read_bytes() for path in reply.data["saved_to"]] == [figure.data]


async def test_a_figure_that_was_only_saved_is_attached_too(agent):
    reply = await agent.call("run_python", code="from PIL import Image\nImage.new('RGB', (2, 2)).save('c.png')")
    assert [figure.name for figure in reply.attachments] == ["c.png"]


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("os.kill(os.getpid(), 9)", "it was killed"),
        ("b'x' * 2**30", "memory limit; read data in chunks"),
        ("[os.symlink('a', f'link{n}') for n in range(1100)]", "could be read back"),
    ],
)
async def test_a_killed_or_unaccounted_run_saves_nothing(agent, ending, said):
    await agent.put(BEFORE)
    notes = " ".join((await agent.python(HALF_WRITTEN + ending))["notes"])
    assert said in notes
    assert "None of its file changes were saved" in notes
    assert await agent.files() == BEFORE


async def test_a_file_that_became_a_link_is_kept(agent):
    await agent.put(BEFORE)
    done = await agent.ok("run_shell", command="mv a /tmp/a; ln -s /tmp/a a")
    assert (done["skipped"], await agent.files()) == ({"a": "it is a symbolic link"}, BEFORE)


@pytest.mark.parametrize("session", [{}, {"session": "s"}], ids=str)
async def test_a_file_that_got_a_name_which_cannot_be_saved_is_kept(agent, session):
    await agent.put(BEFORE)
    done = await agent.python(r"import os; os.rename('a', b'caf\xe9'); print()", **session)
    assert ("deleted were kept" in done["notes"][0], await agent.files()) == (True, BEFORE)
    assert (await agent.python("open('a').read()", **session, **END))["value"] == "'whole'"


@on_both
@pytest.mark.parametrize("session", [{}, {"session": "s"}], ids=str)
async def test_a_cancelled_run_saves_nothing(agent, session):
    await agent.put(BEFORE)
    task = await started(agent, f"open('c', 'w').close()\n{HALF_WRITTEN}time.sleep(20)", **session)
    task.cancel()
    await asyncio.wait([task])
    seen = await agent.python("[open(n).read() for n in 'ab'], __import__('os').path.exists('c')", **session, **END)
    assert (seen["value"], await agent.files()) == ("(['whole', 'kept'], False)", BEFORE)


async def test_variables_that_a_cancelled_cell_lost_are_told_of_in_the_next(agent):
    await agent.python("import os, signal, time\nx = 1", session="s")
    task = await started(agent, "signal.signal(2, lambda *_: os._exit(1)); print(); time.sleep(20)", session="s")
    task.cancel()
    await asyncio.wait([task])
    assert "variables were lost" in (await agent.python("print()", session="s", **END))["notes"][0]


async def test_overlapping_runs_conflict_only_on_one_path(agent):
    slow = (
        "import os, time\nprint('go')\nwhile not os.path.exists('/data/overlapped'): time.sleep(0.01)\n"
        "for name in {!r}: open(name, 'w').write('slow')"
    ).format
    loser, bystander = await started(agent, slow("ab")), await started(agent, slow("c"))
    await agent.put({"a": b"quick"})
    (signal := agent.data / "overlapped").touch()
    await asyncio.wait([loser, bystander])
    signal.unlink()
    assert ((await loser).error.code, (await bystander).error) == ("CONFLICT", None)
    assert await agent.files() == {"a": b"quick", "c": b"slow"}


async def test_a_run_over_the_quota_saves_nothing_and_says_so(agent):
    await agent.put(BEFORE)
    said = await agent.refused("run_python", code=HALF_WRITTEN + "open('big', 'wb').write(bytes(3 * 2**20))")
    assert "over its quota of 2m; its output ended 'written\\n'" in said
    assert await agent.files() == BEFORE


@on_both
async def test_a_session_keeps_variables_and_follows_the_workspace(agent):
    await agent.put(BEFORE)
    first = await agent.python("import os\nx = 41\nopen('c', 'w').write('cell')", session="s")
    assert "began session" in first["notes"][0]
    await agent.sandbox.delete(agent.caller, "b")
    await agent.put({"a": b"new"})
    second = await agent.python("x + 1, {n: open(n).read() for n in sorted(os.listdir())}", session="s")
    assert (second["value"], second["state_kept"], second["files"]) == ("(42, {'a': 'new', 'c': 'cell'})", True, [])
    assert "NameError" in (await agent.other().python("x", session="s", **END))["stderr"]
    assert (await agent.python("os.remove('a')", session="s", **END))["state_kept"] is False
    assert await agent.files() == {"c": b"cell"}


async def test_sessions_can_be_ended(agent):
    for name in "st":
        await agent.python("x = 1", session=name)
    for name in "st":
        await agent.python("", session=name, **END)
    assert "NameError" in (await agent.python("x", session="s", **END))["stderr"]


async def test_a_cell_over_the_quota_keeps_its_variables_but_no_file(agent):
    code = "import os\nx = open('big', 'wb').write(bytes(3 * 2**20))"
    reply = await agent.call("run_python", code=code, session="s")
    assert (reply.status, reply.error.code, reply.data["files"]) == ("succeeded", "RESULT_TOO_LARGE", [])
    assert (await agent.python("os.listdir(), x > 0", session="s", **END))["value"] == "([], True)"


@pytest.mark.slow
async def test_many_callers_never_meet(agent):
    async def visit(one):
        await one.ok("write_file", path="me", content=one.caller.subject)
        return (await one.ok("run_shell", command="cat *"))["stdout"] == one.caller.subject

    assert await asyncio.gather(*(visit(agent.other()) for _ in range(200))) == [True] * 200


async def test_a_callers_key_replays_a_run(agent):
    args = {"command": "echo x >> log"}
    replies = [await agent.reach.call("run_shell", args, agent.caller, idempotency_key="k") for _ in range(2)]
    assert ([reply.replayed for reply in replies], await agent.files()) == ([False, True], {"log": b"x\n"})


@on_both
async def test_a_bare_run_streams_and_returns_everything(agent):
    await agent.put(BEFORE)
    events = []

    async def listen(event):
        events.append(event)

    args = {"code": 'cat - in > out; echo "$1 $WHO" *', "lang": "bash", "stdin": "1", "args": ["hi"]}
    args |= {"env": {"WHO": "you"}, "files": {"in": base64.b64encode(b"\xff").decode()}}
    reply = await agent.reach.call(RUN_CODE, args, agent.caller, on_event=listen)
    assert events == [{"type": "stdout", "text": "hi you in main.sh out\n"}]
    assert (base64.b64decode(reply.data["files"]["out"]), await agent.files()) == (b"1\xff", BEFORE)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ({"limits": {"memory": "1g"}}, "over the most allowed, 512m"),
        ({"limits": {"memory": "lots"}}, "not a size"),
        ({"packages": ["/tmp/x.whl"]}, "not on the operator's list"),
        ({"allow": ["ok.test"]}, "allow"),
        ({"files": {"a": "!"}}, "not base64"),
        ({"files": {"../a": ""}}, "holds '..'"),
    ],
    ids=str,
)
async def test_a_bare_run_takes_nothing_beyond_its_list(agent, args, said):
    refusal = await agent.refused(RUN_CODE, code="1", **args)
    assert refusal.startswith("INVALID_ARGS")
    assert said in refusal


async def test_each_tool_needs_its_scope(agent):
    assert "sandbox:run" in await agent.other("sandbox:files").refused(RUN_CODE, code="1")
    assert "sandbox:files" in await agent.other("sandbox:run").refused("list_files")
