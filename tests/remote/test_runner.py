"""What differs when a runner has a server. What is the same is tested by the sandbox's own suite."""

import asyncio
import hashlib
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from reachbox import AsyncRunner, BadRequest, Busy, Limits, ReachboxError, Runner, SessionEnded, Unavailable
from reachbox.sandbox.result import Attributes
from tests.sandbox.processes import eventually

WAITS = "import time\nprint('began', flush=True)\ntime.sleep(190)"


def test_a_result_is_the_one_that_a_local_runner_gives(remote):
    code = b"# coding: latin-1\nimport os, sys\nos.write(1, sys.stdin.buffer.read()); os.remove('old')\n"
    code += b"open('new', 'wb').write(open('in', 'rb').read()[::-1]); os.symlink('a', 'link'); '\xe9'"
    options = {"stdin": b"\xff\0" * 200_000, "files": {"in": os.urandom(600_000), "old": ""}, "stem": "job"}
    options["attributes"] = {"in": Attributes(0o100600, 5)}
    with Runner("native", pool=0) as local:
        here, there = local.run(code, **options), remote.run(code, **options)
    assert there.files["new"] == options["files"]["in"][::-1]
    assert there.attributes["new"].mode == here.attributes["new"].mode
    assert replace(there, run_id=here.run_id, usage=here.usage, attributes=here.attributes) == here


def test_it_learns_the_servers_limits_and_may_not_pass_their_ceiling(server, remote):
    assert remote.limits == Limits(memory="384m", timeout=200)
    assert remote.run("1", limits=replace(remote.limits, memory="512m"), timeout=250).value == "1"
    assert remote.backend == "native" and remote.capacity()[0] >= 1
    with remote.session() as session:
        for attempt in (
            lambda: remote.run("1", timeout=251),
            lambda: remote.run("1", limits=Limits(memory="513m")),
            lambda: remote.session(limits=Limits(cpus=2)).run("1"),
            lambda: session.run("1", timeout=251),
            lambda: session.snapshot(timeout=251),
            lambda: session.fork(limits=Limits(pids=129)),
        ):
            with pytest.raises(BadRequest, match="over the most allowed"):
                attempt()
        assert (session.run("1").value, session.limits, session.max_timeout) == ("1", remote.limits, 250)
    with Runner(**server.options, limits=Limits(timeout=0.05)) as brief:
        assert brief.run("while True: pass").status == "timeout"


@pytest.mark.parametrize(
    "option",
    [{"backend": "docker"}, {"allowlist": "a.yaml"}, {"data": "/"}, {"config": "a"}, {"image": "a"}, {"pool": 0}],
)
def test_what_only_an_operator_may_set_is_refused(option):
    with pytest.raises(BadRequest, match=f"cannot set {next(iter(option))}"):
        AsyncRunner(server="http://127.0.0.1:1", key="k", **option)


def test_a_run_cannot_widen_the_policy_or_name_a_path_of_the_server(remote):
    for attempt, cause in (
        (lambda: remote.run("1", allow=["a.test"]), "cannot set allow"),
        (lambda: remote.session(allow=["a.test"]), "cannot set allow"),
        (lambda: remote.map(["1", {"code": "1", "allow": ["a.test"]}]), "cannot set allow"),
        (lambda: remote.run("1", file_tool=True), "cannot set file_tool"),
        (lambda: remote.run("1", packages=["/tmp/a-1-py3-none-any.whl"]), "operator's list"),
        (lambda: remote.run("1", subject="ben"), "act-as"),
        (lambda: remote.snapshots(subject="ben"), "act-as"),
        (lambda: remote.run("1", attributes={"../a": Attributes(0o100600, 0)}), "under /work"),
        (lambda: remote.warm("os; print(1)"), "cannot preload"),
        (lambda: remote.warm("no_such_module"), "cannot preload"),
    ):
        with pytest.raises(BadRequest, match=cause):
            attempt()
    remote.warm("bare", "csv,decimal")
    result = remote.run("import urllib.request\nurllib.request.urlopen('http://a.test/')")
    assert [(record.allowed, record.host, record.subject) for record in result.egress] == [(False, "a.test", "ana")]


def test_a_wrong_address_or_key_is_named(server, monkeypatch):
    monkeypatch.setenv("REACHBOX_SERVER", server.url)
    for options, cause in (
        ({"server": "localhost:8000", "key": "k"}, "not the server's URL"),
        ({"server": "", "key": "k"}, "not the server's URL"),
        ({"server": server.url}, "needs a key"),
        ({"key": "k"}, "server=URL"),
    ):
        with pytest.raises(BadRequest, match=cause):
            AsyncRunner(**options)
    with Runner(server=server.url, key="rbx_wrong") as runner, pytest.raises(BadRequest, match="live key"):
        runner.run("1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Runner(server=url, key="k") as runner, pytest.raises(Unavailable, match="cannot reach the server"):
            runner.run("1")


async def test_a_stream_is_cancelled_wherever_it_has_got_to(server):
    async with AsyncRunner(**server.options) as runner, runner.session() as session:
        assert runner.limits.timeout == 200
        (unsent := runner.stream("1")).cancel()
        assert [(each.status, each.files_complete) async for each in unsent] == [("cancelled", True)]

        first, second = session.stream(f"x = 1\n{WAITS}"), session.stream("x = 2")
        assert (await anext(first)).text == "began\n"
        waiting = asyncio.ensure_future(anext(second))
        await runner.capacity()
        second.cancel()
        assert (await waiting).status == "cancelled"
        first.cancel()
        result = [each async for each in first][-1]
        assert (result.status, result.state_kept, result.run_id) == ("cancelled", True, first.run_id)

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.run(WAITS), 0.2)
        results = await asyncio.gather(session.run("x += 1", files={"a": bytes(2**21)}), session.run("x *= 5\nx"))
        assert results[1].value == "10"


async def test_closing_gives_results_to_the_runs_under_way(server):
    runner = AsyncRunner(**server.options)
    session, stream = runner.session(), runner.stream(WAITS)
    await session.run("1")
    running = asyncio.gather(runner.run(WAITS), session.run(WAITS))
    await anext(stream)
    await runner.close()
    assert [result.status for result in (*await running, await anext(stream))] == ["cancelled"] * 3
    assert session.ended == "it was closed"
    with pytest.raises(ReachboxError, match="closed"):
        await runner.run("1")


def test_sessions_are_counted_and_one_that_sleeps_makes_room(remote):
    with remote.session() as kept, remote.session(sleep=True) as sleeper, remote.session() as third:
        kept.run("1"), sleeper.run("x = 7")
        assert third.run("2").value == "2"
        eventually(lambda: sleeper.asleep)
        for attempt in lambda: sleeper.run("x"), kept.fork, lambda: remote.session().run("1"):
            with pytest.raises(Busy, match="2 sessions awake"):
                attempt()
        third.close()
        assert (sleeper.run("x").value, sleeper.asleep) == ("7", False)
    with pytest.raises(SessionEnded, match="closed"):
        kept.run("1")
    assert remote.snapshots() == []


def test_a_snapshot_outlasts_its_runner_and_keeps_its_limits(server, remote):
    with Runner(**server.options) as first, first.session(limits=Limits(work="3m")) as session:
        session.run("x = 1", files={"a": bytes(500_000)})
        taken = session.snapshot()
    (listed,) = remote.snapshots()
    assert (listed.id, listed.subject, listed.size) == (taken.id, "ana", taken.size)
    assert remote.snapshot(taken.id).read("a") == bytes(500_000)
    assert remote.run("import os\nx, os.statvfs('.').f_blocks // 256", snapshot=listed).value == "(1, 3)"
    listed.delete(), listed.delete()
    with pytest.raises(BadRequest, match="no snapshot"):
        remote.snapshot(taken.id)


def test_a_journal_resumes_a_batch(server, remote, tmp_path):
    first = remote.map(["1", "2"], journal=tmp_path / "journal")
    with Runner(**server.options) as later:
        again = later.map(["2", "3"], journal=tmp_path / "journal")
    assert again[0] == first[1] and again[1].value == "3"


def test_a_scripts_connections_reach_its_caller_whole_and_at_once(remote):
    def digest(link):
        with link, link.makefile("rb") as arriving:
            link.sendall(hashlib.file_digest(arriving, "sha256").digest() * 40_000)

    code = """
import hashlib, os, socket
links = [socket.socket(socket.AF_UNIX) for _ in range(3)]
for link in links: link.connect('\\0calls')
for link in reversed(links):
    link.sendall(data := os.urandom(2_000_000)); link.shutdown(socket.SHUT_WR)
    print(link.makefile('rb').read() == hashlib.sha256(data).digest() * 40_000)
"""
    result = remote.run(code, on_call=lambda link: threading.Thread(target=digest, args=[link]).start())
    assert (result.stdout, result.stderr) == ("True\n" * 3, "")
    assert "Error" in remote.run(code, on_call=socket.socket.close).stderr
    with pytest.raises(ZeroDivisionError):
        remote.run(code, on_call=lambda _: 1 / 0)


def test_a_client_that_is_killed_leaves_no_session_and_loaded_no_engine(server, remote):
    program = f"""
import os, sys, reachbox
runner = reachbox.Runner(server=os.environ['REACHBOX_SERVER'])
runner.map(['1'])
runner.session(idle_timeout=float('inf')).run('1')
next(stream := runner.session().stream({WAITS!r}))
print(*sys.modules, flush=True)
os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | server.variables, capture_output=True)
    loaded = done.stdout.decode().split()
    assert "reachbox.sandbox.remote.runner" in loaded, done.stderr
    heavy = ("reachbox.sandbox.execution", "reachbox.sandbox.backends", "reachbox.server.", "reachbox.calls", "httpx")
    assert [name for name in loaded if name.startswith(heavy)] == []

    def has_room_for_two():
        try:
            with remote.session() as one, one.fork():
                return True
        except Busy:
            return False

    eventually(has_room_for_two)
