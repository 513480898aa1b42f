"""The deepagents sandbox, beyond the suite in side/sandbox_suite.py."""

import asyncio
import json

import pytest

from reachbox import AsyncRunner, BadRequest, Limits, SessionEnded
from tests.support.calls import until
from tests.support.models import results

pytestmark = pytest.mark.slow


def sandbox_of(runner, **options):
    from reachbox.integrations.deepagents import ReachboxSandbox

    return ReachboxSandbox(runner, **options)


@pytest.fixture
def sandbox(native):
    with sandbox_of(native) as sandbox:
        yield sandbox


def running(sandbox, word):
    return sandbox.execute(f"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -c '[s]leep {word}'").output


def test_file_tools_commands_and_cells_see_one_folder(runner):
    with sandbox_of(runner) as sandbox:
        sandbox.write("/work/in/a.txt", "north")
        sandbox.session.run("open('b.txt', 'w').write(open('in/a.txt').read().upper())")
        sandbox.edit("/work/b.txt", "NOR", "SOU")
        assert sandbox.execute("pwd; cat b.txt; echo ' no' >&2; exit 3").output == "/work\nSOUTH no\n"
        assert [match["path"] for match in sandbox.glob("*.txt").matches] == ["/work/b.txt", "/work/in/a.txt"]
        data = bytes(range(256)) * 20_000
        sandbox.upload_files([("/tmp/large", data)])
        assert sandbox.download_files(["/tmp/large"])[0].content == data
    with pytest.raises(SessionEnded):
        sandbox.execute("true")


def test_a_result_that_deepagents_moves_to_a_file_can_be_read_back(sandbox, model):
    from deepagents import create_deep_agent

    model.turns += [
        [("execute", {"command": "seq 100000"})],
        [("grep", {"pattern": "54321", "path": "/large_tool_results/", "output_mode": "content"})],
        [("read_file", {"file_path": "/large_tool_results/c0", "offset": 77776, "limit": 1})],
        [("write_file", {"file_path": "/report.md", "content": "x"})],
        "Done.",
    ]
    create_deep_agent("anthropic:scripted", backend=sandbox).invoke({"messages": [("user", "Well?")]})
    moved, found, read, refused = map(json.dumps, results(model.requests[-1]))
    assert len(moved) < 10_000 and "/large_tool_results/c0" in moved
    assert ("54321" in found, "77777" in read, "Write under /work" in refused) == (True, True, True)
    assert sandbox.ls("/work").entries == []


def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(sandbox):
    sandbox.execute("sleep 1001 &")
    late = sandbox.execute("sleep 1002 & timeout 99 sleep 1002 & trap '' INT TERM; sleep 1002", timeout=1)
    assert (late.exit_code, "timed out after 1 s" in late.output) == (124, True)
    assert (running(sandbox, 1001), running(sandbox, 1002)) == ("1\n", "0\n")


async def test_cancelling_stops_the_command(sandbox):
    task = asyncio.create_task(sandbox.aexecute("sleep 1003", timeout=0))
    await until(lambda: sandbox.session._session._cells)
    task.cancel()
    assert await asyncio.to_thread(running, sandbox, 1003) == "0\n"


def test_a_server_in_the_background_answers_later_commands(sandbox):
    sandbox.execute("echo hello > a.txt; python -m http.server 8123 --bind 127.0.0.1 &")
    fetch = "python -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123/a.txt').read())\""
    assert sandbox.execute(f"until {fetch} 2>/dev/null; do :; done").output == "b'hello\\n'\n"


def test_endless_output_keeps_its_ends_and_says_so(sandbox):
    flood = sandbox.execute("echo first; yes | head -c 50000000; echo last")
    assert (flood.truncated, flood.output[:6], flood.output[-5:]) == (True, "first\n", "last\n")
    assert len(flood.output) < 5_000_000 and "bytes were left out" in flood.output


def test_a_command_or_an_edit_may_be_longer_than_an_argument(sandbox):
    text = "世界" * 8000
    assert sandbox.execute(f"cat > a.txt <<'END'\n{text * 10}\nEND\ncat; wc -m < a.txt").output == "160001\n"
    assert sandbox.edit("/work/a.txt", text, "x", replace_all=True).occurrences == 10


def test_the_agents_own_modules_and_kills_do_not_break_it(sandbox):
    sandbox.execute("for name in json select subprocess socket; do echo 'raise SystemExit(9)' > $name.py; done")
    killed = sandbox.execute("kill -9 $PPID; sleep 100")
    assert (killed.exit_code, "was stopped" in killed.output) == (137, True)
    assert sandbox.execute("ls | wc -l").output == "4\n"
    assert "was not run" in sandbox.execute("echo \0").output
    assert "was not run" in sandbox.execute("true", timeout=-1).output


def test_a_full_folder_keeps_the_old_file_and_a_pipe_is_not_waited_for(native):
    with sandbox_of(native, limits=Limits(work="1m")) as sandbox:
        sandbox.write("/work/a", "old")
        failed = sandbox.upload_files([("/work/a", bytes(2**21)), ("/work/b", bytes(2**21)), ("/work/a/c", b"")])
        assert ["No space" in each.error for each in failed] == [True, True, False]
        assert sandbox.execute("cat *; ls; mkfifo pipe").output == "olda\n"
        assert [each.error for each in sandbox.download_files(["/work/pipe", "/dev/zero"])] == ["invalid_path"] * 2


def test_many_files_move_in_few_cells_and_each_has_its_own_outcome(sandbox, monkeypatch):
    cells, run = [], sandbox.session.run
    monkeypatch.setattr(sandbox.session, "run", lambda *code, **options: cells.append(1) or run(*code, **options))
    files = [(f"/work/{n}", b"%d" % n * n) for n in range(600)]
    files[7:9] = ("/usr/a", bytes(200_000)), ("relative", b"x")
    errors = {each.path: each.error for each in sandbox.upload_files(files) if each.error}
    assert errors == {"/usr/a": "permission_denied", "relative": "invalid_path"}
    back = sandbox.download_files([path for path, _ in files])
    assert [each.content for each in back] == [None if path in errors else data for path, data in files]
    assert len(cells) == 4


def test_a_file_of_over_a_third_of_the_memory_goes_in_and_out(native):
    with sandbox_of(native, limits=Limits(memory="128m")) as sandbox:
        data = bytes(range(256)) * 180_000
        assert sandbox.upload_files([("/work/a", data)])[0].error is None
        assert sandbox.download_files(["/work/a"])[0].content == data
        assert "memory" in sandbox.upload_files([("/work/a", bytes(2**27))])[0].error


def test_an_async_runner_is_refused():
    with pytest.raises(BadRequest, match="takes a Runner"):
        sandbox_of(AsyncRunner())
