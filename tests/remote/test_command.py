"""`reachbox run --server`."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

RUN = [sys.executable, "-m", "reachbox", "run"]


def test_it_prints_saves_and_exits_as_a_local_run_does(cli, server, tmp_path):
    (tmp_path / "in.bin").write_bytes(data := os.urandom(700_000))
    (tmp_path / "job.py").write_text(
        "import sys\nprint(sys.stdin.read().upper(), sys.argv[1:])\nprint('note', file=sys.stderr)\n"
        "open('copy.bin', 'wb').write(open('in.bin', 'rb').read())\nopen('/tmp/a.csv', 'w').write('1')\nsys.exit(3)"
    )
    words = "run", "job.py", "--file", "in.bin", "--out", "out", "--", "-x"
    there = cli(*words, input="é" * 200_000, cwd=tmp_path, env=server.variables)
    assert (tmp_path / "out/copy.bin").read_bytes() == data
    here = cli("run", "--server", "", *words[1:], input="é" * 200_000, cwd=tmp_path, env=server.variables)
    assert (there.returncode, there.stdout, there.stderr) == (3, here.stdout, here.stderr)


def test_it_loads_nothing_that_is_slow_to_import(cli, server):
    done = cli("run", "-c", "print(1)", env=server.variables | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    slow = {
        "asyncio",
        "httpx",
        "logging",
        "msgspec",
        "pydantic",
        "ssl",
        "websockets",
        "yaml",
        "reachbox.config.settings",
    }
    assert (done.stdout, "click" in loaded, loaded & slow) == ("1\n", True, set())


def test_ctrl_c_stops_the_script_and_brings_its_files_back(server, tmp_path):
    code = "open('a', 'w').write('1'); print('began', flush=True)\nwhile True: pass"
    options = {"env": os.environ | server.variables, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*RUN, "-c", code, "--out", tmp_path], **options) as process:
        assert process.stdout.readline() == b"began\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert [path.read_text() for path in tmp_path.glob("partial-*/a")] == ["1"]


def test_more_output_than_the_window_arrives_whole(server):
    words = [*RUN, "--lang", "bash", "-c", "head -c 20000000 /dev/zero"]
    done = subprocess.run(words, env=os.environ | server.variables, input=b"", capture_output=True)
    assert (done.returncode, done.stdout.count(0), done.stderr) == (0, 20_000_000, b"")


@pytest.mark.slow
async def test_it_goes_through_the_proxy_that_a_variable_names(cli, server):
    async def pass_on(reader, writer):
        while data := await reader.read(65536):
            writer.write(data.replace(b"Host: box.test", b"Host: localhost"))
        writer.close()

    async def proxy(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        answers, onward = await asyncio.open_connection("127.0.0.1", server.url.rpartition(":")[2])
        await asyncio.gather(pass_on(reader, onward), pass_on(answers, writer))

    asked = []
    async with await asyncio.start_server(proxy, "127.0.0.1", 0) as listening:
        named = f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        env = server.variables | {"REACHBOX_SERVER": "http://box.test", "https_proxy": named, "no_proxy": ""}
        done = await asyncio.to_thread(cli, "run", "-c", "print(input())", input="hi", env=env)
    assert (done.stdout, done.stderr, asked) == ("hi\n", "", [[b"CONNECT", b"box.test:80"]])


def test_json_and_limits(cli, server):
    done = cli("run", "-c", "while True: pass", "--timeout", "0.05", "--json", env=server.variables)
    assert (done.returncode, json.loads(done.stdout)["limits_hit"]) == (124, ["time"])


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        (["--data", "."], {}, "--data cannot go with --server"),
        (["--allow", "a.test"], {}, "--allow cannot go with --server"),
        (["--memory", "1g"], {}, "over the most allowed, 512m"),
        ([], {"REACHBOX_KEY": "rbx_wrong"}, "live key"),
    ],
)
def test_a_refusal_is_one_line(cli, server, words, variables, cause):
    done = cli("run", "-c", "print(1)", *words, env=server.variables | variables)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1) and cause in done.stderr
